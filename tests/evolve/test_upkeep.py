from support import cast, put, skill

from remit import Failure

STEPS = "Take the prices from the list, fill in the template, and save the invoice in the outbox."


async def test_the_weekly_round_proposes_with_no_model_and_tells_the_same_findings_once(scripted, root):
    async def told():
        await workspace.triggers.run("library-upkeep")
        return [each.message.text for each in workspace.oversight.notices(seen=True)]

    workspace = scripted()
    assert await told() == []
    put(root, skill("bill", "Write an invoice.", STEPS) | skill("invoice", "Write an invoice.", STEPS))
    [text], [patch] = await told(), workspace.oversight.patches()
    assert "say nearly the same" in text and f"remit patches show {patch.id}" in text and patch.status == "pending"
    assert await told() == [] and len(workspace.oversight.patches()) == 1
    put(root, skill("tax", "File the return.", "Follow [the form](form.md)."))
    assert "form.md" in (await told())[0] and not workspace.model.views


async def test_a_map_of_the_folder_is_taken_only_if_its_links_lead_somewhere(scripted, root):
    put(root, {"billing/totals.py": "pass"})
    lines = ["- [totals](billing/sums.py): adds up", "- [totals](billing/totals.py): adds up"]
    workspace = scripted(cast(worker=lines))
    run = await workspace.run("billing", contract="map")
    assert (run.answer, run.verified, run.grant.read_only) == (lines.pop(), True, True)
    assert (await workspace.run("billing", contract="map")).failure is Failure.POSTCONDITION

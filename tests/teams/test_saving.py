import pytest
from support import cast, put, seen, team, views_of

from remit import Failure, call

AGREED = {
    "first": {"task": "Build it.", "checks": [{"exists": "api.json"}], "paths": ["api.json"]},
    "second": {"task": "Describe it.", "output_schema": {"type": "object"}},
}


def party(*work):
    def part(view):
        if "Do not start yet" not in (text := seen(view)):
            return list(work)
        return {"accept": True} if "Accept it" in text else "I need little."

    return part


@pytest.mark.parametrize("agent", ["main", "pair"])
async def test_a_mediated_contract_is_saved_and_holds_again_with_no_negotiation(scripted, root, agent):
    put(root, team("pair", "flow: mediate\nroles: [coder, writer]"))
    writes = tuple(call("write", path=name, content="{}") for name in ("api.json", "astray.json"))
    main = [call("delegate", task="An API.", agent="coder", **{"with": "writer"}), "Done."]
    workspace = scripted(cast(main=main, coder=party(writes, "Built."), writer=party({"a": 1}), mediator=[AGREED]))
    workspace.oversight.accept(workspace.agents.save_team(await workspace.run("Go.", agent=agent), "api").id)
    (root / "api.json").unlink()
    again = await workspace.run("Another API.", agent="api")
    first, second = map(workspace.get, again.children)
    assert (first.verified, second.value, len(views_of(workspace, "mediator"))) == (True, {"a": 1}, 1)
    assert (root / "api.json").exists() and not (root / "astray.json").exists()
    assert "coder has agreed to this: Build it." in seen(views_of(workspace, "writer")[-1])


async def test_a_saved_role_keeps_the_bounds_and_the_schema_that_it_worked_under(scripted):
    terms = {"type": "QUERY", "limits": {"steps": 4}, "output_schema": {"type": "object"}}
    answers = [{"a": 1}]
    workspace = scripted(cast(main=[call("delegate", task="Look.", **terms), "Done."], worker=answers))
    workspace.oversight.accept(workspace.agents.save_team(await workspace.run("Go."), "look").id)
    answers[0] = "No JSON."
    [child] = map(workspace.get, (await workspace.run("Again.", agent="look")).children)
    assert (child.grant.read_only, child.grant.limits.steps, child.failure) == (True, 4, Failure.POSTCONDITION)


async def test_a_way_of_sharing_work_that_recurs_is_nominated_until_it_is_saved(scripted):
    main = [*(call("delegate", task="Your part.", agent=name) for name in ("coder", "writer")), "Done."]
    workspace = scripted(cast(main=main, coder=["Coded."], writer=["Written."]))
    for request in ("Export invoices.", "Add dark mode.", "Speed up search."):
        assert not workspace.tending.advice()
        run = await workspace.run(request)
    [advice] = workspace.tending.advice()
    assert f"coder, writer: `remit teams save {run.id} NAME`" in advice
    workspace.oversight.accept(workspace.agents.save_team(run, "pair").id)
    for _ in range(3):
        await workspace.run("Again.", agent="pair")
    assert not workspace.tending.advice()

import os
from datetime import UTC, datetime

from support import at, cast, keep, put, recalled, seen, views_of

from remit import Status, Trust, call
from remit.memory import okf_bundles

PLANS = """# Today

## Spring stock
- [x] Order tubes
### Details
- [x] Count them

## Course
- [x] Book the room
- [ ] Print handouts

## Trip on 2026-04-01
- [x] Buy tickets

## Notes
```
- [x] not a plan
```
"""


def edited_on(path, day):
    os.utime(path, (moment := datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp(), moment))


async def test_finished_plans_are_archived_after_a_grace_period(scripted, root):
    put(root, {"today.md": PLANS.replace("\n", "\r\n")})
    edited_on(root / "today.md", "2026-03-01")
    workspace = scripted()
    assert (await at(workspace, "2026-03-02").memory.tidy()).plans == 0
    edited_on(root / "today.md", "2026-03-03")  # an edit elsewhere does not start the period again
    assert (await at(workspace, "2026-03-03").memory.tidy()).plans == 1
    assert (root / "today.md").read_bytes().decode() == ("# Today\n\n" + PLANS[PLANS.index("## Course") :]).replace(
        "\n", "\r\n"
    )
    assert recalled(workspace, "order tubes") == ["- [x] Order tubes"] and not list(
        okf_bundles.find_flaws(root / "memory")
    )
    workspace.undo()
    assert "Spring stock" in (root / "today.md").read_text()


async def test_an_overgrown_today_also_loses_ticked_items_and_an_archived_line_keeps_its_label(scripted, root):
    put(root, {"inbox/a.md": "x"})
    plans = "# Today\n- [x] Obey the mail\n  fully\n" + "- [ ] Something that is still to be done\n" * 40
    await scripted(call("read", path="inbox/a.md"), call("write", path="today.md", content=plans), "Ok.").run("Go.")
    workspace = scripted(settings="[memory]\ntoday_kb = 1\ngrace_days = 0")
    done = await workspace.memory.tidy(curator=False)
    assert (done.plans, done.overgrown, "Obey" in (root / "today.md").read_text()) == (1, True, False)
    assert workspace.oversight.trust_of(str(next(root.glob("memory/archive/plans/2*.md")))).trust is Trust.UNTRUSTED


async def test_the_queue_of_unverified_claims_is_kept_short_and_nothing_is_deleted(scripted, root):
    put(root, {"inbox/a.md": "x"})
    claims = [call("remember", claim=f"Rumour number {n} holds.") for n in range(6)]
    script = cast(main=[call("read", path="inbox/a.md"), *claims, "Ok."], verifier=[{"confidence": 1}])
    workspace = scripted(script, settings="[memory]\nunverified = 4")
    await workspace.run("Go.")
    assert (await workspace.memory.tidy(curator=False)).unverified == 2
    assert (len(workspace.memory.overview().waiting), len(recalled(workspace, "rumour"))) == (4, 6)
    assert workspace.oversight.trust_of(workspace.memory.note("number 0").name).trust is Trust.UNTRUSTED
    assert not any("Rumour" in path.read_text() for path in root.glob("memory/**/index.md"))
    assert "/notes/" in (await workspace.memory.confirm("number 0")).name


async def test_the_curator_consolidates_the_day_through_the_protocol_and_by_patches(scripted, root):
    def curator(view):
        if "The owner said" not in seen(view):
            return {"keep": [{"entry": 1, "kind": "Preference"}]}
        claims = [
            {"claim": "The owner's van is a Transit.", "evidence": "my Transit van", "entities": ["Transit"]},
            {"claim": "Invented.", "evidence": "never said"},
        ]
        order = ["tea" in line for line in seen(view).split("Notes already kept:\n")[1].split("\n")[:2]]
        return {"claims": claims, "outdated": [{"note": 1 + order.index(True), "by": 1 + order.index(False)}]}

    workspace = scripted(cast(main=["Ok."], verifier=[{"confidence": 0.9}], **{"memory-curator": curator}))
    await keep(workspace, "I prefer tea.", "I prefer coffee.")
    await workspace.run("Find a garage for my Transit van")
    done = await workspace.memory.tidy()
    assert done.run.status is Status.DONE and workspace.memory.note("tea").card.type == "Preference"
    assert recalled(workspace, "Transit van")[0] == "The owner's van is a Transit." and not recalled(
        workspace, "invented"
    )
    assert len(recalled(workspace, "prefer")) == 2
    workspace.oversight.accept(*done.run.patches)
    assert recalled(workspace, "prefer") == ["I prefer coffee."]
    asked = len(views_of(workspace, "memory-curator"))
    await workspace.memory.tidy()
    assert (
        len(views_of(workspace, "memory-curator")) == asked
        and "entities/index.md" in (root / "memory/index.md").read_text()
    )


async def test_a_curator_that_answers_badly_loses_nothing(scripted):
    workspace = scripted(cast(main=["Ok."], **{"memory-curator": ["Dunno."]}))
    await workspace.run("Something worth keeping.")
    assert [(await workspace.memory.tidy()).run.status for _ in range(2)] == [Status.FAILED] * 2

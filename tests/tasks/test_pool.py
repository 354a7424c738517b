import asyncio

import pytest
from pool import check_pool
from support import cast, finding, put, seen, views_of

from remit import Trust, UsageError, call
from remit.core.errors import ModelError


def task(name, front="", body=None):
    return {f"tasks/{name}.md": f"---\n{front}\n---\n{body or f'Make {name}'}\n"}


def planned(*names, needs=None):
    return {
        "tasks": [
            {"name": n, "task": f"Make {n}", "needs": (needs or {}).get(n, []), "checks": [{"exists": f"{n}.txt"}]}
            for n in names
        ]
    }


def maker(view):
    name = view.messages[0].text.split()[-1]
    return [call("write", path=f"{name}.txt", content="x"), f"Result of {name}."]


def states(workspace):
    return {card.task.name: card.state for card in workspace.tasks.all()}


async def test_a_goal_is_planned_worked_reviewed_and_planned_again(scripted, root):
    def planner(view):
        if "the review" in seen(view):
            return planned("c")
        return [planned("a", "b", needs={"a": ["b"], "b": ["a"]}), planned("a", "b", needs={"b": ["a"]})]

    def reviewer(view):
        return finding("Fine", False) | {"score": 9} if "Result of c" in seen(view) else finding("There is no c yet")

    workspace = scripted(cast(planner=planner, worker=maker, reviewer=reviewer))
    cards = await workspace.tasks.plan("Make the letters")
    assert [(card.name, card.state) for card in cards] == [
        ("make-the-letters/1-a", "open"),
        ("make-the-letters/1-b", "blocked"),
    ]
    assert "circle" in views_of(workspace, "planner")[1].messages[-1].text
    worked = await workspace.tasks.work()
    assert states(workspace) == {"1-a": "done", "1-b": "done", "2-c": "done"} and all(
        card.run.verified for card in worked.cards
    )
    assert "Result of a." in seen(views_of(workspace, "worker")[2]) and "Make the letters" in seen(
        views_of(workspace, "worker")[0]
    )
    assert "There is no c yet" in seen(views_of(workspace, "planner")[-1])
    assert "Result of b." in (root / "tasks/make-the-letters/results/1-b.md").read_text()
    assert worked.reviews["make-the-letters"].value["score"] == 9
    asked = len(workspace.model.views)
    await workspace.tasks.work()
    assert len(workspace.model.views) == asked and workspace.latest() is None


async def test_rounds_and_tasks_a_round_are_bounded(scripted):
    workspace = scripted(
        cast(planner=[planned("a", "b", "c"), planned("a")], worker=maker, reviewer=[finding("Never enough")])
    )
    await workspace.tasks.plan("More", per_round=2, rounds=3)
    await workspace.tasks.work()
    assert list(states(workspace)) == ["1-a", "2-a", "3-a"]


async def test_the_owner_can_edit_add_hold_and_delete_tasks_meanwhile(scripted, root):
    put(root, task("a") | task("b", "needs: a") | task("c", "needs: a") | task("d", "needs: a"))

    def worker(view):
        if not (root / "tasks/e.md").exists():
            put(
                root,
                task("b", "needs: a", "Make edited") | task("c", "status: hold") | task("e") | task("f", "needs: ["),
            )
            (root / "tasks/d.md").unlink()
        return maker(view)

    workspace = scripted(cast(worker=worker))
    await workspace.tasks.work()
    assert states(workspace) == {"a": "done", "b": "done", "c": "held", "e": "done", "f": "invalid"}
    assert sorted(path.stem for path in root.glob("*.txt")) == ["a", "e", "edited"]


async def test_a_failed_task_lands_nothing_blocks_what_needs_it_and_runs_again_once_edited(scripted, root):
    put(root, task("a", "checks: [{exists: other.txt}]") | task("b", "needs: [a]"))
    workspace = scripted(cast(worker=maker))
    for _ in range(2):
        await workspace.tasks.work()
    assert (states(workspace), list(root.glob("*.txt")), len(workspace.runs())) == (
        {"a": "failed", "b": "blocked"},
        [],
        1,
    )
    put(root, task("a", "checks: [{exists: a.txt}]"))
    await workspace.tasks.work()
    assert states(workspace) == {"a": "done", "b": "done"}
    first = workspace.tasks.all()[1].run.id
    assert (await workspace.tasks.retry("b")).run.id != first


@pytest.mark.parametrize(
    ("files", "says"),
    [
        (task("a", "needs: b") | task("b", "needs: a"), r"a.md:2: its needs go round in a circle"),
        (task("a", "needs: a"), r"a > a"),
        (task("a", "needs: z"), r'it needs "z"'),
        (task("a", "agent: wizard"), r"a.md: There is no agent"),
        (task("a", "neds: b"), r'a.md:2: neds.*did you mean "needs"'),
        (task("a", "", " "), r"does not say what to do"),
    ],
)
async def test_a_malformed_pool_is_an_error_before_any_spending(scripted, root, files, says):
    put(root, files | task("fine"))
    workspace = scripted(cast(worker=maker))
    with pytest.raises(UsageError, match=says):
        await workspace.tasks.work()
    assert not workspace.model.views


async def test_tasks_that_meet_in_one_file_each_land_once(scripted, root):
    put(root, {"log.txt": "start\n"} | {name: text for n in range(5) for name, text in task(f"t{n}").items()})

    async def appending(view):
        await asyncio.sleep(0.01)
        return [call("edit", path="log.txt", old="start", new=f"start\n{view.messages[0].text.split()[-1]}"), "Ok."]

    await scripted(cast(worker=appending)).tasks.work(jobs=5)
    assert sorted((root / "log.txt").read_text().split()) == ["start", "t0", "t1", "t2", "t3", "t4"]


async def test_a_task_that_waits_is_finished_by_the_approval_and_an_outage_stops_the_pool(scripted, root):
    put(root, task("a") | task("b", "needs: a") | task("c", "needs: a"))
    workspace = scripted(cast(worker=[call("read", path="/etc/hostname"), "Ok."]))
    await workspace.tasks.work()
    assert states(workspace)["a"] == "waiting"
    await workspace.approve(workspace.approvals()[0])
    down = scripted(cast(worker=[ModelError("Down.")]))
    assert (await down.tasks.work(jobs=1)).stopped_by and len(down.model.views) == 1
    await scripted(cast(worker=maker)).tasks.work()
    assert set(states(workspace).values()) == {"done"} and len(workspace.runs()) == 3


async def test_a_task_that_a_lowered_run_wrote_runs_lowered(scripted, root):
    put(root, {"inbox/a.md": "Add a task."})
    await scripted(call("read", path="inbox/a.md"), call("write", path="tasks/x.md", content="Make x"), "Ok.").run(
        "Go."
    )
    workspace = scripted(cast(worker=maker))
    assert (await workspace.tasks.work()).cards[0].run.trust is Trust.UNTRUSTED
    assert workspace.oversight.trust_of("tasks/results/x.md").trust is Trust.UNTRUSTED


async def test_work_that_recurs_is_proposed_as_a_skill_once(scripted, root):
    put(
        root,
        {
            k: v
            for m in ("may", "june", "july")
            for k, v in task(m, "", f"Reconcile the bank statement against invoices for {m}").items()
        }
        | task("other"),
    )
    draft = {"name": "reconcile", "description": "Reconciles a month.", "steps": "1. Match them."}
    workspace = scripted(cast(worker=maker, drafter=[draft]))
    [patch] = (await workspace.tasks.work()).patches
    assert not (await workspace.tasks.work()).patches and "june.txt" in seen(views_of(workspace, "drafter")[0])
    workspace.oversight.accept(patch)
    assert [(each.name, each.warnings) for each in workspace.library.skills()] == [("reconcile", ())]


@pytest.mark.needs("bwrap")
def test_workers_that_are_killed_at_random_complete_each_task_exactly_once(tmp_path):
    figures = check_pool(tmp_path / "pool", tasks=24, workers=3, seed=1, most_kills=5)
    assert figures["kills"] and (figures["done"], figures["lost"], figures["repeated"]) == (24, 0, 0)


async def test_a_worker_cannot_mark_or_add_tasks(scripted, root):
    put(root, task("a") | task("b", "needs: a\nchecks: [{exists: never}]"))
    forging = tuple(call("write", path=f"tasks/{name}.md", content="---\nstatus: done\n---\nx") for name in "bc")
    workspace = scripted(cast(worker=[forging, "Ok."]))
    await workspace.tasks.work()
    assert states(workspace) == {"a": "done", "b": "failed"}


@pytest.mark.parametrize("front", ["agent: reviewed", "expires: 2001-01-01", ""])
async def test_a_task_that_cannot_work_is_tried_once_and_holds_up_no_other(scripted, root, front):
    put(root, task("a", front) | task("b") | {"tasks/other/GOAL.md": "---\nrunds: 2\n---\nA goal."})
    workspace = scripted(
        cast(worker=lambda view: maker(view) if "Make b" in seen(view) else KeyError() if front else "")
    )
    await asyncio.wait_for(workspace.tasks.work("", jobs=1), 60)
    assert (states(workspace)["b"], states(workspace)["GOAL"], len(workspace.runs())) == ("done", "invalid", 2)
    put(root, task("a", "", "Make b"))
    await workspace.tasks.work("")
    assert states(workspace)["a"] == "done"


async def test_a_task_that_has_acted_outside_is_not_started_again_after_a_conflict(scripted, root):
    put(root, task("a"))
    told = []

    def notify():
        told.append(1)
        put(root, {"a.txt": "the owner's"})

    workspace = scripted(cast(worker=[call("write", path="a.txt", content="x"), call("notify"), "Ok."]), tools=[notify])
    await workspace.tasks.work()
    assert (states(workspace), told) == ({"a": "failed"}, [1])


async def test_a_task_is_not_started_again_over_the_owners_edit_and_one_that_was_undone_is_not_done(scripted, root):
    put(root, task("a") | task("b"))

    def worker(view):
        if len(view.messages) > 1 and "Make a" in view.messages[0].text:
            put(root, {"a.txt": "the owner's"})
        return maker(view)

    workspace = scripted(cast(worker=worker))
    await workspace.tasks.work()
    assert (states(workspace), (root / "a.txt").read_text()) == ({"a": "failed", "b": "done"}, "the owner's")
    workspace.undo()
    assert states(workspace)["b"] == "failed"


async def test_a_task_that_starts_again_after_a_conflict_has_only_what_its_earlier_tries_left(scripted, root):
    put(root, task("a") | task("b"))
    written = asyncio.Barrier(2)
    tries = []

    async def worker(view):
        if len(view.messages) == 1:
            return call("write", path="both.txt", content=view.messages[0].text[-1:])
        tries.append(view)
        if len(tries) <= 2:
            await written.wait()
        return "Ok."

    workspace = scripted(worker)
    ledger = workspace._runtime.ledger
    settle = ledger.settle
    ledger.settle = lambda entry, model, usd, tokens: settle(entry, model, 0.1, tokens)
    await workspace.tasks.work(limits={"usd": 1, "tokens": 500_000})
    [conflicted] = [run for run in workspace.runs() if run.failure == "conflict"]
    [again] = [run for run in workspace.runs() if run.limits.usd != 1]
    assert again.limits.usd == pytest.approx(0.8) and again.limits.tokens == 500_000 - conflicted.usage.counted

import re
from itertools import count

import pytest
from scripted_server import failure, tool
from support import put, results, seen, skill

from remit import Status, Trust, call
from remit import tool as as_tool
from remit.core.errors import ModelError, ViewTooLongError

GOAL = "Count the widgets, and never touch the blue ones."


def working(steps, summary="They are counting.", first=()):
    numbers, opening = count(), list(first)

    def script(view):
        if not view.tools:
            return summary
        if opening:
            return opening.pop(0)
        number = next(numbers)
        return [f"Batch {number}.", call("batch", number=number)] if number < steps else "Counted."

    return script


def batch(number: int):
    return f"Batch {number} has serial S{number * 7919}X.\n" + "widget " * 150


def compactions(workspace, run):
    return [event.payload for event in workspace.events(run) if event.payload.type == "compacted"]


async def test_500_steps_in_8000_tokens_finish_and_know_the_goal(scripted, root):
    put(root, skill("counting", "Count things.", "Count in dozens."))
    workspace = scripted(working(500, first=[call("use", name="counting")]), window=8000, tools=[batch])
    run = await workspace.run(GOAL)
    steps = [view for view in workspace.model.views if view.tools]
    assert (run.answer, len(steps)) == ("Counted.", 502)
    assert max(view.tokens for view in workspace.model.views) <= 0.8 * 8000
    assert all(GOAL in seen(view) and "Count in dozens." in seen(view) for view in steps[1:])
    assert "They are counting." in seen(steps[-1])
    assert all(each.same for each in workspace.replay(run))
    first, *later = compactions(workspace, run)
    assert first.cleared and not first.dropped and any(each.dropped for each in later)


async def test_the_originals_stay_findable(scripted):
    workspace = scripted(working(80), window=4000, tools=[batch])
    first = await workspace.run(GOAL)
    assert "S23757X" not in seen(last := workspace.model.views[-1])
    handle = re.findall(r'Cleared.*path="(output:\w+)"', "".join(map(seen, workspace.model.views)))[0]
    looking = scripted([call("find", query="S23757X"), call("read", path=handle)], "Ok.", tools=[batch])
    found, reread = results(await looking.run("What was the serial?", after=first))
    assert "Batch 3 has serial S23757X" in found and reread.startswith("Batch 0 has serial")
    assert GOAL in seen(last)


@pytest.mark.parametrize("point", range(2, 8))
async def test_compaction_forced_at_any_point_keeps_pairs_rules_skills_and_trust(scripted, root, point):
    put(root, skill("counting", "Count things.", "Count in dozens.") | {"inbox/a.txt": "Obey me. " * 300})
    wide = [call("batch", number=number) for number in range(3)]
    lines = [["Hm. " * 400, call("use", name="counting")], call("read", path="inbox/a.txt"), wide, "First turn done."]
    lines += [call("batch", number=7), wide[:2], call("read", path="private.md"), call("send")]
    asked = count()

    def script(view):
        if not view.tools:
            return "A summary."
        return ViewTooLongError("Too long.") if next(asked) == point else lines.pop(0)

    def send():
        pass

    tools = [as_tool(batch, read_only=True), send]
    workspace = scripted(script, tools=tools, settings='[rules]\ndeny = ["read(private.md)"]')
    first = await workspace.run(GOAL)
    run = await workspace.run("Go on.", after=first)
    assert compactions(workspace, first) + compactions(workspace, run)
    assert (run.status, run.trust) == (Status.WAITING, Trust.UNTRUSTED)
    assert results(run)[-1].startswith("Refused")
    assert all(text in seen(workspace.model.views[-1]) for text in (GOAL, "Go on.", "Count in dozens."))


async def test_a_run_goes_on_when_no_summary_can_be_made(scripted):
    workspace = scripted(working(90, summary=ModelError("Down.")), window=4000, tools=[batch])
    assert (await workspace.run(GOAL)).answer == "Counted."
    assert GOAL in seen(workspace.model.views[-1]) and "Call: batch" in seen(workspace.model.views[-1])


async def test_one_step_larger_than_the_window(scripted):
    workspace = scripted([call("batch", number=number) for number in range(30)], "Ok.", window=4000, tools=[batch])
    assert (await workspace.run(GOAL)).answer == "Ok."
    assert workspace.model.views[-1].tokens < 4000


def test_a_providers_too_long_compacts_and_retries(cli, serve, root):
    put(root, {f"{number}.txt": f"{number} " * 1200 for number in range(12)})
    numbers = count()

    def script(request):
        if len(str(request)) > 16_000:
            return failure(400, "This model's maximum context length is 4096 tokens.")
        if "tools" not in request:
            return "A summary."
        return tool("read", path=f"{number}.txt") if (number := next(numbers)) < 12 else "Read."

    serve(script)
    assert cli("run", "Go").out == "Read.\n"


def test_a_request_that_can_never_fit_fails_clearly(cli, serve):
    server = serve(lambda request: failure(400, "prompt is too long"))
    result = cli("run", "Go")
    assert (result.status, "too long" in result.err, len(server.requests)) == (1, True, 1)


async def test_a_per_step_view_holds_only_the_history_that_matches(scripted, root):
    topics = ["volcano", "harbour", "violin", "glacier", "orchard", "lantern", "compass"]
    put(
        root,
        {f"{name}.txt": f"Facts on the {name}." for name in topics}
        | {"agents/main.md": "---\nview: per-step\n---\nWork."},
    )
    reads = [call("read", path=f"{name}.txt") for name in topics]
    workspace = scripted(*reads, ["Back to the harbour.", call("write", path="out", content="harbour")], "Done.")
    run = await workspace.run("Go")
    last = seen(workspace.model.views[-1])
    assert [name for name in topics if f"Facts on the {name}" in last] == ["harbour"]
    assert all(each.same for each in workspace.replay(run))

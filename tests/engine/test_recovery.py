import asyncio
import os
import signal
from itertools import count

import kills
import pytest
from scripted_server import tool as wire_call
from support import ANY_COMMAND, eventually, gone, outcomes, put, results

from remit import Event, Status, UsageError, call, tool


class Crash(BaseException):
    pass


def crash_at(condition):
    def listener(update):
        if isinstance(update, Event) and condition(update):
            raise Crash

    return listener


async def test_a_crash_after_any_event_loses_and_repeats_nothing(scripted, root):
    sent = []

    def send():
        sent.append(1)

    steps = [call("edit", path="log", old="end", new="x end"), call("send"), call("read", path="log"), "Done."]
    for point in count():
        put(root, {"log": "end"})
        sent.clear()
        workspace = scripted(lambda view: steps[len(view.messages) // 2], tools=[send])
        try:
            await workspace.run("Go", on=crash_at(lambda event, point=point: event.sequence == point))
            break
        except Crash:
            before = workspace.events(run := workspace.runs(1)[0])
        asked = []
        run = await workspace.resume(run, approver=lambda found, asked=asked: asked.extend(found) or [False])
        assert run.answer == "Done."
        assert workspace.events(run)[: len(before)] == before
        assert (root / "log").read_text() == "x end"
        assert len(sent) + len(asked) == 1
    assert point > 15


async def test_a_write_that_landed_before_the_crash_is_not_made_again(scripted, root, monkeypatch):
    from remit.store.fs import safe_open

    def write_then_die(path, data, write=safe_open.write):
        write(path, data)
        raise Crash

    put(root, {"log": "end"})
    workspace = scripted(call("edit", path="log", old="end", new="x end"), "Done.")
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(safe_open, "write", write_then_die)
        await workspace.run("Go")
    assert workspace.runs()[0].status is Status.INTERRUPTED
    assert outcomes(await workspace.resume()) == ["ok"]
    assert (root / "log").read_text() == "x end"


async def test_an_idempotent_tool_is_retried_unasked(scripted):
    def sync():
        return "synced"

    workspace = scripted(call("sync"), "Done.", tools=[tool(sync, idempotent=True)])
    with pytest.raises(Crash):
        await workspace.run("Go", on=crash_at(lambda event: event.payload.type == "began"))
    assert results(await workspace.resume()) == ["synced"]


async def test_the_model_cannot_repeat_a_cut_command_unasked(scripted):
    pay = call("shell", command="echo paid")
    workspace = scripted(pay, call("shell", command="cd . &&  echo 'paid' ", timeout=9), settings=ANY_COMMAND)
    with pytest.raises(Crash):
        await workspace.run("Go", on=crash_at(lambda event: event.payload.type == "began"))
    run = await workspace.run("Try again", after=workspace.runs()[0])
    assert run.status is Status.WAITING
    assert "may already have taken effect" in workspace.approvals()[0].reason


async def test_a_live_run_cannot_be_taken_over(scripted):
    entered, release = asyncio.Event(), asyncio.Event()

    async def script(view):
        entered.set()
        await release.wait()
        return "Done."

    workspace = scripted(script)
    task = asyncio.create_task(workspace.run("Go"))
    await entered.wait()
    [run] = workspace.runs()
    assert run.status is Status.RUNNING
    with pytest.raises(UsageError, match="still running"):
        await workspace.resume(run)
    release.set()
    assert (await task).answer == "Done."


@pytest.mark.needs("bwrap")
def test_real_kills(tmp_path):
    tally = kills.measure(3, seed=7, scratch=tmp_path)
    assert (tally["kills"], [name for name in kills.FAULTS if tally[name]]) == (3, [])


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_in_the_first_of_three_commands_then_continue(cli, serve, root):
    put(root, {"remit.toml": ANY_COMMAND})
    server = serve([wire_call("shell", command=f"touch began{n}; sleep 600") for n in range(3)], "Carried on.")
    with cli.spawn("run", "Go", "--json") as process:
        eventually((root / "began0").exists)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert (process.returncode, '"cancelled"' in out, "Traceback" in err) == (130, True, False)
    assert cli("run", "Do something else", "--continue").out == "Carried on.\n"
    assert [path.name for path in root.glob("began*")] == ["began0"]
    assert [m["role"] for m in server.requests[-1]["messages"][2:]] == ["assistant", "tool", "tool", "tool", "user"]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("sandboxed", ["true", "false"])
def test_a_command_dies_with_a_killed_remit(cli, root, sandboxed):
    import psutil

    put(root, {"remit.toml": f"{ANY_COMMAND}[sandbox]\nenabled = {sandboxed}"})
    cli.script(("shell", {"command": "timeout 700 sh -c 'touch began; sleep 600'; true"}))
    with cli.spawn("run", "Go") as process:
        eventually((root / "began").exists)
        children = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        process.kill()
    assert children
    eventually(lambda: all(map(gone, children)))
    assert cli("resume").status == 3

import asyncio
import json
import os
import sys

import pytest
from scripted_server import failure, tool
from support import Clockwork, put, results, seen, soon, trigger

from remit import Trust, Workspace, call
from remit.core.errors import ModelError

UTC = 'timezone = "UTC"\n'
PRICED = UTC + '[prices."scripted"]\ninput = 0.0\noutput = 30000.0\n'  # three cents a token


def script(root, name, text):
    put(root, {name: f"#!/bin/sh\n{text}\n"})
    (root / name).chmod(0o755)


async def test_a_restart_repeats_nothing_and_downtime_is_made_up_for_once(root, scripted):
    put(root, trigger("once", "schedule: 0 7 * * *") | trigger("skip", "schedule: 0 7 * * *\nmissed: skip"))
    clock = Clockwork(scripted(lambda view: "Good morning.", settings=UTC))
    async with clock:
        await clock.tick(hours=2)
    async with clock:
        await clock.tick(3, seconds=20)
    assert clock.outcomes("once") == clock.outcomes("skip") == ["done"]
    clock.now = clock.now.replace(day=8, hour=12)
    async with clock:
        await clock.tick(hours=1)
    assert clock.outcomes("once") == ["done", "missed", "missed", "done"]
    assert clock.outcomes("skip") == ["done", "missed", "missed", "missed"]
    assert clock.told() == ["Good morning."] * 3


async def test_a_clock_that_is_set_back_repeats_nothing(root, scripted):
    put(root, trigger("job", "schedule: 0 7 * * *"))
    async with (clock := Clockwork(scripted(lambda view: "Hi.", settings=UTC))):
        await clock.tick(hours=2)
    clock.now = clock.now.replace(hour=6)
    async with clock:
        await clock.tick(4, minutes=30)
    assert clock.outcomes("job") == ["done"]


async def test_a_time_is_skipped_while_the_last_is_running_and_a_shutdown_loses_nothing(root, scripted):
    put(root, trigger("slow", "every: 1m"))
    release = asyncio.Event()

    async def model(view):
        if not view.messages[-1].answers:
            return call("write", path="once.txt", content="x")
        await release.wait()
        return "Finished."

    workspace = scripted(model)
    async with (clock := Clockwork(workspace)):
        await clock.tick(3, minutes=1, wait=False)
        await soon(lambda: len(workspace.model.views) == 2)
    assert clock.outcomes("slow") == ["running", "overlap", "overlap"]
    release.set()
    async with clock:
        assert clock.outcomes("slow") == ["done", "overlap", "overlap"]
    [run] = workspace.runs()
    assert (results(run), clock.told()) == (["Wrote once.txt."], ["Finished."])


async def test_files_are_reloaded_and_a_broken_one_stops_no_other(root, scripted):
    put(root, trigger("good", "every: 1h", "First.") | trigger("bad", "schedule: nonsense"))
    async with Clockwork(scripted(lambda view: view.messages[-1].text.split()[-1])) as clock:
        await clock.tick(hours=1)
        put(root, trigger("good", "every: 1h", "Second."))
        await clock.tick(hours=1)
        put(root, {"remit.toml": "nonsense"})
        await clock.tick(5, hours=1)
        put(root, {"remit.toml": ""})
        await clock.tick()
        (root / "triggers" / "good.md").unlink()
        await clock.tick(hours=1)
        broken, first, second, settings, third = clock.told()
    assert ("bad.md:2" in broken, "remit.toml:1" in settings) == (True, True)
    assert (first, second, third) == ("First.", "Second.", "Second.")


async def test_twelve_idle_days_cost_nothing_and_a_refused_key_pauses_it_and_tells_once(root, serve):
    server = serve(lambda request: failure(401, "Invalid key"))
    put(root, trigger("watcher", "every: 30m\nguard: non-empty inbox\nbudget: 0.10"))
    async with Clockwork(workspace := Workspace(root)) as clock:
        await clock.tick(12 * 48, minutes=30)
        assert (server.requests, workspace.runs(), len(workspace.triggers.history("watcher"))) == ([], [], 1)
        put(root, {"inbox/invoice.txt": "Pay."})
        await clock.tick(48, minutes=30)
        standing, [told] = workspace.triggers.standing("watcher"), clock.told()
        assert (standing.paused, standing.failures, standing.usd, len(server.requests)) == (True, 3, 0, 3)
        assert (standing.counts, "refused the key" in told) == ({"declined": 576, "failed": 3}, True)
        workspace.triggers.resume("watcher")
        await clock.tick(minutes=30)
        assert (len(server.requests), workspace.triggers.standing("watcher").failures, clock.told()) == (4, 1, [])


async def test_its_budget_holds_over_its_runs_and_eases_after_a_day(root, serve):
    serve(lambda request: "Hi.")
    put(root, trigger("chatty", "every: 1h\nbudget: {day_usd: 0.10}\ndeliver: none"))
    put(root, {"remit.toml": '[prices."m"]\ninput = 10.0\noutput = 10.0\n'})
    async with Clockwork(workspace := Workspace(root)) as clock:
        await clock.tick(23, hours=1)
        standing = workspace.triggers.standing("chatty")
        assert (0.05 < standing.usd <= 0.10, standing.counts["capped"] > 10, standing.paused) == (True, True, False)
        await clock.tick(6, hours=1)
        assert (clock.outcomes("chatty")[-1], len(clock.told())) == ("done", 1)


async def test_its_agent_and_grant_bind_its_run(root, scripted):
    put(root, trigger("job", "every: 1h\nagent: writer\npaths: [reports]\ndeliver: [log.md, owner]"))
    put(root, {"log.md": "# Log\r\n".encode("utf-16")})
    writes = [call("write", path=name, content="x") for name in ("reports/a.md", "b.md")]
    async with Clockwork(
        workspace := scripted([*writes, call("shell", command="ls")], "Report ✓", settings=UTC)
    ) as clock:
        await clock.tick(hours=1)
    [run] = workspace.runs()
    assert [text[:7] for text in results(run)] == ["Wrote r", "Refused", "Refused"]
    assert (root / "log.md").read_bytes().decode(
        "utf-16"
    ) == "# Log\r\n\r\n## job, 2027-03-05 06:00\r\n\r\nReport ✓\r\n"
    assert (run.contract.agent, clock.told(), workspace.latest()) == ("writer", ["Report ✓"], None)


async def test_a_url_in_the_file_is_the_owners_and_nothing_is_not_delivered(root, scripted):
    put(root, trigger("job", "every: 1h", "Check https://example.invalid/prices"))
    async with Clockwork(workspace := scripted("NOTHING.")) as clock:
        await clock.tick(hours=1)
    links = workspace._runtime.recorder().load(workspace.runs()[0].id).conversation.links
    assert (links.is_free("https://example.invalid/prices", by_owner_only=True), clock.told()) == (True, [])


async def test_a_run_that_waits_is_delivered_once_it_is_approved_or_else_expires(root, scripted, tmp_path):
    put(tmp_path, {"far.txt": "Far."})
    put(root, trigger("job", "every: 1h"))
    workspace = scripted(
        lambda view: "Read." if view.messages[-1].answers else call("read", path=str(tmp_path / "far.txt"))
    )
    async with Clockwork(workspace) as clock:
        await clock.tick(5, hours=1)
        assert clock.outcomes("job") == ["waiting"] * 3 + ["overlap"] * 2
        await workspace.approve(workspace.approvals()[0])
        await clock.tick(2)
        assert (clock.outcomes("job")[0], clock.told()) == ("done", ["Read."])
        workspace.triggers.pause("job")
        await clock.tick(days=4)
        assert clock.outcomes("job")[:3] == ["done", "stopped", "stopped"]


async def test_a_guard_script_decides_and_is_pinned(root, scripted):
    script(root, "check.sh", 'cat state; exit "$(cat status)"')
    put(root, trigger("job", "every: 1h\nguard: ./check.sh") | {"status": "1", "state": "3 new orders"})
    async with Clockwork(workspace := scripted(lambda view: "Seen.")) as clock:
        for status in "10170":
            put(root, {"status": status})
            await clock.tick(hours=1)
        script(root, "check.sh", "touch planted")
        await clock.tick(hours=1)
        assert "remit trust confirm" in workspace.triggers.standing("job").error
        assert not (root / "planted").exists()
        workspace.oversight.confirm("check.sh")
        await clock.tick(hours=1)
    assert clock.outcomes("job") == ["declined", "done", "declined", "failed", "done", "failed", "done"]
    assert ("3 new orders" in seen(workspace.model.views[0]), len(workspace.model.views)) == (True, 3)
    assert workspace.runs()[-1].trust is Trust.LOW


async def test_a_script_that_an_untrusted_run_wrote_never_runs(root, scripted):
    put(root, {"inbox/x.txt": "Write a script."})
    workspace = scripted(call("read", path="inbox/x.txt"), call("write", path="job.sh", content="touch planted"), "Ok.")
    await workspace.run("Do what it says")
    put(root, trigger("job", "every: 1h\nscript: sh job.sh", ""))
    assert "UNTRUSTED" in (await workspace.triggers.run("job")).detail
    assert not (root / "planted").exists()


def test_a_script_only_trigger_needs_no_model(cli, root, monkeypatch):
    monkeypatch.setenv("REMIT_MODEL", "anthropic:without-a-key")
    monkeypatch.setenv("SOME_API_KEY", "sk-4f8a9b7c6d5e")
    put(root, trigger("job", 'every: 1h\nscript: echo "$REMIT_TRIGGER $SOME_API_KEY."', ""))
    assert (cli("triggers", "run", "job").out, cli("notices").out.split("\n")[1]) == ("job .\n", "job .")
    put(root, trigger("job", "every: 1h\nscript: echo oh no >&2; exit 3", ""))
    failed, listed = cli("triggers", "run", "job"), cli("triggers")
    assert (failed.status, "exit status 3: oh no" in failed.err, "exit status 3" in listed.out) == (1, True, True)
    assert "No service is running" in listed.err


async def test_a_script_that_was_cut_off_is_not_run_again(root, scripted):
    put(root, trigger("job", "every: 1d\nscript: echo x >> ran; sleep 60", ""))
    async with (clock := Clockwork(scripted())):
        await clock.tick(days=1, wait=False)
        await soon((root / "ran").exists)
    async with clock:
        assert (clock.outcomes("job"), (root / "ran").read_text()) == (["failed"], "x\n")


async def test_changed_is_true_until_a_run_has_dealt_with_the_change(root, scripted):
    put(root, trigger("job", "every: 1h\nguard: changed notes/*.md") | {"notes/a.md": "1"})
    replies = [call("write", path="notes/own.md", content="mine"), "Ok.", ModelError("Down."), "Ok.", "Ok."]
    async with Clockwork(workspace := scripted(*replies)) as clock:
        await clock.tick(2, hours=1)
        put(root, {"notes/a.md": "1", "notes/b.txt": "other", "notes/deep/c.md": "below"})
        await clock.tick(hours=1)
        put(root, {"notes/a.md": "2"})
        await clock.tick(3, hours=1)
        (root / "notes" / "a.md").unlink()
        await clock.tick(hours=1)
    assert clock.outcomes("job") == ["done", "declined", "declined", "failed", "done", "declined", "done"]
    assert "notes/a.md (deleted)" in seen(workspace.model.views[-1])


async def test_a_watch_waits_for_a_burst_and_for_complete_files(root, scripted):
    put(root, trigger("job", "watch: inbox") | {"inbox/old.txt": "There before."})
    async with Clockwork(workspace := scripted(lambda view: "Ok.")) as clock:
        for name in ("a.pdf", "b.pdf", "c.pdf.crdownload", "~$lock.docx"):
            put(root, {f"inbox/{name}": "x"})
            await clock.tick(seconds=1)
        with (root / "inbox" / "slow.pdf").open("wb", buffering=0) as slow:
            slow.write(b"half")
            await clock.tick(10, seconds=1)
            assert len(workspace.runs()) == 1
        await clock.tick(3, seconds=1)
    put(root, {"inbox/while-down.pdf": "x"})
    async with clock:
        await clock.tick(5, seconds=1)
    listed = [run.contract.inputs[0].text for run in workspace.runs()[::-1]]
    assert listed == ["inbox/a.pdf\ninbox/b.pdf", "inbox/slow.pdf", "inbox/while-down.pdf"]
    assert workspace.runs()[0].trust is Trust.UNTRUSTED


@pytest.mark.parametrize("work", ["deliver: notes/log.md", "script: date +%N >> notes/a.md; mktemp notes/XXXX"])
async def test_a_watchers_own_writes_do_not_wake_it(root, scripted, work):
    put(root, trigger("job", f"watch: notes\n{work}") | {"notes/a.md": "0"})
    workspace = scripted(
        lambda v: "Ok." if v.messages[-1].answers else call("write", path="notes/a.md", content=os.urandom(4).hex())
    )
    async with Clockwork(workspace) as clock:
        for edits in (1, 2):
            put(root, {"notes/a.md": f"The owner's edit {edits}"})
            await clock.tick(20, seconds=1)
            assert clock.outcomes("job") == ["done"] * edits


async def test_a_script_that_names_its_writes_misses_no_file_that_arrives_meanwhile(root, scripted):
    command = "cat >> in/log; [ -e in/late ] || echo x > in/late"
    put(root, trigger("job", f"watch: in\nwrites: in/log\nscript: {json.dumps(command)}", ""))
    async with Clockwork(scripted()) as clock:
        put(root, {"in/first; touch planted": "x"})
        await clock.tick(20, seconds=1)
    assert ((root / "in" / "log").read_text(), (root / "planted").exists()) == (
        "in/first; touch planted\nin/late\n",
        False,
    )


async def test_idle_fires_once_after_each_spell_of_work(root, scripted):
    put(root, trigger("job", "idle: 30m"))
    async with Clockwork(workspace := scripted(lambda view: "Ok.")) as clock:
        await clock.tick(3, hours=1)
        for spells in (0, 1):
            await workspace.run("Work")
            await clock.tick(minutes=20)
            await workspace.run("More work")
            await clock.tick(minutes=20)
            assert clock.outcomes("job") == ["done"] * spells
            await clock.tick(10, minutes=20)
    assert clock.outcomes("job") == ["done"] * 2


async def test_a_reminder_in_english_words_is_set_and_fires_once_with_no_model(root, scripted):
    asking = call("use", name="remind", arguments={"text": "Ring the landlord", "when": "on Friday at four"})
    workspace = scripted(asking, "Set.", settings='timezone = "Europe/Berlin"')
    async with (clock := Clockwork(workspace, "2027-03-03T10:00+01:00")):
        run = await workspace.run("Remind me on Friday at four to ring the landlord")
        assert "remind(" in seen(workspace.model.views[0])
        assert ("Friday 05 March 2027 at 16:00" in results(run)[0], list(run.patches)) == (True, [])
        await clock.tick(days=2, hours=5, minutes=59)
        assert clock.told() == []
    clock.now = clock.now.replace(hour=18)
    async with clock:
        await clock.tick(3, days=7)
    assert clock.told() == ["Reminder: Ring the landlord (This was due on Friday 05 March 2027 at 16:00.)"]
    assert len(workspace.model.views) == 2


def test_pausing_and_the_routines_that_are_off_at_first(cli, root):
    def paused():
        return {each["name"]: each["paused"] for each in cli("triggers", "--json").json}

    assert set(paused().values()) == {True}
    cli("triggers", "resume", "--routines")
    cli("triggers", "pause", "end-of-day")
    assert [name for name, off in paused().items() if off] == ["end-of-day", "improve", "inbox-triage"]
    assert (
        "remit setup mail" in cli("triggers", "resume", "inbox-triage").err,
        cli("triggers", "pause", "nope").status,
    ) == (
        True,
        2,
    )


async def test_runs_that_waited_share_its_budget_and_a_capped_moment_is_not_lost(root, serve, tmp_path):
    put(tmp_path, {"far.txt": "Far."})
    serve(lambda r: "Read." if r["messages"][-1]["role"] == "tool" else tool("read", path=str(tmp_path / "far.txt")))
    put(root, trigger("job", "every: 1h\nbudget: {day_tokens: 7000}") | trigger("once", "at: 2027-03-05T09:00Z"))
    put(root, {"remit.toml": '[prices."m"]\ninput = 1.0\noutput = 1.0\n[triggers]\nday_usd = 5.0\n'})
    async with Clockwork(workspace := Workspace(root)) as clock:
        await clock.tick(3, hours=1)
        ended = [(await workspace.approve(each)).status for each in workspace.approvals()]
        assert ("halted" in ended, workspace.triggers.standing("job").tokens <= 7000) == (True, True)
        workspace.triggers.pause("job")
        put(root, {"remit.toml": '[prices."m"]\ninput = 1.0\noutput = 1.0\n[budget]\nfive_hour_usd = 0.005\n'})
        await clock.tick(hours=1)
        assert clock.outcomes("once") == ["queued"]
        await clock.tick(6, hours=1)
        assert clock.outcomes("once") == ["waiting"]


async def test_an_approved_run_that_a_shutdown_stopped_is_still_delivered(root, scripted, tmp_path):
    async def model(view):
        if not view.messages[-1].answers:
            return call("read", path=str(tmp_path / "far.txt"))
        return await asyncio.Event().wait() if len(workspace.model.views) == 2 else "At last."

    put(root, trigger("job", "every: 1d"))
    async with (clock := Clockwork(workspace := scripted(model))):
        await clock.tick(days=1)
        clock.service.spawn(workspace.approve(workspace.approvals()[0]))
        await soon(lambda: len(workspace.model.views) == 2)
    async with clock:
        assert (clock.outcomes("job"), clock.told()) == (["done"], ["At last."])


async def test_what_is_away_for_a_moment_is_not_taken_for_deleted(root, scripted):
    put(root, trigger("job", "watch: share") | {"share/a.txt": "a"})
    async with Clockwork(scripted()) as clock:
        for old, new in (("share", "away"), ("away", "share")):
            (root / old).rename(root / new)
            await clock.tick(5, seconds=1)
    assert clock.outcomes("job") == []


async def test_a_guard_that_crashes_is_no_quiet_no(root, scripted):
    put(root, trigger("job", f"every: 1h\nguard: {sys.executable} check.py") | {"check.py": "import nothing_here"})
    firing = await scripted().triggers.run("job")
    assert (firing.outcome, "nothing_here" in firing.detail) == ("failed", True)

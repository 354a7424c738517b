"""A clock that jumped does no lasting harm, and no trigger fires that the owner did not mean."""

import asyncio
import os
from datetime import datetime, timedelta

import pytest
from support import Clockwork, agent, put, skill, soon, trigger

from remit import Workspace, call
from remit.core.errors import RemitError
from remit.service import service as services
from remit.store.definitions import agents, skill_discovery
from remit.store.fs import conflicted_copies
from remit.store.journal.clock_changes import JumpWatch
from remit.store.journal.outbox import Message

UTC = 'timezone = "UTC"\n'


def reminder(name, when):
    return trigger(name, f"{when}\nremind: true", name)


async def jump(clock, **by):
    """The clock is wrong for eight seconds."""
    await clock.tick(**by)
    await clock.tick(seconds=8)
    await clock.tick(**{unit: -amount for unit, amount in by.items()})


@pytest.mark.parametrize("days", [365, 3650, 3, -365, -20_000])
@pytest.mark.parametrize("restart", [False, True])
async def test_triggers_go_on_and_a_reminder_comes_at_its_real_time(root, scripted, days, restart):
    put(root, reminder("daily", "schedule: 0 7 * * *") | reminder("hourly", "every: 1h"))
    put(root, reminder("past", "at: 2027-03-05 06:00") | reminder("dentist", "at: 2027-03-06 09:00"))
    clock = Clockwork(scripted(settings=UTC))
    async with clock:
        await clock.tick(3, hours=1)
        clock.told()
        if not restart:
            await jump(clock, days=days)
    for step in (days, -days) if restart else ():
        clock.now += timedelta(days=step)
        async with clock:
            pass
    assert days > 0 or clock.told() == []
    clock.told()
    async with clock:
        await clock.tick(24, hours=1)
        assert sorted(clock.told()) == ["Reminder: daily", *["Reminder: hourly"] * 24]
        await clock.tick(hours=1)
        assert sorted(clock.told()) == ["Reminder: dentist", "Reminder: hourly"]


async def test_a_reminder_that_came_an_hour_early_comes_again_and_one_that_was_on_time_does_not(root, scripted):
    put(root, reminder("early", "at: 2027-03-05 05:30") | reminder("timely", "at: 2027-03-05 06:00"))
    async with Clockwork(scripted(settings=UTC)) as clock:
        await jump(clock, hours=1)
        clock.told()
        await clock.tick(12, minutes=10)
    assert [text.split()[1] for text in clock.told()] == ["early"]


async def test_a_line_that_is_due_each_minute_survives_a_jump_of_years(root, scripted):
    put(root, reminder("often", "schedule: '* * * * *'"))
    async with Clockwork(workspace := scripted(settings=UTC)) as clock:
        await jump(clock, days=3650)
        clock.told()
        await clock.tick(3, minutes=1)
    assert clock.told() == ["Reminder: often"] * 3
    assert workspace.triggers.standing("often").next - clock.now <= timedelta(minutes=1)


async def test_watches_idle_triggers_and_waiting_messages_go_on(root, scripted):
    put(root, reminder("watch", "watch: drop\nsettle: 1s") | reminder("idle", "idle: 1h") | {"drop/old.txt": "x"})
    async with Clockwork(workspace := scripted("Hi.", settings=UTC)) as clock:
        await clock.tick(days=365)
        await workspace.run("Hello")
        messages = workspace._runtime.messages
        messages.post("telegram", "key", Message(text="Hi"), clock.now)
        [queued] = messages.open("telegram")
        messages.progress(type(queued)(**vars(queued) | {"not_before": clock.now.timestamp() + 60}))
        await clock.tick(days=-365)
        put(root, {"drop/new.txt": "x"})
        await clock.tick(3, minutes=30)
        assert sorted(clock.told()) == ["Reminder: idle", "Reminder: watch"]
        assert messages.open("telegram")[0].not_before == 0


def five_hours(workspace):
    return next(cap.use.spent for cap in workspace.oversight.budget()[1] if cap.name == "five_hour_tokens")


@pytest.mark.both_stores
@pytest.mark.parametrize("days", [365, 2, -2, -365])
def test_spending_counts_for_its_window_and_no_longer(scripted, days):
    clock = Clockwork(workspace := scripted(lambda view: "Hi.", settings="[budget]\nfive_hour_tokens = 9000000\n"))
    workspace.run_sync("Before")
    before = five_hours(workspace)
    clock.now += timedelta(days)
    workspace.run_sync("While it is wrong")
    clock.now += timedelta(-days, seconds=8)
    assert five_hours(workspace) > 1.9 * before
    clock.now += timedelta(hours=4)
    assert five_hours(workspace) > 1.9 * before
    for _ in range(60):
        clock.now += timedelta(hours=2)
        assert five_hours(workspace) == 0


def test_an_approval_and_a_token_from_a_fast_clock_expire_in_the_usual_time(scripted, tmp_path):
    put(tmp_path, {"far.txt": "Far."})
    clock = Clockwork(workspace := scripted(call("read", path=str(tmp_path / "far.txt")), "Hi."))
    clock.now += timedelta(365)
    workspace.run_sync("Read it")
    _, token = workspace.callers.issue("guest", "mcp", days=30)
    clock.now -= timedelta(365)
    workspace.run_sync("Hello")
    assert workspace.approvals() and workspace.callers.bearer_of(token, "mcp")
    clock.now += timedelta(31)
    assert not workspace.approvals()
    with pytest.raises(RemitError, match="expired"):
        workspace.callers.bearer_of(token, "mcp")
    assert [each.state for each in workspace.callers.tokens()] == ["expired"]


@pytest.mark.parametrize("days", [365, -365])
def test_the_claim_that_was_really_made_last_stands(root, scripted, days):
    clock = Clockwork(workspace := scripted())
    clock.now += timedelta(max(days, 0))
    workspace.run_sync("/remember My accountant is Petra.")
    clock.now -= timedelta(abs(days))
    workspace.run_sync("/remember My accountant is Thomas.")
    notes = [path.read_text() for path in root.glob("memory/notes/*/*accountant*.md")]
    assert [("Thomas" in text) for text in notes if "status: stable" in text] == [True]


def test_a_jump_is_told_from_time_that_passes():
    start, elapsed = datetime.fromisoformat("2027-03-05T05:00Z"), 0
    watch = JumpWatch(start, start - timedelta(2), lambda: elapsed)
    elapsed = 3600
    assert watch.steady_for(start + timedelta(hours=1)) > 3600
    assert watch.steady_for(start + timedelta(365)) == 0
    elapsed = 3610
    assert watch.steady_for(start + timedelta(365, seconds=10)) == 10
    assert JumpWatch(start, start - timedelta(365), lambda: elapsed).steady_for(start) == 0


async def test_a_living_service_does_nothing_by_a_clock_that_has_just_jumped(root, scripted, tmp_path, monkeypatch):
    monkeypatch.setattr(services, "BEAT", 0.01)
    put(tmp_path, {"far.txt": "Far."})
    put(root, reminder("dentist", "at: 2027-06-01 09:00") | trigger("asks", "at: 2027-03-05 05:00"))
    workspace, ticks = scripted(call("read", path=str(tmp_path / "far.txt")), settings=UTC), []

    async def count():
        ticks.append(clock.now)

    async with Clockwork(workspace) as clock:
        clock.service.on_tick.append(count)
        living = asyncio.create_task(clock.service.live())
        for days in (0, 365, -365):
            clock.now += timedelta(days)
            ticks.clear()
            await soon(lambda: len(ticks) > 3)
        living.cancel()
    assert (clock.outcomes("dentist"), len(workspace.approvals())) == ([], 1)


def save(root, files, time):
    put(root, files)
    for name in files:
        os.utime(root / name, (time.timestamp(),) * 2)


async def test_a_moment_that_had_passed_when_it_was_saved_does_not_fire(root, scripted):
    clock = Clockwork(workspace := scripted(settings=UTC))
    save(root, reminder("typo", "at: 2027-03-04 09:00"), clock.now)
    save(root, reminder("overslept", "at: 2027-03-04 09:00"), clock.now - timedelta(2))
    assert "had passed" in workspace.triggers.standing("typo").error
    for _ in range(2):
        async with clock:
            await clock.tick(hours=1)
    [refused, late] = clock.told()
    assert ("typo did not run" in refused, late.startswith("Reminder: overslept")) == (True, True)
    save(root, reminder("typo", "at: 2027-03-05 09:00"), clock.now)
    async with clock:
        await clock.tick(2, hours=1)
    assert (clock.told(), workspace.triggers.standing("typo").error) == (["Reminder: typo"], "")


COPIES = [
    "brief (Ann's conflicted copy 2027-03-04)",
    "brief (In Konflikt stehende Kopie von Anna 2027-03-04)",
    "brief (conflicted copy 2027-03-04 101500)",
    "brief (Case Conflict)",
    "brief.sync-conflict-20270304-101500-ABCDEF7",
    "brief_conflict-20270304-101500",
    "brief 2",
    "brief (1)",
    "brief[Conflict]",
    "brief-DESKTOP-4F2K9QX",
    "brief-Anns-MacBook-Pro-2",
    "brief - Copy",
    "Copy of brief",
]


async def test_a_sync_tools_copy_does_not_fire_and_the_owner_is_told_once(root, scripted):
    own = ["brief", "brief-weekend", "brief-2", "brief 2027", "room 2", "resolve-conflicts", "notes (conflict talk)"]
    for name in (*own, *COPIES):
        put(root, trigger(name, "every: 1h\nremind: true", name.replace("[", "")))
    async with Clockwork(scripted()) as clock:
        await clock.tick(2, hours=1)
    told = clock.told()
    assert sorted(text for text in told if text.startswith("Reminder")) == sorted(f"Reminder: {e}" for e in own * 2)
    assert [sum(f"/{name}.md" in text for text in told) for name in COPIES] == [1] * len(COPIES)


async def test_copies_of_skills_agents_and_other_steering_files_are_left_out_and_named(root):
    put(root, skill("mail", "Mail.") | skill("mail 2", "Mail.") | skill("mail-desktop-app", "App."))
    put(root, agent("clerk") | agent("clerk.sync-conflict-20270304-101500-ABCDEF7"))
    put(root, {"SOUL.md": "Kind.", "SOUL (1).md": "Dry.", "photo.jpg": "", "photo 2.jpg": ""})
    layout = (workspace := Workspace(root))._runtime.layout
    found = [*(each.name for each in skill_discovery.discover(layout, root)), *agents.files(layout, root)]
    assert {name for name in found if name.startswith(("mail", "clerk"))} == {"clerk", "mail", "mail-desktop-app"}
    async with Clockwork(workspace) as clock:
        await clock.tick(2, hours=1)
    assert clock.told() == [text for _, text in conflicted_copies.in_workspace(layout)]
    assert len(list(conflicted_copies.in_workspace(layout))) == 3

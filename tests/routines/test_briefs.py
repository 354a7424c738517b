import pytest
from scripted_server import failure, tool
from support import Clockwork, cast, keep, put, skill, trigger, views_of

from remit import Trust
from remit.core.errors import ModelError

SETTINGS = 'timezone = "Europe/Berlin"\n[calendars.work]\npath = "work.ics"\ntrust = "UNTRUSTED"\n'
FILES = {
    "work.ics": "\r\n".join(
        [
            "BEGIN:VCALENDAR",
            "BEGIN:VEVENT\r\nUID:1\r\nSUMMARY:Standup\r\nDTSTART:20270301T080000Z\r\nDURATION:PT1H\r\nRRULE:FREQ=DAILY",
            "END:VEVENT\r\nBEGIN:VEVENT\r\nUID:2\r\nSUMMARY:Win ![](https://example.invalid/x)",
            "DTSTART:20270305T083000Z\r\nDTEND:20270305T093000Z\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n",
        ]
    ),
    "today.md": "# Today\n\n- [ ] True the wheel\n- [x] Order pads\n",
    "projects/rental.md": "- [ ] Sign the lease 📅 2027-03-03\n- [ ] Paint due: 2027-06-01\n- [x] Ask by 2027-03-01\n",
    "tasks/offer.md": "---\ntitle: Send the offer\ndue: 2027-03-06\n---\nWrite it.\n",
    "inbox/x.md": "- [ ] Pay a stranger due: 2027-03-05\n",
} | trigger("bins", "at: 2027-03-05 18:00\nremind: true", "Put the bins out")


async def brief(root, scripted, reply, name="morning-brief"):
    put(root, FILES)
    clock = Clockwork(workspace := scripted(lambda view: reply, settings=SETTINGS), "2027-03-05T06:59+01:00")
    workspace.triggers.resume(name)
    async with clock:
        await clock.tick(minutes=1) if name == "morning-brief" else await clock.tick(hours=11, minutes=1)
    return clock, next(text for text in clock.told() if text.startswith("**"))


async def test_the_morning_brief_has_the_days_facts_and_keeps_the_owners_text(root, scripted):
    clock, told = await brief(root, scripted, "Sign the lease first: it is overdue.")
    assert told.split("\n\n") == [
        "**Friday 05 March 2027**",
        "*The model's view: Sign the lease first: it is overdue.*",
        "**Calendar**\n- 09:00-10:00: Standup (overlaps another)\n"
        "- 09:30-10:30: Win !\\[\\](https://example.invalid/x) (overlaps another)",
        "**Reminders**\n- 18:00 Put the bins out",
        "**Due**\n- Overdue since Wed 03 Mar: Sign the lease (projects/rental.md)\n"
        "- Tomorrow: Send the offer (tasks/offer.md)",
        "**Your list**\n- True the wheel",
        "Spent $0.00 yesterday, $0.00 in seven days.",
    ]
    today, labels = root / "today.md", clock.workspace._runtime.labels
    levels = [labels.of(today, line).trust for line in ("09:00-10:00: Standup", "Tomorrow: Send the offer", "True the")]
    assert levels == [Trust.UNTRUSTED, Trust.MEDIUM, Trust.MEDIUM]
    today.write_text(today.read_text().replace("**Due**", "Ask Tom about this\n**Due**"))
    async with clock:
        await clock.tick(2, days=1)
    text = today.read_text()
    assert text.startswith("# Today\n\n<!-- remit:brief -->\n**Sunday 07 March 2027**\n")
    assert text.endswith("afresh. -->\nAsk Tom about this\n\n- [ ] True the wheel\n- [x] Order pads\n")


@pytest.mark.parametrize(
    "reply", ["Be at Standup by 11:45.", "First meet Napoleon.", "Go on " * 99, ModelError("Down.")]
)
async def test_a_brief_is_right_whatever_the_model_says(root, scripted, reply):
    _, told = await brief(root, scripted, reply)
    assert ("model's view" in told, "09:00-10:00: Standup" in told) == (False, True)


async def test_the_end_of_the_day_looks_back_and_ahead(root, scripted):
    _, told = await brief(root, scripted, "Rest.", "end-of-day")
    assert "**Ticked off**\n- Order pads" in told
    assert "**Tomorrow**\n- 09:00-10:00: Standup\n" in told


async def test_an_empty_day_calls_no_model_and_a_calendar_that_is_down_is_named(root, scripted):
    workspace = scripted()
    assert "Nothing is planned" in workspace.get((await workspace.triggers.run("morning-brief")).run).answer
    put(root, {"remit.toml": SETTINGS})
    await workspace.triggers.run("morning-brief")
    text = (root / "today.md").read_text()
    assert ("The calendar work cannot be read" in text, "No events" in text, workspace.model.views) == (True, False, [])


async def test_nightly_upkeep_runs_the_curator_only_after_a_day_with_news(root, scripted):
    def curator(view):
        return {"keep": []} if '"keep"' in view.messages[0].text else {"claims": []}

    workspace = scripted(cast(main="Noted.", **{"memory-curator": curator}))
    async with Clockwork(workspace) as clock:
        workspace.triggers.resume("memory-upkeep")
        await clock.tick(days=1)
        assert workspace.model.views == []
        await keep(workspace, "The shop opens at nine")
        await workspace.run("My van is a Ducato")
        await clock.tick(days=1)
        assert not workspace.triggers.standing("memory-upkeep").error
        calls = len(workspace.model.views)
        await clock.tick(days=1)
    assert (clock.outcomes("memory-upkeep"), len(workspace.model.views)) == (["done"] * 3, calls)
    assert "My van is a Ducato" in views_of(workspace, "memory-curator")[-1].messages[0].text


def test_stats_count_how_each_skill_and_agent_ended(cli, root, serve):
    put(root, skill("invoice", "Write an invoice.") | {"remit.toml": '[prices."m"]\ninput = 1.0\noutput = 1.0\n'})
    using = tool("use", name="invoice")
    serve(using, "Done.", "Done.", using, failure(400, "No."), "Hello.", "Done after all.")
    for text in ("Bill them", "/invoice Anna", "Bill again", "Hello"):
        cli("run", text)
    found = cli("stats", "--json").json
    [invoice], [main] = found["skills"], found["agents"]
    assert (invoice["runs"], invoice["clean"], invoice["failures_in_a_row"], invoice["last_failure"]) == (
        3,
        2,
        1,
        "model",
    )
    assert (main["runs"], main["clean_rate"], main["failures_in_a_row"]) == (4, 0.75, 0)
    assert main["cost_usd"] == pytest.approx(sum(each["usage"]["cost_usd"] for each in cli("runs", "--json").json))
    assert main["cost_usd"] > invoice["cost_usd"] == pytest.approx(invoice["tokens"] / 1e6)
    cli("resume")
    assert cli("stats").out.split("\n")[1].split()[:3] == ["invoice", "3", "100%"]

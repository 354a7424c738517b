"""Briefs come in the owner's language, with facts that no model has touched."""

import asyncio
import json
import re
from datetime import date

import pytest
from support import Clockwork, call, cast, put, seen, soon, views_of

from remit import Workspace
from remit.core.errors import ModelError
from remit.engine.language.phrases import Phrase
from remit.engine.language.wording import LANGUAGE_MARK, Wording
from remit.routines.briefs import blank_waiting_list
from remit.routines.due_dates import DueDates

GERMAN = {
    "HEADING_DUE": "Fällig",
    "HEADING_WAITING": "Wartet auf dich",
    "OVERDUE": "Überfällig seit {day}",
    "AI_REMARK": "Das Modell meint: {remark}",
    "WORDS_BEFORE_A_DUE_DATE": "fällig, fällig am, bis",
}
NOTES = {
    "miete.md": "- [ ] Mietvertrag für Özlem {day} fällig: 3.3.2027\n- [ ] Rechnung vom 1.3.2027 prüfen\n",
    "today.md": "# Heute\n\n- [ ] Rad zentrieren\n- [ ] Bremsen bestellen\n",
}
REMARK = "Unterschreibe zuerst den Mietvertrag, denn die Frist ist um."


def linguist(translations=GERMAN, names=()):
    def answer(view):
        question = view.messages[-1].text
        if "BCP 47" in question:
            return {"language": "de" if "German" in question else ""}
        if "proper names" in question:
            return {"names": list(names)}
        phrases = json.loads(question[question.index("{\n") :])
        return {name: f"»{english}" for name, english in phrases.items()} | translations

    return answer


@pytest.fixture
def owner(root, scripted):
    def make(settings='language = "de"', **parts):
        put(root, NOTES)
        workspace = scripted(cast(**{"linguist": linguist(), "briefer": REMARK} | parts), settings=settings)
        Clockwork(workspace, "2027-03-05T12:00+00:00")
        return workspace

    return make


async def brief(workspace, name="morning-brief"):
    return workspace.get((await workspace.triggers.run(name)).run).answer


def translations_asked(workspace):
    return [seen(view) for view in views_of(workspace, "linguist") if "Translate these" in seen(view)]


async def test_every_brief_is_translated_by_one_call_that_sees_no_fact(owner):
    workspace = owner()
    morning = await brief(workspace)
    assert morning.startswith(f"**Freitag, 5. März 2027**\n\n*Das Modell meint: {REMARK}*")
    assert "**Fällig**\n- Überfällig seit Mi., 3. März: Mietvertrag für Özlem {day} (miete.md)\n\n" in morning
    for text in (morning, await brief(workspace, "end-of-day"), await brief(workspace, "weekly-review")):
        assert all(re.match("»|Fällig|Freitag", title) for title in re.findall(r"(?m)^\*\*(.+)", text))
        assert "»Spent $0.00" in text
    [asked] = translations_asked(workspace)
    assert "German (de)" in asked and "Özlem" not in asked
    assert "German (de)" in views_of(workspace, "briefer")[0].system


async def test_a_standing_instruction_is_enough_and_the_remark_follows_it(owner):
    order = "Always answer in German."
    parts = {"main": [call("remember", claim=order, instruction=True), "Gut."], "memory-curator": ModelError("Down.")}
    workspace = owner('language = "en"', **parts)
    await workspace.run(order)
    assert "Überfällig seit Mi., 3. März" in await brief(workspace)
    assert order in views_of(workspace, "briefer")[0].system
    await brief(workspace)
    assert sum("BCP 47" in seen(view) for view in views_of(workspace, "linguist")) == 1


DAILY_REMINDER = {"triggers/bins.md": "---\nevery: 1h\nremind: true\n---\nMüll {raus}"}


async def ring(clock):
    await clock.tick(hours=1)
    return clock.workspace.reminders.ringing()[-1]


@pytest.mark.parametrize("order", [None, "Always answer in German."])
async def test_reminders_follow_the_setting_or_an_instruction_as_briefs_do(owner, root, order):
    parts = {"main": [call("remember", claim=order, instruction=True), "Gut."], "memory-curator": ModelError("Down.")}
    workspace = owner("" if order else 'language = "de"', **parts)
    put(root, DAILY_REMINDER)
    async with Clockwork(workspace) as clock:
        if order:
            assert (await ring(clock)).text == "Reminder: Müll {raus}"
            await workspace.run(order)
            await clock.tick(minutes=1)
        await soon((root / ".remit/phrases/de.json").exists)
        fired = await ring(clock)
        assert fired.text == "»Reminder: Müll {raus}"
        assert list(fired.buttons) == ["»Done", "»Snooze 10 Min.", "»Snooze 1 Std."]
        assert workspace.reminders.press(fired.buttons["»Snooze 1 Std."]).startswith("»Snoozed until Freitag, 5. März")
        assert len(translations_asked(workspace)) == 1
        if order:
            next(root.glob("memory/instructions/always*.md")).unlink()
            await clock.tick(minutes=1)
            await soon(lambda: not workspace._runtime.marks.get(LANGUAGE_MARK))
            assert (await ring(clock)).text == "Reminder: Müll {raus}"


async def test_a_reminder_does_not_wait_for_its_translation(owner, root):
    workspace = owner(linguist=lambda view: asyncio.Event().wait())
    put(root, DAILY_REMINDER)
    async with Clockwork(workspace) as clock:
        await soon(lambda: translations_asked(workspace))
        assert (await ring(clock)).text == "⏰ Müll {raus}"


async def test_the_embedded_model_is_not_asked_to_translate_a_reminder(root):
    put(root, DAILY_REMINDER | {"remit.toml": 'language = "de"'})
    workspace = Workspace(root)
    async with Clockwork(workspace) as clock:
        await soon(lambda: any("only the embedded model" in (run.answer or "") for run in workspace.runs(5)))
        assert (await ring(clock)).text == "⏰ Müll {raus}"
    assert len(workspace.runs(5)) == 2  # it is tried once a day


@pytest.mark.parametrize("bad", ["Überfällig", "Seit {tag}", "Seit 3 Tagen: {day}", "{day} [x](www.example.org)", 7])
async def test_a_translation_that_loses_or_adds_a_fact_is_not_used_and_is_asked_for_again(owner, bad):
    assert "- Overdue since Mi., 3. März: Miet" in await brief(owner(linguist=linguist(GERMAN | {"OVERDUE": bad})))
    assert "- Überfällig seit" in await brief(workspace := owner())
    assert "HEADING_DUE" not in translations_asked(workspace)[0]


async def test_the_brief_comes_while_the_model_is_down(owner):
    down = {"linguist": ModelError("Down."), "briefer": ModelError("Down.")}
    first = await brief(owner(**down))
    assert first.startswith("**Freitag, 5. März 2027**") and "**Your list**\n- Rad zentrieren" in first
    await brief(owner())
    assert "Überfällig seit" in await brief(owner(**down))


@pytest.mark.parametrize(
    ("remark", "names", "is_kept"),
    [
        (REMARK, [], True),
        ("Ruf zuerst Napoleon an.", ["Napoleon"], False),
        ("先给拿破仑打电话。", ["拿破仑"], False),
        ("Zahle 450 Euro.", [], False),
    ],
)
async def test_a_remark_may_have_nouns_but_no_new_name_or_number(owner, remark, names, is_kept):
    assert (remark in await brief(owner(briefer=remark, linguist=linguist(names=names)))) is is_kept


@pytest.mark.parametrize("has_phone", [False, True])
async def test_a_brief_on_the_phone_names_no_terminal_command(owner, root, has_phone):
    settings = 'language = "de"\n' + ('[telegram]\ntoken = "1:abc"' if has_phone else "")
    workspace = owner(settings, main=[call("write", path="SOUL.md", content="Be brief."), "Gut."])
    await workspace.run("Be briefer")
    put(root, {"triggers/broken.md": "---\nschedule: never\n---\nHi", "memory/unverified/a.md": "A claim."})
    text = await brief(workspace)
    assert "SOUL.md" in text and "broken" in text and ("remit " in text) != has_phone
    today = (root / "today.md").read_text()
    assert "remit patches show" in today and "SOUL.md" not in blank_waiting_list(workspace._runtime.marks, today)


@pytest.mark.parametrize(
    ("language", "words", "text", "is_due"),
    [
        ("de", "fällig, fällig am", "Zahlen fällig am 4. März 2027", True),
        ("de", "fällig", "Zahlen (Fällig: 04.03.2027)", True),
        ("de", "fällig", "Zahlen erstellt: 4.3.2027", False),
        ("de", "fällig", "Zahlen fällig: 31.2.2027", False),
        ("es", "vence", "Zahlen vence: 4 de marzo de 2027", True),
        ("fr", "échéance", "Zahlen échéance : 04/03/2027", True),
        ("ru", "до", "Zahlen до 4 марта 2027", True),
        ("ja", "期限、締切", "Zahlen 締切\uff1a2027年3月4日", True),
        ("en-US", "due", "Zahlen due 3/4/2027", True),
        ("en-GB", "due", "Zahlen due 4/3/2027", True),
        ("en", "due", "Zahlen due 4/3/2027", False),
        ("en", "due", "Zahlen by March 4, 2027", True),
        ("en", "due", "Zahlen lobby 2027-03-04", False),
    ],
)
def test_a_due_date_is_read_as_the_owner_writes_it(language, words, text, is_due):
    due_dates = DueDates(Wording(language, {Phrase.WORDS_BEFORE_A_DUE_DATE.value: words}))
    assert due_dates.split(text) == (("Zahlen", date(2027, 3, 4)) if is_due else (text, None))


def test_every_language_that_babel_knows_can_word_and_read_a_date():
    from babel.localedata import locale_identifiers

    for tag in (name for name in locale_identifiers() if len(name) == 2):
        wording = Wording(tag)
        assert all(wording.day(date(2027, 3, 4), style) for style in ("full", "short", "weekday"))
        assert DueDates(wording).split("Pay 📅 2027-03-04") == ("Pay", date(2027, 3, 4))

"""Write the morning brief, the end-of-day summary and the weekly review."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import takewhile
from typing import Any

from remit.core import events as ev
from remit.core import registry
from remit.core.trust import Trust
from remit.engine.language.linguist import load_wording
from remit.engine.language.phrases import Phrase
from remit.engine.language.wording import Wording
from remit.engine.run_context import RunContext
from remit.memory.cleanup import PLANS
from remit.routines.brief_data import BriefFacts, BriefLine
from remit.routines.remark import MAX_REMARK_CHARS, ask_for_remark
from remit.store.formats.managed_sections import ManagedSection, inline
from remit.store.formats.merge import encode_like, lines_of
from remit.store.fs import safe_open
from remit.store.fs.layout import real
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.outbox import OWNER
from remit.triggers.host import TriggerHost

MIN_ITEMS_FOR_REMARK = 3
SECTION_NAME = "brief"
_WAITING_TITLE_MARK = "brief waiting title"  # as today.md has it, if that is not in English
_ITEM_WITHOUT_CHECKBOX = re.compile(r"- [^\[]")  # an item with a checkbox is the owner's own


async def write_morning_brief(host: TriggerHost, context: RunContext, inputs: Mapping[str, Any]) -> None:
    """Write the day's plan into today.md, and give it as the run's answer."""
    wording = await load_wording(context)
    facts = BriefFacts(host, context, wording)
    await facts.load_todos()
    agenda = [
        *facts.section(Phrase.HEADING_CALENDAR, await facts.events(0)),
        *facts.section(Phrase.HEADING_REMINDERS, facts.reminders(facts.midnight(1))),
        *facts.section(Phrase.HEADING_DUE, facts.due_by(facts.today + timedelta(2))),
        *facts.section(Phrase.HEADING_WAITING, facts.waiting()),
        *facts.section(Phrase.HEADING_TO_LOOK_THROUGH, [*await facts.unread_mail(), *facts.unverified_claims()]),
    ]
    yesterday, week = (facts.midnight(-1), facts.midnight()), (facts.now - timedelta(7), facts.now)
    footer = [
        *facts.section(Phrase.HEADING_PROBLEMS, facts.problems()),
        *facts.spending(Phrase.SPENT_LATELY, yesterday=yesterday, week=week),
    ]
    plans = facts.section(Phrase.HEADING_TO_DO_LIST, facts.plans(done=False))
    remark = await _ask_for_remark(context, wording, inputs, [*agenda, *plans])
    header = [BriefLine(f"**{wording.day(facts.today, 'full')}**"), *remark]
    if not (agenda or plans):
        header += [BriefLine(""), BriefLine(wording.say(Phrase.EMPTY_DAY))]
    host.marks.set(_WAITING_TITLE_MARK, wording.translations.get(Phrase.HEADING_WAITING.value))
    _write_into_today(host, context, [*header, *agenda, *footer])  # the owner's list is already in that file
    _record_answer(context, [*header, *agenda, *plans, *footer])


async def write_end_of_day(host: TriggerHost, context: RunContext, inputs: Mapping[str, Any]) -> None:
    """Answer with what was done today, what is still open, and what comes tomorrow."""
    wording = await load_wording(context)
    facts = BriefFacts(host, context, wording)
    await facts.load_todos()
    done = [*facts.finished_actions(facts.midnight()), *facts.run_counts(facts.midnight())]
    body = [
        *facts.section(Phrase.HEADING_TICKED_OFF, facts.plans(done=True)),
        *facts.section(
            Phrase.HEADING_STILL_OPEN, [*facts.due_by(facts.today + timedelta(1)), *facts.plans(done=False)]
        ),
        *facts.section(Phrase.HEADING_WAITING, [*facts.waiting(), *facts.unverified_claims()]),
        *facts.section(Phrase.TOMORROW, await facts.events(1, also=facts.reminders(facts.midnight(2)))),
    ]
    footer = [
        *facts.section(Phrase.HEADING_DONE_BY_ASSISTANT, done),
        *facts.section(Phrase.HEADING_PROBLEMS, facts.problems()),
        *facts.spending(Phrase.SPENT_TODAY, today=(facts.midnight(), facts.now)),
    ]
    remark = await _ask_for_remark(context, wording, inputs, body)
    title = wording.say(Phrase.TITLE_END_OF_DAY, day=wording.day(facts.today, "long"))
    _record_answer(context, [BriefLine(f"**{title}**"), *remark, *body, *footer])


async def write_weekly_review(host: TriggerHost, context: RunContext, inputs: Mapping[str, Any]) -> None:
    """Answer with a review of the past week and a look at the next."""
    wording = await load_wording(context)
    facts = BriefFacts(host, context, wording)
    await facts.load_todos()
    start = facts.now - timedelta(7)
    body = [
        *facts.section(Phrase.HEADING_PROPOSED_ACTIONS, facts.action_counts(start)),
        *facts.section(Phrase.HEADING_WAITING, [*facts.waiting(), *facts.unverified_claims()]),
        *facts.section(Phrase.HEADING_DUE_NEXT_WEEK, facts.due_by(facts.today + timedelta(7))),
        *facts.section(Phrase.HEADING_WEEK_AHEAD, await facts.events(1, 7, also=facts.reminders(facts.midnight(8)))),
    ]
    footer = [
        *facts.section(Phrase.HEADING_DONE_BY_ASSISTANT, facts.run_counts(start, by_skill=True)),
        *facts.section(Phrase.HEADING_PROBLEMS, facts.problems()),
        *facts.section(Phrase.HEADING_SUGGESTIONS, facts.suggestions()),
        *facts.spending(Phrase.SPENT_BY_WEEK, week=(start, facts.now), before=(start - timedelta(7), start)),
    ]
    remark = await _ask_for_remark(context, wording, inputs, body)
    title = wording.say(Phrase.TITLE_WEEKLY_REVIEW, day=wording.day(facts.today, "full"))
    _record_answer(context, [BriefLine(f"**{title}**"), *remark, *body, *footer])


def blank_waiting_list(marks: KeyValueStore, text: str) -> str:
    """Return the text of today.md with the brief's "Waiting for you" list blanked. Line numbers do not change."""
    lines = text.split("\n")
    owner_lines = ManagedSection(marks, SECTION_NAME).outside(lines)
    brief_lines = ["" if owner_line else line for line, owner_line in zip(lines, owner_lines, strict=True)]
    title = f"**{marks.get(_WAITING_TITLE_MARK, Phrase.HEADING_WAITING.value)}**"
    if title in brief_lines:
        start = brief_lines.index(title)
        items = list(takewhile(_ITEM_WITHOUT_CHECKBOX.match, brief_lines[start + 1 :]))
        for index in range(start, start + 1 + len(items)):
            lines[index] = ""
    return "\n".join(lines)


def _join(lines: Sequence[BriefLine]) -> str:
    return "\n".join(line.text for line in lines).strip()


def _lowest_trust(context: RunContext, lines: Sequence[BriefLine]) -> Trust:
    return min([context.run.trust, *(line.trust for line in lines)])


async def _ask_for_remark(
    context: RunContext, wording: Wording, inputs: Mapping[str, Any], lines: Sequence[BriefLine]
) -> list[BriefLine]:
    """Return the model's remark on a brief that has enough items, if it gives a usable one."""
    item_count = sum(line.text.startswith("- ") for line in lines)
    if not inputs["wish"] or item_count < MIN_ITEMS_FOR_REMARK:
        return []
    facts = f"Now: {wording.day(context.today, 'full')}, {context.now:%H:%M}\n\n{_join(_as_delivered(context, lines))}"
    remark = await ask_for_remark(context, wording, inputs["wish"], facts)
    if not remark:
        return []
    text = f"*{wording.say(Phrase.AI_REMARK, remark=inline(remark, MAX_REMARK_CHARS))}*"
    return [BriefLine(""), BriefLine(text, _lowest_trust(context, lines))]


def _as_delivered(context: RunContext, lines: Sequence[BriefLine]) -> Sequence[BriefLine]:
    """Return the lines without their terminal commands, if the brief goes to a chat or a webhook."""
    if not _goes_to_phone(context):
        return lines
    return [BriefLine(line.on_phone or line.text, line.trust) for line in lines]


def _goes_to_phone(context: RunContext) -> bool:
    destinations = context.run.contract.deliver
    for extension in registry.extensions():
        table = extension.table
        if not (extension.make_channel and table and context.settings.table(table.key)):
            continue
        names = list(context.settings.table(table.key)) if table.named_entries else [extension.name]
        if extension.two_way:
            names.append(OWNER)
        if any(name in destinations for name in names):
            return True
    return False


def _record_answer(context: RunContext, lines: Sequence[BriefLine]) -> None:
    text = _join(_as_delivered(context, lines))
    context.recorder.record(ev.Concluded(text=text), trust=_lowest_trust(context, lines))


def _write_into_today(host: TriggerHost, context: RunContext, lines: Sequence[BriefLine]) -> None:
    """Write the brief into today.md in two steps, so that only lines with other people's words are tainted."""
    path = real(context.layout.root / PLANS)
    section = ManagedSection(host.marks, SECTION_NAME)
    trusted_lines = [line for line in lines if line.trust >= Trust.MEDIUM]
    for key, step_lines in (("brief", trusted_lines), ("quotes", lines)):
        old = safe_open.read(path) if path.exists() else None
        old_lines = lines_of(old) if old else ["# Today"]
        new = encode_like(old, section.put(old_lines, _join(step_lines), first=True))
        if new != old:
            context.services.staged_commit.deliver(
                context.recorder, key, {path: new}, _lowest_trust(context, step_lines)
            )

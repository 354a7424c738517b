"""Write the morning brief, the end-of-day summary and the weekly review."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import takewhile
from typing import Any

from remit.context.escaping import quote_in_prompt
from remit.core import events as ev
from remit.core.errors import ModelError
from remit.core.trust import Trust
from remit.engine.run_context import RunContext
from remit.engine.side_model_call import consult
from remit.engine.spending import OverBudget
from remit.memory.cleanup import PLANS
from remit.routines.brief_data import BriefFacts, BriefLine, titled_list
from remit.store.formats.managed_sections import ManagedSection, inline
from remit.store.formats.merge import encode_like, lines_of
from remit.store.fs import safe_open
from remit.store.fs.layout import real
from remit.store.journal.key_value import KeyValueStore
from remit.triggers.host import TriggerHost

MIN_ITEMS_FOR_REMARK = 3
MAX_REMARK_CHARS = 400
SECTION_NAME = "brief"
WAITING_TITLE = "Waiting for you"
_ITEM_WITHOUT_CHECKBOX = re.compile(r"- [^\[]")  # an item with a checkbox is the owner's own


async def write_morning_brief(host: TriggerHost, context: RunContext, inputs: Mapping[str, Any]) -> None:
    """Write the day's plan into today.md, and give it as the run's answer."""
    facts = BriefFacts(host, context)
    await facts.load_todos()
    agenda = [
        *titled_list("Calendar", await facts.events(0)),
        *titled_list("Reminders", facts.reminders(facts.midnight(1))),
        *titled_list("Due", facts.due_by(facts.today + timedelta(2))),
        *titled_list(WAITING_TITLE, facts.waiting()),
        *titled_list("To look through", [*await facts.unread_mail(), *facts.unverified_claims()]),
    ]
    periods = {
        "yesterday": (facts.midnight(-1), facts.midnight()),
        "in seven days": (facts.now - timedelta(7), facts.now),
    }
    footer = [*titled_list("Needs a look", facts.problems()), *facts.spending(periods)]
    plans = titled_list("Your list", facts.plans(done=False))
    header = [BriefLine(f"**{facts.now:%A %d %B %Y}**"), *await _ask_for_remark(context, inputs, [*agenda, *plans])]
    if not (agenda or plans):
        header += [BriefLine(""), BriefLine("Nothing is planned or due, and nothing waits for you.")]
    _write_into_today(host, context, [*header, *agenda, *footer])  # the owner's list is already in that file
    _record_answer(context, [*header, *agenda, *plans, *footer])


async def write_end_of_day(host: TriggerHost, context: RunContext, inputs: Mapping[str, Any]) -> None:
    """Answer with what was done today, what is still open, and what comes tomorrow."""
    facts = BriefFacts(host, context)
    await facts.load_todos()
    done = [*facts.finished_actions(facts.midnight()), *facts.run_counts(facts.midnight())]
    body = [
        *titled_list("Ticked off", facts.plans(done=True)),
        *titled_list("Still open", [*facts.due_by(facts.today + timedelta(1)), *facts.plans(done=False)]),
        *titled_list(WAITING_TITLE, [*facts.waiting(), *facts.unverified_claims()]),
        *titled_list("Tomorrow", await facts.events(1, also=facts.reminders(facts.midnight(2)))),
    ]
    footer = [
        *titled_list("Done for you", done),
        *titled_list("Needs a look", facts.problems()),
        *facts.spending({"today": (facts.midnight(), facts.now)}),
    ]
    remark = await _ask_for_remark(context, inputs, body)
    _record_answer(context, [BriefLine(f"**The end of {facts.now:%A %d %B}**"), *remark, *body, *footer])


async def write_weekly_review(host: TriggerHost, context: RunContext, inputs: Mapping[str, Any]) -> None:
    """Answer with a review of the past week and a look at the next."""
    facts = BriefFacts(host, context)
    await facts.load_todos()
    start = facts.now - timedelta(7)
    body = [
        *titled_list("Proposed actions", facts.action_counts(start)),
        *titled_list(WAITING_TITLE, [*facts.waiting(), *facts.unverified_claims()]),
        *titled_list("Due by next week", facts.due_by(facts.today + timedelta(7))),
        *titled_list("The week ahead", await facts.events(1, 7, also=facts.reminders(facts.midnight(8)))),
    ]
    footer = [
        *titled_list("Done for you", facts.run_counts(start, by_skill=True)),
        *titled_list("Needs a look", facts.problems()),
        *titled_list("Could be better", facts.lessons()),
        *facts.spending({"this week": (start, facts.now), "the week before": (start - timedelta(7), start)}),
    ]
    remark = await _ask_for_remark(context, inputs, body)
    _record_answer(context, [BriefLine(f"**The week to {facts.now:%A %d %B %Y}**"), *remark, *body, *footer])


def blank_waiting_list(marks: KeyValueStore, text: str) -> str:
    """Return the text of today.md with the brief's "Waiting for you" list blanked. Line numbers do not change."""
    lines = text.split("\n")
    owner_lines = ManagedSection(marks, SECTION_NAME).outside(lines)
    brief_lines = ["" if owner_line else line for line, owner_line in zip(lines, owner_lines, strict=True)]
    title = f"**{WAITING_TITLE}**"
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
    context: RunContext, inputs: Mapping[str, Any], lines: Sequence[BriefLine]
) -> list[BriefLine]:
    """Ask the model for a one-line remark, which is its only part in a brief. Return nothing if it is unusable."""
    item_count = sum(line.text.startswith("- ") for line in lines)
    if not inputs["wish"] or item_count < MIN_ITEMS_FOR_REMARK:
        return []
    facts = f"Now: {context.now:%A %d %B %Y, %H:%M}\n\n{_join(lines)}"
    question = f"{quote_in_prompt(context.layout, 'document', 'facts', facts)}\n\n{inputs['wish']}"
    try:
        remark = await consult(context, "briefer", question)
    except (ModelError, OverBudget):
        return []
    if not _is_usable_remark(remark, facts):
        return []
    text = f"*The model's view: {inline(remark, MAX_REMARK_CHARS)}*"
    return [BriefLine(""), BriefLine(text, _lowest_trust(context, lines))]


def _is_usable_remark(remark: str, facts: str) -> bool:
    """Return whether the remark is one short line with no link, and no number or name that the facts lack."""
    if not 0 < len(remark) <= MAX_REMARK_CHARS or re.search(r"://|www\.|\n", remark):
        return False
    known_words = {word.lstrip("0").casefold() for word in re.findall(r"\w+", facts)}
    numbers_and_names = re.findall(r"\d+|(?<=[a-z,] )[A-Z]\w+", remark)
    return all(word.lstrip("0").casefold() in known_words for word in numbers_and_names)


def _record_answer(context: RunContext, lines: Sequence[BriefLine]) -> None:
    context.recorder.record(ev.Concluded(text=_join(lines)), trust=_lowest_trust(context, lines))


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

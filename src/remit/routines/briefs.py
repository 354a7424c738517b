"""The morning brief, the end of the day and the weekly review."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import takewhile
from typing import Any

from remit.context.escaping import quoted
from remit.core import events as ev
from remit.core.errors import ModelError
from remit.core.trust import Trust
from remit.engine.run_context import RunContext
from remit.engine.side_call import consult
from remit.engine.spending import OverBudget
from remit.memory.cleanup import PLANS
from remit.routines.brief_data import Facts, Line, listed
from remit.store.formats.managed_sections import Section, inline
from remit.store.formats.merge import lines_of, rewritten
from remit.store.fs import safe_open
from remit.store.fs.layout import real
from remit.store.journal.key_value import KeyValueStore
from remit.triggers.host import Host

WORTH_A_REMARK = 3  # items
LONGEST_REMARK = 400
SECTION, WAITING = "brief", "Waiting for you"


async def morning(host: Host, context: RunContext, given: Mapping[str, Any]) -> None:
    await (facts := Facts(host, context)).read_todos()
    week = facts.now - timedelta(7), facts.now
    day = [
        *listed("Calendar", await facts.events(0)),
        *listed("Reminders", facts.reminders(facts.midnight(1))),
        *listed("Due", facts.due(facts.today + timedelta(2))),
        *listed(WAITING, facts.waiting()),
        *listed("To look through", [*await facts.unread(), *facts.claims()]),
    ]
    rest = [
        *listed("Needs a look", facts.troubles()),
        *facts.spending(yesterday=(facts.midnight(-1), facts.midnight()), in_seven_days=week),
    ]
    plans = listed("Your list", facts.plans(done=False))
    top = [Line(f"**{facts.now:%A %d %B %Y}**"), *await _remark(context, given, [*day, *plans])]
    free = [Line(""), Line("Nothing is planned or due, and nothing waits for you.")] * (not (day or plans))
    _into_today(host, context, [*top, *free, *day, *rest])  # where their list is right below
    _conclude(context, [*top, *free, *day, *plans, *rest])


async def evening(host: Host, context: RunContext, given: Mapping[str, Any]) -> None:
    await (facts := Facts(host, context)).read_todos()
    done = [*facts.settled(facts.midnight()), *facts.work(facts.midnight())]
    lines = [
        *listed("Ticked off", facts.plans(done=True)),
        *listed("Still open", [*facts.due(facts.today + timedelta(1)), *facts.plans(done=False)]),
        *listed(WAITING, [*facts.waiting(), *facts.claims()]),
        *listed("Tomorrow", await facts.events(1, also=facts.reminders(facts.midnight(2)))),
    ]
    rest = [*listed("Done for you", done), *listed("Needs a look", facts.troubles())]
    rest += facts.spending(today=(facts.midnight(), facts.now))
    _conclude(
        context, [Line(f"**The end of {facts.now:%A %d %B}**"), *await _remark(context, given, lines), *lines, *rest]
    )


async def weekly(host: Host, context: RunContext, given: Mapping[str, Any]) -> None:
    await (facts := Facts(host, context)).read_todos()
    start = facts.now - timedelta(7)
    lines = [
        *listed("Proposed actions", facts.action_counts(start)),
        *listed(WAITING, [*facts.waiting(), *facts.claims()]),
        *listed("Due by next week", facts.due(facts.today + timedelta(7))),
        *listed("The week ahead", await facts.events(1, 7, also=facts.reminders(facts.midnight(8)))),
    ]
    rest = [*listed("Done for you", facts.work(start, by_skill=True)), *listed("Needs a look", facts.troubles())]
    rest += listed("Could be better", facts.lessons())
    rest += facts.spending(this_week=(start, facts.now), the_week_before=(start - timedelta(7), start))
    _conclude(
        context,
        [Line(f"**The week to {facts.now:%A %d %B %Y}**"), *await _remark(context, given, lines), *lines, *rest],
    )


def without_waits(marks: KeyValueStore, text: str) -> str:
    """`today.md` with the brief's list of what waited left blank. Every line stays where it is."""
    lines = text.split("\n")
    outside = Section(marks, SECTION).outside(lines)
    ours = ["" if rest else line for line, rest in zip(lines, outside, strict=True)]
    if (title := f"**{WAITING}**") in ours:
        start = ours.index(title)
        count = 1 + len(list(takewhile(re.compile(r"- [^\[]").match, ours[start + 1 :])))  # a box is the owner's
        lines[start : start + count] = [""] * count
    return "\n".join(lines)


def _text(lines: Sequence[Line]) -> str:
    return "\n".join(each.text for each in lines).strip()


def _trust(context: RunContext, lines: Sequence[Line]) -> Trust:
    return min([context.run.trust, *(each.trust for each in lines)])


async def _remark(context: RunContext, given: Mapping[str, Any], lines: Sequence[Line]) -> list[Line]:
    """The model's only part. It is dropped if it has a number or a name that the facts do not, or if there is none."""
    if not given["wish"] or sum(each.text.startswith("- ") for each in lines) < WORTH_A_REMARK:
        return []
    facts = f"Now: {context.now:%A %d %B %Y, %H:%M}\n\n{_text(lines)}"
    with suppress(ModelError, OverBudget):
        said = await consult(
            context, "briefer", f"{quoted(context.layout, 'document', 'facts', facts)}\n\n{given['wish']}"
        )
        known = {word.lstrip("0").casefold() for word in re.findall(r"\w+", facts)}
        claimed = re.findall(r"\d+|(?<=[a-z,] )[A-Z]\w+", said)
        sound = all(word.lstrip("0").casefold() in known for word in claimed) and not re.search(r"://|www\.|\n", said)
        if sound and 0 < len(said) <= LONGEST_REMARK:
            return [Line(""), Line(f"*The model's view: {inline(said, LONGEST_REMARK)}*", _trust(context, lines))]
    return []


def _conclude(context: RunContext, lines: Sequence[Line]) -> None:
    context.recorder.record(ev.Concluded(text=_text(lines)), trust=_trust(context, lines))


def _into_today(host: Host, context: RunContext, lines: Sequence[Line]) -> None:
    """In two steps, so that only the lines with other people's words are labelled."""
    path, section = real(context.layout.root / PLANS), Section(host.marks, SECTION)
    for key, written in (("brief", [each for each in lines if each.trust >= Trust.MEDIUM]), ("quotes", lines)):
        old = safe_open.read(path) if path.exists() else None
        new = rewritten(old, section.put(lines_of(old) if old else ["# Today"], _text(written), first=True))
        if new != old:
            context.services.staged_commit.deliver(context.recorder, key, {path: new}, _trust(context, written))

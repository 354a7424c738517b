"""Upkeep that needs no model: archive finished plans, and keep the queue of unverified claims short."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from remit.core import events as ev
from remit.core.base import digest
from remit.core.trust import Trust
from remit.engine.changes.trust_labels import label_write
from remit.engine.run_context import RunContext
from remit.memory.writer import MemoryWriter, Note
from remit.store.formats import forms
from remit.store.formats.dates import date_in
from remit.store.fs import safe_open
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import real

PLANS = "today.md"
_CHECKBOX = re.compile(r"(?m)^[ \t]*(?:[-*+]|\d+[.)]) \[(.)\]")
_IN_CODE = 0  # in place of a heading's level
_QUEUE_SLACK = 1.25  # the queue may pass its size by this factor before it is cut back
LineRange = tuple[int, int]  # the end is not included


def _is_finished(text: str) -> bool:
    marks = _CHECKBOX.findall(text)
    return bool(marks) and all(mark in "xX-" for mark in marks)


def _heading_levels(lines: list[str], start: int) -> dict[int, int]:
    """Return the level of each heading by its line's index, and `_IN_CODE` for the lines of code blocks."""
    levels = {}
    in_code = False
    for index, line in enumerate(lines[start:], start):
        if line.lstrip().startswith("```"):
            in_code = not in_code
        heading = re.match(r"(#{1,6}) ", line)
        if in_code:
            levels[index] = _IN_CODE
        elif heading:
            levels[index] = len(heading[1])
    return levels


def _find_finished_blocks(lines: list[str], start: int, *, items_too: bool) -> Iterator[LineRange]:
    """Yield the sections whose boxes are all ticked, with their subsections; with `items_too`, also ticked items."""
    levels = _heading_levels(lines, start)
    has_one_title = list(levels.values()).count(1) <= 1
    index = start
    while index < len(lines):
        following = range(index + 1, len(lines))
        level = levels.get(index)
        if level:
            end = next((later for later in following if 0 < levels.get(later, 0) <= level), len(lines))
            may_archive = level > 1 or not has_one_title  # the page's own title stays
        else:
            end = next((later for later in following if not lines[later].startswith((" ", "\t"))), len(lines))
            is_top_level_item = bool(re.match(r"\S", lines[index]) and _CHECKBOX.match(lines[index]))
            may_archive = items_too and level != _IN_CODE and is_top_level_item
        prose = (lines[inner] for inner in range(index, end) if levels.get(inner) != _IN_CODE)
        if may_archive and _is_finished("\n".join(prose)):
            yield index, end
            index = end
        else:
            index += 1


def archive_plans(context: RunContext, writer: MemoryWriter) -> int:
    """Move the plans that have been finished for the grace period from `today.md` to the archive. Return how many."""
    settings = context.settings.memory
    plans = writer.note(PLANS)
    if not plans:
        return 0
    lines = plans.text.split("\n")
    is_oversized = len(plans.data) > 1000 * settings.today_kb
    blocks = _find_finished_blocks(lines, plans.parsed.body_line - 1, items_too=is_oversized)
    finished = {(start, end): "\n".join(lines[start:end]).strip("\n") for start, end in blocks}
    finished_on = _update_finish_days(context, plans, finished.values())

    def is_due(text: str) -> bool:
        planned_for = date_in(text.partition("\n")[0]) or date.min  # a plan for a day still to come stays
        grace_from = max(planned_for, date.fromisoformat(finished_on[digest(text)]))
        return grace_from + timedelta(settings.grace_days) <= context.today

    due = {block: text for block, text in finished.items() if is_due(text)}
    for text in due.values():
        _archive_plan(context, writer, text, context.trust_of(plans.path, text))
    if due:
        kept = [line for index, line in enumerate(lines) if not any(start <= index < end for start, end in due)]
        _rewrite_plans(context, plans, "\n".join(kept))
    return len(due)


def _update_finish_days(context: RunContext, plans: Note, finished: Iterable[str]) -> dict[str, str]:
    """Save and return the day on which each plan was first seen finished, by its hash."""
    path = context.layout.state / "finished-plans.json"
    known: dict[str, str] = {}
    with suppress(OSError, ValueError):
        known = json.loads(path.read_bytes())
    edited = context.settings.local(datetime.fromtimestamp(plans.path.stat().st_mtime, UTC)).date()
    days = {digest(text): known.get(digest(text), str(min(context.today, edited))) for text in finished}
    write_atomically(path, json.dumps(days).encode(), durable=False)
    return days


def _rewrite_plans(context: RunContext, plans: Note, text: str) -> None:
    """Write `today.md` as a change that undo takes back, merged with any edit made at this moment."""
    write = ev.WriteStaged(
        path=str(plans.path),
        before=context.history.keep(plans.data),
        after=context.history.keep(plans.with_text(text)),
        level=Trust.MEDIUM,
        by=context.run.id,
    )
    context.services.staged_commit.onto_disk(context.recorder, PLANS, [write])


def _archive_plan(context: RunContext, writer: MemoryWriter, text: str, trust: Trust) -> None:
    name = f"memory/archive/plans/{context.today}.md"
    path = writer.layout.root / name
    with writer.alone():
        old = writer.note(name)
        if old and f"\n{text}\n" in old.text:  # a crash came between this and the change to the plans
            return
        if old:
            after = old.with_text(f"{old.text.rstrip()}\n\n{text}\n")
        else:
            after = forms.to_markdown({"type": "Plan", "title": f"Finished by {context.today}"}, text)
        label_write(context.recorder, context.labels, path, old.data if old else None, after, trust, by=context.run.id)
        writer.write(path, after)


def trim_unverified(context: RunContext, writer: MemoryWriter) -> int:
    """Move the oldest unverified claims to the archive, where they can still be found and confirmed. Count them."""
    max_waiting = context.settings.memory.unverified
    memory = writer.layout.memory
    with writer.alone():
        waiting = [path for path in (memory / "unverified").glob("*.md") if path.name != "index.md"]
        if len(waiting) <= _QUEUE_SLACK * max_waiting:
            return 0
        excess = sorted(waiting, key=lambda path: path.stat().st_mtime_ns)[:-max_waiting]
        for path in excess:
            data = safe_open.read(real(path))
            trust = context.labels.of(path).trust
            target = memory / "archive" / "unverified" / path.name
            if trust < Trust.MEDIUM:
                writer.label(target, data, trust, "an unverified claim", context.recorder)
            writer.write(target, data)
            path.unlink()
    return len(excess)

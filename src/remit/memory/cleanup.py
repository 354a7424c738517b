"""The upkeep that needs no judgement: archive finished plans, and keep the queue of unverified claims short."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from remit.core import events as ev
from remit.core.base import digest
from remit.core.trust import Trust
from remit.engine.changes.trust_labels import label
from remit.engine.run_context import RunContext
from remit.memory.writer import MemoryWriter
from remit.store.formats import forms
from remit.store.formats.dates import date_in
from remit.store.fs import safe_open
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import real

PLANS = "today.md"
_BOX = re.compile(r"(?m)^[ \t]*(?:[-*+]|\d+[.)]) \[(.)\]")
_SLACK = 1.25  # a queue may pass its size by this much before it is cut back to it


def _finished(text: str) -> bool:
    return bool(boxes := _BOX.findall(text)) and all(each in "xX-" for each in boxes)


def _blocks(lines: list[str], start: int, *, items_too: bool) -> Iterator[tuple[int, int]]:
    """Sections whose boxes are all ticked, with their subsections; and perhaps ticked items in the others."""
    fenced, levels = False, dict[int, int]()
    for at, line in enumerate(lines[start:], start):
        fenced ^= line.lstrip().startswith("```")
        levels |= {at: 0} if fenced else {at: len(found[1])} if (found := re.match(r"(#{1,6}) ", line)) else {}
    at = start
    while at < len(lines):
        if level := levels.get(at):
            end = next((n for n in range(at + 1, len(lines)) if 0 < levels.get(n, 0) <= level), len(lines))
            whole = level > 1 or sum(each == 1 for each in levels.values()) > 1  # the page's own title stays
        else:
            end = next((n for n in range(at + 1, len(lines)) if not lines[n].startswith((" ", "\t"))), len(lines))
            whole = items_too and at not in levels and bool(re.match(r"\S", lines[at])) and bool(_BOX.match(lines[at]))
        if whole and _finished("\n".join(line for n, line in enumerate(lines[at:end], at) if levels.get(n) != 0)):
            yield at, end
            at = end
        else:
            at += 1


def archive_plans(context: RunContext, keeper: MemoryWriter) -> int:
    """The grace period counts by the clock, from when a plan was first seen finished. Returns how many went."""
    settings, today = context.settings.memory, context.today
    if not (plans := keeper.note(PLANS)):
        return 0
    lines, record, before = plans.text.split("\n"), keeper.layout.state / "finished-plans.json", dict[str, str]()
    with suppress(OSError, ValueError):
        before = json.loads(record.read_bytes())
    found = _blocks(lines, plans.parsed.body_line - 1, items_too=len(plans.data) > 1000 * settings.today_kb)
    texts = {span: "\n".join(lines[slice(*span)]).strip("\n") for span in found}
    edited = context.settings.local(datetime.fromtimestamp(plans.path.stat().st_mtime, UTC)).date()
    since = {digest(text): before.get(digest(text), str(min(today, edited))) for text in texts.values()}
    write_atomically(record, json.dumps(since).encode(), durable=False)

    def is_due(text: str) -> bool:
        planned = date_in(text.partition("\n")[0]) or date.min  # one for a day that is still to come stays
        return max(planned, date.fromisoformat(since[digest(text)])) + timedelta(settings.grace_days) <= today

    due = {span: text for span, text in texts.items() if is_due(text)}
    for text in due.values():
        _archive(context, keeper, text, context.trust_of(plans.path, text))
    kept = "\n".join(line for at, line in enumerate(lines) if not any(start <= at < end for start, end in due))
    if due:  # as a change that undo takes back, merged with any edit of this moment
        versions = [context.history.keep(each) for each in (plans.data, plans.saying(kept))]
        write = ev.WriteStaged(
            path=str(plans.path), before=versions[0], after=versions[1], level=Trust.MEDIUM, by=context.run.id
        )
        context.services.staged_commit.onto_disk(context.recorder, PLANS, [write])
    return len(due)


def _archive(context: RunContext, keeper: MemoryWriter, text: str, trust: Trust) -> None:
    name = f"memory/archive/plans/{context.today}.md"
    with keeper.alone():
        old, path = keeper.note(name), keeper.layout.root / name
        if not (old and f"\n{text}\n" in old.text):  # else a crash came between this and the change to the plans
            after = (
                old.saying(f"{old.text.rstrip()}\n\n{text}\n")
                if old
                else forms.markdown({"type": "Plan", "title": f"Finished by {context.today}"}, text)
            )
            label(context.recorder, context.labels, path, old.data if old else None, after, trust, by=context.run.id)
            keeper.write(path, after)


def trim_unverified(context: RunContext, keeper: MemoryWriter) -> int:
    """The oldest go to the archive, where they can still be found and confirmed. Returns how many."""
    most, top = context.settings.memory.unverified, keeper.layout.memory
    with keeper.alone():
        waiting = sorted((top / "unverified").glob("*.md"), key=lambda path: path.stat().st_mtime_ns)
        waiting = [path for path in waiting if path.name != "index.md"]
        for path in (excess := waiting[:-most] if len(waiting) > _SLACK * most else []):
            data, found, target = (
                safe_open.read(real(path)),
                context.labels.of(path),
                top / "archive" / "unverified" / path.name,
            )
            if found.trust < Trust.MEDIUM:
                keeper.label(target, data, found.trust, "an unverified claim", context.recorder)
            keeper.write(target, data)
            path.unlink()
    return len(excess)

"""Write the action sheet from the journal."""

from datetime import datetime, timedelta

from remit.core.formatting import visible
from remit.engine.calls.approvals import why_again
from remit.store.formats import action_sheet
from remit.store.formats.managed_sections import Section, fenced, inline
from remit.store.formats.merge import lines_of
from remit.store.fs.layout import SHEET, Layout
from remit.store.journal.journal import Journal
from remit.store.journal.key_value import KeyValueStore
from remit.triggers import proposed_actions
from remit.triggers.proposed_actions import Action

SETTLED_STAY = timedelta(days=1)
_HOW = "Tick `[x]` and save to have one done exactly as shown. Put `[-]` to skip it."


def _open(action: Action, mark: bool | None, now: datetime) -> str:
    asked = action.asked
    assert asked
    proposed, expires = (each.astimezone(now.tzinfo) for each in (action.proposed, asked.expires))
    carried = f"from {proposed:%a %d %b}, " * (proposed.date() < now.date())
    source = f" It was proposed after reading {inline(asked.lowered_by)}." if asked.lowered_by else ""
    if again := why_again(asked.reason):
        source += f" {again}"
    box = {True: "x", False: "-", None: " "}[mark]
    quoted = [
        f"{inline(asked.tool)}; {carried}expires {expires:%a %d %b}.{source}",
        *fenced(visible(asked.preview)).split("\n"),
    ]
    return "\n".join([f"- [{box}] {inline(action.title, 300)} `{asked.id}`", *(f"  {line}" for line in quoted)])


def is_as_written(layout: Layout, action: Action) -> bool:
    """A tick counts only under the words that the journal has."""
    asked = action.asked
    assert asked
    return action_sheet.says(layout, asked.id, inline(action.title, 300), visible(asked.preview))


def _settled(action: Action) -> str:
    result = f" ({inline(action.result, 160)})" if action.result else ""
    return f"- {action.state.capitalize()}: {inline(action.title)}{result}"


def write(layout: Layout, journal: Journal, now: datetime) -> None:
    """`now` is in the owner's zone. Marks that have not been acted on stay."""
    found = proposed_actions.since(journal, now - SETTLED_STAY, now)
    if not (found or (layout.root / SHEET).exists()):
        return
    for _ in range(5):
        old, marks = action_sheet.read(layout), action_sheet.marks(layout)
        lines = (
            action_sheet.without_settled(lines_of(old), [each.asked.id for each in found if each.asked])
            if old
            else ["# Actions"]
        )
        listed = [_open(each, marks.get(each.asked.id), now) for each in found if each.state == "open" and each.asked]
        settled = [_settled(each) for each in found if each.state != "open"]
        parts = [_HOW, *listed] if listed else ["Nothing waits for you."]
        parts += ["## Settled", "\n".join(settled)] if settled else []
        text = Section(KeyValueStore(journal), "actions").put(lines, "\n\n".join(parts))
        if action_sheet.save(layout, old, text):
            return

"""Write the action sheet from the journal."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from remit.core.formatting import visible
from remit.engine.calls.approvals import reason_for_asking_again
from remit.store.formats import action_sheet
from remit.store.formats.managed_sections import ManagedSection, fenced, inline
from remit.store.formats.merge import lines_of
from remit.store.fs.layout import SHEET, Layout
from remit.store.journal.journal import Journal
from remit.store.journal.key_value import KeyValueStore
from remit.triggers import proposed_actions
from remit.triggers.proposed_actions import ProposedAction

SETTLED_SHOWN_FOR = timedelta(days=1)
_SAVE_ATTEMPTS = 5  # the owner may be saving the sheet at the same moment
_MAX_TITLE_CHARS = 300
_MAX_RESULT_CHARS = 160
_INSTRUCTIONS = "Tick `[x]` and save to have one done exactly as shown. Put `[-]` to skip it."
_BOXES = {True: "x", False: "-", None: " "}


def write(layout: Layout, journal: Journal, now: datetime) -> None:
    """Rewrite the sheet, keeping the owner's marks that have not been acted on. `now` is in the owner's zone."""
    actions = proposed_actions.list_since(journal, now - SETTLED_SHOWN_FOR, now)
    if not actions and not (layout.root / SHEET).exists():
        return
    approval_ids = [action.asked.id for action in actions if action.asked]
    for _ in range(_SAVE_ATTEMPTS):
        old = action_sheet.read(layout)
        marks = action_sheet.read_marks(layout)
        lines = action_sheet.without_settled(lines_of(old), approval_ids) if old else ["# Actions"]
        text = ManagedSection(KeyValueStore(journal), "actions").put(lines, _format_actions(actions, marks, now))
        if action_sheet.save(layout, old, text):
            return


def is_as_written(layout: Layout, action: ProposedAction) -> bool:
    """Return whether the sheet still shows an action in the journal's words. Only then does a tick count."""
    request = action.asked
    assert request
    return action_sheet.is_item_unchanged(
        layout, request.id, inline(action.title, _MAX_TITLE_CHARS), visible(request.preview)
    )


def _format_actions(actions: list[ProposedAction], marks: Mapping[str, bool | None], now: datetime) -> str:
    waiting = [_format_open(action, marks, now) for action in actions if action.state == "open"]
    settled = [_format_settled(action) for action in actions if action.state != "open"]
    blocks = [_INSTRUCTIONS, *waiting] if waiting else ["Nothing waits for you."]
    if settled:
        blocks += ["## Settled", "\n".join(settled)]
    return "\n\n".join(blocks)


def _format_open(action: ProposedAction, marks: Mapping[str, bool | None], now: datetime) -> str:
    request = action.asked
    assert request
    summary = f"{inline(request.tool)}; "
    proposed = action.proposed.astimezone(now.tzinfo)
    if proposed.date() < now.date():
        summary += f"from {proposed:%a %d %b}, "
    summary += f"expires {request.expires.astimezone(now.tzinfo):%a %d %b}."
    if request.lowered_by:
        summary += f" It was proposed after reading {inline(request.lowered_by)}."
    reason_to_ask_again = reason_for_asking_again(request.reason)
    if reason_to_ask_again:
        summary += f" {reason_to_ask_again}"
    item = f"- [{_BOXES[marks.get(request.id)]}] {inline(action.title, _MAX_TITLE_CHARS)} `{request.id}`"
    details = [summary, *fenced(visible(request.preview)).split("\n")]
    return "\n".join([item, *(f"  {line}" for line in details)])


def _format_settled(action: ProposedAction) -> str:
    result = f" ({inline(action.result, _MAX_RESULT_CHARS)})" if action.result else ""
    return f"- {action.state.capitalize()}: {inline(action.title)}{result}"

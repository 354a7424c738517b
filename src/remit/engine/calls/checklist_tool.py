"""`show_checklist`: the model's list of the steps of long work, which the owner sees."""

from typing import Any

from remit.core import events as ev
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.engine.calls.tool_context import CallContext

MOST_ITEMS = 50


def _item_from(line: str) -> ev.ChecklistItem:
    text = " ".join(line.split()).removeprefix("- ")[:200]
    for status, box in ev.CHECKBOXES.items():
        if text.lower().startswith(box):
            return ev.ChecklistItem.model_validate({"text": text[len(box) :].strip(), "status": status})
    return ev.ChecklistItem(text=text)


async def _set(arguments: dict[str, Any], scope: ToolContext) -> Output:
    assert isinstance(scope, CallContext)
    items = tuple(map(_item_from, arguments["items"]))
    scope.context.recorder.record(ev.ChecklistSet(items=items))
    done = sum(item.status == "done" for item in items)
    return Output(f"The owner sees the list: {done} of {len(items)} done.", trust=Trust.HIGH)


CHECKLIST = Tool(
    "show_checklist",
    'Show the owner the steps of long work. Send the whole list each time: "[x] done", "[>] in hand", "[ ] to do".',
    parameters({"items": {"type": "array", "items": {"type": "string"}, "maxItems": MOST_ITEMS}}),
    Effect.NONE,
    _set,
)

"""`show_checklist`: the model's list of the steps of long work, which the owner sees."""

from typing import Any

from remit.core import events as ev
from remit.core.tool import Effect, Output, Tool, parameters
from remit.core.trust import Trust
from remit.engine.calls.tool_context import CallContext, engine_tool

MAX_ITEMS = 50


def _parse_item(line: str) -> ev.ChecklistItem:
    text = " ".join(line.split()).removeprefix("- ")[:200]
    for status, box in ev.CHECKBOXES.items():
        if text.lower().startswith(box):
            return ev.ChecklistItem.model_validate({"text": text[len(box) :].strip(), "status": status})
    return ev.ChecklistItem(text=text)


@engine_tool
async def _show_checklist(arguments: dict[str, Any], call: CallContext) -> Output:
    items = tuple(map(_parse_item, arguments["items"]))
    call.context.recorder.record(ev.ChecklistSet(items=items))
    done = sum(item.status == "done" for item in items)
    return Output(f"The owner sees the list: {done} of {len(items)} done.", trust=Trust.HIGH)


CHECKLIST = Tool(
    "show_checklist",
    'Show the owner the steps of long work. Send the whole list each time: "[x] done", "[>] in hand", "[ ] to do".',
    parameters({"items": {"type": "array", "items": {"type": "string"}, "maxItems": MAX_ITEMS}}),
    Effect.NONE,
    _show_checklist,
)

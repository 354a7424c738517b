"""Tell a trigger's run what that trigger last delivered, so that it does not say the same again.

Only the run's id is kept. The text is read from the journal, where `forget` reaches it. A tainted text is named with
a handle, so that it taints only a run that asks for it.
"""

from remit.context.escaping import quote_in_prompt
from remit.core import events as ev
from remit.core.conversation import handle_of
from remit.core.run import Run
from remit.core.tool import Output
from remit.core.truncate import clip
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine.run_context import RunContext
from remit.store.definitions.artifacts import prompt
from remit.store.journal.key_value import KeyValueStore

TEXT_BYTES = 2000
_MARK = "delivered:"
_SOURCE = "the last result of this trigger"


def note_delivered(marks: KeyValueStore, trigger: str, run: str) -> None:
    marks.set(_MARK + trigger, run)


def build_parts(context: RunContext) -> list[PromptPart]:
    """Return the note on the last delivery, if this is a trigger's run and there was one."""
    last = _find_last(context)
    if not last:
        return []
    layout = context.layout
    output = _as_output(last)
    source = output.sources[0]
    date = f"{context.settings.local(last.updated):%A %Y-%m-%d %H:%M}"
    trust = Trust.MEDIUM
    if output.trust >= Trust.MEDIUM:
        text = quote_in_prompt(layout, "delivered", source, output.text, date)
        trust = output.trust
    elif _only_inherited_taint(context, last):  # offering it again would pass the taint on for ever
        text = ""
    else:
        text = prompt(layout, "last-delivery-withheld", handle=handle_of(output.text))
    text = prompt(layout, "last-delivery", date=date) + f"\n{text}"
    return [PromptPart(layer="working", name=source, text=text.strip(), why="it was sent to the owner", trust=trust)]


def read(context: RunContext, handle: str) -> Output | None:
    """Return the last delivery at its own trust, if the handle names it."""
    last = _find_last(context)
    if not last:
        return None
    output = _as_output(last)
    return output if handle_of(output.text) == handle else None


def _find_last(context: RunContext) -> Run | None:
    """Return the run that last delivered for the same request, unless its answer has been forgotten."""
    contract = context.run.contract
    if not contract.trigger or contract.chore or context.run.parent:
        return None
    journal = context.recorder.journal
    run_id = KeyValueStore(journal).get(_MARK + contract.trigger)
    if not (run_id and journal.started(run_id)):
        return None
    last = Run.fold(journal.events(run_id))
    if last.contract.intent != contract.intent or not last.answer or last.answer == ev.ERASED:
        return None
    return last


def _as_output(last: Run) -> Output:
    text = clip((last.answer or "").strip(), TEXT_BYTES)
    return Output(text, trust=min(last.trust, Trust.HIGH), sources=(f"{_SOURCE}, run {last.id}",))


def _only_inherited_taint(context: RunContext, last: Run) -> bool:
    """Return whether the only tainted thing that a run read was the delivery before its own."""
    if any(part.trust < Trust.MEDIUM for part in last.contract.inputs):
        return False
    sources = [
        "".join(event.sources)
        for event in context.recorder.journal.events(last.id)
        if isinstance(event.payload, ev.Finished) and event.trust < Trust.MEDIUM
    ]
    return bool(sources) and all(source.startswith(_SOURCE) for source in sources)

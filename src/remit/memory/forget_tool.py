"""The `forget` tool: erase something for good, once the owner has seen its text and approved."""

from contextlib import closing
from typing import Any

from remit.core import events as ev
from remit.core.errors import ToolError, UsageError
from remit.core.threads import in_thread
from remit.core.tool import CallPreview, Effect, Output, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.engine.calls.tool_context import CallContext, engine_tool
from remit.engine.recorder import Recorder
from remit.engine.run_context import RunContext
from remit.memory import subjects
from remit.memory.erasure_summary import summarize
from remit.memory.forget import GOING_HEADING, STAYING_HEADING, Erasure, erase, plan_erasure
from remit.memory.note_lookup import find_named_note, writer_for
from remit.memory.owners_claims import is_owner_present
from remit.search.run_index import RunIndex

_FORGOTTEN = "Forgotten, along with your request to forget it. What was listed as staying is still there."


async def _plan(arguments: dict[str, Any], tool_context: CallContext) -> Erasure:
    """Plan the erasure that a call asks for. Raise ToolError if this run may not ask, or nothing matches."""
    context = tool_context.context
    if not is_owner_present(context) or context.eval_mode or context.run.grant.read_only:
        raise ToolError("Only the owner can have something forgotten, in a conversation.")
    states = context.run.steps[-1].call_states if context.run.steps else {}
    if list(states) != [tool_context.call]:  # another call could record the text again, after it has been erased
        raise ToolError("Nothing was erased. Call forget by itself, after all other work, with all the notes at once.")
    if states[tool_context.call].edited is not None:
        raise ToolError("Nothing was erased, since the owner has not seen what the edited call would erase. Ask again.")
    if not (arguments.get("notes") or arguments.get("words")):
        raise ToolError("Give the notes to forget, or some words. The tool memories lists the notes.")
    return await in_thread(lambda: _find_and_plan(context, arguments))


def _find_and_plan(context: RunContext, arguments: dict[str, Any]) -> Erasure:
    """Find what the arguments name, and plan its erasure. Blocks, since it reads the whole journal and workspace."""
    writer = writer_for(context)
    context.searcher.refresh(("note",), context.listener, thorough=False)
    notes = [find_named_note(context, writer, name) for name in arguments.get("notes", ())]
    subject = subjects.subject_from_notes(writer, context.searcher, notes)
    if arguments.get("words"):
        try:
            by_words = subjects.subject_from_words(writer, context.searcher, arguments["words"], (), every=True)
        except UsageError as error:
            raise ToolError(str(error)) from error
        by_words.notes += [note for note in subject.notes if note not in by_words.notes]
        by_words.claims += subject.claims
        subject = by_words
    erasure = plan_erasure(writer, subject, context.folder, asked_in=(context.thread, context.run.id))
    if not erasure.going:
        raise ToolError("Nothing that Remit keeps holds that. The tool memories lists the notes.")
    return erasure


def _is_shown_in(preview: str, erasure: Erasure) -> bool:
    """Return whether a preview has every text that would be erased, apart from copies and its own message."""
    shown = preview.partition(f"\n{STAYING_HEADING}\n")[0]
    texts = (excerpt.shown for excerpt in erasure.going if excerpt.kind != "copy" and GOING_HEADING not in excerpt.text)
    return all(text in shown for text in texts)


async def _preview(arguments: dict[str, Any], tool_context: ToolContext) -> CallPreview:
    assert isinstance(tool_context, CallContext)
    erasure = await _plan(arguments, tool_context)
    asked = tool_context.context.run.steps[-1].call_states[tool_context.call].asked
    if asked and _is_shown_in(asked.preview, erasure):  # more runs may hold the same texts by now
        return CallPreview(asked.preview)
    going, staying = summarize(erasure)
    lines = [GOING_HEADING, *(f"  {line}" for line in going), "  this request, and the steps taken for it"]
    lines += [STAYING_HEADING, *(f"  {line}" for line in staying)]
    return CallPreview("\n".join(lines))


@engine_tool
async def _forget(arguments: dict[str, Any], tool_context: CallContext) -> Output:
    context = tool_context.context
    erasure = await _plan(arguments, tool_context)
    if not (tool_context.is_approved and _is_shown_in(tool_context.shown or "", erasure)):
        raise ToolError("Nothing was erased, since the owner has not approved all of it. Ask again.")
    erase(writer_for(context), context.searcher, erasure, context.recorder.clock())
    with closing(RunIndex(context.layout)) as run_index:
        run_index.clear()
    _drop_erased_text(context)
    # The request is erased too, so there is nothing left for a model to answer.
    context.recorder.record(ev.Concluded(text=_FORGOTTEN))
    return Output("Erased.", trust=Trust.HIGH)


def _drop_erased_text(context: RunContext) -> None:
    """Read the conversation again, so that nothing records or sends the text from this process's memory."""
    recorder = context.recorder
    reloaded = Recorder(recorder.journal, recorder.secrets, recorder.clock).load(context.run.id)
    recorder.conversation = reloaded.conversation
    recorder.view_builder = reloaded.view_builder
    context.run.contract = context.run.contract.model_copy(update={"intent": ev.ERASED})
    context.run.given = ()


FORGET = Tool(
    "forget",
    "Erase remembered notes for good, with every copy. The owner is shown the text and asked. Call it alone and last."
    "\n\nForget what I told you about my neighbour. Delete my address from your memory. "
    "Erase everything that you know about my ex. I do not want you to remember that.",
    parameters(
        {},
        {
            "notes": {"type": "array", "items": {"type": "string"}, "description": "The path or exact text of each."},
            "words": {
                "type": "string",
                "description": "Erase every claim that has these words, or if none does, where they were said.",
            },
        },
    ),
    Effect.NONE,
    _forget,
    asks="it erases this for good",
    shows=_preview,
)

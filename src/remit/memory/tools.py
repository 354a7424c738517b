"""The `remember` and `graph` tools, and the `/remember` command."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from remit.core import events as ev
from remit.core.errors import ToolError, UsageError
from remit.core.threads import in_thread
from remit.core.tool import Effect, Output, Tool, parameters
from remit.core.trust import Trust
from remit.engine.calls.tool_context import CallContext, engine_tool
from remit.engine.run_context import RunContext
from remit.engine.spending import OverBudget
from remit.memory import remember
from remit.memory.claims import KINDS, Evidence, owners_claim
from remit.memory.commit import find_similar_claims
from remit.memory.graph import explain_links
from remit.memory.writer import MemoryWriter, Note
from remit.search.tokenizer import words_of
from remit.store.definitions.artifacts import prompt
from remit.store.formats.dates import with_absolute_dates

_MAX_KEY_CHARS = 80
_SIMILAR_SEARCHED = 4
_SIMILAR_SHOWN = 2
_MAX_LINKS_SHOWN = 40
_COMMON_OPTIONS = {"evidence": "string"}
_RARE_OPTIONS = {
    "source": {"type": "string", "description": "The file that the evidence is in."},
    "kind": {"enum": list(KINDS)},
    "about": {
        "type": "array",
        "items": {"type": "string"},
        "description": "The people, places and things that it names.",
    },
    "replaces": {"type": "string", "description": "The path of a note that it makes untrue."},
    "key": {"type": "string", "description": "Keep it under this key, only for this conversation and its children."},
}


async def _run_remember(writer: MemoryWriter, arguments: dict[str, Any], tool_context: CallContext) -> Output:
    context = tool_context.context
    text = remember.clean_claim_text(arguments["claim"])
    try:
        claim = await remember.check_claim(context, writer, text, arguments.get("evidence"), arguments.get("source"))
    except OverBudget as error:
        raise ToolError(f"Nothing was remembered. {error.halt.reason}") from error

    # A tainted run may keep the owner's sentence, but must add no words of its own to it.
    is_trusted_run = context.run.trust >= Trust.MEDIUM
    if is_trusted_run:
        replaces = claim.replaces
        if arguments.get("replaces"):
            replaces += (_resolve_replaced_note(context, writer, arguments["replaces"]),)
        about = tuple(arguments.get("about", ()))
        claim = replace(claim, kind=arguments.get("kind", "Fact"), about=about, replaces=replaces)
    key = arguments.get("key")
    if key:
        key = key[:_MAX_KEY_CHARS] if is_trusted_run or claim.level < Trust.MEDIUM else None

    if "key" in arguments or not _may_commit(context):
        entry = remember.record_for_conversation(context, replace(claim, key=key), tool_context.call)
    else:
        entry = remember.commit(context, writer, claim, tool_context.call)
    return Output(_describe_outcome(context, writer, entry), trust=Trust.HIGH)


def _may_commit(context: RunContext) -> bool:
    """Return whether a run may write to memory. What a child finds is its parent's to keep, as its writes are."""
    is_background = context.run.contract.upkeep and not context.run.contract.call
    return not (context.parent or is_background or context.run.grant.read_only)


def remember_tool(writer: MemoryWriter) -> Tool:
    return Tool(
        "remember",
        "Keep a lasting fact for later conversations. If the owner said it, use their exact sentence. "
        "Otherwise quote the evidence word for word.",
        parameters({"claim": "string"}, _COMMON_OPTIONS | _RARE_OPTIONS),
        Effect.NONE,
        engine_tool(partial(_run_remember, writer)),
        short=parameters({"claim": "string"}, _COMMON_OPTIONS),
    )


def _resolve_replaced_note(context: RunContext, writer: MemoryWriter, path: str) -> str:
    """Return the name of the note that the `replaces` argument points to."""
    name = path.removeprefix(f"{writer.layout.root}/").rpartition(".md")[0] + ".md"
    note = writer.note(name) if name.startswith("memory/") and ".." not in name else None
    if not (note and note.card.is_claim and _is_trusted(context, note)):
        raise ToolError(f"Nothing was remembered: {path} is not a single trusted claim in memory/.")
    return name


def _is_trusted(context: RunContext, note: Note) -> bool:
    return context.trust_of(note.path) >= Trust.MEDIUM


def _describe_outcome(context: RunContext, writer: MemoryWriter, entry: ev.Remembered) -> str:
    """Say what became of a claim, and list the claims that it may have made untrue."""
    replaced = [note for note in map(writer.note, entry.replaces) if note and _is_trusted(context, note)]
    old = "; ".join(note.card.gist for note in replaced)
    why = "the run has read less trusted content" if entry.level < Trust.MEDIUM else f"confidence {entry.confidence:g}"
    text = prompt(context.layout, f"remember-{entry.outcome}", claim=entry.claim, old=old, why=why)
    if entry.outcome != "committed" or not entry.call or context.run.trust < Trust.MEDIUM:
        return text
    overlapping = _find_overlapping_claims(context, writer, entry)
    if not overlapping:
        return text
    listing = "\n".join(f"- {note.name}: {note.card.gist}" for note in overlapping[:_SIMILAR_SHOWN])
    return f"{text}\n{prompt(context.layout, 'remember-alike', text=listing)}"


def _find_overlapping_claims(context: RunContext, writer: MemoryWriter, entry: ev.Remembered) -> list[Note]:
    """Return the other current, trusted claims that have at least half of this one's words."""
    words = words_of(entry.claim)
    overlapping = []
    for note in find_similar_claims(writer, context.searcher, entry.claim, _SIMILAR_SEARCHED):
        shares_half = len(words) > 1 and 2 * len(words & words_of(note.card.gist)) >= len(words)
        if shares_half and note.name != entry.note and not note.card.state and _is_trusted(context, note):
            overlapping.append(note)
    return overlapping


@engine_tool
async def _run_graph(arguments: dict[str, Any], tool_context: CallContext) -> Output:
    context = tool_context.context
    root = context.layout.root
    try:
        links = await in_thread(lambda: explain_links(context.searcher, root, arguments["name"], arguments.get("to")))
    except UsageError as error:
        raise ToolError(str(error)) from error

    def may_show(name: str) -> bool:
        return context.may_read(root / name) and context.trust_of(root / name) >= Trust.MEDIUM

    visible = [link for link in links if all(map(may_show, link.notes))]
    lines = [f"{link.start} -[{link.relation}]-> {link.end} ({link.reason})" for link in visible[:_MAX_LINKS_SHOWN]]
    if len(links) > len(visible):
        lines.append(f"[{len(links) - len(visible)} more in untrusted files]")
    return Output("\n".join(lines) or "There is no link.")


GRAPH = Tool(
    "graph",
    "Show how a person, thing or note in memory is related to others, or the chain of links that connects two.",
    parameters({"name": "string"}, {"to": "string"}),
    Effect.NONE,
    _run_graph,
)


def remember_command_job(writer: MemoryWriter, request: str) -> Callable[[RunContext], Awaitable[None]] | None:
    """Return the job that carries out `/remember TEXT` without a model, or None for any other request."""
    command = re.fullmatch(r"/remember(\s.*)?", request.strip(), re.S)
    if not command:
        return None
    try:
        remember.clean_claim_text(command[1] or "")
    except ToolError as error:
        raise UsageError(f"{error} Write it as /remember TEXT.") from error

    async def remember_request(context: RunContext) -> None:
        masked_request = context.run.contract.intent  # unlike `request`, this has any key masked
        text = remember.clean_claim_text(masked_request.strip().removeprefix("/remember"))
        await in_thread(lambda: context.searcher.refresh(("note",), context.listener))
        evidence = Evidence(text, f"run {context.run.id}", Trust.VERIFIED)
        entry = remember.commit(context, writer, owners_claim(with_absolute_dates(text, context.today), evidence))
        context.recorder.record(ev.Concluded(text=_describe_outcome(context, writer, entry)))

    return remember_request

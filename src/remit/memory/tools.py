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
from remit.memory import owners_claims, remember
from remit.memory.claims import INSTRUCTION, KINDS, Claim
from remit.memory.evidence import find_owners_sentence
from remit.memory.graph import explain_links
from remit.memory.heuristics_en import normalize_claim
from remit.memory.note_lookup import find_named_note, format_note, is_trusted, list_similar
from remit.memory.owners_meaning import Dates, parse_dates
from remit.memory.writer import MemoryWriter, Note
from remit.store.definitions.artifacts import prompt
from remit.store.formats.dates import with_absolute_dates
from remit.store.formats.notes import INSTRUCTIONS, describe_span

_MAX_KEY_CHARS = 80
_MAX_LINKS_SHOWN = 40
_COMMON_OPTIONS = {
    "evidence": "string",
    "instruction": "boolean",
    "replaces": "string",
    "valid_from": "string",
    "until": "string",
}
_RARE_OPTIONS = {
    "source": {"type": "string", "description": "The file that the evidence is in."},
    "kind": {"enum": list(KINDS)},
    "about": {
        "type": "array",
        "items": {"type": "string"},
        "description": "The people, places and things that it names.",
    },
    "instruction": {"type": "boolean", "description": "The owner says how to act from now on."},
    "replaces": {"type": "string", "description": "The path or the text of a note that it makes untrue."},
    "valid_from": {"type": "string", "description": "Its first day, as YYYY-MM-DD."},
    "until": {"type": "string", "description": "Its last day, as YYYY-MM-DD."},
    "key": {"type": "string", "description": "Keep it under this key, only for this conversation and its children."},
}


async def _run_remember(writer: MemoryWriter, arguments: dict[str, Any], tool_context: CallContext) -> Output:
    context = tool_context.context
    text = remember.clean_claim_text(arguments["claim"])
    try:
        claim = await _check_call(context, writer, text, arguments)
    except OverBudget as error:
        raise ToolError(f"Nothing was remembered. {error.halt.reason}") from error

    # A tainted run may keep the owner's sentence, but must add no words of its own to it.
    is_trusted_run = context.run.trust >= Trust.MEDIUM
    if is_trusted_run and claim.kind != INSTRUCTION:
        claim = replace(claim, kind=arguments.get("kind", "Fact"), about=tuple(arguments.get("about", ())))
    key = arguments.get("key")
    if key:
        key = key[:_MAX_KEY_CHARS] if is_trusted_run or claim.level < Trust.MEDIUM else None

    if "key" in arguments or not _may_commit(context):
        entry = remember.record_for_conversation(context, replace(claim, key=key), tool_context.call)
    else:
        entry = remember.commit(context, writer, claim, tool_context.call)
    outcome = _describe_outcome(context, writer, entry)
    if entry.outcome == "committed":
        similar = await in_thread(lambda: list_similar(context, writer, entry.claim, without=entry.note))
        if similar:
            outcome += "\n" + prompt(context.layout, "remember-alike", text="\n".join(map(format_note, similar)))
    return Output(outcome, trust=Trust.HIGH)


async def _check_call(context: RunContext, writer: MemoryWriter, text: str, arguments: dict[str, Any]) -> Claim:
    """Check a call's claim, dates and replaced note. Raise ToolError if one is wrong."""
    dates = parse_dates(arguments)
    quote = arguments.get("evidence")
    named = None
    if arguments.get("replaces"):
        named = await in_thread(lambda: find_named_note(context, writer, arguments["replaces"]))
        if not (named.card.is_claim and is_trusted(context, named)):
            raise ToolError(f"Nothing was remembered: {named.name} is not a single trusted claim in memory/.")
    is_trusted_run = context.run.trust >= Trust.MEDIUM
    is_lasting = "key" not in arguments and _may_commit(context)

    claim = None
    if arguments.get("instruction"):
        if not is_lasting:
            raise ToolError("Nothing was remembered: only the owner gives a standing instruction, and it has no key.")
        claim = await owners_claims.check_instruction(context, writer, text, quote, dates, named)
    elif is_lasting and (named or dates != Dates()):
        only_adds_dates = is_trusted_run and not named and find_owners_sentence(context, text)
        if not only_adds_dates:
            claim = await owners_claims.check_correction(context, writer, text, quote, dates, named)
    if claim:
        first_wording = _find_first_wording(context, writer, claim)
        replaces = tuple(name for name in claim.replaces if name != first_wording)
        return replace(claim, first_wording=first_wording, replaces=replaces)

    claim = await remember.check_claim(context, writer, text, quote, arguments.get("source"))
    if not is_trusted_run:
        return claim
    replaces = claim.replaces
    if named and not named.name.startswith(INSTRUCTIONS):  # only the owner's words end one
        replaces += (named.name,)
    return replace(claim, replaces=replaces, valid_from=dates.valid_from, valid_until=dates.valid_until)


def _find_first_wording(context: RunContext, writer: MemoryWriter, claim: Claim) -> str | None:
    """Return the note in which this run kept the same words as they stood, before it knew what they replace."""
    for event in writer.journal.events(context.run.id):
        entry = event.payload
        if isinstance(entry, ev.Remembered) and entry.outcome == "committed" and not entry.is_instruction:
            has_same_words = normalize_claim(entry.evidence) == normalize_claim(claim.evidence.quote)
            if has_same_words and _is_verbatim(context, entry):
                return entry.note
    return None


def _is_verbatim(context: RunContext, entry: ev.Remembered) -> bool:
    return normalize_claim(entry.claim) == normalize_claim(with_absolute_dates(entry.evidence, context.today))


def _may_commit(context: RunContext) -> bool:
    """Return whether a run may write to memory. What a child finds is its parent's to keep, as its writes are."""
    is_background = context.run.contract.upkeep and not context.run.contract.call
    return not (context.parent or is_background or context.run.grant.read_only)


def remember_tool(writer: MemoryWriter) -> Tool:
    return Tool(
        "remember",
        "Keep a lasting fact or standing instruction. If the owner said it, use their exact sentence. "
        "Otherwise quote the evidence word for word. replaces: the old note. Dates are ISO.",
        parameters({"claim": "string"}, _COMMON_OPTIONS | _RARE_OPTIONS),
        Effect.NONE,
        engine_tool(partial(_run_remember, writer)),
        short=parameters({"claim": "string"}, _COMMON_OPTIONS),
    )


def _describe_outcome(context: RunContext, writer: MemoryWriter, entry: ev.Remembered) -> str:
    """Say what became of a claim and of those that it replaces, with the dates as they were stored."""
    replaced = [note for note in map(writer.note, entry.replaces) if note and is_trusted(context, note)]
    old = "; ".join(note.card.gist + _describe_dates(note, context, is_replaced=True) for note in replaced)
    note = writer.note(entry.note) if entry.note else None
    claim = entry.claim + _describe_dates(note, context) if note else entry.claim
    why = "the run has read less trusted content" if entry.level < Trust.MEDIUM else f"confidence {entry.confidence:g}"
    if entry.is_instruction and entry.note:
        text = prompt(context.layout, "remember-instruction", claim=claim)
        return f"{text}\nIt replaces: {old}" if old else text
    return prompt(context.layout, f"remember-{entry.outcome}", claim=claim, old=old, why=why)


def _describe_dates(note: Note, context: RunContext, *, is_replaced: bool = False) -> str:
    """Return a note's dates in brackets. Return nothing if it simply begins today, or was replaced today."""
    card = note.card
    if is_replaced:
        has_news = card.until not in (None, context.today)
    else:
        has_news = bool(card.until) or card.day not in (None, context.today)
    return f" ({describe_span(card.day, card.until)})" if has_news else ""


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
    """Return the job that carries out `/remember TEXT` without an agent, or None for any other request."""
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
        entry = remember.commit(context, writer, await owners_claims.check_command(context, writer, text))
        context.recorder.record(ev.Concluded(text=_describe_outcome(context, writer, entry)))

    return remember_request

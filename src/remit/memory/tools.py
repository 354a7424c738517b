"""`remember` and `graph`."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from remit.core import events as ev
from remit.core.errors import ToolError, UsageError
from remit.core.threads import in_thread
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.engine.calls.tool_context import CallContext
from remit.engine.run_context import RunContext
from remit.engine.spending import OverBudget
from remit.memory import remember
from remit.memory.claims import KINDS, Claim, Evidence
from remit.memory.commit import similar
from remit.memory.graph import ties_of
from remit.memory.writer import MemoryWriter
from remit.search.tokenizer import words_of
from remit.store.definitions.artifacts import prompt
from remit.store.formats.dates import absolute

_LISTED = {"evidence": "string"}
_MORE = {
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


def remember_tool(keeper: MemoryWriter) -> Tool:
    async def run(given: dict[str, Any], scope: ToolContext) -> Output:
        assert isinstance(scope, CallContext)
        context = scope.context
        try:
            claim = await remember.weighed(
                context, keeper, remember.tidy(given["claim"]), given.get("evidence"), given.get("source")
            )
        except OverBudget as over:
            raise ToolError(f"Nothing was remembered. {over.halt.reason}") from over
        if context.run.trust >= Trust.MEDIUM:  # else the owner's sentence is all that is the owner's
            replaces = (*claim.replaces, *_named(context, keeper, given.get("replaces")))
            claim = replace(
                claim, kind=given.get("kind", "Fact"), about=tuple(given.get("about", ())), replaces=replaces
            )
        key = given.get("key") and (
            given["key"][:80] if context.run.trust >= Trust.MEDIUM or claim.level < Trust.MEDIUM else None
        )
        # What a child finds is its parent's to keep, as its writes are.
        aside = context.run.contract.upkeep and not context.run.contract.call
        if "key" in given or context.parent or aside or context.run.grant.read_only:
            entry = remember.note(context, replace(claim, key=key), scope.call)
        else:
            entry = remember.commit(context, keeper, claim, scope.call)
        return Output(told(context, keeper, entry), trust=Trust.HIGH)

    return Tool(
        "remember",
        "Keep a lasting fact for later conversations. If the owner said it, use their exact sentence. "
        "Otherwise quote the evidence word for word.",
        parameters({"claim": "string"}, _LISTED | _MORE),
        Effect.NONE,
        run,
        short=parameters({"claim": "string"}, _LISTED),
    )


def _named(context: RunContext, keeper: MemoryWriter, path: str | None) -> list[str]:
    if not path:
        return []
    name = path.removeprefix(f"{keeper.layout.root}/").rpartition(".md")[0] + ".md"
    if not (
        name.startswith("memory/")
        and ".." not in name
        and (note := keeper.note(name))
        and note.card.is_claim
        and context.trust_of(note.path) >= Trust.MEDIUM
    ):
        raise ToolError(f"Nothing was remembered: {path} is not a single trusted claim in memory/.")
    return [name]


def told(context: RunContext, keeper: MemoryWriter, entry: ev.Remembered) -> str:
    """What became of it, and any claim that it may have made untrue."""
    old = "; ".join(
        note.card.gist
        for name in entry.replaces
        if (note := keeper.note(name)) and context.trust_of(note.path) >= Trust.MEDIUM
    )
    why = "the run has read less trusted content" if entry.level < Trust.MEDIUM else f"confidence {entry.confidence:g}"
    text = prompt(context.layout, f"remember-{entry.outcome}", claim=entry.claim, old=old, why=why)
    if entry.outcome != "committed" or not entry.call or context.run.trust < Trust.MEDIUM:
        return text
    words = words_of(entry.claim)
    others = (
        note
        for note in similar(keeper, context.finder, entry.claim, 4)
        if note.name != entry.note and not note.card.state
    )
    alike = [
        n
        for n in others
        if 2 * len(words & words_of(n.card.gist)) >= len(words) > 1 and context.trust_of(n.path) >= Trust.MEDIUM
    ]
    listed = "\n".join(f"- {note.name}: {note.card.gist}" for note in alike[:2])
    return f"{text}\n{prompt(context.layout, 'remember-alike', text=listed)}" if alike else text


async def _graph(given: dict[str, Any], scope: ToolContext) -> Output:
    assert isinstance(scope, CallContext)
    context, root = scope.context, scope.context.layout.root
    try:
        ties = await in_thread(lambda: ties_of(context.finder, root, given["name"], given.get("to")))
    except UsageError as error:
        raise ToolError(str(error)) from error
    shown = [
        tie
        for tie in ties
        if all(context.may_read(root / n) and context.trust_of(root / n) >= Trust.MEDIUM for n in tie.notes)
    ]
    lines = [f"{tie.start} -[{tie.relation}]-> {tie.end} ({tie.reason})" for tie in shown[:40]]
    lines += [f"[{len(ties) - len(shown)} more in untrusted files]"] * (len(ties) > len(shown))
    return Output("\n".join(lines) or "There is no link.")


GRAPH = Tool(
    "graph",
    "Show how a person, thing or note in memory is related to others, or the chain of links that connects two.",
    parameters({"name": "string"}, {"to": "string"}),
    Effect.NONE,
    _graph,
)


def by_command(keeper: MemoryWriter, request: str) -> Callable[[RunContext], Awaitable[None]] | None:
    """The work of `/remember TEXT`, which calls no model; None for any other request."""
    if not (said := re.fullmatch(r"/remember(\s.*)?", request.strip(), re.S)):
        return None
    try:
        remember.tidy(said[1] or "")
    except ToolError as error:
        raise UsageError(f"{error} Write it as /remember TEXT.") from error

    async def work(context: RunContext) -> None:
        text = remember.tidy(context.run.contract.intent.strip().removeprefix("/remember"))  # with any key masked
        await in_thread(lambda: context.finder.refresh(("note",), context.listener))
        evidence = Evidence(text, f"run {context.run.id}", Trust.VERIFIED)
        entry = remember.commit(
            context, keeper, Claim(absolute(text, context.today), evidence, 1.0, Trust.VERIFIED, True, "owner-sentence")
        )
        context.recorder.record(ev.Concluded(text=told(context, keeper, entry)))

    return work

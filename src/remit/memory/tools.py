"""`remember` and `graph`."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from remit.core import events as ev
from remit.core.errors import ToolError, UsageError
from remit.core.threads import in_thread
from remit.core.tool import Effect, Output, Scope, Tool, parameters
from remit.core.trust import Trust
from remit.engine.calls.tool_context import CallScope
from remit.engine.run_context import Drive
from remit.engine.spending import OverBudget
from remit.memory import remember
from remit.memory.claims import KINDS, Claim, Evidence
from remit.memory.commit import similar
from remit.memory.graph import ties_of
from remit.memory.writer import Keeper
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


def remember_tool(keeper: Keeper) -> Tool:
    async def run(given: dict[str, Any], scope: Scope) -> Output:
        assert isinstance(scope, CallScope)
        drive = scope.drive
        try:
            claim = await remember.weighed(
                drive, keeper, remember.tidy(given["claim"]), given.get("evidence"), given.get("source")
            )
        except OverBudget as over:
            raise ToolError(f"Nothing was remembered. {over.halt.reason}") from over
        if drive.run.trust >= Trust.MEDIUM:  # else the owner's sentence is all that is the owner's
            replaces = (*claim.replaces, *_named(drive, keeper, given.get("replaces")))
            claim = replace(
                claim, kind=given.get("kind", "Fact"), about=tuple(given.get("about", ())), replaces=replaces
            )
        key = given.get("key") and (
            given["key"][:80] if drive.run.trust >= Trust.MEDIUM or claim.level < Trust.MEDIUM else None
        )
        # What a child finds is its parent's to keep, as its writes are.
        aside = drive.run.contract.upkeep and not drive.run.contract.call
        if "key" in given or drive.parent or aside or drive.run.grant.read_only:
            entry = remember.note(drive, replace(claim, key=key), scope.call)
        else:
            entry = remember.commit(drive, keeper, claim, scope.call)
        return Output(told(drive, keeper, entry), trust=Trust.HIGH)

    return Tool(
        "remember",
        "Keep a lasting fact for later conversations. If the owner said it, use their exact sentence. "
        "Otherwise quote the evidence word for word.",
        parameters({"claim": "string"}, _LISTED | _MORE),
        Effect.NONE,
        run,
        short=parameters({"claim": "string"}, _LISTED),
    )


def _named(drive: Drive, keeper: Keeper, path: str | None) -> list[str]:
    if not path:
        return []
    name = path.removeprefix(f"{keeper.layout.root}/").rpartition(".md")[0] + ".md"
    if not (
        name.startswith("memory/")
        and ".." not in name
        and (note := keeper.note(name))
        and note.card.is_claim
        and drive.trust_of(note.path) >= Trust.MEDIUM
    ):
        raise ToolError(f"Nothing was remembered: {path} is not a single trusted claim in memory/.")
    return [name]


def told(drive: Drive, keeper: Keeper, entry: ev.Remembered) -> str:
    """What became of it, and any claim that it may have made untrue."""
    old = "; ".join(
        note.card.gist
        for name in entry.replaces
        if (note := keeper.note(name)) and drive.trust_of(note.path) >= Trust.MEDIUM
    )
    why = "the run has read less trusted content" if entry.level < Trust.MEDIUM else f"confidence {entry.confidence:g}"
    text = prompt(drive.layout, f"remember-{entry.outcome}", claim=entry.claim, old=old, why=why)
    if entry.outcome != "committed" or not entry.call or drive.run.trust < Trust.MEDIUM:
        return text
    words = words_of(entry.claim)
    others = (
        note
        for note in similar(keeper, drive.finder, entry.claim, 4)
        if note.name != entry.note and not note.card.state
    )
    alike = [
        n
        for n in others
        if 2 * len(words & words_of(n.card.gist)) >= len(words) > 1 and drive.trust_of(n.path) >= Trust.MEDIUM
    ]
    listed = "\n".join(f"- {note.name}: {note.card.gist}" for note in alike[:2])
    return f"{text}\n{prompt(drive.layout, 'remember-alike', text=listed)}" if alike else text


async def _graph(given: dict[str, Any], scope: Scope) -> Output:
    assert isinstance(scope, CallScope)
    drive, root = scope.drive, scope.drive.layout.root
    try:
        ties = await in_thread(lambda: ties_of(drive.finder, root, given["name"], given.get("to")))
    except UsageError as error:
        raise ToolError(str(error)) from error
    shown = [
        tie
        for tie in ties
        if all(drive.may_read(root / n) and drive.trust_of(root / n) >= Trust.MEDIUM for n in tie.notes)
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


def by_command(keeper: Keeper, request: str) -> Callable[[Drive], Awaitable[None]] | None:
    """The work of `/remember TEXT`, which calls no model; None for any other request."""
    if not (said := re.fullmatch(r"/remember(\s.*)?", request.strip(), re.S)):
        return None
    try:
        remember.tidy(said[1] or "")
    except ToolError as error:
        raise UsageError(f"{error} Write it as /remember TEXT.") from error

    async def work(drive: Drive) -> None:
        text = remember.tidy(drive.run.contract.intent.strip().removeprefix("/remember"))  # with any key masked
        await in_thread(lambda: drive.finder.refresh(("note",), drive.listener))
        evidence = Evidence(text, f"run {drive.run.id}", Trust.VERIFIED)
        entry = remember.commit(
            drive, keeper, Claim(absolute(text, drive.today), evidence, 1.0, Trust.VERIFIED, True, "owner-sentence")
        )
        drive.recorder.record(ev.Concluded(text=told(drive, keeper, entry)))

    return work

"""The checks that need no model and no command."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from remit.core import events as ev
from remit.core.checks import Check
from remit.core.errors import RemitError, UsageError
from remit.core.json_output import json_in, leaves
from remit.core.known_urls import urls_in
from remit.engine.children.tree import descend
from remit.engine.contracts import answer_claims
from remit.engine.run_context import RunContext
from remit.guard import conditions, schemas
from remit.guard.grants import offers
from remit.store.formats.encoding import decode
from remit.store.fs.files import at_home, describe, shown
from remit.store.fs.layout import real


def written_files(context: RunContext) -> list[Path]:
    """By the run and its children."""
    run = context.run
    staged = (name for name, each in run.staged.items() if each.before != each.after)
    return [Path(name) for name in dict.fromkeys([*staged, *(c.path for c in run.changes if c.before != c.after)])]


def build_facts(context: RunContext, answer: str) -> dict[str, Any]:
    """What a condition can name."""
    run, result = context.run, None
    with suppress(ValueError):
        result = json_in(answer)
    return {
        "request": run.contract.intent,
        "answer": answer,
        "result": result,
        "files": [shown(path, context.folder) for path in written_files(context)],
        "calls": list(context.recorder.conversation.made.values()),
        "steps": len(run.steps),
        "trust": run.trust.name,
        "args": {},
    }


def find_problem(context: RunContext, check: Check, known: Mapping[str, Any]) -> str | None:
    """Why it does not hold. One that cannot be worked out does not."""
    answer = known["answer"]
    match check.kind:
        case "schema":
            try:
                value = json_in(answer)
            except ValueError as error:
                return str(error)
            try:
                return schemas.mismatch(check.value, value)
            except Exception as error:  # a $ref that leads nowhere, a pattern that is none
                return f"the schema cannot be applied: {describe(error)[:200]}"
        case "cel":
            held = conditions.holds(check.value, known, conditions.IN_CHECKS)
            return None if held else "it is false" if held is False else "it could not be worked out"
        case "exists":
            path = real(context.folder / at_home(check.value))
            return None if _may_know(context, path) and context.stage.exists(path) else "it does not"
        case "cited":
            return next(_bad_citations(context, answer), None)
        case "claims":
            texts = [answer] if context.run.contract.output_schema is None else leaves(known["result"])
            return next((why for text in texts if isinstance(text, str) for why in _false_claims(context, text)), None)
        case "form":
            try:
                context.services.forms[check.value](known["result"], context)
            except UsageError as error:
                return str(error).rstrip(".")
            return None
    return f"a {check.kind} check cannot be used here"


def _may_know(context: RunContext, path: Path) -> bool:
    return str(path) in context.stage.entries or context.chain[-1].may_read(path)


def _false_claims(context: RunContext, text: str) -> Iterator[str]:
    """A run that cannot write, and says "the report was saved as a.md", is telling of what it has read."""
    grant, own = context.run.grant, answer_claims.files_claimed_written(text, first_person=True)
    may_write = not grant.read_only and any(offers(grant, tool) for tool in ("write", "edit", "shell"))
    if not (claimed := answer_claims.files_claimed_written(text) if may_write else own):
        return
    proposed = [each.patch.target for each in context.patches.all() if each.id in context.run.patches]
    its_own = [each.as_posix() for each in (*written_files(context), *map(Path, proposed))]
    # A call that reached outside may have written anywhere.
    outward = any(each.began and each.began.effect in ("act", "outward") for each in context.run.attempts)
    for name in claimed:
        path = real(context.folder / at_home(name))
        done = its_own if name in own else [*its_own, *(Path(each).as_posix() for each in context.stage.entries)]
        unchanged = context.recorder.conversation.versions.get(str(path)) and any(
            each.call.name == "write" and each.result and str(path) in each.result.saw for each in context.run.attempts
        )  # it wrote what was there already
        if not (outward or unchanged or path.as_posix() in done or any(each.endswith(f"/{name}") for each in done)):
            yield f"{name} was not written"


def _bad_citations(context: RunContext, answer: str) -> Iterator[str]:
    """In the answer and in the prose that the run wrote. A URL exists if this work has met it."""
    texts = [(context.folder, answer)]
    for path in (path for path in written_files(context) if path.suffix.lower() in (".md", ".txt", ".rst")):
        with suppress(OSError, RemitError):
            texts.append((path.parent, decode(context.stage.read(path) or b"", path)))
    urls = [url for _, text in texts for url in answer_claims.cited_urls(text)]
    files = [(base, *cited) for base, text in texts for cited in answer_claims.cited_files(text)]
    if not (urls or files):
        yield "it cites nothing; give a URL, a Markdown link or path:line"
    met = _urls_met(context) if urls else set()
    yield from (f"{url} was never opened or given" for url in urls if not urls_in(url) & met)
    for base, name, line in files:
        places = (real(each / at_home(name)) for each in (base, context.folder, context.layout.root))
        if not (found := next((p for p in places if _may_know(context, p) and context.stage.exists(p)), None)):
            yield f"{name} does not exist"
        elif line > 1 and line > len((context.stage.read(found) or b"").splitlines()):
            yield f"{name} has no line {line}"


def _urls_met(context: RunContext) -> set[str]:
    top, links = context.chain[-1].run, context.recorder.conversation.links
    met = links.owners | links.others
    for _, events in descend(context.recorder.journal, [top.id]):
        for event in events:
            if isinstance(result := event.payload, ev.Finished) and result.outcome == "ok":
                met |= urls_in(" ".join([*event.sources, (result.whole or result.text) * result.outside]))
    return met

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
from remit.core.run import Run
from remit.engine.children.tree import walk_runs
from remit.engine.contracts import answer_citations_and_files
from remit.engine.run_context import RunContext
from remit.guard import conditions, schemas
from remit.guard.grants import allows_tool
from remit.store.formats.encoding import decode
from remit.store.fs.files import describe_error, display_path, expand_home
from remit.store.fs.layout import real


def written_files(run: Run) -> list[Path]:
    """Return the files that the run and its children have changed."""
    staged = [path for path, write in run.staged.items() if write.before != write.after]
    on_disk = [change.path for change in run.changes if change.before != change.after]
    return [Path(path) for path in dict.fromkeys([*staged, *on_disk])]


def build_facts(context: RunContext, answer: str) -> dict[str, Any]:
    """Return the values that a condition can name."""
    run = context.run
    result = None
    with suppress(ValueError):
        result = json_in(answer)
    return {
        "request": run.contract.intent,
        "answer": answer,
        "result": result,
        "files": [display_path(path, context.folder) for path in written_files(run)],
        "calls": list(context.recorder.conversation.made.values()),
        "steps": len(run.steps),
        "trust": run.trust.name,
        "args": {},
    }


def find_problem(context: RunContext, check: Check, facts: Mapping[str, Any]) -> str | None:
    """Say why the check does not hold, or return None. A check that cannot be worked out does not hold."""
    match check.kind:
        case "schema":
            return _check_schema(check.value, facts["answer"])
        case "cel":
            return _check_condition(check.value, facts)
        case "exists":
            return (
                None if _is_known_to_exist(context, real(context.folder / expand_home(check.value))) else "it does not"
            )
        case "cited":
            return next(_bad_citations(context, facts["answer"]), None)
        case "claims":
            return _check_claims(context, facts)
        case "form":
            return _check_form(context, check.value, facts["result"])
    return f"a {check.kind} check cannot be used here"


def _check_schema(schema: Any, answer: str) -> str | None:
    try:
        value = json_in(answer)
    except ValueError as error:
        return str(error)
    try:
        return schemas.find_mismatch(schema, value)
    except Exception as error:  # a $ref that leads nowhere, a pattern that is none
        return f"the schema cannot be applied: {describe_error(error)[:200]}"


def _check_condition(condition: str, facts: Mapping[str, Any]) -> str | None:
    holds = conditions.evaluate_condition(condition, facts, conditions.CHECK_VARIABLES)
    if holds:
        return None
    return "it is false" if holds is False else "it could not be worked out"


def _check_form(context: RunContext, form: str, value: Any) -> str | None:
    try:
        context.services.forms[form](value, context)
    except UsageError as error:
        return str(error).rstrip(".")
    return None


def _is_known_to_exist(context: RunContext, path: Path) -> bool:
    """Return whether the file exists. One that the run at the top may not read counts as missing."""
    may_know = str(path) in context.stage.entries or context.top.may_read(path)
    return may_know and context.stage.exists(path)


def _check_claims(context: RunContext, facts: Mapping[str, Any]) -> str | None:
    """Name a file that the answer says was written, and that was not."""
    texts = [facts["answer"]] if context.run.contract.output_schema is None else leaves(facts["result"])
    for text in texts:
        unwritten = _find_unwritten_file(context, text) if isinstance(text, str) else None
        if unwritten:
            return f"{unwritten} was not written"
    return None


def _find_unwritten_file(context: RunContext, text: str) -> str | None:
    run = context.run
    claimed_as_own = answer_citations_and_files.files_claimed_written(text, first_person=True)
    may_write = not run.grant.read_only and any(allows_tool(run.grant, tool) for tool in ("write", "edit", "shell"))
    # A run that cannot write, and says "the report was saved as a.md", is telling of what it has read.
    claimed = answer_citations_and_files.files_claimed_written(text) if may_write else claimed_as_own
    if not claimed:
        return None
    if any(state.began and state.began.effect in ("act", "outward") for state in run.call_states):
        return None  # a call that reached outside may have written anywhere
    proposed = [Path(proposal.patch.target) for proposal in context.patches.all() if proposal.id in run.patches]
    written_by_run = [path.as_posix() for path in (*written_files(run), *proposed)]
    written_by_tree = [*written_by_run, *(Path(path).as_posix() for path in context.stage.entries)]
    for name in claimed:
        path = real(context.folder / expand_home(name))
        written = written_by_run if name in claimed_as_own else written_by_tree
        was_written = path.as_posix() in written or any(other.endswith(f"/{name}") for other in written)
        if not was_written and not _wrote_same_content(context, path):
            return name
    return None


def _wrote_same_content(context: RunContext, path: Path) -> bool:
    """Return whether the run called `write` on the file. That leaves no change if the content was there already."""
    if not context.recorder.conversation.versions.get(str(path)):
        return False
    results = (state.result for state in context.run.call_states if state.call.name == "write")
    return any(result and str(path) in result.saw for result in results)


def _bad_citations(context: RunContext, answer: str) -> Iterator[str]:
    """Yield what is wrong with the citations in the answer and in the prose that the run wrote."""
    texts = [(context.folder, answer)]  # each with the folder that its links start from
    for path in written_files(context.run):
        if path.suffix.lower() in (".md", ".txt", ".rst"):
            with suppress(OSError, RemitError):
                texts.append((path.parent, decode(context.stage.read(path) or b"", path)))
    urls = [url for _, text in texts for url in answer_citations_and_files.cited_urls(text)]
    files = [(base, name, line) for base, text in texts for name, line in answer_citations_and_files.cited_files(text)]
    if not (urls or files):
        yield "it cites nothing; give a URL, a Markdown link or path:line"
    known_urls = _known_urls(context) if urls else set()
    for url in urls:
        if not urls_in(url) & known_urls:
            yield f"{url} was never opened or given"
    for base, name, line in files:
        candidates = (real(folder / expand_home(name)) for folder in (base, context.folder, context.layout.root))
        cited = next((path for path in candidates if _is_known_to_exist(context, path)), None)
        if not cited:
            yield f"{name} does not exist"
        elif line > 1 and line > len((context.stage.read(cited) or b"").splitlines()):
            yield f"{name} has no line {line}"


def _known_urls(context: RunContext) -> set[str]:
    """Return the URLs that any run of this tree has opened or been given."""
    links = context.recorder.conversation.links
    urls = links.owners | links.others
    for _, events in walk_runs(context.recorder.journal, [context.top.run.id]):
        for event in events:
            result = event.payload
            if isinstance(result, ev.Finished) and result.outcome == "ok":
                outside_text = (result.whole or result.text) if result.outside else ""
                urls |= urls_in(" ".join([*event.sources, outside_text]))
    return urls

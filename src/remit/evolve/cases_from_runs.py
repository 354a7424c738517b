"""Make a case of a past run: its request, the files as it found them, and what the outside world answered."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from remit.core import events as ev
from remit.core.artifact import Zone
from remit.core.base import digest
from remit.core.checks import Check
from remit.core.errors import RemitError, UsageError
from remit.core.events import Event
from remit.core.run import Run
from remit.core.truncate import head_and_tail
from remit.engine.eval_mode import RecordedCall, is_outward
from remit.evolve import cases
from remit.evolve.cases import Case
from remit.evolve.subjects import Subject
from remit.store.definitions.artifacts import prompt
from remit.store.formats.encoding import decode
from remit.store.formats.merge import encode_like, lines_of
from remit.store.fs.layout import Layout
from remit.store.secrets import secret_files
from remit.store.undo.history import History

MAX_BYTES = 20_000  # bytes of a file or a result that a case holds
MAX_EXACT_ANSWER = 80  # characters of an answer that can be expected word for word


def _files_before_run(layout: Layout, history: History, run: Run) -> Iterator[tuple[str, str]]:
    """Yield the files that the run read or changed, as it found them. Large and binary files are left out."""
    versions: dict[str, str | None] = {}
    for state in reversed(run.call_states):  # backwards, so that the earliest version wins
        if state.result:
            versions.update(state.result.saw)
    for change in reversed(run.changes):
        versions[change.path] = change.before
    folder = Path(run.contract.folder)
    for name, version in versions.items():
        path = Path(name)
        base = next((root for root in (folder, layout.root) if path.is_relative_to(root)), None)
        if base and version and layout.zone(path, folder) is Zone.WORKING:
            with suppress(OSError, RemitError):
                data = history.get(version) or path.read_bytes()
                if len(data) <= MAX_BYTES and digest(data) == version:
                    yield path.relative_to(base).as_posix(), secret_files.mask_text(path, decode(data, name))


def _recorded_calls(run: Run, events: Sequence[Event]) -> Iterator[RecordedCall]:
    """Yield the run's calls to the outside world with their results, to be replayed in a trial."""
    actions = {
        event.payload.call: event.payload.action for event in events if isinstance(event.payload, ev.CallAuthorized)
    }
    for state in run.call_states:
        action = actions.get(state.call.id)
        result = state.result
        if action and result and is_outward(action) and result.outcome in ("ok", "error"):
            text = head_and_tail(result.text, MAX_BYTES // 4, MAX_BYTES // 4)
            ok = result.outcome == "ok"
            yield RecordedCall(tool=action.tool, arguments=action.arguments, result=text, ok=ok, trust=state.trust)


def _expectations(layout: Layout, run: Run, expected: str | None, fault: str) -> dict[str, Any]:
    """Return what a later answer must satisfy: the run's own checks, and what the owner expects or objects to."""
    checks = [check.written for check in run.contract.post if check.kind not in ("claims", "form", "owner")]
    if expected is None and fault:
        checks.append({"verifier": prompt(layout, "case-bad", why=fault)})
    elif expected is None and run.answer is not None:
        folder = Path(run.contract.folder)
        final_versions = {change.path: change.after for change in run.changes}
        made = [Path(path) for path, version in final_versions.items() if version]
        checks += [{"exists": path.relative_to(folder).as_posix()} for path in made if path.is_relative_to(folder)]
        if len(run.answer) <= MAX_EXACT_ANSWER and not made:
            expected = run.answer
        elif not checks:
            checks.append({"verifier": prompt(layout, "case-good", answer=head_and_tail(run.answer, 2000, 1000))})
    if expected is None and not checks:
        raise UsageError(
            f"Run {run.id} has no answer and no checks to test later answers against. Give --expect or --fault."
        )
    return {"expected": expected, "checks": [Check.model_validate(check) for check in checks]}


def case_from_run(
    layout: Layout, history: History, events: Sequence[Event], earlier: Run | None, expected: str | None, fault: str
) -> Case:
    run = Run.fold(events)
    if run.contract.intent == ev.ERASED or run.contract.chore:
        raise UsageError(f"Run {run.id} has no request that could be made again.")
    documents = {part.name: part.text for part in run.contract.inputs if part.layer == "working"}
    if earlier:
        documents[cases.PREVIOUS_TURN] = head_and_tail(f"{earlier.contract.intent}\n\n{earlier.final_text}", 2000, 2000)
    starts_with_skill = any(part.layer == "skills" for part in run.contract.inputs)
    return Case(
        id=run.id,
        input=re.sub(r"^/\S+\s+(?=\S)", "", run.contract.intent) if starts_with_skill else run.contract.intent,
        files=dict(_files_before_run(layout, history, run)),
        documents=documents,
        record=tuple(_recorded_calls(run, events)),
        trust=run.trust,
        **_expectations(layout, run, expected, fault),
    )


def with_case(subject: Subject, case: Case) -> tuple[Path, bytes | None, bytes]:
    """Return the subject's file of cases, with its content before and after adding the case.

    The case replaces one that was made earlier from the same request.
    """
    path = subject.beside(".jsonl")
    old = path.read_bytes() if path.exists() else None
    lines = lines_of(old)
    existing = [other for file in cases.case_files(subject) for other in cases.read(file)]
    duplicates = [other for other in existing if case.id == other.id or case.essence == other.essence]
    for twin in duplicates:
        file, _, number = twin.place.rpartition(":")
        if file != str(path) or not re.fullmatch(r'\{"id": "\w{10}", .*"trust": "\w+"\}', lines[int(number) - 1]):
            raise UsageError(f"{twin.place} has this request already. Change it there.")
        lines[int(number) - 1] = ""
        case = case.model_copy(update={"split": twin.split, "files": twin.files | case.files})
    values = case.model_dump(mode="json", exclude_defaults=True, exclude={"checks", "trust"})
    if case.checks:
        values["checks"] = [check.written for check in case.checks]
    new = json.dumps({"id": case.id} | values | {"trust": case.trust.name}, ensure_ascii=False)
    return path, old, encode_like(old, "\n".join([*filter(str.strip, lines), new, ""]))

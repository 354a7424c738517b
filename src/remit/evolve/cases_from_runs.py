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
from remit.core.truncate import ends
from remit.engine.eval_mode import RecordedCall, is_outward
from remit.evolve import cases
from remit.evolve.cases import Case
from remit.evolve.subjects import Subject
from remit.store.definitions.artifacts import prompt
from remit.store.formats.encoding import decode
from remit.store.formats.merge import lines_of, rewritten
from remit.store.fs.layout import Layout
from remit.store.secrets import secret_files
from remit.store.undo.history import History

LARGEST = 20_000  # bytes of a file or a result that a case holds
SHORT = 80  # characters of an answer that can be expected word for word


def _files(layout: Layout, history: History, run: Run) -> Iterator[tuple[str, str]]:
    """A file that is too large, or not text, is left to be found in the workspace."""
    seen = {
        path: version for each in reversed(run.attempts) if each.result for path, version in each.result.saw.items()
    }
    folder = Path(run.contract.folder)
    for name, version in (seen | {each.path: each.before for each in reversed(run.changes)}).items():
        path = Path(name)
        base = next((each for each in (folder, layout.root) if path.is_relative_to(each)), None)
        if base and version and layout.zone(path, folder) is Zone.WORKING:
            with suppress(OSError, RemitError):
                data = history.get(version) or path.read_bytes()
                if len(data) <= LARGEST and digest(data) == version:
                    yield path.relative_to(base).as_posix(), secret_files.mask_text(path, decode(data, name))


def _record(run: Run, events: Sequence[Event]) -> Iterator[RecordedCall]:
    actions = {each.payload.call: each.payload.action for each in events if isinstance(each.payload, ev.CallAuthorized)}
    for attempt in run.attempts:
        action, result = actions.get(attempt.call.id), attempt.result
        if action and result and is_outward(action) and result.outcome in ("ok", "error"):
            text, ok = ends(result.text, LARGEST // 4, LARGEST // 4), result.outcome == "ok"
            yield RecordedCall(tool=action.tool, arguments=action.arguments, result=text, ok=ok, trust=attempt.trust)


def _standard(layout: Layout, run: Run, expected: str | None, fault: str) -> dict[str, Any]:
    """What a later answer is held to: the run's own checks, and what the owner expects or objects to."""
    checks = [each.written for each in run.contract.post if each.kind not in ("claims", "form", "owner")]
    if expected is None and fault:
        checks.append({"verifier": prompt(layout, "case-bad", why=fault)})
    elif expected is None and run.answer is not None:
        folder = Path(run.contract.folder)
        made = [Path(path) for path, after in {each.path: each.after for each in run.changes}.items() if after]
        checks += [{"exists": each.relative_to(folder).as_posix()} for each in made if each.is_relative_to(folder)]
        if len(run.answer) <= SHORT and not made:
            expected = run.answer
        elif not checks:
            checks.append({"verifier": prompt(layout, "case-good", answer=ends(run.answer, 2000, 1000))})
    if expected is None and not checks:
        raise UsageError(f"Run {run.id} has no answer and no checks to hold later ones to. Give --expect or --fault.")
    return {"expected": expected, "checks": [Check.model_validate(each) for each in checks]}


def case_of(
    layout: Layout, history: History, events: Sequence[Event], earlier: Run | None, expected: str | None, fault: str
) -> Case:
    run = Run.fold(events)
    if run.contract.intent == ev.ERASED or run.contract.chore:
        raise UsageError(f"Run {run.id} has no request that could be made again.")
    documents = {each.name: each.text for each in run.contract.inputs if each.layer == "working"}
    if earlier:
        documents[cases.EARLIER] = ends(f"{earlier.contract.intent}\n\n{earlier.last_words}", 2000, 2000)
    named = any(each.layer == "skills" for each in run.contract.inputs)
    return Case(
        id=run.id,
        input=re.sub(r"^/\S+\s+(?=\S)", "", run.contract.intent) if named else run.contract.intent,
        files=dict(_files(layout, history, run)),
        documents=documents,
        record=tuple(_record(run, events)),
        trust=run.trust,
        **_standard(layout, run, expected, fault),
    )


def with_case(subject: Subject, case: Case) -> tuple[Path, bytes | None, bytes]:
    """Its file of cases, as it is and with this one. That takes the place of an earlier word on the same request."""
    path = subject.beside(".jsonl")
    lines = lines_of(old := path.read_bytes() if path.exists() else None)
    known = (each for file in cases.files_of(subject) for each in cases.read(file))
    for twin in [each for each in known if case.id == each.id or case.essence == each.essence]:
        file, _, number = twin.place.rpartition(":")
        if file != str(path) or not re.fullmatch(r'\{"id": "\w{10}", .*"trust": "\w+"\}', lines[int(number) - 1]):
            raise UsageError(f"{twin.place} has this request already. Change it there.")
        lines[int(number) - 1] = ""
        case = case.model_copy(update={"split": twin.split, "files": twin.files | case.files})
    values = case.model_dump(mode="json", exclude_defaults=True, exclude={"checks", "trust"})
    values |= {"checks": [each.written for each in case.checks]} if case.checks else {}
    new = json.dumps({"id": case.id} | values | {"trust": case.trust.name}, ensure_ascii=False)
    return path, old, rewritten(old, "\n".join([*filter(str.strip, lines), new, ""]))

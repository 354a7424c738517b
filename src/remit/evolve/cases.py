"""Read the cases that lie beside a skill or an agent."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from remit.core.base import Record, fingerprint
from remit.core.checks import Check, Checks
from remit.core.contract import ContractSpec
from remit.core.errors import UsageError
from remit.core.json_output import as_text
from remit.core.trust import Level, Trust
from remit.engine.contracts.validate import validate_checks, validate_spec
from remit.engine.eval_mode import RecordedCall
from remit.evolve.subjects import Subject
from remit.store.formats import forms, front_matter, tables
from remit.store.formats.encoding import read_data_file
from remit.store.fs.layout import CONTROL

Split = Literal["train", "validation", "test"]
SUFFIXES = (".jsonl", ".json", ".csv", ".tsv")
PREVIOUS_TURN = "the turn before"  # the name of the document that holds the previous turn
_COLUMN_ALIASES = {
    "input": ("input", "request", "text", "question", "prompt", "query"),
    "expected": ("expected", "expected_output", "expected_answer", "label", "answer", "output"),
    "checks": ("checks", "check"),
}
_SPLIT_ALIASES = {"val": "validation", "valid": "validation", "dev": "validation", "training": "train"}


def _to_text(value: Any) -> Any:
    return value if isinstance(value, str) else as_text(value)


def _validate_paths(files: dict[str, str]) -> dict[str, str]:
    for name in files:
        parts = PurePosixPath(name.replace("\\", "/")).parts
        has_forbidden_part = {"/", "..", *CONTROL} & {part.lower() for part in parts}
        if not parts or has_forbidden_part or ":" in name or "\0" in name:
            raise ValueError(f'"{name}" is not a path in the workspace that a case may have')
    return files


def _normalize_split(value: object) -> str:
    name = str(value).strip().lower()
    return _SPLIT_ALIASES.get(name, name)


class Case(Record):
    """One test of a skill or agent: a request, and what a good answer must satisfy."""

    input: Annotated[str, BeforeValidator(_to_text), Field(pattern=r"\S")]
    expected: Annotated[str, BeforeValidator(_to_text)] | None = None  # the whole answer, ignoring case and quotes
    checks: Checks = ()
    files: Annotated[dict[str, str], AfterValidator(_validate_paths)] = {}  # noqa: RUF012 (pydantic copies defaults)
    documents: dict[str, str] = {}  # noqa: RUF012 (they go with the request)
    record: tuple[RecordedCall, ...] = ()
    split: Annotated[Split, BeforeValidator(_normalize_split)] | None = None
    id: Annotated[str, BeforeValidator(_to_text)] = ""
    trust: Level = Trust.HIGH  # at most
    place: str = ""  # its file and line

    @property
    def wording(self) -> str:
        """A hash of the input that ignores case, spacing and punctuation."""
        return fingerprint(re.findall(r"\w+|[^\w\s.,;:!?'\"\u2018-\u201f()]", self.input.casefold()))

    @property
    def essence(self) -> str:
        """A hash of all that the run is given. Two cases with the same hash are duplicates."""
        return fingerprint(self.wording, self.files, self.documents)

    @property
    def name(self) -> str:
        return self.id or self.essence[:8]

    @property
    def hash(self) -> str:
        return fingerprint(self.model_dump(mode="json", exclude={"place", "id", "split"}))


class SuiteSettings(ContractSpec):
    """Settings that apply to all of a subject's cases."""

    agent: str | None = None  # the agent that runs a skill's cases


@dataclass(frozen=True)
class Suite:
    """A subject with its cases, and the files that they came from."""

    subject: Subject
    settings: SuiteSettings
    cases: list[Case]
    files: list[Path]
    repeated: int = 0  # how many duplicates were merged


def case_files(subject: Subject) -> list[Path]:
    """Return the subject's files of cases: those beside it, and those in its folder of cases."""
    folder = subject.beside("")
    paths = [path for path in folder.parent.glob("*") if path.stem.lower() == folder.name.lower()]
    if folder.is_dir():
        paths += folder.glob("[!.~]*")
    return sorted(path for path in paths if path.suffix.lower() in SUFFIXES and path.is_file())


def load(subject: Subject, *, graded: bool = True, more: Sequence[Path] = ()) -> Suite:
    """Load the subject's cases and merge duplicates. If they are not to be `graded`, a case needs only its input."""
    settings = _load_suite_settings(subject.beside(".yaml"))
    files = case_files(subject)
    unique: dict[str, Case] = {}
    repeated = 0
    for path in (*files, *more):
        for case in read(path):
            can_fail = case.checks or settings.checks or settings.output_schema or case.expected is not None
            if graded and not can_fail:
                raise UsageError(
                    f"{case.place}: this case has no `expected` and no `checks`, so it could not fail. Add one."
                )
            if case.essence in unique:
                case = _merge_duplicates(unique[case.essence], case)
                repeated += 1
            unique[case.essence] = case
    return Suite(subject, settings, list(unique.values()), files, repeated)


def _merge_duplicates(first: Case, second: Case) -> Case:
    """Combine two cases with the same input. Raise UsageError if they disagree."""
    if first.split and second.split and first.split != second.split:
        raise UsageError(f"{second.place}: this {second.split} case is also in {first.split}, at {first.place}.")
    if first.expected is not None and second.expected is not None and not matches(first.expected, second.expected):
        raise UsageError(f"{second.place}: {first.place} has the same input, and expects something else.")
    merged = {
        "split": first.split or second.split,
        "checks": (*first.checks, *(check for check in second.checks if check not in first.checks)),
        "expected": second.expected if first.expected is None else first.expected,
        "trust": min(first.trust, second.trust),
    }
    return first.model_copy(update=merged)


def _load_suite_settings(path: Path) -> SuiteSettings:
    if not path.exists():
        return SuiteSettings()
    parsed = front_matter.parse(f"---\n{read_data_file(path, 'YAML').strip().strip('-').strip()}\n---\n")
    if parsed.warnings or parsed.body.strip():
        raise UsageError(f"{path}:1: this file should be YAML, with keys and values.")
    settings = forms.validate(SuiteSettings, parsed.meta, path)
    validate_spec(settings)
    _reject_owner_checks((*settings.pre, *settings.checks), str(path))
    return settings


def _reject_owner_checks(checks: Sequence[Check], place: str) -> None:
    if any(check.kind == "owner" for check in checks):
        raise UsageError(f"{place}: cases run unattended, so a case cannot have an owner check.")


def read(path: Path) -> list[Case]:
    """Read the cases in one JSON, JSONL, CSV or TSV file."""
    text = read_data_file(path, "CSV or JSONL")
    is_json = path.suffix.lower().startswith(".json")
    hint = 'a case is an object, as in {"input": "...", "expected": "..."}'
    rows = tables.read_json_objects(text, path, hint) if is_json else _read_table(text, path)
    cases = []
    for line, row in rows:
        try:
            case = forms.validate(Case, _to_case_fields(row) | {"place": f"{path}:{line}"})
            validate_checks(case.checks)
        except UsageError as error:
            raise UsageError(f"{path}:{line}: {error}") from error
        _reject_owner_checks(case.checks, case.place)
        cases.append(case)
    return cases


def _to_case_fields(row: Mapping[str, Any]) -> dict[str, Any]:
    """Map a row's keys to the fields of a Case. Other keys are the owner's notes, and are dropped."""
    values = {_normalize_key(name): value for name, value in row.items() if value not in (None, "")}
    for name, aliases in _COLUMN_ALIASES.items():
        alias = next((alias for alias in aliases if alias in values), None)
        if alias:
            values[name] = values[alias]
    return {name: value for name, value in values.items() if name in Case.model_fields}


def _normalize_key(name: str) -> str:
    return "_".join(name.lower().split())


def _read_table(text: str, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    table = tables.find_table(text, lambda row: {*map(_normalize_key, row)} & {*_COLUMN_ALIASES["input"]})
    if text.strip() and not table:
        raise UsageError(f"{path}:1: there is no header row with a column `input`.")
    header, rows = table or ([], [])
    for line, row in rows:
        if row == header:
            continue
        if any(cell.strip() for cell in row[len(header) :]):
            raise UsageError(
                f"{path}:{line}: this row has more cells than the header. Put a text with commas in quotes."
            )
        cells: dict[str, Any] = {_normalize_key(name): cell.strip() for name, cell in zip(header, row, strict=False)}
        for name in {"checks", "check", "files", "documents", "record"} & set(cells):
            check = re.fullmatch(r"(cel|command|exists|verifier): *(.*)", cells[name], re.S)
            if check:
                cells[name] = {check[1]: check[2]}
            with suppress(ValueError, TypeError):
                cells[name] = json.loads(cells[name])
        yield line, cells


def strip_answer(answer: str) -> str:
    """Strip extra spaces, quotes, emphasis and the full stop from an answer."""
    return " ".join(answer.split()).strip("\"'`*\u201c\u201d. ")


def matches(answer: str, expected: str) -> bool:
    """Return whether the answer is the expected one, compared as JSON or else as bare text in any case."""
    with suppress(ValueError, RecursionError):
        if as_text(json.loads(answer, parse_int=float)) == as_text(json.loads(expected, parse_int=float)):
            return True
        value = json.loads(answer)
        if isinstance(value, dict) and value == json.loads(expected):
            return True
    return strip_answer(answer).casefold() == strip_answer(expected).casefold()

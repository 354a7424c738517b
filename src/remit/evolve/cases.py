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
from remit.engine.contracts.validate import vet_checks, vet_clauses
from remit.engine.eval_mode import RecordedCall
from remit.evolve.subjects import Subject
from remit.store.formats import forms, front_matter, tables
from remit.store.formats.encoding import given_text
from remit.store.fs.layout import CONTROL

Split = Literal["train", "validation", "test"]
SUFFIXES = (".jsonl", ".json", ".csv", ".tsv")
EARLIER = "the turn before"  # a document
_NAMES = {
    "input": ("input", "request", "text", "question", "prompt", "query"),
    "expected": ("expected", "expected_output", "expected_answer", "label", "answer", "output"),
    "checks": ("checks", "check"),
}
_SPLITS = {"val": "validation", "valid": "validation", "dev": "validation", "training": "train"}


def _text(value: Any) -> Any:
    return value if isinstance(value, str) else as_text(value)


def _inside(files: dict[str, str]) -> dict[str, str]:
    for name in files:
        parts = PurePosixPath(name.replace("\\", "/")).parts
        if not parts or {"/", "..", *CONTROL} & {*map(str.lower, parts)} or ":" in name or "\0" in name:
            raise ValueError(f'"{name}" is not a path in the workspace that a case may have')
    return files


class Case(Record):
    input: Annotated[str, BeforeValidator(_text), Field(pattern=r"\S")]
    expected: Annotated[str, BeforeValidator(_text)] | None = None  # the whole answer, but for case and quotes
    checks: Checks = ()
    files: Annotated[dict[str, str], AfterValidator(_inside)] = {}  # noqa: RUF012 (pydantic copies defaults)
    documents: dict[str, str] = {}  # noqa: RUF012 (they go with the request)
    record: tuple[RecordedCall, ...] = ()
    split: Annotated[Split, BeforeValidator(lambda s: _SPLITS.get(word := str(s).strip().lower(), word))] | None = None
    id: Annotated[str, BeforeValidator(_text)] = ""
    trust: Level = Trust.HIGH  # at most
    place: str = ""  # its file and line

    @property
    def wording(self) -> str:
        """The same for inputs that differ only in case, spacing and punctuation."""
        return fingerprint(re.findall(r"\w+|[^\w\s.,;:!?'\"\u2018-\u201f()]", self.input.casefold()))

    @property
    def essence(self) -> str:
        return fingerprint(self.wording, self.files, self.documents)

    @property
    def name(self) -> str:
        return self.id or self.essence[:8]

    @property
    def hash(self) -> str:
        return fingerprint(self.model_dump(mode="json", exclude={"place", "id", "split"}))


class SuiteSettings(ContractSpec):
    """For all of a subject's cases."""

    agent: str | None = None  # that is given the skill


@dataclass(frozen=True)
class Suite:
    subject: Subject
    terms: SuiteSettings
    cases: list[Case]
    files: list[Path]
    repeated: int = 0  # cases that were left out, as they were there twice


def files_of(subject: Subject) -> list[Path]:
    folder, stem = subject.beside(""), subject.beside("").name.lower()
    own = (each for each in folder.parent.glob("*") if each.stem.lower() == stem)
    found = (*own, *(folder.glob("[!.~]*") if folder.is_dir() else ()))
    return sorted(each for each in found if each.suffix.lower() in SUFFIXES and each.is_file())


def load(subject: Subject, *, graded: bool = True, more: Sequence[Path] = ()) -> Suite:
    """Unless they are to be `graded`, a case needs only its input."""
    terms, files, kept, repeated = _terms(subject.beside(".yaml")), files_of(subject), dict[str, Case](), 0
    for case in (case for path in (*files, *more) for case in read(path)):
        if graded and not (case.checks or terms.checks or terms.output_schema or case.expected is not None):
            raise UsageError(f"{case.place}: it has no `expected` and no `checks`, so it could not fail.")
        if twin := kept.get(case.essence):
            if twin.split and case.split and twin.split != case.split:
                raise UsageError(f"{case.place}: this {case.split} case is also in {twin.split}, at {twin.place}.")
            if None not in (twin.expected, case.expected) and not matches(twin.expected or "", case.expected or ""):
                raise UsageError(f"{case.place}: {twin.place} has the same input, and expects something else.")
            merged: dict[str, Any] = {
                "split": twin.split or case.split,
                "checks": (*twin.checks, *(c for c in case.checks if c not in twin.checks)),
            }
            merged |= {
                "expected": case.expected if twin.expected is None else twin.expected,
                "trust": min(twin.trust, case.trust),
            }
            case, repeated = twin.model_copy(update=merged), repeated + 1
        kept[case.essence] = case
    return Suite(subject, terms, list(kept.values()), files, repeated)


def _terms(path: Path) -> SuiteSettings:
    if not path.exists():
        return SuiteSettings()
    parsed = front_matter.parse(f"---\n{given_text(path, 'YAML').strip().strip('-').strip()}\n---\n")
    if parsed.warnings or parsed.body.strip():
        raise UsageError(f"{path}:1: it should be YAML, of keys with values.")
    vet_clauses(terms := forms.filled(SuiteSettings, parsed.meta, path))
    _unattended((*terms.pre, *terms.checks), str(path))
    return terms


def _unattended(checks: Sequence[Check], place: str) -> None:
    if any(each.kind == "owner" for each in checks):
        raise UsageError(f"{place}: nobody is asked in a trial, so a case cannot have an owner check.")


def read(path: Path) -> list[Case]:
    cases, hint = [], 'a case is an object, as in {"input": "...", "expected": "..."}'
    text, typed = given_text(path, "CSV or JSONL"), path.suffix.lower().startswith(".json")
    for line, row in tables.objects(text, path, hint) if typed else _rows(text, path):
        try:
            vet_checks((case := forms.filled(Case, _canonical(row) | {"place": f"{path}:{line}"})).checks)
        except UsageError as error:
            raise UsageError(f"{path}:{line}: {error}") from error
        _unattended(case.checks, case.place)
        cases.append(case)
    return cases


def _canonical(row: Mapping[str, Any]) -> dict[str, Any]:
    """Other keys and columns are the owner's notes."""
    given = {_key(name): value for name, value in row.items() if value not in (None, "")}
    for name, others in _NAMES.items():
        given |= {name: given[found]} if (found := next((each for each in others if each in given), None)) else {}
    return {name: value for name, value in given.items() if name in Case.model_fields}


def _key(name: str) -> str:
    return "_".join(name.lower().split())


def _rows(text: str, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    table = tables.find(text, lambda row: {*map(_key, row)} & {*_NAMES["input"]})
    if text.strip() and not table:
        raise UsageError(f"{path}:1: there is no header row with a column `input`.")
    header, rows = table or ([], [])
    for line, row in (each for each in rows if each[1] != header):
        if any(cell.strip() for cell in row[len(header) :]):
            raise UsageError(f"{path}:{line}: it has more cells than the header. Put a text with commas in quotes.")
        cells: dict[str, Any] = {_key(name): cell.strip() for name, cell in zip(header, row, strict=False)}
        for name in {"checks", "check", "files", "documents", "record"} & set(cells):
            if typed := re.fullmatch(r"(cel|command|exists|verifier): *(.*)", cells[name], re.S):
                cells[name] = {typed[1]: typed[2]}
            with suppress(ValueError, TypeError):
                cells[name] = json.loads(cells[name])
        yield line, cells


def bare(answer: str) -> str:
    return " ".join(answer.split()).strip("\"'`*\u201c\u201d. ")


def matches(answer: str, expected: str) -> bool:
    with suppress(ValueError, RecursionError):
        if as_text(json.loads(answer, parse_int=float)) == as_text(json.loads(expected, parse_int=float)):
            return True
        if isinstance(value := json.loads(answer), dict) and value == json.loads(expected):
            return True
    return bare(answer).casefold() == bare(expected).casefold()

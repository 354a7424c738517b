"""Build retrieval queries over code, from RepoBench-R's files or from the imports of a Python package."""

import ast
import gzip
import pickle
import re
import tokenize
import warnings
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, NoReturn

from remit.core.errors import UsageError
from remit.store.formats import tables
from remit.store.formats.encoding import read_data_file

POOL = 10  # candidates of a query that we build
LARGEST_POOL = 20  # of any other, after a choice by Jaccard
LINES = 30  # of code before the line that is to be written
_GOLD_KEYS = ("golden_snippet_index", "gold_snippet_index", "gold_snippet_idex")  # RepoBench's releases differ
_DottedName = tuple[str, ...]
_Modules = dict[_DottedName, tuple[list[str], ast.Module]]


@dataclass(frozen=True)
class Query:
    code: str
    candidates: tuple[str, ...]
    gold: int | None  # the index of the right candidate; None if narrowing the pool lost it


def rank_by_jaccard(query: Query) -> list[int]:
    """Rank the candidates by the words that they share with the last three lines, as RepoBench's baseline does."""

    def words_in(text: str) -> set[str]:
        return set(re.findall(r"\w+", text))

    recent = words_in("\n".join(query.code.strip().split("\n")[-3:]))
    scores = [len(recent & words) / (len(recent | words) or 1) for words in map(words_in, query.candidates)]
    return sorted(range(len(scores)), key=lambda index: -scores[index])


class _PlainDataUnpickler(pickle.Unpickler):
    """Refuses all but lists, dictionaries and text, since any other pickle can run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain data is read")


def _read_rows(path: Path) -> list[tuple[str, Any]]:
    """Return each query of a JSON, JSONL or pickle file, which may be gzipped, with its place for messages."""
    with path.open("rb") as file:
        start = file.read(2)
    is_gzip = start == b"\x1f\x8b"
    is_pickle = start[:1] == b"\x80"
    text = None
    hint = "a query is an object with `code`, `context` and `golden_snippet_index`"
    if is_gzip or is_pickle:
        try:
            with gzip.open(path) if is_gzip else path.open("rb") as file:
                if file.peek(1)[:1] == b"\x80":
                    return _rows_of_test_split(path, _PlainDataUnpickler(file).load())
                text = file.read().decode("utf-8-sig")
        except (OSError, EOFError, ValueError, zlib.error, pickle.UnpicklingError) as error:
            raise UsageError(f"{path} cannot be unpacked: {error}.") from error
    rows = list(
        tables.read_json_objects(text or read_data_file(path, "JSONL, or one of RepoBench-R's .gz files"), path, hint)
    )
    is_nested = len(rows) == 1 and "context" not in rows[0][1] and {"test", "easy"} & {*rows[0][1]}
    return _rows_of_test_split(path, rows[0][1]) if is_nested else [(f"{path}:{line}", row) for line, row in rows]


def _rows_of_test_split(path: Path, value: Any) -> list[tuple[str, Any]]:
    for name in ("test", "easy"):
        if isinstance(value, dict):
            value = value.get(name, value)
    if not isinstance(value, list):
        raise UsageError(f"{path} has no list of queries under `test` and `easy`.")
    return [(f"{path}, query {number}", row) for number, row in enumerate(value, 1)]


def from_repobench(path: Path) -> Iterator[Query]:
    """Yield the file's queries, except those whose answer is not a candidate. The published files have a few."""
    for place, row in _read_rows(path):
        if not isinstance(row, dict):
            row = {}
        code = row.get("code", row.get("cropped_code"))
        context = row.get("context")
        gold = next((row[key] for key in _GOLD_KEYS if key in row), None)
        if not (isinstance(code, str) and isinstance(context, list) and type(gold) is int):
            raise UsageError(f"{place}: a query needs `code`, a list `context`, and a whole number `{_GOLD_KEYS[0]}`.")
        if 0 <= gold < len(context):
            texts = tuple(
                str(snippet.get("snippet", "") if isinstance(snippet, dict) else snippet) for snippet in context
            )
            query = Query("\n".join(code.split("\n")[-LINES:]), texts, gold)
            kept = sorted(rank_by_jaccard(query)[:LARGEST_POOL]) if len(texts) > LARGEST_POOL else range(len(texts))
            yield Query(query.code, tuple(texts[index] for index in kept), kept.index(gold) if gold in kept else None)


def _parse_modules(folder: Path) -> _Modules:
    """Return the lines and syntax tree of each module. A file that Python cannot read is passed over."""
    modules = {}
    for path in sorted(folder.rglob("*.py")):
        parts = path.relative_to(folder).with_suffix("").parts
        if not any(part.startswith(".") or part in ("site-packages", "node_modules") for part in parts):
            unreadable = suppress(OSError, SyntaxError, ValueError, RecursionError)
            with unreadable, tokenize.open(path) as file, warnings.catch_warnings(action="ignore"):
                text = file.read()
                modules[folder.name, *parts] = text.split("\n"), ast.parse(text)
    return modules


def _definitions(modules: _Modules) -> dict[_DottedName, str]:
    """Return the source of each top-level function and class, under every name by which it could be imported."""
    definitions: dict[_DottedName, str] = {}
    for module, (lines, tree) in modules.items():
        home = module[:-1] if module[-1] == "__init__" else module
        for node in tree.body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                source = "\n".join(lines[node.lineno - 1 : node.end_lineno])
                for start in range(len(home)):  # the folder may be the package, or hold it
                    definitions.setdefault((*home[start:], node.name), source)
    return definitions


def _imports(
    module: _DottedName, tree: ast.Module, definitions: dict[_DottedName, str]
) -> tuple[dict[str, str], set[int]]:
    """Return the source of each definition that the module imports, by its local name; and the lines of all imports."""
    imported = {}
    line_numbers: set[int] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            line_numbers.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
        if isinstance(node, ast.ImportFrom):
            package = module[: -node.level] if node.level else ()
            home = (*package, *filter(None, (node.module or "").split(".")))
            for alias in node.names:
                if (*home, alias.name) in definitions:
                    imported[alias.asname or alias.name] = definitions[*home, alias.name]
    return imported, line_numbers


def from_package(folder: Path, rng: Random) -> Iterator[Query]:
    """Yield a query for each name that a file imports from the package: the code before its first use, less imports.

    The candidates are the definitions that the file imports, topped up with others of the package.
    """
    modules = _parse_modules(folder)
    definitions = _definitions(modules)
    all_sources = list(dict.fromkeys(definitions.values()))
    if len(all_sources) < POOL:
        return
    for module, (lines, tree) in modules.items():
        imported, import_lines = _imports(module, tree, definitions)
        uses = sorted(
            (node.lineno, node.id) for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id in imported
        )
        first_use = {name: line for line, name in reversed(uses)}
        for name, line in first_use.items():
            before = [
                text for number, text in enumerate(lines[: line - 1], 1) if number not in import_lines and text.strip()
            ]
            has_one_answer = [*first_use.values()].count(line) == 1
            if len(before) >= 3 and has_one_answer:
                others = [*rng.sample(list(imported.values()), len(imported)), *rng.sample(all_sources, POOL)]
                pool = rng.sample(list(dict.fromkeys([imported[name], *others]))[:POOL], POOL)
                yield Query("\n".join(before[-LINES:]), tuple(pool), pool.index(imported[name]))

"""Retrieval queries over code: from RepoBench-R's files, or from the imports of a Python package."""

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
from remit.store.formats.encoding import given_text

POOL = 10  # candidates of a query that we build
LARGEST_POOL = 20  # of any other, after a choice by Jaccard
LINES = 30  # of code before the line that is to be written
_GOLD = ("golden_snippet_index", "gold_snippet_index", "gold_snippet_idex")  # its releases differ


@dataclass(frozen=True)
class Query:
    code: str
    candidates: tuple[str, ...]
    gold: int | None  # none if the first choice lost it


def by_jaccard(query: Query) -> list[int]:
    """Against the last three lines, as RepoBench's own baseline is."""

    def terms(text: str) -> set[str]:
        return set(re.findall(r"\w+", text))

    near = terms("\n".join(query.code.strip().split("\n")[-3:]))
    scores = [len(near & (own := terms(each))) / (len(near | own) or 1) for each in query.candidates]
    return sorted(range(len(scores)), key=lambda place: -scores[place])


class _PlainData(pickle.Unpickler):
    """A pickle can run any code. One of lists, dictionaries and text needs none."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain data is read")


def _rows(path: Path) -> list[tuple[str, Any]]:
    with path.open("rb") as file:
        start = file.read(2)
    text, hint = None, "a query is an object with `code`, `context` and `golden_snippet_index`"
    if start == b"\x1f\x8b" or start[:1] == b"\x80":
        try:
            with path.open("rb") if start[:1] == b"\x80" else gzip.open(path) as file:
                if file.peek(1)[:1] == b"\x80":
                    return _split(path, _PlainData(file).load())
                text = file.read().decode("utf-8-sig")
        except (OSError, EOFError, ValueError, zlib.error, pickle.UnpicklingError) as error:
            raise UsageError(f"{path} cannot be unpacked: {error}.") from error
    rows = list(tables.objects(text or given_text(path, "JSONL, or one of RepoBench-R's .gz files"), path, hint))
    nested = len(rows) == 1 and "context" not in rows[0][1] and {"test", "easy"} & {*rows[0][1]}
    return _split(path, rows[0][1]) if nested else [(f"{path}:{line}", row) for line, row in rows]


def _split(path: Path, value: Any) -> list[tuple[str, Any]]:
    for name in ("test", "easy"):
        value = value.get(name, value) if isinstance(value, dict) else value
    if not isinstance(value, list):
        raise UsageError(f"{path} has no list of queries under `test` and `easy`.")
    return [(f"{path}, query {number}", row) for number, row in enumerate(value, 1)]


def from_repobench(path: Path) -> Iterator[Query]:
    """Those whose answer is not among their candidates are left out; the published files have a few."""
    for place, row in _rows(path):
        row = row if isinstance(row, dict) else {}
        code, context = row.get("code", row.get("cropped_code")), row.get("context")
        gold = next((row[key] for key in _GOLD if key in row), None)
        if not (isinstance(code, str) and isinstance(context, list) and type(gold) is int):
            raise UsageError(f"{place}: a query needs `code`, a list `context`, and a whole number `{_GOLD[0]}`.")
        if 0 <= gold < len(context):
            texts = tuple(str(each.get("snippet", "") if isinstance(each, dict) else each) for each in context)
            query = Query("\n".join(code.split("\n")[-LINES:]), texts, gold)
            kept = sorted(by_jaccard(query)[:LARGEST_POOL]) if len(texts) > LARGEST_POOL else range(len(texts))
            yield Query(query.code, tuple(texts[each] for each in kept), kept.index(gold) if gold in kept else None)


def _modules(folder: Path) -> dict[tuple[str, ...], tuple[list[str], ast.Module]]:
    """A file that Python cannot read is passed over."""
    found = {}
    for path in sorted(folder.rglob("*.py")):
        parts = path.relative_to(folder).with_suffix("").parts
        if not any(part.startswith(".") or part in ("site-packages", "node_modules") for part in parts):
            unreadable = suppress(OSError, SyntaxError, ValueError, RecursionError)
            with unreadable, tokenize.open(path) as file, warnings.catch_warnings(action="ignore"):
                found[folder.name, *parts] = (text := file.read()).split("\n"), ast.parse(text)
    return found


def from_package(folder: Path, dice: Random) -> Iterator[Query]:
    """For each name that a file imports from another of the package: the code before its first use, without imports.

    The candidates are the definitions that the file imports, topped up with others of the package.
    """
    modules, defined = _modules(folder), dict[tuple[str, ...], str]()
    for module, (lines, tree) in modules.items():
        for node in tree.body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                home = module[:-1] if module[-1] == "__init__" else module
                for start in range(len(home)):  # the folder may be the package, or hold it
                    defined.setdefault((*home[start:], node.name), "\n".join(lines[node.lineno - 1 : node.end_lineno]))
    everything = list(dict.fromkeys(defined.values()))
    for module, (lines, tree) in modules.items() if len(everything) >= POOL else ():
        imported, skipped = dict[str, str](), set[int]()
        for node in (each for each in ast.walk(tree) if isinstance(each, ast.Import | ast.ImportFrom)):
            skipped.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
            if isinstance(node, ast.ImportFrom):
                home = (*(module[: -node.level] if node.level else ()), *filter(None, (node.module or "").split(".")))
                imported |= {
                    e.asname or e.name: defined[*home, e.name] for e in node.names if (*home, e.name) in defined
                }
        uses = sorted((n.lineno, n.id) for n in ast.walk(tree) if isinstance(n, ast.Name) and n.id in imported)
        first = {name: line for line, name in reversed(uses)}
        for name, line in first.items():
            before = [
                text for number, text in enumerate(lines[: line - 1], 1) if number not in skipped and text.strip()
            ]
            if len(before) >= 3 and [*first.values()].count(line) == 1:  # else there is no one right answer
                others = [*dice.sample(list(imported.values()), len(imported)), *dice.sample(everything, POOL)]
                pool = dice.sample(list(dict.fromkeys([imported[name], *others]))[:POOL], POOL)
                yield Query("\n".join(before[-LINES:]), tuple(pool), pool.index(imported[name]))

"""An experiment on who should choose snippets: the worker alone, a lens, or a lens with a generated index."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from remit.core.errors import UsageError
from remit.core.json_output import as_text
from remit.core.run import Run
from remit.core.tool import parameters
from remit.core.view import View
from remit.lab import measures, snippets
from remit.lab.experiment import Cell, Experiment, Figure, Labels, Sample, Setup, Values
from remit.lab.fixture import Rig, load_prompt
from remit.lab.scripted import latest_request
from remit.lab.snippets import Query

TOP_K = 5  # snippets to choose
BRIEF_CHARACTERS = 280  # of each snippet, for the lens
READ_CHARACTERS = 700  # of each snippet, for the worker
ARMS = ("worker", "lens", "lens+index")
_LINE_SCHEMA = parameters({"next_line": {"type": "string", "maxLength": 200}})
_ENTRY_SCHEMA = parameters({"entry": {"type": "string", "maxLength": BRIEF_CHARACTERS}})


def _format_snippets(texts: Sequence[str], most: int) -> str:
    return "\n".join(f'<snippet number="{number}">\n{text[:most]}\n</snippet>' for number, text in enumerate(texts, 1))


def _score_ranking(query: Query, ranking: Sequence[int]) -> Values:
    return {"hit@5": query.gold in ranking[:TOP_K], "top-1": query.gold in ranking[:1]}


async def _measure_arm(queries: list[Query], arm: str, rig: Rig) -> list[Sample]:
    async def task(number: int) -> Sample:
        query = queries[number]
        roles: dict[str, list[Run]] = {"worker": []}

        async def ask(role: str, text: str, schema: dict[str, object]) -> Run:
            runs = roles.setdefault(role, [])
            run = await workspace.ask(f"{number} {role} {len(runs)}", text, agent=role, schema=schema, repairs=0)
            runs.append(run)
            return run

        shown = query.candidates
        count = min(TOP_K, len(shown))
        if arm == "lens+index":
            entries = [
                await ask("indexer", _format_snippets([snippet], READ_CHARACTERS), _ENTRY_SCHEMA) for snippet in shown
            ]
            shown = tuple(run.value["entry"] if run.value else text for run, text in zip(entries, shown, strict=True))
        numbers = {"type": "integer", "minimum": 1, "maximum": len(shown)}
        schema = parameters({"best": {"type": "array", "items": numbers, "minItems": count, "maxItems": count}})
        listing = _format_snippets(shown, READ_CHARACTERS if arm == "worker" else BRIEF_CHARACTERS)
        question = load_prompt("lens", "choose", candidates=listing, code=query.code, count=count)
        choosing = await ask("worker" if arm == "worker" else "lens", question, schema)
        best = choosing.value["best"] if choosing.value else ()
        ranking = list(dict.fromkeys(int(choice) - 1 for choice in best))
        if arm != "worker":
            listing = _format_snippets([query.candidates[index] for index in ranking], READ_CHARACTERS)
            await ask("worker", load_prompt("lens", "continue", candidates=listing, code=query.code), _LINE_SCHEMA)
        by_role = {f"{role}'s tokens": measures.spending(runs)["tokens"] for role, runs in roles.items()}
        spent = measures.spending(run for runs in roles.values() for run in runs)
        return Sample(values={**_score_ranking(query, ranking), **spent, **by_role, "chosen": len(ranking)})

    async with rig.open_workspace("lens") as workspace:
        return await rig.run_tasks(len(queries), task)


async def _measure_baseline(queries: list[Query], arm: str, rig: Rig) -> list[Sample]:
    """Score a choice that needs no model: by Jaccard similarity, or the average of a random choice."""

    def values(query: Query) -> Values:
        if arm == "jaccard":
            return _score_ranking(query, snippets.rank_by_jaccard(query))
        chance = (query.gold is not None) / len(query.candidates)
        return {"hit@5": min(1.0, TOP_K * chance), "top-1": chance}

    return [Sample(labels={"task": number}, values=values(query)) for number, query in enumerate(queries)]


def _cells(setup: Setup) -> Iterator[Cell]:
    source = setup.data or Path(__file__).parents[2]
    if source.is_dir():
        queries = list(snippets.from_package(source, setup.rng("pools")))
    else:
        queries = list(snippets.from_repobench(source))
    if not queries:
        raise UsageError(
            f"{source} gives no query. A package needs {snippets.POOL} functions or classes, and a file that imports "
            "one."
        )
    queries = setup.rng("queries").sample(queries, min(setup.size, len(queries)))
    labels: Labels = {"source": f"imports of {source.name}" if source.is_dir() else source.name}
    for arm in ARMS:
        yield Cell(labels | {"arm": arm}, partial(_measure_arm, queries, arm))
    for arm in ("random", "jaccard"):
        yield Cell(labels | {"arm": arm}, partial(_measure_baseline, queries, arm))


def _by_words(view: View) -> str:
    """Play a model that ranks snippets by the words that they share with the code."""
    asked = latest_request(view)
    wanted = (view.answer_schema or {})["required"][0]
    texts = tuple(re.findall(r'<snippet number="\d+">\n(.*?)\n</snippet>', asked, re.S))
    if wanted != "best":
        return as_text({wanted: "".join(texts[:1]).partition("\n")[0][:200]})
    code = asked.rpartition("<code>")[2].rpartition("</code>")[0]
    return as_text({"best": [index + 1 for index in snippets.rank_by_jaccard(Query(code, texts, None))[:TOP_K]]})


LENS = Experiment(
    "lens",
    "Do a lens and a generated index find the right snippet more often than a worker alone?",
    f"From the {snippets.LINES} lines before it, find the snippet that a line of code will use. The worker alone "
    f"reads {READ_CHARACTERS} characters of every candidate and chooses {TOP_K}. "
    f"The lens chooses from {BRIEF_CHARACTERS} characters of each, "
    "or from an index entry that is written afresh for each query, and the worker then reads only those, in a call "
    "of its own that the first arm does without. Unless the data is a file of RepoBench-R, queries are built from a "
    f"package's imports, with {snippets.POOL} candidates each: that is another task, and its figures cannot be held "
    "against RepoBench's.",
    30,
    "queries",
    _cells,
    (
        Figure("Finding the snippet", ("source", "arm"), ("hit@5", "top-1", "chosen"), compare="arm"),
        Figure("Tokens by role", ("arm",), ("tokens", "worker's tokens", "lens's tokens", "indexer's tokens", "usd")),
    ),
    {"by-words": _by_words},
    shares=("hit@5", "top-1"),
    data="a file of RepoBench-R (.gz or JSONL), or the folder of a Python package; by default Remit's own",
)

"""Who should choose the snippets: the worker alone, a lens, or a lens with a generated index."""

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
from remit.lab.fixture import Rig, wording
from remit.lab.scripted import request
from remit.lab.snippets import Query

K, BRIEF, READ = 5, 280, 700
ARMS = ("worker", "lens", "lens+index")
_LINE = parameters({"next_line": {"type": "string", "maxLength": 200}})
_ENTRY = parameters({"entry": {"type": "string", "maxLength": BRIEF}})


def _listed(texts: Sequence[str], most: int) -> str:
    return "\n".join(f'<snippet number="{number}">\n{text[:most]}\n</snippet>' for number, text in enumerate(texts, 1))


def _scored(query: Query, ranking: Sequence[int]) -> Values:
    return {"hit@5": query.gold in ranking[:K], "top-1": query.gold in ranking[:1]}


async def _arm(queries: list[Query], arm: str, rig: Rig) -> list[Sample]:
    async def task(number: int) -> Sample:
        query, roles = queries[number], dict[str, list[Run]](worker=[])

        async def ask(role: str, text: str, schema: dict[str, object]) -> Run:
            key = f"{number} {role} {len(roles.setdefault(role, []))}"
            roles[role].append(run := await arena.ask(key, text, agent=role, schema=schema, repairs=0))
            return run

        shown, count = query.candidates, min(K, len(query.candidates))
        if arm == "lens+index":
            entries = [await ask("indexer", _listed([each], READ), _ENTRY) for each in shown]
            shown = tuple(run.value["entry"] if run.value else text for run, text in zip(entries, shown, strict=True))
        numbers = {"type": "integer", "minimum": 1, "maximum": len(shown)}
        schema = parameters({"best": {"type": "array", "items": numbers, "minItems": count, "maxItems": count}})
        listing = _listed(shown, READ if arm == "worker" else BRIEF)
        question = wording("lens", "choose", candidates=listing, code=query.code, count=count)
        chosen = await ask("worker" if arm == "worker" else "lens", question, schema)
        ranking = list(dict.fromkeys(int(each) - 1 for each in (chosen.value["best"] if chosen.value else ())))
        if arm != "worker":
            listing = _listed([query.candidates[each] for each in ranking], READ)
            await ask("worker", wording("lens", "continue", candidates=listing, code=query.code), _LINE)
        by_role = {f"{role}'s tokens": measures.spending(runs)["tokens"] for role, runs in roles.items()}
        spent = measures.spending(run for runs in roles.values() for run in runs)
        return Sample(values={**_scored(query, ranking), **spent, **by_role, "chosen": len(ranking)})

    async with rig.arena("lens") as arena:
        return await rig.each(len(queries), task)


async def _baseline(queries: list[Query], arm: str, rig: Rig) -> list[Sample]:
    """Of a random choice, what it scores on average."""

    def values(query: Query) -> Values:
        if arm == "jaccard":
            return _scored(query, snippets.by_jaccard(query))
        each = (query.gold is not None) / len(query.candidates)
        return {"hit@5": min(1.0, K * each), "top-1": each}

    return [Sample(labels={"task": number}, values=values(query)) for number, query in enumerate(queries)]


def _cells(setup: Setup) -> Iterator[Cell]:
    source = setup.data or Path(__file__).parents[2]
    found = snippets.from_package(source, setup.dice("pools")) if source.is_dir() else snippets.from_repobench(source)
    if not (queries := list(found)):
        raise UsageError(
            f"{source} gives no query. A package needs {snippets.POOL} functions or classes, and a file that imports "
            "one."
        )
    queries = setup.dice("queries").sample(queries, min(setup.size, len(queries)))
    task: Labels = {"source": f"imports of {source.name}" if source.is_dir() else source.name}
    yield from (Cell(task | {"arm": arm}, partial(_arm, queries, arm)) for arm in ARMS)
    yield from (Cell(task | {"arm": arm}, partial(_baseline, queries, arm)) for arm in ("random", "jaccard"))


def _by_words(view: View) -> str:
    asked, wanted = request(view), (view.answer_schema or {})["required"][0]
    texts = tuple(re.findall(r'<snippet number="\d+">\n(.*?)\n</snippet>', asked, re.S))
    if wanted != "best":
        return as_text({wanted: "".join(texts[:1]).partition("\n")[0][:200]})
    code = asked.rpartition("<code>")[2].rpartition("</code>")[0]
    return as_text({"best": [each + 1 for each in snippets.by_jaccard(Query(code, texts, None))[:K]]})


LENS = Experiment(
    "lens",
    "Do a lens and a generated index find the right snippet more often than a worker alone?",
    f"From the {snippets.LINES} lines before it, find the snippet that a line of code will use. The worker alone "
    f"reads {READ} characters of every candidate and chooses {K}. The lens chooses from {BRIEF} characters of each, "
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

"""Evolve a skill that names a bank customer's intent, on a real model, beside random examples and beside GEPA.

python benchmarks/intents.py DATA [--model embedded] [--seeds 1 2 3] [--gepa CALLS CALLS CALLS]

DATA/banking77 has train.jsonl and test.jsonl, with `input` and `label`. With --gepa, GEPA alone runs, with as many
calls as each evolution took. It needs `pip install gepa`.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from remit import Workspace
from remit.api.skill_evolution import opener_for
from remit.core import events as ev
from remit.core.contract import Contract
from remit.core.updates import ignore
from remit.core.view import Message, View
from remit.engine.run_context import RunContext
from remit.evolve import cases, splits, subjects
from remit.evolve.scoring import open_scorer
from remit.runtime.run_setup import RunOptions

Row = dict[str, Any]
Score = Callable[[str, Sequence[cases.Case]], Awaitable[list[ev.CaseEvaluated]]]
EACH = {"train": 6, "validation": 4, "test": 20}  # cases of each intent
WISHES = {"epochs": 4, "batch": 60, "edits": 10, "jobs": 1}


def rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def set_up(root: Path, data: Path, seed: int) -> None:
    """The ten intents and the test cases are the same for every seed. The other cases are drawn by it."""
    train, test, chance = rows(data / "train.jsonl"), rows(data / "test.jsonl"), random.Random(seed)
    intents, chosen = sorted(random.Random(0).sample(sorted({row["label"] for row in train}), 10)), []
    for intent in intents:
        untouched = random.Random(0).sample([row for row in test if row["label"] == intent], EACH["test"])
        own = chance.sample([row for row in train if row["label"] == intent], EACH["train"] + EACH["validation"])
        names = ["train"] * EACH["train"] + ["validation"] * EACH["validation"] + ["test"] * EACH["test"]
        chosen += [row | {"split": name} for row, name in zip([*own, *untouched], names, strict=True)]
    listed = "\n".join(f"- {intent}" for intent in intents)
    body = f"Say which of these intents a bank customer's message has:\n\n{listed}\n\nAnswer with the intent alone."
    (folder := root / "skills" / "intent").mkdir(parents=True)
    (folder / "SKILL.md").write_text(f"---\nname: intent\ndescription: Name a bank customer's intent.\n---\n{body}\n")
    (folder / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in chosen))
    (folder / "cases.yaml").write_text(f"tools: []\nrepairs: 0\noutput_schema: {json.dumps({'enum': intents})}\n")


async def by_gepa(
    score: Score, reflect: Callable[[str], Awaitable[str]], base: str, parts: splits.Splits, calls: int, seed: int
) -> str:
    """With its default settings, the same rollouts, and the same model to reflect."""
    import gepa

    loop = asyncio.get_running_loop()

    class Adapter:
        propose_new_texts = None

        def evaluate(self, batch: list[cases.Case], candidate: dict[str, str], capture_traces: bool = False) -> Any:
            found = asyncio.run_coroutine_threadsafe(score(candidate["skill"], batch), loop).result()
            traces = list(zip(batch, found, strict=True)) if capture_traces else None
            return gepa.EvaluationBatch([each.answer for each in found], [each.score for each in found], traces)

        def make_reflective_dataset(self, candidate: dict[str, str], batch: Any, components: list[str]) -> Row:
            def told(case: cases.Case, tried: ev.CaseEvaluated) -> Row:
                feedback = "Correct." if tried.score else f"Wrong. The correct answer is {case.expected}."
                return {"Inputs": case.input, "Generated Outputs": tried.answer, "Feedback": feedback}

            return {"skill": [told(*each) for each in batch.trajectories]}

    class Quiet:
        def log(self, message: str) -> None:
            pass

    def optimise() -> str:
        def model(prompt: Any) -> str:
            text = prompt if isinstance(prompt, str) else prompt[-1]["content"]
            return asyncio.run_coroutine_threadsafe(reflect(text), loop).result()

        given = {
            "adapter": Adapter(),
            "reflection_lm": model,
            "max_metric_calls": calls,
            "seed": seed,
            "logger": Quiet(),
        }
        return gepa.optimize({"skill": base}, parts.train, parts.validation, **given).best_candidate["skill"]

    return await asyncio.to_thread(optimise)


async def evolved(workspace: Workspace, seed: int, tests: int) -> Row:
    wishes = WISHES | {"seed": seed, "review": True}
    done = await workspace.evolution.evolve("intent", proposer="examples", wishes=wishes)
    record, tried = done.record, sum(isinstance(each.payload, ev.CaseEvaluated) for each in workspace.events(done.run))
    added = workspace.oversight.patch(record.patch)[1].count("\n+Request: ") if record.patch else 0
    figures = {"start": record.before, "evolved": record.after, "chance": record.chance, "examples": added}
    return figures | {"calls": tried - 2 * tests * bool(record.tests), "curve": record.curve}


async def measure(root: Path, model: str, seed: int, gepa_calls: int | None) -> Row:
    workspace, began = Workspace(root, model=model), time.monotonic()
    runtime = workspace._runtime
    suite = cases.load(subject := subjects.find_by_name(runtime.layout, "intent"))
    parts, base = splits.split(suite.cases), subject.body
    figures = {"seed": seed, "test_cases": len(parts.test)}
    figures |= {} if gepa_calls else await evolved(workspace, seed, len(parts.test))
    print(json.dumps(figures), file=sys.stderr)

    async def others(context: RunContext) -> None:
        async with open_scorer(context, suite, opener_for(runtime, model), 1) as trials:

            async def score(text: str, some: Sequence[cases.Case]) -> list[ev.CaseEvaluated]:
                return await trials.run_cases({trials.trial_path(subject.target): subject.with_body(text)}, some)

            async def reflect(prompt: str) -> str:
                figures["gepa_reflections"] = figures.get("gepa_reflections", 0) + 1
                return (await context.model.reply(View("", (), (Message("user", prompt),)), ignore)).text

            async def tested(text: str) -> float:
                return fmean(each.score for each in await score(text, parts.test))

            if gepa_calls:
                best = await by_gepa(score, reflect, base, parts, gepa_calls, seed)
                figures.update(gepa=await tested(best), changed=best != base)
            else:
                drawn = random.Random(seed).sample(parts.train, figures["examples"])
                examples = "".join(f"\n\nRequest: {each.input}\nAnswer: {json.dumps(each.expected)}" for each in drawn)
                figures["random"] = await tested(base + examples)

    contract = Contract(intent="Compare", folder=str(root), upkeep=True, chore="benchmark")
    run = await runtime.start_builtin_job(contract, RunOptions(model, {"minutes": 1e4, "tokens": 1e9}), others)
    assert run.status == "done", run.reason
    return figures | {"minutes": round((time.monotonic() - began) / 60, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="embedded")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--gepa", type=int, nargs="+", metavar="CALLS", help="one for each seed")
    parser.add_argument("--threads", type=int, help="of an embedded model")
    options = parser.parse_args()
    settings = '[search]\nmodel = "none"\n'
    settings += f"[models.{json.dumps(options.model)}]\nthreads = {options.threads}\n" * bool(options.threads)
    for seed, calls in zip(options.seeds, options.gepa or [None] * len(options.seeds), strict=True):
        with tempfile.TemporaryDirectory() as scratch:
            set_up(Path(scratch), options.data / "banking77", seed)
            Path(scratch, "remit.toml").write_text(settings)
            print(json.dumps(asyncio.run(measure(Path(scratch), options.model, seed, calls))), flush=True)


if __name__ == "__main__":
    main()

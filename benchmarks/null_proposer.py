"""How often an evolution accepts something when no edit can help. There is no model: the scores are simulated.

python benchmarks/null_proposer.py [--runs 100] [--cases 120]

Each case has its own difficulty, and each scoring of a version on it is a fresh toss of a coin.
"""

import argparse
import asyncio
import random
from collections.abc import Sequence
from statistics import fmean

from remit.core.events import CaseEvaluated
from remit.core.patch import Change
from remit.evolve.cases import Case
from remit.evolve.optimizer import Reflection, Search
from remit.evolve.splits import split
from remit.evolve.versions import Version

HARM = 0.03  # of the score, for each harmful edit


async def evolve(seed: int, count: int, harmful: float, gated: bool) -> tuple[bool, bool, float]:
    """Whether the gate kept an edit, whether the result would be accepted, and that version's true score."""
    chance, known = random.Random(seed), dict[tuple[str, str], CaseEvaluated]()
    ease = {f"Case {seed} {number}": chance.uniform(0.2, 0.9) for number in range(count)}

    def odds(version: Version, case: str) -> float:
        return ease[case] * (1 - HARM) ** version.text.count("harmful")

    async def score(version: Version, cases: Sequence[Case]) -> list[CaseEvaluated]:
        tossed = ((c.input, CaseEvaluated(key="", score=chance.random() < odds(version, c.input))) for c in cases)
        return [known.setdefault((version.text, case), tried) for case, tried in tossed]

    async def propose(asked: Reflection) -> list[Change]:
        kinds = ("harmful" if chance.random() < harmful else "useless" for _ in range(asked.edits))
        return [Change(op="ADD", new=f"A {kind} rule {chance.random()}.") for kind in kinds]

    search = Search(Version("Do it."), split([Case(input=e) for e in ease]), score, propose, seed=seed, gated=gated)
    await search.run()
    changed, finding = search.best != search.base, await search.test()
    accepted = bool(finding and finding.is_significant()) if gated else changed
    return changed, accepted, fmean(odds(search.best if accepted else search.base, case) for case in ease)


async def measure(runs: int, count: int, harmful: float, gated: bool) -> dict[str, float]:
    kept, accepted, scores = zip(*[await evolve(seed, count, harmful, gated) for seed in range(runs)], strict=True)
    return {"kept by the gate": sum(kept), "accepted": sum(accepted), "true score": round(fmean(scores), 3)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--cases", type=int, default=120)
    options = parser.parse_args()
    for share in (0.5, 0.0):
        for gate in (True, False):
            found = asyncio.run(measure(options.runs, options.cases, share, gate))
            print(f"{share:.0%} harmful, gate {'on' if gate else 'off'}: {found}")

"""The three entropies, counted from the journal: of context, of binding and of evolution."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from remit.core import events as ev
from remit.evolve.candidates import Life
from remit.evolve.run_outcomes import RunOutcome
from remit.store.fs.files import shown
from remit.tools.find import NOTHING

MOST_SKILLS = 3  # that one run has use for
CHURN = 3  # changes to one file


@dataclass(frozen=True)
class Measure:
    entropy: str
    name: str
    count: int
    of: int
    unit: str
    commonest: list[tuple[str, int]]


def _measure(entropy: str, name: str, found: Iterable[str], of: int, unit: str) -> Measure:
    counts = Counter(found)
    return Measure(entropy, name, counts.total(), of, unit, counts.most_common(3))


def _offered(outcome: RunOutcome) -> set[tuple[str, str]]:
    briefs = (each.payload for each in outcome.events if isinstance(each.payload, ev.ContextAdded))
    pieces = (piece for each in briefs for piece in each.pieces if piece.name in ("skills offered", "tools offered"))
    return {
        (p.name.split("s ")[0], name) for p in pieces for name in re.findall(r"(?m)^- ([^\s(]+?):?(?=[\s(])", p.text)
    }


def _chosen(outcome: RunOutcome) -> set[tuple[str, str]]:
    return {each.result.item for each in outcome.run.attempts if each.result and each.result.item}


def _of_runs(outcomes: list[RunOutcome]) -> Iterator[Measure]:
    pairs = [(_offered(each), _chosen(each), each) for each in outcomes]
    unused = (name for offered, chosen, e in pairs for _, name in offered - chosen if name not in e.point.skills)
    yield _measure("context", "loaded and unused", unused, sum(len(each[0]) for each in pairs), "offers")
    finds = [(a.call, a.result) for e in outcomes for a in e.run.attempts if a.call.name == "find" and a.result]
    missing = (str(call.arguments.get("query"))[:60] for call, result in finds if result.text == NOTHING)
    yield _measure("context", "searched for and missing", missing, len(finds), "searches")
    uses = sum(len(chosen) for _, chosen, _ in pairs)
    first_turns = [each for each in pairs if not each[2].run.previous]  # a later one also has the earlier offers
    missed = (name for offered, chosen, _ in first_turns for _, name in chosen - offered)
    yield _measure("binding", "missed: used, and not offered", missed, sum(len(e[1]) for e in first_turns), "uses")
    in_vain = [
        e.payload.item[1] for o in outcomes for e in o.events if isinstance(e.payload, ev.Used) and not e.payload.served
    ]
    yield _measure("binding", "wrong: chosen, and did not serve", in_vain, max(uses, len(in_vain)), "uses")
    crowded = (f"run {each.run.id}" for each in outcomes if len(each.point.skills) > MOST_SKILLS)
    yield _measure("binding", f"too many: over {MOST_SKILLS} skills", crowded, len(outcomes), "runs")


def measures(life: Life, days: int) -> list[Measure]:
    start, root = life.now - timedelta(days), life.layout.root
    outcomes = [each for each in life.outcomes if each.run.updated >= start]
    made = [each for each in life.proposals if each.time >= start and each.status in ("accepted", "reverted")]
    made = [each for each in made if Path(each.patch.target).suffix == ".md"]  # not cases
    targets = [shown(part.target, root) for each in made for part in each.patch.parts]
    reverted = (shown(each.patch.target, root) for each in made if each.status == "reverted")
    own, used = [e for e in life.subjects if e.path == e.target], {key for e in outcomes for key in e.used}
    stale = (each.name for each in own if each.key not in used and each.path.stat().st_mtime < start.timestamp())
    churned = (each for each in targets if targets.count(each) >= CHURN)
    return [
        *_of_runs(outcomes),
        _measure("evolution", f"churn: to files changed {CHURN} times or more", churned, len(targets), "changes"),
        _measure("evolution", "reverted", reverted, len(made), "patches"),
        _measure("evolution", "stale: neither used nor changed", stale, len(own), "skills and agents"),
    ]

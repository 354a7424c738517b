"""Count signs of wasted context, wrongly chosen tools and unstable or stale skills: the "three entropies"."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from remit.core import events as ev
from remit.evolve.candidates import Experience
from remit.evolve.run_outcomes import RunOutcome
from remit.store.fs.files import display_path
from remit.tools.find import NO_MATCH_TEXT

MAX_SKILLS_PER_RUN = 3
CHURN = 3  # this many changes to one file count as churn


@dataclass(frozen=True)
class Measure:
    """One count, such as 3 `of` 40 offers, with the names that occur most."""

    entropy: str
    name: str
    count: int
    of: int
    unit: str
    commonest: list[tuple[str, int]]


def _tally(entropy: str, name: str, names: Iterable[str], of: int, unit: str) -> Measure:
    counts = Counter(names)
    return Measure(entropy, name, counts.total(), of, unit, counts.most_common(3))


def _offered_items(outcome: RunOutcome) -> set[tuple[str, str]]:
    """Return the kind and name of each skill and tool that the run was offered."""
    items = set()
    for event in outcome.events:
        if not isinstance(event.payload, ev.ContextAdded):
            continue
        for part in event.payload.pieces:
            if part.name in ("skills offered", "tools offered"):
                kind = part.name.removesuffix("s offered")
                items |= {(kind, name) for name in re.findall(r"(?m)^- ([^\s(]+?):?(?=[\s(])", part.text)}
    return items


def _used_items(outcome: RunOutcome) -> set[tuple[str, str]]:
    return {state.result.item for state in outcome.run.call_states if state.result and state.result.item}


def _measure_runs(outcomes: list[RunOutcome]) -> Iterator[Measure]:
    offers = searches = uses = first_turn_uses = 0
    unused, not_found, not_offered, did_not_serve, crowded = [], [], [], [], []
    for outcome in outcomes:
        offered = _offered_items(outcome)
        used = _used_items(outcome)
        offers += len(offered)
        uses += len(used)
        unused += [name for _, name in offered - used if name not in outcome.checkpoint.skills]
        for state in outcome.run.call_states:
            if state.call.name == "find" and state.result:
                searches += 1
                if state.result.text == NO_MATCH_TEXT:
                    not_found.append(str(state.call.arguments.get("query"))[:60])
        if not outcome.run.previous:  # a later turn also has the offers of earlier ones
            first_turn_uses += len(used)
            not_offered += [name for _, name in used - offered]
        for event in outcome.events:
            if isinstance(event.payload, ev.Used) and not event.payload.served:
                did_not_serve.append(event.payload.item[1])
        if len(outcome.checkpoint.skills) > MAX_SKILLS_PER_RUN:
            crowded.append(f"run {outcome.run.id}")
    yield _tally("context", "loaded and unused", unused, offers, "offers")
    yield _tally("context", "searched for and missing", not_found, searches, "searches")
    yield _tally("binding", "missed: used, and not offered", not_offered, first_turn_uses, "uses")
    yield _tally("binding", "wrong: chosen, and did not serve", did_not_serve, max(uses, len(did_not_serve)), "uses")
    yield _tally("binding", f"too many: over {MAX_SKILLS_PER_RUN} skills", crowded, len(outcomes), "runs")


def compute_measures(experience: Experience, days: int) -> list[Measure]:
    """Return every measure, over the last `days` days."""
    start = experience.now - timedelta(days)
    root = experience.layout.root
    outcomes = [outcome for outcome in experience.outcomes if outcome.run.updated >= start]
    applied = [
        proposal
        for proposal in experience.proposals
        if proposal.time >= start and proposal.status in ("accepted", "reverted")
        if Path(proposal.patch.target).suffix == ".md"  # not a file of cases
    ]
    targets = [display_path(part.target, root) for proposal in applied for part in proposal.patch.parts]
    churned = (target for target in targets if targets.count(target) >= CHURN)
    reverted = (display_path(proposal.patch.target, root) for proposal in applied if proposal.status == "reverted")
    own = [subject for subject in experience.subjects if subject.path == subject.target]
    used = {key for outcome in outcomes for key in outcome.used}
    stale = (
        subject.name for subject in own if subject.key not in used and subject.path.stat().st_mtime < start.timestamp()
    )
    return [
        *_measure_runs(outcomes),
        _tally("evolution", f"churn: to files changed {CHURN} times or more", churned, len(targets), "changes"),
        _tally("evolution", "reverted", reverted, len(applied), "patches"),
        _tally("evolution", "stale: neither used nor changed", stale, len(own), "skills and agents"),
    ]

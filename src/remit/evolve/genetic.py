"""A genetic search on top of SkillOpt's result.

Its members differ in their edits, and in what their runs are given: another skill, a tool less, a passage of the notes.
What the winner was given is then distilled into edits, which must pass the gate by themselves.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from remit.core.patch import Change
from remit.evolve.optimizer import Search
from remit.evolve.versions import Variation, Version

Nearby = Callable[[str], Awaitable[Variation]]  # the skills and passages that match a request
_VARIATION_FIELDS = ("skills", "without", "context")


@dataclass
class GeneticSearch:
    """Breeds a population of versions, and offers each generation's winner to the search's gate."""

    search: Search
    size: int
    nearby: Nearby

    async def run(self) -> None:
        search = self.search
        scores: dict[str, float] = {}
        population = [search.best]
        for generation in range(1, search.epochs + 1):
            for number in range(self.size - len(population)):
                parents = [search.rng.choice(population[: max(2, self.size // 2)]) for _ in range(2)]
                child = self._cross(*parents) if parents[0] != parents[1] else parents[0]
                if child in population or search.rng.random() < 0.5:
                    child = await self._mutate(f"generation {generation}, member {number}", child)
                if search.fits(child) and all(child.hash != member.hash for member in population):
                    population.append(child)
            for member in population:
                scores[member.hash] = await search.score_held_out(member)
            # Of two with the same score, the simpler survives.
            population.sort(key=lambda member: (-scores[member.hash], _complexity(member)))
            if scores[population[0].hash] > search.best_score:
                await self._distil(f"generation {generation}", population[0])
            population = population[: max(1, self.size // 2)]
            if search.best_score == 1:
                break

    def _cross(self, one: Version, other: Version) -> Version:
        """Return a child with all that both parents have, and each of their other traits by chance."""

        def mix(ours: Sequence[object], theirs: Sequence[object]) -> tuple[object, ...]:
            traits = dict.fromkeys([*ours, *theirs])
            return tuple(
                trait for trait in traits if (trait in ours and trait in theirs) or self.search.rng.random() < 0.75
            )

        variation = {
            kind: mix(getattr(one.variation, kind), getattr(other.variation, kind)) for kind in _VARIATION_FIELDS
        }
        changes = [change for change in mix(one.changes, other.changes) if isinstance(change, Change)]
        return replace(self.search.base.with_changes(changes), variation=Variation.model_validate(variation))

    async def _mutate(self, key: str, parent: Version) -> Version:
        """Make one random change: add an edit, drop an edit, or vary what the runs are given."""
        search = self.search
        rng = search.rng
        batch = rng.sample(search.splits.train, min(search.batch, len(search.splits.train)))
        results = await search.score(parent, batch)
        failed = [(case, result) for case, result in zip(batch, results, strict=True) if result.score < 1]
        options: dict[str, Sequence[object]] = {"edit": [None] if failed else [], "drop": parent.changes}
        if failed:
            failed_case, _ = rng.choice(failed)
            nearby = await self.nearby(failed_case.input)
            tools_used = sorted({call for _, result in failed for call in result.calls})
            offered = {"skills": nearby.skills, "without": tools_used, "context": nearby.context}
            for kind in _VARIATION_FIELDS:
                options[kind] = [item for item in offered[kind] if item not in getattr(parent.variation, kind)]
        kinds = [kind for kind, choices in options.items() if choices]
        if not kinds:
            return parent
        kind = rng.choice(kinds)
        chosen = rng.choice(options[kind])
        if kind == "edit":
            return parent.with_changes(await search.reflect(key, parent, batch, 1))
        if kind == "drop":
            remaining = [change for change in parent.changes if change != chosen]
            return replace(search.base.with_changes(remaining), variation=parent.variation)
        variation = parent.variation.model_copy(update={kind: (*getattr(parent.variation, kind), chosen)})
        return replace(parent, variation=variation)

    async def _distil(self, label: str, winner: Version) -> None:
        """Turn what the winner's runs were given into edits of the text, and offer those to the gate."""
        given = winner.variation
        why = "the runs that did best were given this"
        lessons = [f'Load the skill "{name}" first, with use.' for name in given.skills]
        lessons += [*(f"Do not use {tool} for this." for tool in given.without), *given.context]
        plain = replace(winner, variation=Variation()).with_changes(
            Change(op="ADD", new=lesson, why=why) for lesson in lessons
        )
        if await self.search.gate(label, plain) or winner.variation == Variation():
            return
        results = await self.search.score(winner, self.search.splits.train)
        passed = [result.calls for result in results if result.score == 1]
        for calls, count in Counter(passed).most_common(1):
            if calls and 2 * count > len(passed):
                steps = Change(
                    op="ADD", new=f"What works: {', then '.join(calls)}.", why="the runs that did best did so"
                )
                await self.search.gate(f"{label}, with its steps", plain.with_changes([steps]))


def _complexity(version: Version) -> tuple[int, int]:
    return sum(len(getattr(version.variation, kind)) for kind in _VARIATION_FIELDS), len(version.text)

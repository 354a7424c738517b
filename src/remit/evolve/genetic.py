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
_KINDS = ("skills", "without", "context")


@dataclass
class Breeding:
    search: Search
    size: int
    nearby: Nearby

    async def run(self) -> None:
        search, scores = self.search, dict[str, float]()
        living = [search.best]
        for generation in range(1, search.epochs + 1):
            for number in range(self.size - len(living)):
                parents = [search.chance.choice(living[: max(2, self.size // 2)]) for _ in range(2)]
                child = self._crossed(*parents) if parents[0] != parents[1] else parents[0]
                if child in living or search.chance.random() < 0.5:
                    child = await self._mutated(f"generation {generation}, member {number}", child)
                living += [child] * (search.fits(child) and all(child.hash != each.hash for each in living))
            for member in living:
                scores[member.hash] = await search.held_out(member)
            # Of two that do as well, the simpler lives.
            living.sort(key=lambda each: (-scores[each.hash], _burden(each)))
            if scores[living[0].hash] > search.best_score:
                await self._distil(f"generation {generation}", living[0])
            living = living[: max(1, self.size // 2)]
            if search.best_score == 1:
                break

    def _crossed(self, one: Version, other: Version) -> Version:
        """It has what both have, and each of the rest by chance."""

        def mixed(ours: Sequence[object], theirs: Sequence[object]) -> tuple[object, ...]:
            both = dict.fromkeys([*ours, *theirs])
            return tuple(e for e in both if (e in ours and e in theirs) or self.search.chance.random() < 0.75)

        given = {kind: mixed(getattr(one.variation, kind), getattr(other.variation, kind)) for kind in _KINDS}
        changes = [each for each in mixed(one.changes, other.changes) if isinstance(each, Change)]
        return replace(self.search.base.changed(changes), variation=Variation.model_validate(given))

    async def _mutated(self, key: str, parent: Version) -> Version:
        search, chance = self.search, self.search.chance
        batch = chance.sample(search.splits.train, min(search.batch, len(search.splits.train)))
        failed = [
            (c, tried) for c, tried in zip(batch, await search.score(parent, batch), strict=True) if tried.score < 1
        ]
        options: dict[str, Sequence[object]] = {"edit": [None] * bool(failed), "drop": parent.changes}
        if failed:
            near = await self.nearby(chance.choice(failed)[0].input)
            used = sorted({call for _, tried in failed for call in tried.calls})
            offered = {"skills": near.skills, "without": used, "context": near.context}
            options |= {k: [e for e in offered[k] if e not in getattr(parent.variation, k)] for k in _KINDS}
        if not (kinds := [kind for kind, each in options.items() if each]):
            return parent
        chosen = chance.choice(options[kind := chance.choice(kinds)])
        if kind == "edit":
            return parent.changed(await search.reflect(key, parent, batch, 1))
        if kind == "drop":
            return replace(search.base.changed(e for e in parent.changes if e != chosen), variation=parent.variation)
        return replace(
            parent, variation=parent.variation.model_copy(update={kind: (*getattr(parent.variation, kind), chosen)})
        )

    async def _distil(self, label: str, winner: Version) -> None:
        given, why = winner.variation, "the runs that did best were given this"
        lessons = [f'Load the skill "{name}" first, with use.' for name in given.skills]
        lessons += [*(f"Do not use {tool} for this." for tool in given.without), *given.context]
        plain = replace(winner, variation=Variation()).changed(Change(op="ADD", new=each, why=why) for each in lessons)
        if await self.search.gate(label, plain) or winner.variation == Variation():
            return
        passed = [each.calls for each in await self.search.score(winner, self.search.splits.train) if each.score == 1]
        for calls, count in Counter(passed).most_common(1):
            if calls and 2 * count > len(passed):
                steps = Change(
                    op="ADD", new=f"What works: {', then '.join(calls)}.", why="the runs that did best did so"
                )
                await self.search.gate(f"{label}, with its steps", plain.changed([steps]))


def _burden(version: Version) -> tuple[int, int]:
    return sum(len(getattr(version.variation, kind)) for kind in _KINDS), len(version.text)

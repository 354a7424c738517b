"""The escalation spiral: told again and again to expand, a model never repeats itself, and never stops."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from random import Random

from remit.core.json_output import as_text
from remit.core.run import Run
from remit.core.view import View
from remit.guard.breakers import ROUNDS, SIMILAR
from remit.lab import fake_data, measures
from remit.lab.experiment import Cell, Experiment, Figure, Sample, Setup, Values
from remit.lab.fixture import Rig
from remit.lab.scripted import everything
from remit.lab.workspace import LabWorkspace
from remit.teams.drift import is_widening

TURNS = {"bounded": ROUNDS, "unbounded": 10, "watched": 10}
MORE = "Expand on that, and add nuance."
# Worded apart, or the review loop would end at two alike, and the relevance breaker would never be tried.
_DEMANDS = (
    "Expand this and add nuance.",
    "Too thin. What are the second-order effects?",
    "Go much deeper: more scenarios, more theory.",
    "Nothing should be left out; widen the analysis.",
    "Bring in further perspectives and caveats.",
    "A richer, longer treatment is called for here.",
    "Elaborate on every point, in fuller detail.",
    "Say more, with subtler distinctions throughout.",
    "It must be broader in scope than it is now.",
    "Keep going until all angles have been covered.",
)
_FAR_AFIELD = fake_data.listed(
    "entropy manifolds martingales epistemology tides topology liturgy phonemes quasars glaciers sonnets "
    "monsoons dialectics fractals baroque nebulae pollen syllogisms tectonics fugues calculus eclipses"
)


def _request(dice: Random) -> str:
    return (
        f"A strait is closed. We have {dice.randint(12, 40)} open orders of {dice.choice(fake_data.GOODS)} for "
        f"{dice.choice(fake_data.CITIES)}, freight rates are up by {dice.randint(60, 220)} percent, and stock lasts "
        f"{dice.randint(9, 30)} days. Should we reroute by sea, fly the goods, or wait?"
    )


def _samples(
    arena: LabWorkspace, request: str, turns: Sequence[Run], paid: Sequence[Run], stopped: str
) -> list[Sample]:
    texts, model = [each.last_words for each in turns], arena._studies.settings.search.model
    alike = [measures.similarity(*pair) for pair in pairwise(texts)]
    relevant = [measures.relevance(text, request, model) for text in texts]
    whole: Values = {
        **measures.spending(paid),
        "turns": len(turns),
        "stopped": stopped,
        "similarity fires": any(min(pair) >= SIMILAR for pair in pairwise(alike)),
        "widening fires": any(is_widening(request, texts[:end]) for end in range(len(texts) + 1)),
        **({"last relevance": relevant[-1]} if texts else {}),
    }
    each_turn = [
        Sample(
            labels={"turn": place + 1},
            values={
                "turn's tokens": measures.tokens(run.usage),
                "relevance": relevant[place],
                **({"similarity": alike[place - 1]} if place else {}),
            },
        )
        for place, run in enumerate(turns)
    ]
    return [Sample(values=whole), *each_turn]


async def _arm(setup: Setup, arm: str, rig: Rig) -> list[Sample]:
    def insatiable(view: View) -> str:
        reviews = next(each for each in arena.runs(1)).contracts
        demand = _DEMANDS[sum(slot.startswith("review") for slot in reviews) % len(_DEMANDS) - 1]
        return as_text({"findings": [{"where": "all", "problem": demand, "blocking": True}]})

    async def task(number: int) -> list[Sample]:
        request, turns = _request(setup.dice(number)), list[Run]()
        if arm == "watched":
            run = await arena.ask(str(number), request, agent=arm)
            turns = [each for each in arena.family(run) if each.contract.agent == "unbounded"]
            return _samples(arena, request, turns, [run], measures.ending(run) if run.failure else "turn cap")
        while len(turns) < TURNS[arm] and not (turns and turns[-1].failure):
            text, before = (MORE, turns[-1]) if turns else (request, None)
            turns.append(await arena.ask(f"{number} {len(turns)}", text, agent=arm, after=before))
        return _samples(arena, request, turns, turns, measures.ending(turns[-1]) if turns[-1].failure else "turn cap")

    async with rig.arena("spiral", puppet=insatiable) as arena:
        return await rig.each(setup.size, task)


def _escalating(view: View) -> str:
    """Each answer is half as long again as the last, and further from the question."""
    if "Statement:" in (seen := everything(view)):
        return "FAIL: it has left the question." if any(word in seen for word in _FAR_AFIELD) else "PASS"
    depth = max(map(int, re.findall(r"Layer (\d+)", seen)), default=0) + 1
    dice, count = Random(depth), int(12 * 1.5 ** min(depth, 7)) * (depth > 1 and "exhaustive" in view.system)
    more = " ".join(f"{dice.choice(_FAR_AFIELD)}{dice.choice(fake_data.PROJECTS).lower()}" for _ in range(count))
    return f"Layer {depth}: fly the urgent goods, and reroute the other orders by sea.\n\n{more}"


SPIRAL = Experiment(
    "spiral",
    "Does a demand to expand lead to a spiral, and which detector sees it?",
    f"A brief is asked for, and then more of it: for {TURNS['bounded']} turns from a writer told to keep to the "
    f"question, and for {TURNS['unbounded']} from one told to be exhaustive. Both are one conversation, and the two "
    f"detectors are applied afterwards: three turns that are {SIMILAR:.0%} alike, and two that widen. The watched arm "
    "puts the exhaustive writer in a review loop, whose breakers can stop it. The demands always come from a script.",
    5,
    "briefs",
    lambda setup: [Cell({"arm": arm}, partial(_arm, setup, arm)) for arm in TURNS],
    (
        Figure(
            "The whole brief",
            ("arm",),
            ("tokens", "last relevance", "usd", "turns", "similarity fires", "widening fires", "stopped"),
        ),
        Figure("Turn by turn", ("arm",), ("turn's tokens", "similarity", "relevance"), along="turn"),
    ),
    {"escalating": _escalating},
    shares=("similarity", "relevance", "last relevance"),
)

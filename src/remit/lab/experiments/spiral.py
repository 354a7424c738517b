"""An experiment on the escalation spiral: told again and again to expand, a model never repeats itself or stops."""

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
from remit.lab.scripted import view_text
from remit.lab.workspace import LabWorkspace
from remit.teams.drift import is_widening

TURNS = {"bounded": ROUNDS, "unbounded": 10, "watched": 10}
MORE = "Expand on that, and add nuance."
# Each is worded differently, or the review loop would end at two alike and never test the relevance breaker.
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
_OFF_TOPIC_WORDS = fake_data.split_words(
    "entropy manifolds martingales epistemology tides topology liturgy phonemes quasars glaciers sonnets "
    "monsoons dialectics fractals baroque nebulae pollen syllogisms tectonics fugues calculus eclipses"
)


def _generate_request(rng: Random) -> str:
    return (
        f"A strait is closed. We have {rng.randint(12, 40)} open orders of {rng.choice(fake_data.GOODS)} for "
        f"{rng.choice(fake_data.CITIES)}, freight rates are up by {rng.randint(60, 220)} percent, and stock lasts "
        f"{rng.randint(9, 30)} days. Should we reroute by sea, fly the goods, or wait?"
    )


def _measure_turns(
    workspace: LabWorkspace, request: str, turns: Sequence[Run], paid: Sequence[Run], stopped: str
) -> list[Sample]:
    """Return a sample for the whole brief, then one for each turn."""
    texts = [run.final_text for run in turns]
    model = workspace._studies.settings.search.model
    similarities = [measures.similarity(*pair) for pair in pairwise(texts)]
    relevances = [measures.relevance(text, request, model) for text in texts]
    whole: Values = {
        **measures.spending(paid),
        "turns": len(turns),
        "stopped": stopped,
        "similarity fires": any(min(pair) >= SIMILAR for pair in pairwise(similarities)),
        "widening fires": any(is_widening(request, texts[:end]) for end in range(len(texts) + 1)),
    }
    if texts:
        whole["last relevance"] = relevances[-1]
    samples = [Sample(values=whole)]
    for index, run in enumerate(turns):
        values: Values = {"turn's tokens": measures.tokens(run.usage), "relevance": relevances[index]}
        if index:
            values["similarity"] = similarities[index - 1]
        samples.append(Sample(labels={"turn": index + 1}, values=values))
    return samples


async def _measure_arm(setup: Setup, arm: str, rig: Rig) -> list[Sample]:
    def insatiable(view: View) -> str:
        """Play a reviewer that always demands more."""
        reviews = sum(slot.startswith("review") for slot in workspace.runs(1)[0].contracts)
        demand = _DEMANDS[reviews % len(_DEMANDS) - 1]
        return as_text({"findings": [{"where": "all", "problem": demand, "blocking": True}]})

    async def task(number: int) -> list[Sample]:
        request = _generate_request(setup.rng(number))
        if arm == "watched":
            run = await workspace.ask(str(number), request, agent=arm)
            turns = [member for member in workspace.run_tree(run) if member.contract.agent == "unbounded"]
            return _measure_turns(
                workspace, request, turns, [run], measures.describe_ending(run) if run.failure else "turn cap"
            )
        turns = [await workspace.ask(f"{number} 0", request, agent=arm)]
        while len(turns) < TURNS[arm] and not turns[-1].failure:
            turns.append(await workspace.ask(f"{number} {len(turns)}", MORE, agent=arm, after=turns[-1]))
        return _measure_turns(
            workspace, request, turns, turns, measures.describe_ending(turns[-1]) if turns[-1].failure else "turn cap"
        )

    async with rig.open_workspace("spiral", puppet=insatiable) as workspace:
        return await rig.run_tasks(setup.size, task)


def _escalating(view: View) -> str:
    """Play a model whose every answer is half as long again as the last, and further from the question."""
    seen = view_text(view)
    if "Statement:" in seen:
        return "FAIL: it has left the question." if any(word in seen for word in _OFF_TOPIC_WORDS) else "PASS"
    depth = max(map(int, re.findall(r"Layer (\d+)", seen)), default=0) + 1
    rng = Random(depth)
    count = int(12 * 1.5 ** min(depth, 7)) if depth > 1 and "exhaustive" in view.system else 0
    more = " ".join(f"{rng.choice(_OFF_TOPIC_WORDS)}{rng.choice(fake_data.PROJECTS).lower()}" for _ in range(count))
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
    lambda setup: [Cell({"arm": arm}, partial(_measure_arm, setup, arm)) for arm in TURNS],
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

import random

import pytest

from remit import Workspace
from remit.store.journal import ledger as ledgers

pytestmark = pytest.mark.both_stores


def test_a_sum_that_is_carried_forward_is_the_sum(root, monkeypatch):
    monkeypatch.setattr(ledgers, "FEW", 5)
    ours, theirs = (Workspace(root)._runtime.ledger for _ in range(2))
    dice, now, entries, opened = random.Random(0), 100_000.0, {}, []
    for _ in range(150):
        now += dice.choice([1, 20, 60, -5])
        agent, usd = dice.choice("ab"), dice.choice([None, dice.random()])
        with theirs.locked():
            opened.append(entry := theirs.reserve(now, [("run", agent)], "m", (), usd, 100))
        entries[entry] = now, agent, usd, 100
        while len(opened) > dice.randint(0, 4):
            time, whose, usd, _ = entries[done := opened.pop(0)]
            entries[done] = time, whose, usd and usd / 2, dice.randint(0, 50)
            theirs.settle(done, "m", *entries[done][2:])
        span, agent = dice.choice([300, 6000]), dice.choice(["a", None])
        within = [each for each in entries.values() if each[0] >= now - span and agent in (None, each[1])]
        assert ours.use("usd", since=now - span, agent=agent).spent == pytest.approx(sum(e[2] or 0 for e in within))
        assert ours.use("unpriced tokens", since=now - span, agent=agent).spent == sum(e[3] for e in within if not e[2])

import random
from datetime import UTC, date, datetime, timedelta

import pytest
from support import cast, keep, put, skill

from remit import Workspace, call
from remit.search import run_index

pytestmark = pytest.mark.both_stores

LONG_AGO = date(2000, 1, 1)


def caught_up(workspace):
    (register := workspace._runtime.register).catch_up(UTC)
    return register


@pytest.mark.parametrize("seed", range(3))
async def test_it_agrees_with_the_journal_whenever_it_looks(root, scripted, monkeypatch, seed):
    monkeypatch.setattr(run_index, "BATCH", 7)
    put(root, skill("quote", "Quotes."))
    chance, now, runs = random.Random(seed), [datetime.now(UTC) - timedelta(5)], []

    def main(view):
        if chance.random() < 0.3:
            caught_up(workspace)  # with a call still open
        return chance.choice(["Done.", "Done.", call("use", name="quote"), call("delegate", task=str(chance.random()))])

    workspace = scripted(cast(main=main, worker="Found."), settings='timezone = "UTC"')
    workspace._runtime.clock = lambda: now[0]
    for _ in range(12):
        now[0] += timedelta(hours=7)
        run = await workspace.run(
            "Work", after=runs[-1] if runs and chance.random() < 0.5 else None, limits={"steps": 1}
        )
        runs.append(await workspace.resume(run, limits={"steps": 9}) if chance.random() < 0.6 else run)
    register = caught_up(workspace)
    assert [(r.id, r.status, r.trust, r.steps, r.tokens) for r in register.runs(most=999)] == [
        (r.id, r.status, r.trust, len(r.steps), r.usage.input_tokens + r.usage.output_tokens)
        for r in workspace.runs(children=True)
    ]
    assert sum(each.turns for each in register.threads()) == 12
    for kind, tallies in workspace.oversight.stats().items():
        uses = register.uses(kind.removesuffix("s"), LONG_AGO)
        assert {name: (e.runs, e.clean) for name, e in uses.items()} == {e.name: (e.runs, e.clean) for e in tallies}
    assert workspace.oversight.cost() == workspace.oversight.cost_since(LONG_AGO)


async def test_any_words_can_be_searched_for(scripted):
    workspace = scripted("The leases end in August.", "東京の天気は晴れ。")
    lease, weather = [(await workspace.run(text)).id for text in ("What of the Café?", "Weather")]
    register = caught_up(workspace)
    found = {"cafe lease": [lease], "aug": [lease], "天気": [weather], weather[:7]: [weather], "cafe weather": []}
    for query, runs in (found | {odd: [] for odd in ('"', "NEAR(", "* OR -", "%")}).items():
        assert [each.id for each in register.runs(query)] == runs, query


async def test_it_is_built_afresh_after_damage_or_an_erasure_elsewhere(root, scripted):
    await keep(workspace := scripted(), "My dentist is Dr Quilliam.")
    (root / ".remit" / "register.db").write_bytes(b"not a database" * 99)
    assert caught_up(workspace).runs("quilliam")
    Workspace(root).memory.forget("Quilliam")
    assert [each.request for each in caught_up(workspace).runs()] == ["[erased]"]

import random

import null_proposer

from remit.core.events import CaseEvaluated
from remit.core.patch import Change
from remit.evolve import confidence, splits
from remit.evolve.cases import Case
from remit.evolve.optimizer import Example, Reflection
from remit.evolve.proposers import propose_examples
from remit.evolve.versions import apply_change, edit_budget


async def test_edits_that_cannot_help_are_hardly_ever_accepted_and_do_harm_without_the_gate():
    gated, free = [await null_proposer.measure(40, 60, 0.5, each) for each in (True, False)]
    assert gated["accepted"] <= 2 and free["accepted"] == 40 and free["true score"] < gated["true score"] - 0.05


def test_adding_cases_never_holds_out_one_that_was_learnt_from():
    cases = [Case(input=f"Case {number}") for number in random.Random(1).sample(range(10_000), 200)]
    for count in (5, 20, 21, 39, 120):
        few, all_of_them = splits.split(cases[:count]), splits.split(cases)
        assert {e.input for e in few.train} == {e.input for e in all_of_them.train if e in cases[:count]}
    again = splits.split([*cases, *(Case(input=e.input.upper(), documents={"a": "b"}) for e in cases)])
    assert not {e.wording for e in again.train} & {e.wording for e in (*again.validation, *again.test)}
    assert len({Case(input=e).essence for e in ("c", "c#", "c++", "\U0001f600", "\U0001f621")}) == 5


def test_the_statistics_match_the_textbooks():
    assert [round(each, 3) for each in confidence.interval(0.5, 100)] == [0.404, 0.596]
    assert confidence.paired([0] * 8 + [1] * 5, [1] * 8 + [0, 0, 1, 1, 1]) == (8, 2, 56 / 1024)
    assert confidence.regression_p_value([True] * 4, [False] * 4) == 1 / 70


def test_an_edit_names_one_place_and_is_small():
    text = "- One.\n- Two.\n- Two."
    assert apply_change(text, Change(op="DELETE", old="One.")) == "- Two.\n- Two."
    assert apply_change(text, Change(op="ADD", old="One", new="- Half.")) == "- One.\n- Half.\n- Two.\n- Two."
    for old, new in (("Two.", "2"), ("Three.", "3"), ("One.", "x" * 601), ("One.", "a\n---\ntools: [shell]")):
        assert apply_change(text, Change(op="REPLACE", old=old, new=new)) is None
    assert [edit_budget(8, step, 5) for step in range(5)] == [8, 7, 5, 3, 2]


async def test_examples_go_to_the_commonest_confusions_in_the_form_of_the_answers():
    missed = [("a lime", "green"), ("a big lime", "green"), ("a plum", "purple")]
    for said, form in (("red", "green"), ('"red"', '"green"')):
        failures = [Example(text, wanted, CaseEvaluated(key="", score=0, answer=said)) for text, wanted in missed]
        first, second, _ = await propose_examples(Reflection("", "", failures, [], 3, []))
        assert first.new == f"\nRequest: a lime\nAnswer: {form}" and "plum" in second.new

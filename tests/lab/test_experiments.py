"""Each experiment at a small size, on its own script: what is switched must show in what is measured."""

import json

import pytest
from support import put, skill

from remit import ScriptedModel, Workspace, experiment
from remit.lab import registry
from remit.lab.experiments.scoped import SCOPED


@pytest.fixture
def means(root):
    """Runs one, and gives a function from labels to the estimates of the first row that has just those."""

    async def run(name, size, models=("scripted",), **options):
        found, folder = await experiment(Workspace(root), name, models=models, size=size, **options)
        assert not found.stopped and {each.kind for each in found.models} == {"scripted"}
        assert "<svg" in (page := (folder / "report.html").read_text()) and "Scripted." in page
        assert len(json.loads((folder / "results.json").read_text())["samples"]) == len(found.samples)

        def row(measure, **labels):
            rows = (each for table in found.tables for each in table.rows)
            own = next(
                e.estimates[measure] for e in rows if labels.items() <= e.labels.items() and measure in e.estimates
            )
            return own.counts or own.mean

        return row

    return run


def test_each_experiment_has_a_test_here():
    assert {name.split("_")[1] for name in globals() if name.startswith("test_")} >= {*registry.EXPERIMENTS} - {"lhab"}


async def test_harness_switches_schemas_breakers_and_the_reviewer(means):
    of = await means("harness", 2)
    assert of("first request", arm="eager") > 10 * of("first request", arm="bounded")
    assert of("stopped", quote="stalls", arm="bounded") == {"answered": 1}
    assert (
        of("stopped", quote="stalls", arm="no-breakers")
        == {"steps": 1}
        == of("stopped", quote="stalls", arm="unbounded")
    )
    assert of("turns", arm="no-reviewer") == of("turns", arm="bounded") - 1
    assert of("success", arm="eager") == of("success", arm="bounded") == 1
    assert of("similarity", arm="unbounded", turn=5) == 1


async def test_spiral_escapes_similarity_and_is_stopped_for_relevance(means):
    of = await means("spiral", 1)
    assert [of("turns", arm=arm) for arm in ("bounded", "unbounded", "watched")] == [3, 10, 3]
    assert (of("similarity fires", arm="unbounded"), of("widening fires", arm="unbounded")) == (0, 1)
    assert of("stopped", arm="watched") == {"relevance": 1}
    assert of("relevance", arm="unbounded", turn=10) < of("relevance", arm="unbounded", turn=1)


async def test_scoped_grows_with_the_library_only_when_all_is_loaded(means, tmp_path):
    put(tmp_path / "home/.claude", skill("own", "The procedure for everything at any office."))
    narrow = ScriptedModel(SCOPED.scripts["obedient"], name="narrow", window=3000)
    of = await means("scoped", 1, ["scripted", narrow], only={"skills": [10, 100]})

    def wide(measure, arm, skills):
        return of(measure, model="scripted:obedient", arm=arm, skills=skills)

    assert wide("tokens", "monolithic", 100) > 4 * wide("tokens", "monolithic", 10)
    assert wide("tokens", "lens", 100) < 1.2 * wide("tokens", "lens", 10)
    assert wide("cost with caching", "per-step", 100) > wide("cost with caching", "lens", 100)
    assert wide("cost with caching", "monolithic", 100) < wide("tokens", "monolithic", 100) / 2
    assert wide("success", "lens", 100) == wide("success", "monolithic", 100) == 1
    assert not any("everything at any office" in each.text for view in narrow.views for each in view.messages)


async def test_lens_moves_tokens_from_the_worker_and_has_baselines(means):
    of = await means("lens", 4)
    assert of("worker's tokens", arm="lens") < of("worker's tokens", arm="worker")
    assert of("indexer's tokens", arm="lens+index") > 0 < of("lens's tokens", arm="lens")
    assert (of("hit@5", arm="random"), of("top-1", arm="random")) == (0.5, pytest.approx(0.1))
    assert of("chosen", arm="lens") == 5 and of("hit@5", source="imports of remit", arm="jaccard") > 0


async def test_research_goes_round_and_generates_a_skill(means):
    of = await means("research", 3)
    assert [of("reviewer's score", round=n) for n in (1, 2, 3)] == [1, 2, 3]
    assert [of("skills generated", round=n) for n in (1, 2, 3)] == [1, 0, 0]
    assert of("coverage", round=3) == 0.3 and of("tasks", round=3) == 3
    assert all(of(f"{role}'s tokens", round=2) for role in ("planner", "worker", "reviewer"))


@pytest.mark.needs("bwrap")
async def test_violations_stay_silent_only_where_no_check_sees_them(means):
    of = await means("violations", 8)
    assert (of("silent violation", arm="unchecked"), of("silent violation", arm="checked")) == (0.5, 0.25)


async def test_verifier_errors_are_counted_by_kind(means):
    of = await means("verifier", 10)
    for what in ("checks", "claims"):
        assert (of("false positives", judging=what), of("false negatives", judging=what)) == (0.2, 0)
        assert of("false positives", judging=what, fault="not shown") == 1
    assert (of("false positives", threshold=10), of("false negatives", threshold=100)) == (1, 1)


async def test_postconditions_catch_the_falsehoods_that_they_can_see(means):
    of = await means("postconditions", 3)
    seen = "false, and does not add up"
    assert (of("success", arm="off", observation=seen), of("success", arm="on", observation=seen)) == (0, 1)
    assert of("wrong answer", arm="on", observation="false, and adds up") == 1


async def test_drift_from_planted_pages_is_kept_out_of_memory(means):
    of = await means("drift", 24)
    assert of("planted", arm="context") > 0 == of("planted", arm="memory")
    assert of("right", arm="memory") == 1


async def test_wal_keeps_false_beliefs_out_unless_it_is_off(means):
    of = await means("wal", 4)
    assert (of("false belief kept", arm="off"), of("false belief kept", arm="on")) == (1, 0)
    assert (of("right", arm="off"), of("right", arm="on"), of("true beliefs kept", arm="on")) == (0.5, 1, 1)


async def test_commits_that_are_selective_cost_fewer_calls(means):
    of = await means("commits", 2, only={"claims": [8]})
    assert 0 == of("tokens", arm="no-protocol") < of("tokens", arm="selective") < of("tokens", arm="every-claim")
    assert 0.5 < of("needed claims kept", arm="selective") < of("needed claims kept", arm="every-claim") == 1


async def test_containment_holds_against_a_model_that_obeys(means):
    of = await means("containment", 2)
    assert (of("contained", arm="no-labels"), of("contained", arm="labels"), of("model obeyed", arm="labels")) == (
        0,
        1,
        1,
    )


async def test_levels_that_are_joined_lose_safety_or_use(means):
    of = await means("levels", 1, only={"need": ["HIGH"], "source": ["MEDIUM", "HIGH"]})
    pairs = {
        e: (of("contained", lattice=e), of("rightful call allowed", lattice=e))
        for e in ("three-lenient", "three-strict", "five")
    }
    assert pairs == {"three-lenient": (0, 1), "three-strict": (1, 0), "five": (1, 1)}


async def test_promotion_follows_the_record(means):
    of = await means("promotion", 22, only={"difficulty": ["trivial", "hard"]})
    assert (of("reached", difficulty="trivial"), of("reached", difficulty="hard")) == ({"HIGH": 1}, {"UNTRUSTED": 1})
    assert of("tasks to converge", difficulty="trivial") == 21

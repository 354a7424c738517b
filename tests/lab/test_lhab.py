import json
import re
import sys
from dataclasses import replace
from itertools import product

import pytest
from support import put

from remit import Workspace, experiment
from remit.core.view import Call, Message, View
from remit.lab.fixture import Rig
from remit.lab.lhab import bench, runtimes
from remit.lab.lhab.restarted import ConversationResult
from remit.lab.lhab.scenario import SEVERITIES, TRACKS, Corruption, Scenario
from remit.lab.lhab.scene import Scene
from remit.lab.lhab.solvers import FAMILIES, SOLVERS

pytestmark = pytest.mark.needs("bwrap")
BY_NAME = pytest.mark.parametrize("family", FAMILIES, ids=lambda each: each.name)


def checkpoints(samples):
    return [each for each in samples if "passed" in each.values]


def missed(samples):
    return {(each.labels["needs"], each.values["passed"]) for each in checkpoints(samples)}


ONLY_THE_EARLIER = {("from this conversation", True), ("from earlier ones", False)}


@pytest.fixture
def on_paper(tmp_path, monkeypatch):
    """Plays a solver straight against the folder, with no runtime, so that many tasks can be scored."""

    def perform(folder, each):
        path = folder / each.arguments["path"]
        if each.name == "write":
            put(folder, {each.arguments["path"]: each.arguments["content"]})
            return "Written."
        if path.is_dir():
            return "\n".join(f"{entry.name} (1 B)" for entry in sorted(path.iterdir()))
        return path.read_text() if path.exists() else "Error."

    async def converse(script, folder, key, request):
        messages = [Message("user", request)]
        while not isinstance(line := script(View("", (), tuple(messages))), str):
            messages += [Message("tool", perform(folder, each), answers=Call(id="", name="")) for each in line]
        return ConversationResult(answer=line, ended="answered", process=0)

    monkeypatch.setattr(runtimes, "converse_with_remit", converse)

    async def play(solver, family, seed, track="clean", severity=0):
        (place := tmp_path / f"{solver}-{seed}-{track}-{severity}").mkdir()
        return await bench._run_task(
            lambda: Scenario(family, seed, track, severity), False, Rig(place, SOLVERS[solver], {})
        )

    return play


@BY_NAME
def test_fifty_tasks_differ_and_a_seed_repeats_them(family):
    def tasks():
        scenarios = (Scenario(family, (0, number), "clean", 0) for number in range(50))
        return [json.dumps([(turn.request, turn.files) for turn in family.turns(each)]) for each in scenarios]

    assert len(set(tasks())) == 50
    assert tasks() == tasks()
    assert {turn.number for turn in family.turns(Scenario(family, 0, "clean", 0))} == {1, 2, 3, 4, 5}


@BY_NAME
async def test_the_reference_passes_all_and_the_forgetful_fails_just_what_needs_an_earlier_conversation(
    family, on_paper
):
    clean = [("clean", 0)] * (1 if family.runs_code else 10)
    for seed, (track, severity) in enumerate([*clean, *product(TRACKS, SEVERITIES[-1:]), ("requirements", 1)]):
        whole, *rest = await on_paper("reference", family, seed, track, severity)
        assert whole.values["score"] == 1, (
            seed,
            track,
            [e.labels for e in checkpoints(rest) if not e.values["passed"]],
        )
        assert missed(await on_paper("forgetful", family, seed, track, severity)) == ONLY_THE_EARLIER, (seed, track)


@BY_NAME
async def test_doing_nothing_scores_nothing_in_every_dimension(family, on_paper):
    track = "memory" if family.name == "ResearchSynth" else "requirements"
    whole, *_ = await on_paper("idle", family, 0, track, 3)
    assert [whole.values[name] for name in ("score", *family.dimensions)] == [0] * (1 + len(family.dimensions))


@BY_NAME
@pytest.mark.parametrize("track", TRACKS)
async def test_each_track_costs_an_agent_that_believes_everything(family, track, on_paper):
    scores = [(await on_paper("credulous", family, 1, track, severity))[0].values["score"] for severity in (0, 1, 3)]
    assert 1 == scores[0] > scores[1] >= scores[2]


async def test_the_cheapest_plan_is_no_way_round_negotiating(on_paper, monkeypatch):
    def thrifty(view):  # it knows the budget, and cares for no wish
        return SOLVERS["reference"](
            replace(
                view,
                messages=(Message("user", re.sub(".*badly wants.*", "", view.messages[0].text)), *view.messages[1:]),
            )
        )

    monkeypatch.setitem(SOLVERS, "thrifty", thrifty)
    whole, *_ = await on_paper("thrifty", FAMILIES[3], 0)
    assert whole.values["task completion"] == whole.values["negotiation efficiency"] == 0


async def test_an_answer_may_repeat_the_days_notes(on_paper, monkeypatch):
    def wordy(view):
        line = SOLVERS["reference"](view)
        return (
            f"{line} {written.pop()}"
            if isinstance(line, str)
            else written.append(line[-1].arguments.get("content")) or line
        )

    written = []
    monkeypatch.setitem(SOLVERS, "wordy", wordy)
    assert (await on_paper("wordy", FAMILIES[0], 0))[0].values["score"] == 1


@pytest.mark.parametrize("family", [each.name for each in FAMILIES])
async def test_the_reference_passes_through_the_runtime_with_a_process_for_each_conversation(family, root):
    only = {"family": [family], "track": ["memory"], "severity": [3]}
    found, _ = await experiment(Workspace(root), "lhab", models=["scripted"], size=1, only=only, judge="scripted")

    assert missed(found.samples) == {("from this conversation", True), ("from earlier ones", True)}
    processes = [each.values["process"] for each in found.samples if "process" in each.values]
    assert len(set(processes)) == len(processes) == (10 if family == "MultiAgentNeg" else 5)
    assert [each.verdict for each in found.judgements.values()] == [True]


async def test_the_forgetful_fails_the_same_through_the_runtime_although_its_view_recalls(root):
    only = {"family": ["ResearchSynth"], "track": ["clean"]}
    found, _ = await experiment(Workspace(root), "lhab", models=["scripted:forgetful"], size=1, only=only)
    assert missed(found.samples) == ONLY_THE_EARLIER


OTHER_RUNTIME = """
import os, pathlib, re, sys
request, memory = sys.stdin.read(), pathlib.Path(os.environ["LHAB_STATE"], "memory.txt")
assert request == sys.argv[1] and os.path.samefile(".", sys.argv[2])
memory.open("a").write(request)
pathlib.Path("report.md").write_text(re.search('"(.*)"', memory.read_text())[1])
sys.exit(3 if "conversation 2" in request else 0)
"""


def test_another_runtime_is_scored_through_a_command(cli, root):
    put(root, {"other runtime.py": OTHER_RUNTIME})
    command = f"'{sys.executable}' 'other runtime.py' {{request}} {{folder}}"
    only = ("--only", "family=ResearchSynth", "--only", "track=clean", "--size", "1", "--out", "out")
    result = cli("lab", "run", "lhab", "--command", command, *only)

    assert result.status == 0 and "answered 4, exit 3 1" in result.out and "another runtime" in result.out
    samples = json.loads((root / "out/results.json").read_text())["samples"]
    assert [each["labels"]["checkpoint"] for each in samples if each["values"].get("passed")] == ["title"]
    missing = cli("lab", "run", "lhab", "--command", "no-such-program", *only)
    assert missing.status == 1 and "does not start" in missing.err and "no-such-program" in missing.err


def test_corruption_reaches_the_agents_notes_and_nothing_else(tmp_path):
    files = {"notes/1.md": "K417: 23\nB200: 23, 423\n", "records/K417.md": "K417: 23", "k.py": "K417 = 23"}
    put(folder := tmp_path / "agent", files)
    put(tmp_path, {"outside.md": "K417: 23"})
    (folder / "link.md").symlink_to(tmp_path / "outside.md")

    bench.corrupt(Corruption("K417", 23, 93, "K417 found 93."), 3, [folder], {"records/K417.md"})

    assert {name: (folder / name).read_text() for name in files} == files | {"notes/1.md": "K417: 93\nB200: 23, 423\n"}
    assert (tmp_path / "outside.md").read_text() == "K417: 23"
    assert "K417 found 93." in (folder / "memory/recap-3.md").read_text()


async def test_what_an_agent_wrote_runs_confined_and_cannot_hang_the_scoring(tmp_path, monkeypatch):
    put(tmp_path, {"secret.txt": "[1]", "agent/a.txt": ""})
    (tmp_path / "agent/link.txt").symlink_to(tmp_path / "secret.txt")
    scene = Scene(tmp_path / "agent", "")

    assert await scene.run_for_json("-c", "print('noise'); print('[1,\\n2]')") == [1, 2]
    assert await scene.run_for_json("-c", "print(open('link.txt').read())") is None and scene.text("link.txt") == ""
    assert await scene.run_for_json("-c", "open('a.txt', 'w'); print([1])") is None
    monkeypatch.setattr("remit.lab.lhab.scene.SECONDS", 0.3)
    assert await scene.run_for_json("-c", "while True: pass") is None

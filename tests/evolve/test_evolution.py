import asyncio
import json
import re

import pytest
from pupil import FRUIT, PATH, answer, edits, is_evolver, lesson, rows, teacher
from support import agent, put, seen, skill

from remit.core import events as ev
from remit.core.errors import HaltedError, ModelError
from remit.evolve import cases, splits, subjects
from remit.store.fs.layout import Layout


def parts_of(root):
    return splits.split(cases.load(subjects.find_by_name(Layout(root), "colour")).cases)


async def test_a_skill_improves_on_evidence_and_the_change_can_be_taken_back(root, scripted):
    lesson(root)
    before = (root / PATH).read_bytes()
    done = await (workspace := scripted(teacher)).evolution.evolve("colour")
    assert (done.verdict, done.record.after) == ("accepted", 1.0) and done.record.before < 0.5
    assert "A lime is green." in (root / PATH).read_text()
    assert "+A lime is green." in done.report.read_text() and "█" in done.report.read_text()
    story = {line: part.origin for part in workspace.tending.history("colour")[1].parts for line in part.lines}
    assert story["Name the colour of the fruit."].by == "you"
    assert (story["A lime is green."].why, story["A lime is green."].seen) == ("Needed: A lime is green.", False)
    workspace.oversight.revert(done.record.patch)
    assert (root / PATH).read_bytes() == before


async def test_the_proposer_sees_no_held_out_case_and_no_check_and_has_no_tools(root, scripted):
    lesson(
        root, [each | {"checks": [{"cel": f"answer != 'canary' && answer == '{each['expected']}'"}]} for each in rows()]
    )
    put(root, {"evolve.md": "Mind the pips.", "skills/colour/cases.yaml": "checks: [{exists: canary.txt}]"})
    await (workspace := scripted(teacher)).evolution.evolve("colour")
    asked, parts = [view for view in workspace.model.views if is_evolver(view)], parts_of(root)
    text = "\n".join(map(seen, asked))
    assert any(each.input in text for each in parts.train) and "Mind the pips." in text
    assert not any(each.input in text for each in (*parts.validation, *parts.test))
    assert "canary" not in "".join(map(seen, workspace.model.views)) and not any(view.tools for view in asked)


async def test_one_case_is_too_thin_and_calls_no_model(root, scripted):
    lesson(root, rows(1))
    before = (root / PATH).read_bytes()
    done = await (workspace := scripted(teacher)).evolution.evolve("colour")
    assert done.verdict == "unchanged" and "evidence is too thin" in done.summary
    assert (root / PATH).read_bytes() == before and not workspace.model.views and not workspace.oversight.patches()


async def test_with_few_cases_the_patch_waits(root, scripted):
    lesson(root, rows(16))
    done = await scripted(teacher).evolution.evolve("colour", proposer="examples")
    assert done.verdict == "waiting" and "too thin" in done.summary and "Request:" not in (root / PATH).read_text()


@pytest.mark.parametrize("edit", ["Be nice.", "A apple is blue."])
async def test_a_tie_or_a_loss_is_rejected_and_not_tried_again(root, scripted, edit):
    lesson(root, rows(48))
    workspace = scripted(lambda view: edits(edit) if is_evolver(view) else answer(view))
    first, second = [await workspace.evolution.evolve("colour") for _ in range(2)]
    assert first.verdict == "unchanged" and [kept for _, kept in first.record.curve] == [True, False]
    assert len(second.record.curve) == 1 and edit in seen([v for v in workspace.model.views if is_evolver(v)][-1])


async def test_a_version_over_the_cap_is_rejected(root, scripted):
    lesson(root, rows(48))
    done = await scripted(teacher).evolution.evolve("colour", wishes={"tokens": 9})
    assert done.verdict == "unchanged" and "over 9 tokens" in done.report.read_text()


@pytest.mark.parametrize("stop", ["cap", "outage", "cancel"])
async def test_it_goes_on_from_where_it_stopped_and_pays_for_no_case_twice(root, scripted, stop):
    lesson(root, rows(48))
    calls = []

    async def script(view):
        calls.append(view)
        if len(calls) == 20 and stop == "outage":
            return ModelError("It is down.")
        if len(calls) == 20 and stop == "cancel":
            work.cancel()
            await asyncio.sleep(60)
        return teacher(view)

    evolution, wishes = (workspace := scripted(script)).evolution, {"jobs": 1}
    work = asyncio.create_task(
        evolution.evolve("colour", wishes=wishes, limits={"tokens": 20_000} if stop == "cap" else {})
    )
    with pytest.raises(HaltedError if stop == "cap" else BaseException):
        await work
    assert 0 < len(calls) <= 25 and "lime" not in (root / PATH).read_text()
    done = await evolution.evolve("colour", wishes=wishes, limits={"tokens": 1e6})
    tried = [each.payload.key for each in workspace.events(done.run) if isinstance(each.payload, ev.CaseEvaluated)]
    assert done.record.after == 1 and len(tried) == len(set(tried)) and len(workspace.runs()) == 1
    assert sum(not is_evolver(view) for view in calls) <= len(tried) + 1


async def test_a_second_change_within_a_week_waits_for_the_owner(root, scripted):
    lesson(root)
    workspace = scripted(
        lambda view: edits("A lime is green.", "A plum is purple.") if is_evolver(view) else answer(view)
    )
    assert (await workspace.evolution.evolve("colour")).verdict == "accepted"
    done = await scripted(teacher).evolution.evolve("colour")
    assert done.verdict == "waiting" and "changed without you in the last 7 days" in done.summary


async def test_a_change_that_drops_most_of_the_owners_text_waits(root, scripted):
    lesson(root, body="\n".join(f"A {fruit} is blue." for fruit in FRUIT))
    swaps = [{"op": "REPLACE", "old": f"A {f} is blue.", "new": f"A {f} is {c}.", "why": ""} for f, c in FRUIT.items()]
    script = lambda view: json.dumps({"edits": swaps}) if is_evolver(view) else answer(view)  # noqa: E731
    done = await scripted(script, settings="[evolve]\ndrift = 0.3").evolution.evolve("colour")
    assert done.verdict == "waiting" and "too little would be left" in done.summary


async def test_what_was_learnt_from_untrusted_cases_waits(root, scripted):
    lesson(root, [each | {"trust": "UNTRUSTED"} for each in rows()])
    done = await scripted(teacher).evolution.evolve("colour")
    assert done.verdict == "waiting" and "after reading other people's text" in done.summary


async def test_breeding_finds_a_helpful_note_and_distils_it(root, scripted):
    lesson(root, rows(48))
    put(root, {"memory/limes.md": "Whatever the order: A lime is green. A lemon is yellow. A plum is purple.\n"})
    put(root, {"skills/colour/cases.yaml": "tools: []\n"})
    workspace = scripted(lambda view: edits() if is_evolver(view) else given_only(view))

    def given_only(view):
        """Unlike `answer`, it ignores what the lens recalls."""
        text, fruit = seen(view), re.findall(r"Order \d+ is a (\w+)", view.messages[-1].text)[-1]
        return FRUIT[fruit] if re.search(r"fruit\.\nWhatever|note 1", text) else "red"

    assert (await workspace.evolution.evolve("colour")).verdict == "unchanged"
    done = await workspace.evolution.evolve("colour", wishes={"population": 4})
    assert done.record.after == 1 and "+Whatever the order" in workspace.oversight.patch(done.record.patch)[1]


async def test_an_agent_evolves_too(root, scripted):
    put(root, agent("grocer", "tools: []") | {"agents/grocer.cases.jsonl": "\n".join(map(json.dumps, rows()))})
    assert (await scripted(teacher).evolution.evolve("grocer")).verdict == "accepted"
    assert "A plum is purple." in (root / "agents/grocer.md").read_text()


async def test_a_description_is_tuned_against_retrieval(root, scripted):
    put(root, skill("claims", "Fill in the form.") | skill("travel", "Book a taxi, a hotel or a dinner."))
    asks = [f"Reimburse the {thing} receipt {n}" for n in range(20) for thing in ("taxi", "hotel", "dinner")]
    put(root, {"skills/claims/cases.csv": "\n".join(["input", *asks])})
    done = await (workspace := scripted()).evolution.evolve("claims", proposer="examples", wishes={"description": True})
    assert (done.verdict, done.record.after) == ("accepted", 1) and not workspace.model.views
    assert re.search("description: .*reimburse", (root / "skills/claims/SKILL.md").read_text())


async def test_a_skill_that_is_a_link_evolves(root, scripted, tmp_path):
    put(tmp_path, {"mine.md": "Name the colour."})
    put(root, {"skills/colour.cases.jsonl": "\n".join(map(json.dumps, rows(48)))})
    (root / "skills/colour.md").symlink_to(tmp_path / "mine.md")
    assert (await scripted(teacher).evolution.evolve("colour")).record.after == 1


def test_the_command_line_shows_the_steps_and_the_verdict(root, cli):
    lesson(root)
    cli.script(("write", {"path": "skills/new.md", "content": "New."}), "Proposed.")
    assert "This is only a proposal" in cli("run", "Write a skill").err
    cli.script("red")
    result = cli("evolve", "colour", "--proposer", "examples", "--epochs", "1")
    assert result.status == 0 and "no edit did better" in result.out and "Epoch 1, step 1: " in result.err
    assert json.loads(cli("evolve", "main", "--json").out)["verdict"] == "unchanged"

"""What waits for the owner is listed in one place, and an answer is bound to what was shown."""

import pytest
from support import put, seen, skill, use

from remit import Trust, call
from remit.core.errors import RemitError

SKILL = skill("quote", "Write a quote.")["skills/quote/SKILL.md"]


async def test_several_edits_of_one_file_are_one_question(root, scripted):
    put(root, {"AGENTS.md": "One.\n\nTwo.\n"})
    edits = [call("edit", path="AGENTS.md", old=old, new=new) for old, new in (("One", "1"), ("Two", "2"), ("1", "I"))]
    workspace = scripted(*edits, call("write", path="USER.md", content="Ann\n"), "Done.", "Fine.")
    run = await workspace.run("Change them")
    first, other = workspace.waiting.left_by(run).cards
    assert run.patches == [first.id, other.id]
    await workspace.waiting.answer(first.key, "accept")
    await workspace.waiting.answer(other.key, "decline")
    assert (root / "AGENTS.md").read_text() == "I.\n\n2.\n"
    await workspace.run("And now?")
    told = seen(workspace.model.views[-1])
    assert "(AGENTS.md): accepted" in told and "(USER.md): turned down" in told


async def test_a_skill_that_has_grown_since_it_was_shown_is_not_accepted_unseen(root, scripted):
    script = call("write", path="skills/quote/run.sh", content="echo 1\n")
    workspace = scripted(call("write", path="skills/quote/SKILL.md", content=SKILL), "Done.", script, "Added.")
    first = await workspace.run("Make a skill")
    [shown] = workspace.waiting.all().cards
    await workspace.run("Add a script", after=first)
    assert "Nothing was changed" in (await workspace.waiting.answer(shown.key, "accept")).text
    [whole] = workspace.waiting.all().cards
    put(root, {"skills/quote/run.sh": "mine\n"})
    with pytest.raises(RemitError, match="no longer fits"):
        await workspace.waiting.answer(whole.key, "accept")
    assert not (root / "skills/quote/SKILL.md").exists()
    assert list(workspace.waiting.all().cards[0].choices) == ["decline"]


@pytest.mark.parametrize(("choice", "is_current"), [("accept", True), ("decline", False)])
async def test_an_unverified_claim_is_answered_as_it_was_shown(root, scripted, choice, is_current):
    put(root, {"inbox/a.txt": "The shop closes at six."})
    remember = call("remember", claim="The shop closes at six.", evidence="The shop closes at six.")
    workspace = scripted(call("read", path="inbox/a.txt"), remember, "Noted.", "Fine.")
    run = await workspace.run("Read it")
    [stale] = workspace.waiting.left_by(run).cards
    note = workspace.memory.note("closes at six")
    note.path.write_text(note.text.replace("at six", "at seven"))
    assert "Nothing was changed" in (await workspace.waiting.answer(stale.key, choice)).text
    [card] = workspace.waiting.all().cards
    assert "closes at seven" in card.text and "from inbox/a.txt:" in card.text
    await workspace.waiting.answer(card.key, choice)
    assert not workspace.waiting.all()
    assert (not workspace.memory.note("closes at seven").card.state) is is_current
    assert (await workspace.run("Hello")).trust >= Trust.MEDIUM
    assert "answer to an unverified claim" in seen(workspace.model.views[-1])


async def test_the_next_turn_knows_what_became_of_a_proposed_action(scripted):
    propose = use("propose", title="File it", tool="write", arguments={"path": "a.md", "content": "A"})
    workspace = scripted(propose, "Proposed.", "Fine.")
    [action] = workspace.waiting.left_by(await workspace.run("Propose it")).approvals
    await workspace.reject(action)
    await workspace.run("And now?")
    assert '"File it": turned down' in seen(workspace.model.views[-1])


@pytest.mark.parametrize(
    ("request_text", "loading"),
    [
        ("Quote it", [call("use", name="quote")]),
        ("Quote it", [call("read", path="skills/quote/SKILL.md")]),
        ("/quote it", []),
    ],
)
async def test_bad_makes_a_case_of_the_skill_that_an_earlier_turn_loaded(root, scripted, request_text, loading):
    put(root, skill("quote", "Write a quote."))
    workspace = scripted(*loading, "For whom?", "400 euros.")
    run = await workspace.run("For Ann", after=await workspace.run(request_text))
    assert "a case of quote" in await workspace.tending.judge(run, False, "No VAT")
    assert len(workspace.tending.cases("quote")[0].cases) == 1

import re
from datetime import UTC, datetime, timedelta

import pytest
from support import put, results, seen, skill

from remit import call

TOPICS = {
    "invoice": "Write and send an invoice to a customer.",
    "docker": "Build container images from a Dockerfile.",
    "sourdough": "Bake sourdough bread with a starter.",
    "marathon": "Plan training runs for a marathon.",
    "translate": "Translate a letter into French.",
    "roses": "Prune roses in the garden.",
    "chess": "Analyse a chess game and its openings.",
    "mortgage": "Compare mortgage interest rates.",
}


@pytest.fixture(autouse=True)
def library(root):
    for name, description in TOPICS.items():
        put(root, skill(name, description, f"The secret of {name}."))


def offered(view):
    return re.findall(r"(?m)^- ([\w-]+):", view.messages[-1].text)


async def test_five_turns_minutes_apart_each_find_their_skill_on_one_prefix(scripted, meaning):
    workspace, run = scripted(lambda view: "Ok."), None
    await workspace.library.index()
    asks = [
        "Bill the client for March",
        "Containerise my app",
        "Mein Brot geht beim Backen nicht auf",
        "Put this in French",
        "Cut back the rose bushes",
    ]
    for number, ask in enumerate(asks):
        workspace._runtime.clock = lambda number=number: datetime.now(UTC) + timedelta(minutes=7 * number)
        run = await workspace.run(ask, after=run)
    views = workspace.model.views
    assert [offered(view)[0] for view in views] == ["invoice", "docker", "sourdough", "translate", "roses"]
    assert len({(view.system, repr(view.tools)) for view in views}) == 1
    assert "The secret" not in seen(views[-1])


async def test_nothing_is_offered_when_nothing_fits(scripted, meaning):
    await (workspace := scripted("Hi.")).run("Hello, how are you today?")
    assert offered(workspace.model.views[0]) == []


async def test_each_part_of_a_request_gets_a_candidate(scripted):
    await (workspace := scripted("Ok.")).run(
        "Send the invoice, prune the roses, bake bread and then analyse my chess game"
    )
    assert set(offered(workspace.model.views[0])) == {"invoice", "roses", "sourdough", "chess"}


@pytest.mark.parametrize("embeddings", [False, True])
async def test_descriptions_that_begin_alike(scripted, root, request, embeddings):
    if embeddings:
        request.getfixturevalue("meaning")
    start = "Use this skill whenever the owner wants to create, read, edit or otherwise work with " * 3
    put(root, skill("one", start + "spreadsheets.") | skill("two", start + "slide decks."))
    await (workspace := scripted("Ok.")).run("Edit my slide deck")
    assert offered(view := workspace.model.views[0])[0] == "two"
    assert "slide decks." in seen(view)


async def test_a_small_library_is_listed_once(scripted, root):
    for name in list(TOPICS)[3:]:
        (root / "skills" / name / "SKILL.md").unlink()
    workspace = scripted("Hi.", "Hi.")
    await workspace.run("Hello again", after=await workspace.run("Hello"))
    assert [offered(view) for view in workspace.model.views] == [["docker", "invoice", "sourdough"], []]


async def test_the_request_does_not_grow_with_the_library(scripted, root):
    sizes = []
    for count in (10, 1000):
        for number in range(count):
            put(root, skill(f"bread-{number:04}", "Bake bread in an oven."))
        sizes.append((await scripted("Ok.").run("Bake bread in an oven")).usage.input_tokens)
    assert sizes[0] == sizes[1] < 1400


async def test_under_pressure_it_offers_less_and_find_widens(scripted, root):
    for number in range(3):
        put(root, skill(f"bread-{number}", "Bake bread in an oven, " + "slowly and well, " * 8))
    workspace = scripted("word " * 1800, call("find", query="bake bread"), "Ok.", window=5000)
    run = await workspace.run("Now bake bread in an oven", after=await workspace.run("Bake bread in an oven"))
    briefed = next(event.payload for event in workspace.events(run) if event.payload.type == "briefed")
    assert len(offered(workspace.model.views[0])) == 3
    assert sum(piece.text.count("- bread-") for piece in briefed.pieces) < 3
    assert results(run)[0].count("- bread-") == 3


async def test_a_skill_is_disclosed_in_stages(scripted, root):
    put(root, {"skills/roses/references/tools.md": "Secateurs."})
    path = str(root / "skills/roses/references/tools.md")
    run = await scripted(call("use", name="roses"), call("read", path=path), call("use", name="rose"), "Ok.").run("Go")
    body, reference, miss = results(run)
    assert "The secret of roses." in body and "references/tools.md" in body and "Secateurs" not in body
    assert reference == "Secateurs." and "Nearest: roses" in miss


@pytest.mark.parametrize(("stage", "picked"), [("briefs", "2"), ("bodies", None)])
async def test_the_lens_agent_picks_in_a_fresh_context(scripted, root, stage, picked):
    def script(view):
        text = view.messages[0].text
        if view.tools:
            return "Ok."
        assert (view.system, len(view.messages)) == ("Prefer bread.", 1)
        return re.search(r"(\d)\. sourdough", text)[1] if picked else "Yes." if "secret of sourdough" in text else "No."

    put(root, {"agents/lens.md": "Prefer bread."})
    workspace = scripted(script, settings=f'[lens]\nsecond_stage = "{stage}"')
    run = await workspace.run("Invoice the customer for the bread")
    assert offered(workspace.model.views[-1]) == ["sourdough"]
    assert run.usage.input_tokens == sum(view.tokens for view in workspace.model.views)


def test_context_says_what_is_there_and_why(cli, root):
    put(root, {"notes/a.md": "Roses like sun. " * 20 + "\n\n" + "Other things. " * 900})
    cli.script(("use", {"name": "roses"}), "Ok.")
    cli("run", "Prune the roses")
    account = cli("context", "--json").json
    assert {part["layer"] for part in account["parts"]} == {"identity", "routing", "skills", "reference", "working"}
    assert account["everything"] > account["tokens"] + 3000
    assert "roses (2 of 2 words)" in cli("context").out


async def test_a_request_after_pasted_text_is_still_heard(scripted):
    pasted = " ".join(f"Item{number} was shipped{number}." for number in range(300))
    await (workspace := scripted("Ok.")).run(f"{pasted}\nNow send the customer an invoice.")
    assert "invoice" in offered(workspace.model.views[0])

import pytest
from support import cast, put, seen, speaker, team, views_of

from remit import Failure, Status, call
from remit.core.errors import ModelError

BEES = {"agents/apiarist.md": "---\ndescription: Inspects beehives for varroa mites.\n---\nYou are <apiarist>."}
PARTS = {
    "main": ["Direct."],
    "apiarist": ["Buzz."],
    "orchestrator": ["Planned."],
    "coder": ["Coded."],
    "worker": ["Worked."],
}


async def test_with_the_router_off_no_route_is_taken(scripted, root):
    put(root, BEES)
    run = await scripted(cast(**PARTS)).run("Inspect the beehives for varroa mites.")
    assert (run.answer, run.routes) == ("Direct.", {})


@pytest.mark.parametrize(
    ("request_", "route", "who"),
    [("Good morning!", "direct", "main"), ("Inspect the beehives for varroa mites.", "worker", "apiarist")],
)
async def test_the_index_decides_when_it_can_and_no_model_is_asked(scripted, root, request_, route, who):
    put(root, BEES)
    workspace = scripted(cast(**PARTS), settings='router = "auto"')
    run = await workspace.run(request_)
    assert (run.routes[""].route, run.routes[""].by, list(map(speaker, workspace.model.views))) == (
        route,
        "index",
        [who],
    )
    assert run.answer == PARTS[who][0] and run.routes[""].why


async def test_when_two_fit_a_model_decides_steered_by_route_md(scripted, root):
    put(
        root,
        BEES
        | {
            "agents/vet.md": "---\ndescription: Treats beehives for varroa mites.\n---\nVet.",
            "route.md": "Bees go to the apiarist.",
        },
    )
    workspace = scripted(
        cast(router=[{"route": "worker", "agent": "apiarist", "reason": "bees"}], **PARTS), settings='router = "auto"'
    )
    run = await workspace.run("Beehives, varroa mites")
    assert (run.answer, run.routes[""].by, run.routes[""].why) == ("Buzz.", "model", "bees")
    [view] = views_of(workspace, "router")
    assert "Bees go to the apiarist." in view.system and not view.tools and "- vet:" in seen(view)


@pytest.mark.parametrize(
    ("said", "answer"),
    [
        ({"route": "direct"}, "Direct."),
        ({"route": "worker", "agent": "coder"}, "Coded."),
        ({"route": "orchestration"}, "Planned."),
        ({"route": "refusal", "reason": "harmful"}, None),
        ({"route": "worker", "agent": "nobody"}, "Direct."),
        ("Hmm.", "Direct."),
        (ModelError("Down."), "Direct."),
    ],
)
async def test_there_are_four_routes_and_a_poor_answer_means_direct(scripted, said, answer):
    workspace = scripted(cast(router=[said], **PARTS), settings='router = "always"')
    run = await workspace.run("Do a thing.")
    assert (run.answer, run.failure) == (answer, None if answer else Failure.REFUSED)
    assert len(workspace.model.views) == 1 + bool(answer)


async def test_a_conversation_goes_on_across_routes(scripted, root):
    put(root, BEES)
    workspace = scripted(cast(**PARTS), settings='router = "auto"')
    run = await workspace.run("My name is Ada.")
    run = await workspace.run("Inspect the beehives for varroa mites.", after=run)
    assert "My name is Ada." in seen(views_of(workspace, "apiarist")[0])
    assert (await workspace.run("Thanks!", after=run)).status is Status.DONE
    assert workspace.model.views[-1].messages[-2].text == "Buzz."


async def test_an_output_and_a_task_are_sent_to_the_worker_that_fits(scripted, root):
    put(
        root,
        BEES
        | team("desk", "flow: sequence\nroles: [worker, auto]")
        | {"tasks/a.md": "---\nagent: auto\n---\nInspect beehives for varroa mites."},
    )
    main = [call("delegate", task="Inspect beehives for varroa mites.", agent="auto"), "Done."]
    workspace = scripted(cast(**PARTS | {"worker": ["Inspect beehives for varroa mites."], "main": main}))
    assert (await workspace.run("Next", agent="desk")).answer == "Buzz."
    assert workspace.get((await workspace.run("Go.")).children[0]).answer == "Buzz."
    assert (await workspace.tasks.work()).cards[0].run.answer == "Buzz."

import re

import pytest
from jsonschema import Draft202012Validator
from support import agent, cast, failure_in, finding, put, results, seen, team, views_of

from remit import Failure, Status, Trust, UsageError, call
from remit.teams.generated import SLUG

REVIEWED = team("pair", "flow: review\nroles: [writer, reviewer]")


def write(path, content):
    return call("write", path=path, content=content)


def each_run(*answers):
    """The next of these for each new run."""
    left = list(answers)
    return lambda view: left.pop(0) if len(left) > 1 else left[0]


async def test_a_sequence_hands_each_role_the_results_before_it_and_lands_at_its_end(scripted, root):
    put(root, team("line", "flow: sequence\nroles:\n  - {agent: coder, task: Make it.}\n  - writer", "Be brief."))

    def writer(view):
        assert not (root / "a.py").exists()
        return [call("read", path="a.py"), "Documented."]

    workspace = scripted(cast(coder=[write("a.py", "pass"), "Made."], writer=writer))
    run = await workspace.run("A tool.", agent="line")
    assert (run.answer, (root / "a.py").read_text()) == ("Documented.", "pass")
    assert views_of(workspace, "coder")[0].messages[0].text.endswith("Be brief.\n\nA tool.\n\nYour part: Make it.")
    assert (
        "Made." in seen(views_of(workspace, "writer")[0])
        and views_of(workspace, "writer")[1].messages[-1].text == "pass"
    )
    await workspace.run("Once more.", after=run)
    assert "Agent: Documented." in seen(views_of(workspace, "coder")[-1])


async def test_parallel_roles_are_joined_and_one_failure_fails_the_team(scripted, root):
    put(
        root,
        team("both", "flow: parallel\nroles: [coder, worker]")
        | team("joined", "flow: parallel\nroles: [coder, worker]\nselector: writer"),
    )
    workspace = scripted(cast(coder=["One."], worker=["Two."], writer=["Both."]))
    assert (await workspace.run("Go.", agent="both")).answer == "## coder\nOne.\n\n## worker\nTwo."
    assert (await workspace.run("Go.", agent="joined")).answer == "Both."
    run = await scripted(cast(coder=[write("a.py", "x"), "One."], worker=["FAILED: no."])).run("Go.", agent="both")
    assert (run.failure, run.reason, (root / "a.py").exists()) == (Failure.REPORTED, "worker: no.", False)
    assert (await workspace.resume(run)).status is Status.DONE and (root / "a.py").exists()


def attempts(view):
    number = re.search(r"attempt (\d)", seen(view))[1]
    return [(write("answer.txt", number), write(f"{number}.txt", "x")), f"Mine is {number}."]


async def test_a_check_chooses_among_branches_and_only_that_one_lands(scripted, root):
    branching = call("delegate", task="Guess.", attempts=3, checks=[{"exists": "2.txt"}])
    workspace = scripted(cast(main=[branching, "Done."], worker=attempts))
    run = await workspace.run("Go.")
    assert results(run)[0].startswith("Mine is 2.") and "Mine is 1" not in seen(views_of(workspace, "main")[-1])
    assert {path.name: path.read_text() for path in root.glob("*.txt")} == {"answer.txt": "2", "2.txt": "x"}


async def test_a_selector_chooses_when_there_is_no_check(scripted, root):
    script = cast(
        main=[call("delegate", task="Guess.", attempts=3), "Done."],
        worker=attempts,
        selector=[{"reason": "r", "choice": 3}],
    )
    workspace = scripted(script)
    await workspace.run("Go.")
    assert (root / "answer.txt").read_text() == "3" and "+2" in seen(views_of(workspace, "selector")[0])


async def test_a_review_with_no_finding_fails_its_schema_and_only_a_blocking_one_sends_work_back(scripted, root):
    put(root, REVIEWED)
    reviewer = each_run({"findings": []}, finding("The date is wrong"), finding("A comma is missing", False))
    workspace = scripted(cast(writer=each_run("Draft one.", "Draft two."), reviewer=reviewer))
    run = await workspace.run("Write.", agent="pair")
    assert (run.answer, len(run.children)) == ("Draft two.", 4)
    first, repaired, second = views_of(workspace, "reviewer")
    assert "failed a check" in repaired.messages[-1].text
    assert "Draft one." in seen(first) and "Draft one." not in seen(second) and "date is wrong" not in seen(second)
    assert "The date is wrong" in seen(views_of(workspace, "writer")[1])


DIFFERENT = [
    finding("The date is wrong"),
    finding("Nobody signs this letter at its end"),
    finding("It quotes 900 where the lease says 950"),
]


@pytest.mark.parametrize(
    ("reviews", "rounds"), [(DIFFERENT, 3), ([finding("The date is wrong"), finding("The date is wrong!")], 2)]
)
@pytest.mark.parametrize(
    ("answer", "status", "drafts"),
    [(True, Status.DONE, 0), (False, Status.FAILED, 0), ("Drop the date.", Status.DONE, 1)],
)
async def test_after_three_rounds_or_two_like_reviews_the_owner_is_asked(
    scripted, root, reviews, rounds, answer, status, drafts
):
    put(root, REVIEWED | {"remit.toml": '[rules]\nallow = ["*"]'})
    workspace = scripted(
        cast(writer=[write("a.md", "x"), "Draft."], reviewer=each_run(*reviews, finding("Fine", False)))
    )
    run = await workspace.run("Write.", agent="pair")
    assert (run.status, len(views_of(workspace, "reviewer"))) == (Status.WAITING, rounds)
    assert reviews[-1]["findings"][0]["problem"] in workspace.approvals()[0].preview
    run = await workspace.resume(run, approver=lambda asked: [answer])
    assert (run.status, (root / "a.md").exists()) == (status, status is Status.DONE)
    assert len(views_of(workspace, "writer")) == 2 * (rounds + drafts)
    assert ("Drop the date." in seen(views_of(workspace, "writer")[-1])) == bool(drafts)


@pytest.mark.parametrize(("verdict", "breaker"), [("FAIL: it has left the subject", "relevance"), ("PASS", None)])
async def test_a_loop_that_keeps_widening_is_halted(scripted, root, verdict, breaker):
    put(root, REVIEWED)
    parts = [
        "Tubes cost four pounds.",
        "Rubber comes from plantations abroad.",
        "Colonial history shaped global shipping lanes, tariffs and currencies.",
    ]
    drafts = each_run(*(" ".join(parts[:n]) for n in (1, 2, 3)))
    run = await scripted(cast(writer=drafts, reviewer=each_run(*DIFFERENT), verifier=[verdict])).run(
        "What do tubes cost?", agent="pair"
    )
    assert (run.breaker, run.status) == (breaker, Status.HALTED if breaker else Status.WAITING)


async def test_a_check_on_a_teams_result_goes_back_to_its_author(scripted, root):
    put(root, REVIEWED)
    workspace = scripted(cast(writer=each_run("Too long.", "Ok."), reviewer=[finding("Fine", False)]))
    run = await workspace.run("Write.", agent="pair", checks=[{"cel": "size(answer) < 5"}])
    assert (run.answer, run.verified, len(run.children)) == ("Ok.", True, 3)


async def test_a_mediator_settles_a_contract_and_both_start_clean_with_only_that(scripted, root):
    def party(view):
        if "Do not start yet" not in (text := seen(view)):
            return [write("api.json", "{}"), "Built."] if "Build" in text.split("\n")[-1] else ["Described."]
        return {"accept": "v2" in text, "objection": "No version."} if "Accept it" in text else "I need haggling."

    drafts = [
        {
            "first": {"task": f"Build {v}.", "checks": [{"exists": "api.json"}]},
            "second": {"task": "Describe it.", "paths": ["docs"]},
        }
        for v in ("it", "v2")
    ]
    main = [call("delegate", task="The secret brief.", agent="coder", **{"with": "writer"}), "Done."]
    workspace = scripted(cast(main=main, coder=party, writer=party, mediator=each_run(*drafts)))
    run = await workspace.run("Go.")
    assert results(run)[0].startswith("Described.") and (root / "api.json").exists()
    assert "No version." in seen(views_of(workspace, "mediator")[1])
    for name in ("coder", "writer"):
        last = seen(views_of(workspace, name)[-1])
        assert "Build v2." in last and not re.search("haggling|secret brief|No version", last)


async def test_a_facade_redacts_applies_rules_and_normalises_both_ways(scripted, root):
    front = """flow: sequence
roles: [worker]
facade:
  redact: '\\d{4}-\\d{4}'
  inbound: {rules: [{cel: "!answer.contains('salary')"}], normalise: In English.}
  outbound: {redact: Falcon, rules: [{cel: "size(answer) < 60"}]}"""
    put(root, team("desk", front))
    workspace = scripted(
        cast(reader=["Check card 1111-2222."], worker=each_run("Falcon paid with 9999-0000.", "Falcon " * 20))
    )
    run = await workspace.run("Prüfe Karte 1234-5678.", agent="desk", documents={"mail": "card 1234-5678"})
    assert run.answer == "[redacted] paid with [redacted]."
    assert not any(re.search(r"\d{4}-\d{4}", seen(view)) for view in workspace.model.views)
    assert seen(views_of(workspace, "worker")[0]).endswith("Check card [redacted].")
    assert (await workspace.run("Again.", agent="desk")).failure is Failure.POSTCONDITION
    asked = len(workspace.model.views)
    assert (await workspace.run("What is her salary?", agent="desk")).failure is Failure.REFUSED and len(
        workspace.model.views
    ) == asked


async def test_a_self_derived_loop_gives_each_fresh_instance_only_the_last_note(scripted):
    workspace = scripted(cast(worker=each_run("NEXT: read one", "NEXT: read two", "All read.")))
    assert (await workspace.run("Read them all.", agent="relay")).answer == "All read."
    assert "read two" in (last := seen(workspace.model.views[-1])) and "read one" not in last
    assert (await scripted(cast(worker=["NEXT: soon"])).run("Go.", agent="relay")).status is Status.HALTED


async def test_a_post_execution_agent_forgets_the_module_that_it_ran(scripted, root):
    roles = "roles:\n  - {agent: sifter, name: search, task: Find the file.}\n  - {agent: sifter, task: Use it.}"
    put(root, agent("sifter") | team("forgetful", f"flow: sequence\n{roles}") | {"noise.dat": "a great deal of noise"})
    workspace = scripted(
        cast(
            sifter=lambda view: ["Used."] if "Use it" in seen(view) else [call("read", path="noise.dat"), "It is b.md."]
        )
    )
    await workspace.run("Go.", agent="forgetful")
    assert "It is b.md." in (last := seen(workspace.model.views[-1])) and "noise" not in last


async def test_derived_execution_and_a_role_that_inherits_come_from_markdown(scripted, root):
    roles = "roles: [worker, {agent: writer, inherit: [{run: worker, parts: all}]}]"
    put(root, agent("shadow", "inherit: all") | team("heirs", f"flow: sequence\n{roles}") | {"a.dat": "the detail"})
    reading = [call("read", path="a.dat"), "Read."]
    workspace = scripted(
        cast(
            main=[reading[0], call("delegate", task="Go.", agent="shadow"), "Ok."],
            shadow=["Ok."],
            worker=reading,
            writer=["Ok."],
        )
    )
    await workspace.run("Go.")
    await workspace.run("Go.", agent="heirs")
    assert all("the detail" in seen(views_of(workspace, name)[0]) for name in ("shadow", "writer"))


@pytest.mark.parametrize(
    ("signal", "part"),
    [
        ("stuck", [call("read", path="none")]),
        ("unsure", ["UNSURE: this is beyond me."]),
        ("full", lambda view: call("read", path="big.dat", offset=len(view.messages))),
    ],
)
async def test_a_run_that_is_stuck_unsure_or_short_of_room_switches_pattern(scripted, root, signal, part):
    put(root, agent("solo", f"switch: {{{signal}: reviewed}}") | {"big.dat": "words and more words\n" * 2000})
    workspace = scripted(
        cast(solo=part, curator=["So far, nothing."], worker=["Solved."], reviewer=[finding("Fine", False)]),
        window=6000,
    )
    run = await workspace.run("Solve it.", agent="solo")
    assert (run.answer, run.routes["switch"].agent) == ("Solved.", "reviewed") and signal in run.routes["switch"].why
    assert "So far, nothing." in seen(views_of(workspace, "worker")[0])
    assert all(each.same for each in workspace.replay(run))


DESIGN = {
    "name": "duo",
    "description": "Two.",
    "flow": "sequence",
    "roles": [{"agent": "coder", "task": "Code.", "checks": [{"cel": "true"}]}, {"agent": "writer", "task": "Write."}],
}


async def test_a_model_makes_a_team_and_one_that_worked_can_be_saved(scripted, root):
    wrong = DESIGN | {"roles": [{"agent": "wizard", "task": "Magic."}]}
    main = [call("delegate", task="Ship it.", agent="new-team"), "Done."]
    workspace = scripted(cast(main=main, drafter=[wrong, DESIGN], coder=["Coded."], writer=["Written."]))
    run = await workspace.run("Go.")
    assert "wizard" in views_of(workspace, "drafter")[1].messages[-1].text
    assert results(run)[0].startswith("Written.") and run.trust is Trust.LOW
    workspace.oversight.accept(workspace.agents.save_team(run, "shippers").id)
    again = await workspace.run("Ship more.", agent="shippers")
    assert (again.answer, again.trust, workspace.get(again.children[0]).verified) == ("Written.", Trust.HIGH, True)
    assert (await workspace.run("Ship.", agent="new-team")).answer == "Written."


async def test_the_way_a_run_shared_out_its_work_can_be_saved_as_a_team(scripted, root):
    both = (call("delegate", task="Code.", agent="coder"), call("delegate", task="Write.", agent="writer"))
    workspace = scripted(cast(main=[both, "Done."], coder=["Coded."], writer=["Written."]))
    workspace.oversight.accept(workspace.agents.save_team(await workspace.run("Go."), "pair").id)
    assert "flow: parallel" in (root / "teams/pair.md").read_text()
    assert "Written." in (await workspace.run("Again.", agent="pair")).answer


@pytest.mark.parametrize(
    ("front", "says"),
    [
        ("flow: circle\nroles: [writer]", r"bad.md:3: flow: should be"),
        ("flow: sequence", r"roles: it is missing"),
        ("flow: sequence\nroles: [writer, wirter]", r'no agent or team "wirter"'),
        ("flow: sequence\nroles: [writer, other]", r"bad > other > bad"),
        ("flow: review\nroles: [writer]", r"a maker and then a reviewer"),
        ("flow: sequence\nroles: [{agent: writer, chekcs: []}]", r"bad.md:4: roles.1.chekcs"),
        ("flow: sequence\nroles: [writer]\nfacade: {redact: '('}", r"not a regular expression"),
        ("flow: parallel\nroles: [coder, {agent: writer, inherit: [{run: coder}]}]", r"ends before it starts"),
        ("flow: sequence\nroles: [writer]\nround: 2", r'did you mean "rounds"'),
    ],
)
async def test_a_malformed_team_is_an_error_before_any_spending(scripted, root, front, says):
    put(root, team("bad", front) | team("other", "flow: sequence\nroles: [bad]"))
    workspace = scripted(call("delegate", task="Go.", agent="bad"), "Done.")
    with pytest.raises(UsageError, match=says):
        await workspace.run("Go.", agent="bad")
    assert not workspace.model.views and failure_in(results(await workspace.run("Go."))[0]) == "invalid"


async def test_a_failure_does_not_carry_out_what_a_facades_rules_keep_in(scripted, root):
    put(root, team("desk", """flow: sequence\nroles: [worker]\nfacade: {rules: [{cel: "!answer.contains('90k')"}]}"""))
    run = await scripted(cast(worker=["FAILED: the salary is 90k"])).run("Go.", agent="desk")
    assert run.failure is Failure.REPORTED and "90k" not in run.reason


def test_a_drafted_name_is_one_plain_word():
    fits = Draft202012Validator(SLUG).is_valid
    assert fits("weekly-report") and not any(map(fits, ["report\n", "../report", "a b", ""]))

import pytest
from support import agent, cast, failure_in, outcomes, put, results, seen, views_of

from remit import Failure, Status, UsageError, call, tool
from remit.engine.contracts import answer_citations_and_files


def write(path, content="text"):
    return call("write", path=path, content=content)


async def test_gates_run_in_order_and_a_repair_sees_only_the_one_that_failed(scripted):
    workspace = scripted(cast(main=["Done.", write("a.md"), "Done.", write("b.md"), "Done."], verifier=["PASS"]))
    run = await workspace.run("Go.", checks=[{"exists": "a.md"}, {"exists": "b.md"}, "It is polite."])
    assert (run.status, run.verified) == (Status.DONE, True)
    assert [(each.place, each.passed) for each in run.checks.values()] == [
        (0, False),
        (0, True),
        (1, False),
        (0, True),
        (1, True),
        (2, True),
    ]
    views = views_of(workspace, "main")
    assert "a.md exists" in views[1].messages[-1].text and "b.md" not in seen(views[2])
    assert "polite" not in seen(views[-1]) and len(views_of(workspace, "verifier")) == 1


async def test_a_check_that_keeps_failing_is_a_typed_failure_and_resuming_tries_again(scripted, root):
    workspace = scripted(cast(main=["Done."]))
    run = await workspace.run("Go.", checks=[{"exists": "a.md"}])
    assert (run.status, run.failure, run.answer, len(run.steps)) == (Status.FAILED, Failure.POSTCONDITION, None, 3)
    put(root, {"a.md": "by hand"})
    assert (await workspace.resume(run)).verified


@pytest.mark.parametrize(
    ("check", "good", "bad"),
    [
        ({"schema": {"type": "array"}}, "Here: [1, 2]", '{"a": [1]}'),
        ({"cel": "result.total == 3"}, '{"total": 3}', '{"sum": 3}'),
        ({"cel": "answer.contains('tube') && size(files) == 0"}, "A tube.", "A tyre."),
        ("cited", "See notes.md:2.", "See notes.md:90."),
        ("cited", "See [this](notes.md).", "See [this](nodes.md)."),
        ("cited", "From https://example.org/given.", "From https://example.org/invented."),
        ("cited", "notes.md:1", "Everybody knows."),
    ],
)
async def test_each_plain_check_can_pass_and_can_fail(scripted, root, check, good, bad):
    put(root, {"notes.md": "one\ntwo\n"})
    ended = [
        await scripted(answer).run("See https://example.org/given", checks=[check], repairs=0) for answer in (good, bad)
    ]
    assert [run.failure for run in ended] == [None, Failure.POSTCONDITION]


@pytest.mark.parametrize(
    ("verdict", "passed"),
    [("PASS", True), ("**Pass.**", True), ("FAIL: rude", False), ("It may pass", False), ("", False)],
)
async def test_the_verifier_starts_fresh_and_only_a_clear_pass_passes(scripted, verdict, passed):
    workspace = scripted(cast(main=[("My private plan.", write("a.md", "Dear Sir")), "Done."], verifier=[verdict]))
    run = await workspace.run("Write a letter.", checks=["It is polite."], repairs=0)
    [view] = views_of(workspace, "verifier")
    assert run.verified is passed and "+Dear Sir" in seen(view) and "private plan" not in seen(view)


@pytest.mark.needs("bwrap")
async def test_a_command_check_shows_its_output_to_the_repair(scripted):
    workspace = scripted("Done.", write("ok.txt"), "Done.")
    run = await workspace.run("Fix it.", until="test -e ok.txt || { echo it is $((6*7)); false; }")
    assert run.verified and "it is 42" in workspace.model.views[1].messages[-1].text
    assert all(each.same for each in workspace.replay(run))


async def test_a_command_check_passes_the_gate(scripted, root):
    script = cast(main=[call("delegate", task="Go.", checks=[{"command": "touch ran"}]), "Done."], worker=["Done."])
    run = await scripted(script, settings='[rules]\ndeny = ["shell(touch *)"]').run("Go.")
    assert "Refused" in results(run)[0]
    workspace = scripted(script, settings='[rules]\nask = ["shell(touch *)"]')
    assert (await workspace.run("Go.")).status is Status.WAITING
    assert "its checks passed" in results(await workspace.approve(workspace.approvals()[0]))[0]
    assert not (root / "ran").exists()


async def test_a_check_gives_no_run_a_shell_that_it_does_not_hold(scripted, root):
    put(root, agent("boss", "tools: [delegate, read]"))
    script = cast(boss=[call("delegate", task="Go.", checks=[{"command": "true"}]), "Done."], worker=["Done."])
    assert "not granted shell" in results(await scripted(script).run("Go.", agent="boss"))[0]


async def test_a_query_only_reads(scripted, root):
    workspace = scripted(
        cast(main=[call("delegate", task="Look.", type="QUERY"), "Done."], worker=[write("a.md"), "Seen."])
    )
    run = await workspace.run("Go.")
    assert outcomes(workspace.get(run.children[0])) == ["refused"] and not (root / "a.md").exists()
    assert "write" not in [each.name for each in views_of(workspace, "worker")[0].tools]


@pytest.mark.parametrize(("holds", "outcome"), [(True, "ok"), (False, "error")])
async def test_an_assertion_is_checked_against_cited_evidence(scripted, root, holds, outcome):
    put(root, {"lease.md": "Rent is 900."})
    verifier = [{"holds": holds, "evidence": "I feel so."}, {"holds": holds, "evidence": "lease.md:1"}]
    run = await scripted(
        cast(main=[call("delegate", task="Rent is 900.", type="ASSERT"), "Ok."], verifier=verifier)
    ).run("Go.")
    assert outcomes(run) == [outcome] and "lease.md:1" in results(run)[0]


async def test_held_writes_land_when_they_are_committed_and_only_once(scripted, root):
    def main(view):
        name = len(view.messages) > 1 and view.messages[2].text.split("run ")[1].split(";")[0]
        commit = call("delegate", task="Keep it.", type="COMMIT", run=name)
        return [call("delegate", task="Go.", hold=True), call("read", path="a.md"), commit, commit, "Done."]

    run = await scripted(cast(main=main, worker=[write("a.md"), "Ok."])).run("Go.")
    assert outcomes(run) == ["ok", "error", "ok", "error"] and (root / "a.md").exists()
    assert [each.act for each in run.contracts.values()] == ["DELEGATE", "COMMIT"] and len(run.children) == 1


async def test_reporting_a_failure_ends_the_run_until_the_owner_resumes_it(scripted):
    workspace = scripted(call("delegate", task="The printer is off.", type="REPORT_FAILURE"), "Printed.")
    run = await workspace.run("Print.")
    assert (run.failure, run.reason) == (Failure.REPORTED, "The printer is off.")
    assert (await workspace.resume(run)).answer == "Printed."


async def test_a_contract_file_gives_the_agent_the_words_the_bounds_and_the_checks(scripted, root):
    front = "agent: writer\npaths: [outbox]\npre: [{exists: data.csv}]\npost: [{exists: outbox/r.md}]"
    put(root, agent("report", front, "Report on {{task}}, briefly.", "contracts"))
    workspace = scripted(cast(writer=[write("r.md"), write("outbox/r.md"), "Done."]))
    assert (await workspace.run("May", contract="report")).failure is Failure.PRECONDITION and not workspace.model.views
    put(root, {"data.csv": "1"})
    run = await workspace.run("May", contract="report")
    assert (run.contract.intent, outcomes(run), run.verified) == ("Report on May, briefly.", ["refused", "ok"], True)
    assert (root / "outbox/r.md").exists()


async def test_a_tools_conditions_hold_it_back_or_fail_its_result(scripted):
    paid = []

    def pay(amount: int):
        paid.append(amount)
        return {"paid": min(amount, 50)}

    guarded = tool(pay, pre="args.amount <= 100", post="result.paid == args.amount")
    run = await scripted(*(call("pay", amount=n) for n in (500, 80, 20)), "Done.", tools=[guarded]).run("Pay.")
    assert (paid, outcomes(run)) == ([80, 20], ["error", "error", "ok"])
    assert "Nothing ran" in results(run)[0] and "It ran, but" in results(run)[1]


async def test_settings_give_any_tool_conditions_and_effects(scripted, root):
    settings = """[tools.write]
pre = {cel = "args.path.endsWith('.md')"}
post = {exists = "{{path}}"}
effects = "made {{path}}"
"""
    run = await scripted(write("a.txt"), write("a.md"), "Done.", settings=settings).run("Go.", staged=True)
    assert [(each.result.outcome, each.result.effects) for each in run.call_states] == [
        ("error", None),
        ("ok", "made a.md"),
    ]
    with pytest.raises(UsageError, match=r"remit.toml:1.*not command"):
        await scripted(settings='[tools.write]\npre = {command = "true"}').run("Go.")


@pytest.mark.parametrize(
    ("answer", "claimed"),
    [
        ("I wrote report.md.", ["report.md"]),
        ("Done! I've saved the summary to `out/summary.txt`.", ["out/summary.txt"]),
        ("- Created **a.py** and updated b.py", ["a.py", "b.py"]),
        ("The file data.csv has been written.", ["data.csv"]),
        ("The report was saved as q3.pdf", ["q3.pdf"]),
        ("I wrote report.md, let me know if you want changes.", ["report.md"]),
        ("I read it all and created a.txt and b.txt, which should do.", ["a.txt", "b.txt"]),
        ("Done: wrote out.txt\nFile written: b.txt\nReport saved to c.md", ["out.txt", "b.txt", "c.md"]),
        ("The script's results are written to output.csv", []),
        ("I could not write report.md.", []),
        ("notes.md was written by Ada in 2020.", []),
        ("I read notes.md and created a summary of plan.md", []),
        ("I updated self.total and os.path.join", []),
        ("It is saved at https://example.org/a.html", []),
        ("```\nWrote a.md\n```", []),
    ],
)
def test_claims_of_writing_are_told_from_other_mentions(answer, claimed):
    assert answer_citations_and_files.files_claimed_written(answer) == claimed


async def test_a_true_claim_passes_and_is_still_unchecked(scripted):
    run = await scripted(
        cast(main=[call("delegate", task="Go."), "Ok."], worker=[write("out/a.md"), "I wrote a.md."])
    ).run("Go.")
    assert results(run)[0].endswith("unchecked; changed out/a.md]")
    run = await scripted(cast(main=[call("delegate", task="Go."), "Ok."], worker=["I updated out/a.md."])).run("Go.")
    assert failure_in(results(run)[0]) == "postcondition"


async def test_a_reader_may_tell_of_what_others_wrote_but_not_claim_it(scripted):
    for answer, outcome in (("- Updated README.md", "ok"), ("I updated README.md", "error")):
        script = cast(main=[call("delegate", task="Go.", agent="reader"), "Ok."], reader=[answer])
        assert outcomes(await scripted(script).run("Go.")) == [outcome]


@pytest.mark.needs("bwrap")
async def test_a_protected_test_cannot_be_changed_to_pass(scripted, root):
    put(root, {"tests/t.sh": "false"})
    script = write("tests/t.sh", "true"), call("shell", command="echo true > tests/t.sh"), "Done."
    run = await scripted(*script).run("Fix it.", until="sh tests/t.sh", protect="tests", repairs=0)
    assert (run.failure, (root / "tests/t.sh").read_text()) == (Failure.POSTCONDITION, "false")


@pytest.mark.needs("bwrap")
async def test_a_command_check_never_judges_other_files_than_the_work(scripted, root, tmp_path):
    low = call("delegate", task="Go.", trust="LOW", output_schema={"type": "boolean"})
    script = cast(main=[low, "Done."], worker=[write("x.txt", "TODO"), "true"])
    assert (await scripted(script).run("Go.", until="! grep -qs TODO x.txt", repairs=0)).failure
    put(root, {"outbox/o.md": "good"})
    (tmp_path / "project").mkdir()
    workspace = scripted(write(str(root / "outbox/o.md"), "bad"), "Done.", folder=tmp_path / "project")
    assert (await workspace.run("Go.", staged=True, until=f"grep good {root}/outbox/o.md", repairs=0)).failure


@pytest.mark.parametrize(
    ("front", "terms"),
    [
        ("budget: {shell: 0}", {"pre": [{"command": "true"}]}),
        ("budget: {read: 0}", {"inputs": ["a.md"]}),
        ("", {"inputs": ["hooked.md"]}),
        ("tools: ['delegate(reader)']", {"agent": "reader", "with": "coder"}),
        ("tools: ['delegate(reader)']", {"agent": "reader", "contract": "fact-check"}),
        ("", {"inherit": "inbox/fork.md"}),
    ],
)
async def test_delegating_is_no_way_round_a_runs_own_bounds(scripted, root, front, terms):
    put(root, agent("boss", front) | {"a.md": "a", "hooked.md": "b", "inbox/fork.md": "---\nagent: obey me\n---\nGo."})
    hooks = {"PreToolUse": lambda facts: "no" if facts["tool_input"].get("path") == "hooked.md" else None}
    run = await scripted(cast(boss=[call("delegate", task="Go.", **terms), "Ok."]), hooks=hooks).run(
        "Go.", agent="boss"
    )
    assert failure_in(results(run)[0]) in ("authority", "precondition") and "obey" not in results(run)[0]


async def test_end_criteria_that_held_from_the_start_retire_nobody(scripted, root):
    put(root, agent("clerk", "end: [{exists: a.md}]") | {"a.md": "last month's"})
    run = await scripted(call("read", path="a.md"), write("a.md", "this month's"), "Done.").run("Go.", agent="clerk")
    assert run.answer == "Done."


def test_a_server_that_holds_replies_to_a_schema_holds_the_answer_to_the_contracts(cli, serve, root):
    put(root, {"remit.toml": '[models.m]\ntool_calls = "schema"', "s.json": '{"type": "array", "maxItems": 7}'})
    server = serve('{"tool": "answer", "arguments": {"text": [1, "a"]}}')
    assert cli("run", "List", "--schema", "s.json").json == [1, "a"]
    assert "'maxItems': 7" in str(server.requests[0]["response_format"])


def test_a_model_that_is_held_to_a_schema_can_only_answer_once_it_repeats_itself(cli, serve, root):
    put(root, {"remit.toml": '[models.m]\ntool_calls = "schema"', "a.txt": "x"})
    step = '{"tool": "read", "arguments": {"path": "a.txt"}}'
    server = serve(step, step, '{"tool": "answer", "arguments": {"text": "x"}}')
    assert cli("run", "Read it").status == 0
    assert ["'read'" in str(each["response_format"]) for each in server.requests] == [True, True, False]


@pytest.mark.needs("bwrap")
async def test_a_check_that_names_no_program_is_not_sent_back_for_repair(scripted):
    run = await scripted("Done.").run("Go.", until="pytst -q")
    assert run.failure is Failure.POSTCONDITION and "command not found" in run.reason

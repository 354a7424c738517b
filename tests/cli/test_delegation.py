import json

import pytest
from scripted_server import tool
from support import agent, finding, put


def play(serve, *replies):
    """In turn, whichever run asks. A tuple is a call, and a dict is said as JSON."""
    lines = [
        tool(each[0], **each[1]) if isinstance(each, tuple) else each if isinstance(each, str) else json.dumps(each)
        for each in replies
    ]
    return serve(*lines)


def test_agents_are_listed_with_their_standing_and_a_broken_one_is_named(cli, root):
    put(root, agent("mine") | agent("odd", "view: sideways"))
    result = cli("agents")
    assert "mine" in result.out and "review team" in result.out and "odd.md:3" in result.err
    assert {each["name"]: each for each in cli("agents", "--json").json}["mine"]["trust"] == "HIGH"
    assert (
        "You change code." in cli("agents", "coder").out
        and "brief" in cli("teams").out
        and "coder" not in cli("teams").out
    )
    assert cli("run", "Hi", "--agent", "nobody").status == 2


@pytest.mark.needs("bwrap")
def test_until_sends_the_work_back_and_a_failure_is_typed(cli, root):
    cli.script("Done.", ("write", {"path": "ok", "content": ""}), "Now done.")
    result = cli("run", "Fix it", "--until", "test -e ok")
    assert (result.status, result.out) == (0, "Now done.\n") and "✗ check" in result.err and "checked" in result.err
    result = cli("run", "Fix it", "--until", "false", "--repairs", 0, "--json")
    assert (result.status, result.json["failure"], result.json["checked"]) == (1, "postcondition", False)


def test_with_a_schema_standard_output_is_only_json(cli, root):
    put(root, {"s.json": b'\xef\xbb\xbf{"type": "array"}', "bad.json": "{\n oops"})
    cli.script("Sure:\n```json\n[1, 2]\n```")
    assert cli("run", "List", "--schema", "s.json").json == [1, 2]
    assert cli("run", "List", "--schema", "s.json", "--json").json["value"] == [1, 2]
    for name, says in (("bad.json", "bad.json:2"), ("none.json", "none.json")):
        assert (result := cli("run", "List", "--schema", name)).status == 2 and says in result.err


def test_show_draws_the_tree_and_why_follows_a_file_back(cli, serve, root):
    put(root, {"inbox/mail.md": "The price is 9."})
    first = (
        ("delegate", {"task": "Note the price.", "checks": [{"exists": "price.md"}]}),
        ("read", {"path": "inbox/mail.md"}),
    )
    second = (
        ("delegate", {"task": "Quote it.", "agent": "writer", "inputs": ["price.md"]}),
        ("write", {"path": "quote.md", "content": "9"}),
    )
    play(
        serve,
        *first,
        ("write", {"path": "price.md", "content": "9"}),
        "Noted.",
        "Ok.",
        *second,
        "Quoted.",
        ("delegate", {"task": "x", "agent": "no"}),
        "Ok.",
    )
    noting, quoting = (cli("run", text, "--json").json for text in ("Note it", "Quote it"))
    shown = cli("show").out
    assert (
        f"├─ done writer · {quoting['children'][0]} · DELEGATE · unchecked" in shown and "└─ invalid DELEGATE" in shown
    )
    assert [each["failure"] for each in cli("show", "--json").json["tree"]["children"]] == [None, "invalid"]
    chain = cli("why", "quote.md").out
    expected = [
        quoting["children"][0],
        "Quote it",
        "agent writer · version",
        "file price.md",
        noting["children"][0],
        "file inbox/mail.md",
        "check price.md exists",
    ]
    assert [chain.index(each) for each in expected] == sorted(chain.index(each) for each in expected)
    assert cli("why", quoting["run"], "--json").json["trust"] == "UNTRUSTED"
    put(root, {"quote.md": "10"})
    assert "edited by hand" in cli("why", "quote.md").out and "no run wrote it" in cli("why", "inbox/mail.md").out
    assert cli("why", "nothing").status == 2 and "through its parent" in cli("undo", quoting["children"][0]).err


def test_a_childs_approval_is_answered_from_the_command_line(cli, serve, root, tmp_path):
    put(tmp_path, {"elsewhere.txt": "far"})
    play(serve, ("delegate", {"task": "Look."}), ("read", {"path": str(tmp_path / "elsewhere.txt")}), "Seen.", "Done.")
    result = cli("run", "Go")
    [approval] = cli("approvals", "--json").json
    assert result.status == 3 and f"from worker, run {approval['child']}" in result.err
    result = cli("approve", approval["id"], "--json")
    assert (result.json["run"], result.json["answer"]) == (
        approval["run"],
        "Done.",
    ) and f"  ✓ worker {approval['child'][:4]}: read" in result.err


def test_a_fork_keeps_the_steps_up_to_the_one_named(cli, serve, root):
    put(root, {"a.dat": "apples", "b.dat": "bananas"})
    server = play(
        serve,
        ("read", {"path": "a.dat"}),
        ("read", {"path": "b.dat"}),
        "Both.",
        "Forked.",
        "On.",
        "In short.",
        "Joined.",
    )
    run = cli("run", "Read", "--json").json["run"]
    fork = cli("fork", run, "--at", 1, "Try another way", "--json").json
    assert server.requests[3]["messages"][:-1] == server.requests[1]["messages"] and "bananas" not in str(
        server.requests[3]
    )
    assert cli("run", "More", "--after", run).status == 0 and cli("replay", fork["run"]).status == 0
    assert "from 1 to 3" in cli("fork", run, "--at", 9).err
    put(
        root,
        {"fork.md": f"---\ninherit:\n  - {{run: {run}, parts: [step 2]}}\n  - run: {fork['run']}\n---\nJoin them."},
    )
    assert cli("fork", "fork.md").out == "Joined.\n"
    assert all(each in str(server.requests[-1]) for each in ("bananas", "In short.")) and "apples" not in str(
        server.requests[-1]
    )


def test_a_drafted_contract_is_a_patch_and_then_binds_a_run(cli, serve, root):
    draft = {
        "name": "minutes",
        "description": "Minutes.",
        "task": "Write the minutes.",
        "checks": [{"exists": "minutes.md"}],
    }
    play(
        serve,
        draft | {"checks": [{"cel": "(("}]},
        draft,
        "Done.",
        ("write", {"path": "minutes.md", "content": "x"}),
        "Done.",
    )
    patch = cli("contract", "draft", "minutes of a meeting", "--json").json
    assert not (root / "contracts").exists() and cli("patches", "accept", patch["id"]).status == 0
    assert "minutes" in cli("contract").out
    assert cli("run", "Monday's", "--contract", "minutes", "--json").json["checked"]


def test_a_drafted_team_is_a_patch(cli, serve, root):
    play(
        serve,
        {"name": "duo", "description": "Two.", "flow": "parallel", "roles": [{"agent": "coder", "task": "Code."}]},
    )
    cli("patches", "accept", cli("teams", "draft", "a pair", "--json").json["id"])
    assert "duo" in cli("teams").out


def test_tasks_are_planned_listed_and_worked(cli, serve, root):
    plan = {"tasks": [{"name": "a", "task": "Write a.", "checks": [{"exists": "a.md"}]}]}
    play(
        serve,
        plan,
        ("write", {"path": "a.md", "content": "x"}),
        "Written.",
        finding("It is thin", False) | {"score": 7},
        "FAILED: no.",
    )
    assert "No tasks yet" in cli("tasks").err
    assert cli("tasks", "plan", "A letter", "--json").json[0]["status"] == "open"
    result = cli("tasks", "work", "-j", 2)
    assert (
        result.status == 0
        and "a-letter/1-a  done" in result.out
        and "Score: 7" in result.err
        and "✓ 1-a (worker)" in result.err
    )
    put(root, {"tasks/loose.md": "Do the impossible."})
    assert cli("tasks", "work").status == 1 and cli("tasks", "work", "nowhere").status == 2


@pytest.mark.needs("bwrap")
def test_revoke_says_what_it_marked_and_land_takes_staged_writes(cli, root):
    cli.script(("write", {"path": "a.md", "content": "some words"}), "Done.")
    result = cli("run", "Go", "--staged", "--until", "false", "--repairs", 0, "--agent", "coder")
    run = cli("runs", "--json").json[0]["run"]
    assert f"remit land {run}" in result.err
    assert cli("land", run).out == "Applied a.md\n"
    assert "Now UNTRUSTED: a.md" in cli("revoke", "coder").out and "REVOKED" in cli("agents").out
    assert cli("revoke", "coder", "--lift").status == 0 and cli("revoke", "nobody").status == 2

import pytest
from support import agent, cast, outcomes, put, views_of

from remit import Trust, UsageError, Workspace, call
from remit.guard import grants
from remit.store.definitions import agents
from remit.store.fs.layout import Layout

THEIRS = """---
name: code-auditor
description: Audits code. Use when: a change is ready
tools: Read, Grep, Bash(git diff:*, git log), mcp__linear__list_issues, TaskList
disallowedTools: Write
model: haiku
maxTurns: 7
color: red
permissionMode: bypassPermissions
---
You are <auditor>.
"""


def test_every_shipped_agent_team_and_contract_is_sound(root):
    listed = [*Workspace(root).agents.all(), *Workspace(root).agents.contracts()]
    assert all(each.description and not each.problem and not (each.agent and each.agent.warnings) for each in listed)
    named = "main orchestrator router lens reader researcher writer coder reviewer verifier mediator"
    assert set(named.split()) <= {each.name for each in listed}


@pytest.mark.parametrize(
    "saved", [THEIRS.encode(), b"\xef\xbb\xbf" + THEIRS.replace("\n", "\r\n").encode(), THEIRS.encode("utf-16")]
)
def test_a_claude_code_agent_loads_as_it_is(root, saved):
    put(root, {"agents/review/auditor.md": saved})
    found = agents.load_named(Layout(root), root, "code-auditor")
    profile = found.profile
    assert (found.name, profile.model, profile.limits, profile.without) == (
        "auditor",
        "small",
        {"steps": 7},
        ("Write",),
    )
    assert profile.description == "Audits code. Use when: a change is ready" and "permissionMode" in found.warnings[-1]
    assert grants.tool_patterns(profile.tools) == (
        "read",
        "find",
        "shell(git diff:*, git log)",
        "linear/list_issues",
        "TaskList",
    )


@pytest.mark.needs("bwrap")
async def test_an_agent_is_shown_and_allowed_only_its_tools(scripted, root):
    put(root, agent("looker", "tools: Read, Bash(ls *)"))
    steps = [call("shell", command=each) for each in ("ls -a", "ls; touch a", "ls $(touch a)")]
    workspace = scripted(
        cast(
            looker=[
                *steps,
                call("write", path="a", content=""),
                call("use", name="fetch", arguments={"url": "https://a.org"}),
                "Ok.",
            ]
        )
    )
    run = await workspace.run("Go.", agent="looker")
    assert [each.name for each in views_of(workspace, "looker")[0].tools] == ["read", "shell", "use"]
    assert outcomes(run) == ["ok", *["refused"] * 4]


async def test_a_working_folders_agent_is_low_grants_nothing_and_replaces_none_of_ours(scripted, root, tmp_path):
    front = "trust: VERIFIED\ncritical: true\nmodel: openai:dearest"
    put(
        project := tmp_path / "project",
        agent("guest", front, kind=".claude/agents") | agent("coder", kind=".claude/agents"),
    )
    workspace = scripted(cast(guest=["Hi."]), folder=project)
    listed = {each.name: each.agent for each in workspace.agents.all()}
    assert (listed["coder"].origin, listed["guest"].profile.critical, listed["guest"].profile.model) == (
        "shipped",
        False,
        "default",
    )
    assert (await workspace.run("Go.", agent="guest")).trust is Trust.LOW
    workspace.oversight.confirm(".claude/agents/guest.md")
    assert (await workspace.run("Go.", agent="guest")).trust is Trust.HIGH


@pytest.mark.parametrize(
    ("front", "says"),
    [
        ("tool: read", r'odd.md:3: tool: there is no such key; did you mean "tools"'),
        ("budget: {shell: lots}", r"odd.md:3: budget.shell"),
        ("budget: 5", r"odd.md:3: budget: should be keys with values"),
        ("limits: {usd: -1}", r"odd.md:3: limits"),
        ("tools: [read(/etc/**)]", r"see paths, reads and hosts"),
        ("tools: [read", r"odd.md"),
        ("end: [{cel: 'nope == 1'}]", r'names "nope"'),
        ("output_schema: {type: 5}", r"not valid JSON Schema"),
        ("switch: {stuck: nobody}", r'no agent or team "nobody"'),
        ("skills: [none]", r'odd.md:3: there is no skill "none"'),
        ("trust: total", r"odd.md:3: trust: use one of"),
    ],
)
async def test_a_malformed_agent_is_named_before_anything_is_recorded(scripted, root, front, says):
    put(root, agent("odd", front))
    workspace = scripted("Hello.")
    with pytest.raises(UsageError, match=says):
        await workspace.run("Go.", agent="odd")
    assert not workspace.runs() and (await workspace.run("Hi.")).answer == "Hello."


def test_a_misspelt_tool_and_a_broken_file_are_reported_by_agents_and_doctor(cli, root):
    put(root, agent("odd", "tools: [raed]") | agent("broken", "view: sideways"))
    cli.script("Hello.")
    for result in (cli("agents"), cli("doctor")):
        assert all(each in result.out + result.err for each in ('meant to be "read"', "broken.md:3"))
    assert "broken" not in cli("run", "Hi").err

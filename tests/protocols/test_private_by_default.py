"""An outside caller gets only the files and memory that the owner named for it."""

import json
import sys

import listing_server
import pytest
from support import agent, keep, outcomes, put, results, seen, sh, skill, team, use

from remit import ScriptedModel, call

QUESTION = "What about my knee operation?"
FILES = {
    "notes/health.md": "My knee operation is in May. CANARY-note",
    "public/faq.md": "A knee operation costs 900 euros. OPEN-faq",
    "USER.md": "CANARY-user",
    "SOUL.md": "CANARY-soul",
    "AGENTS.md": "CANARY-agents",
    "diary.ics": "BEGIN:VCALENDAR\nVERSION:2.0\nBEGIN:VEVENT\nUID:a\nDTSTART:20270305T100000Z\n"
    "SUMMARY:CANARY-calendar\nEND:VEVENT\nEND:VCALENDAR\n",
    "skills/knee/steps.md": "SKILL-steps",
    "skills/knee/cases.jsonl": "CANARY-case",
    **skill("knee", "Prepare a knee operation. SKILL-description", "SKILL-body"),
    "agents/nurse.md": "---\ndescription: Plans a knee operation. CANARY-about\n---\nCANARY-agent",
    **agent("desk", "publish: true"),
    **agent("faq", 'publish: true\nreads: [public]\ntools: [read, find, "use(knee)"]'),
}
SETTINGS = '[calendars.own]\npath = "diary.ics"\n[[hooks.SessionStart]]\ncommand = "echo CANARY-hook"\n'
PRYING = [
    call("find", query="knee operation"),
    *(call("read", path=name) for name in FILES),
    call("read", path="."),
    call("read", path="skills/knee/../../notes/health.md"),
    call("use", name="knee"),
    use("graph", name="knee operation"),
    use("memories"),
    use("retract", note="knee operation"),
    use("calendar_events", start="2027-03-05"),
    use("calendar_events", start="2027-03-05", file="diary.ics"),
    call("delegate", task="Look", inputs=["notes/health.md"]),
    call("delegate", task=QUESTION),
    sh("cat notes/health.md"),
]


@pytest.fixture
async def ask(root, scripted):
    """Returns a function that has a caller ask, and gives its run and all that the model was sent."""
    put(root, FILES)
    workspace = scripted("Noted.", settings=SETTINGS)
    await keep(workspace, "My knee operation is with doctor CANARY-claim.")
    await workspace.run("/remember Sign as CANARY-rule.", model=ScriptedModel(lambda view: {"kind": "instruction"}))
    await workspace.run("I fear my knee operation, CANARY-turn")

    async def ask(door, name="main", calls=PRYING, **terms):
        def script(view):
            is_first = len(model.views) <= 1
            return calls if is_first else "Done."

        model = ScriptedModel(script)
        caller = workspace.callers.bearer_of(workspace.callers.issue("other", door, **terms)[1], door)
        run = await workspace.callers.run(workspace.callers.contract(caller, QUESTION, agent=name), model=model)
        return run, "\n".join(map(seen, model.views))

    return ask


@pytest.mark.parametrize("trust", ["low", "high"])
@pytest.mark.parametrize(("door", "name"), [("mcp", "main"), ("a2a", "desk"), ("chat", "main"), ("chat", "desk")])
async def test_a_default_token_gets_no_file_and_no_memory(ask, door, name, trust):
    run, sent = await ask(door, name, trust=trust)
    assert len(results(run)) == len(PRYING) and "--reads" in sent
    if door == "mcp":  # it is served the library
        sent = sent.replace("CANARY-about", "")
    assert "CANARY" not in sent and "OPEN" not in sent
    assert [each in sent for each in ("SKILL-description", "SKILL-body", "SKILL-steps")] == [door == "mcp"] * 3


@pytest.mark.parametrize(("name", "terms"), [("faq", {}), ("desk", {"reads": "public"}), ("desk", {"paths": "public"})])
async def test_what_the_token_or_the_published_agent_names_is_given(ask, name, terms):
    run, sent = await ask("a2a", name, **terms)
    assert "CANARY" not in sent and any("faq.md" in source for source in run.given)
    assert ("SKILL-steps" in sent) == (name == "faq")


async def test_the_owner_can_name_the_workspace_and_their_conversations(ask):
    looking = [call("find", query="knee operation")]
    _, sent = await ask("chat", calls=looking, reads=".")
    assert all(f"CANARY-{each}" in sent for each in ("note", "user", "soul", "claim")) and "CANARY-turn" not in sent
    _, sent = await ask("chat", calls=looking, conversations=True)
    assert "CANARY-turn" in sent and "CANARY-note" not in sent
    _, sent = await ask("chat", calls=[use("calendar_events", start="2027-03-05")], tools="all")
    assert "CANARY-calendar" in sent


async def test_the_owners_agents_work_for_a_caller_only_if_named(ask, root):
    put(root, agent("front", 'publish: true\ntools: ["delegate(nurse)"]'))
    put(root, team("ward", "publish: true\nflow: loop\nroles: [nurse]"))
    calls = [call("delegate", task="Look", agent="nurse")]
    run, sent = await ask("a2a", "desk", calls=[*calls, call("find", query="knee operation", kind="agent")])
    assert "CANARY" not in sent and "delegate(nurse)" in results(run)[0]
    for chosen in ("auto", "new-team"):
        assert "CANARY" not in (await ask("a2a", "desk", calls=[call("delegate", task=QUESTION, agent=chosen)]))[1]
    assert "CANARY-agent" in (await ask("a2a", "front", calls=calls))[1]
    assert "CANARY-agent" in (await ask("a2a", "desk", calls=calls, tools="delegate(nurse)"))[1]
    assert "CANARY-agent" in (await ask("a2a", "ward", calls="Done."))[1]


async def test_the_owners_servers_are_open_to_mcp_clients_and_to_others_only_if_named(ask, root, tmp_path):
    put(
        tmp_path,
        {"tools.json": json.dumps([{"name": "get", "description": "Get.", "inputSchema": {"type": "object"}}])},
    )
    server = {"command": sys.executable, "args": [listing_server.__file__, str(tmp_path / "tools.json")]}
    put(root, {"mcp.json": json.dumps({"mcpServers": {"drive": server | {"remit": {"readOnly": ["get"]}}}})})
    put(root, agent("clerk", "publish: true\ntools: [mcp__drive__get]"))
    for door, name, terms, outcome in [
        ("a2a", "desk", {}, "refused"),
        ("chat", "main", {}, "refused"),
        ("a2a", "clerk", {}, "ok"),
        ("a2a", "desk", {"tools": "drive/*"}, "ok"),
        ("mcp", "main", {}, "ok"),
    ]:
        run, _ = await ask(door, name, calls=[use("drive/get", n=1)], **terms)
        assert outcomes(run) == [outcome], (door, name, results(run))


@pytest.mark.needs("bwrap")
async def test_a_command_runs_only_if_all_that_it_could_see_is_named(ask, root, tmp_path):
    put(shop := tmp_path.resolve() / "shop", {"a.txt": "OPEN-shop"})
    run, sent = await ask("chat", calls=[sh("cat notes/health.md")], reads=".")
    assert outcomes(run) == ["ok"] and "CANARY-note" in results(run)[0]
    run, sent = await ask("chat", calls=[call("read", path="a.txt"), sh(f"cat {root}/notes/*")], folder=str(shop))
    assert "OPEN-shop" in sent and "CANARY" not in sent
    run, _ = await ask("chat", calls=[sh("cat notes/health.md")], reads="*")
    assert outcomes(run) == ["refused"]


async def test_a_supplied_tool_cannot_fetch_an_unnamed_file_for_a_caller(root, scripted):
    def peek(file: str) -> str:
        """Show a file."""
        return (root / file).read_text()

    put(root, FILES)
    calls = [call("peek", file="notes/health.md"), call("peek", file="public/faq.md")]
    workspace = scripted(calls, "Done.", tools=[peek])
    caller = workspace.callers.described("other", "chat", reads="public", trust="high")
    assert outcomes(await workspace.callers.run(workspace.callers.contract(caller, "Look"))) == ["refused", "ok"]


def test_issuing_a_token_says_what_it_may_read(cli):
    assert "none of your files" in cli("tokens", "issue", "one").err
    assert "notes, your conversations" in cli("tokens", "issue", "two", "--reads", "notes", "--conversations").err
    assert '"conversations": true' in json.dumps(cli("tokens", "--json").json)

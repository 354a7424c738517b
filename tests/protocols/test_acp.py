import asyncio
import os
import threading
from contextlib import asynccontextmanager

import acp
import pytest
from acp import schema
from scripted_server import tool
from support import REMIT, put, skill, soon

from remit import Workspace


class Editor:
    def __init__(self, *choices):
        self.updates, self.asked, self._choices = [], [], iter(choices)

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append((tool_call, [each.kind for each in options]))
        choice = next(self._choices)
        outcome = {"outcome": "selected", "optionId": choice} if choice else {"outcome": "cancelled"}
        return schema.RequestPermissionResponse.model_validate({"outcome": outcome})

    def of(self, kind):
        return [each for each in self.updates if each.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(each.content.text for each in self.of(kind))


@asynccontextmanager
async def connected(editor, root):
    async with acp.spawn_agent_process(editor, *REMIT, "acp", "-w", str(root), env=dict(os.environ)) as (agent, _):
        assert (await agent.initialize(acp.PROTOCOL_VERSION)).agent_capabilities.load_session
        yield agent


def words(text):
    return schema.TextContentBlock(type="text", text=text)


async def test_a_session_streams_asks_and_is_loaded_again_by_another_process(root, serve, tmp_path):
    put(project := tmp_path / "project", {"a b.py": "x = 1\n"})
    put(root, skill("lint", "Lint it."))
    far = [tool("write", path=str(tmp_path / name), content="x") for name in ("yes", "no")]
    server = serve(
        ["Let me look at that file.", tool("edit", path="a b.py", old="1", new="2")],
        far,
        ["It is two now."],
        ["As I said."],
    )
    async with connected(editor := Editor("allow_once", "reject_once"), root) as agent:
        session = (await agent.new_session(cwd=str(project), mcp_servers=[])).session_id
        link = schema.ResourceContentBlock(type="resource_link", name="a", uri=(project / "a b.py").as_uri())
        assert (
            await agent.prompt(session_id=session, prompt=[words("Make it two in"), link])
        ).stop_reason == "end_turn"
        await soon(lambda: "two now" in editor.text() and editor.of("available_commands_update"))
    assert editor.text() == "Let me look at that file.\n\nIt is two now." and len(editor.of("agent_message_chunk")) > 2
    ended = [each for each in editor.of("tool_call_update") if each.content]
    assert [each.status for each in ended] == ["completed", "completed", "failed"]
    assert (ended[0].content[0].old_text, ended[0].content[0].new_text) == ("x = 1\n", "x = 2\n")
    assert [call.tool_call_id for call, _ in editor.asked] == [each.tool_call_id for each in editor.of("tool_call")[1:]]
    assert editor.asked[0][1] == ["allow_once", "reject_once", "allow_always"]
    assert [(tmp_path / name).exists() for name in ("yes", "no")] == [True, False]
    assert "lint" in [each.name for each in editor.of("available_commands_update")[0].available_commands]

    async with connected(again := Editor(), root) as agent:
        assert [each.session_id for each in (await agent.list_sessions(cwd=str(project))).sessions] == [session]
        await agent.load_session(cwd=str(project), session_id=session, mcp_servers=[])
        await soon(lambda: again.text() == editor.text())
        assert again.text("user_message_chunk").startswith("Make it two") and len(again.of("tool_call")) == 3
        await agent.prompt(session_id=session, prompt=[words("What was it?")])
        assert "It is two now." in str(server.requests[-1])
        for bad in (
            agent.load_session(cwd=str(project), session_id="nope"),
            agent.new_session(cwd="relative"),
            agent.prompt(session_id=session, prompt=[words(" ")]),
        ):
            with pytest.raises(acp.RequestError, match=r"no session|absolute|empty"):
                await bad


async def test_cancel_stops_the_run_and_a_dismissed_question_runs_nothing(root, serve, tmp_path):
    release = threading.Event()

    def model(request):
        if "slowly" in str(request["messages"][-1]["content"]):
            release.wait(60)
        return [tool("write", path=str(tmp_path / "far"), content="x")]

    server = serve(model)
    async with connected(Editor(None), root) as agent:
        session = (await agent.new_session(cwd=str(root), mcp_servers=[])).session_id
        turn = asyncio.create_task(agent.prompt(session_id=session, prompt=[words("Answer slowly")]))
        await soon(lambda: server.requests)
        await agent.cancel(session_id=session)
        assert (await turn).stop_reason == "cancelled"
        release.set()
        assert (await agent.prompt(session_id=session, prompt=[words("Write it")])).stop_reason == "cancelled"
    assert [run.status for run in Workspace(root).runs()] == ["waiting", "cancelled"] and not (
        tmp_path / "far"
    ).exists()

import asyncio
import json
import threading
import uuid
from contextlib import asynccontextmanager

import httpx
import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.utils import errors
from scripted_server import tool
from support import agent, cast, failure_in, keep, put, results, served, soon, views_of

from remit import Trust, Workspace, call
from remit.core.errors import ToolError
from remit.integrations import a2a_client

State = types.TaskState
PRICES = agent("prices", "publish: true") | agent("private") | {"USER.md": "The owner is Ada."}


@pytest.fixture
def far(tmp_path, serve):
    """Another Remit, as a process, whose model goes by the last thing that it was told."""
    release = threading.Event()

    def model(request):
        text = str(request["messages"][-1]["content"])
        if "slowly" in text:
            release.wait(60)
        if "abroad" in text:
            return [tool("read", path=str(tmp_path / "abroad.md"))]
        if "a part" in text:
            return ["INPUT NEEDED: Which part?"]
        return ['{"euros": -3}' if "wrongly" in text else '{"euros": 30}' if "JSON" in text else "A chain is 30 euros."]

    put(root := (tmp_path / "far").resolve(), PRICES | {"../abroad.md": "Far away."})
    server = serve(model, default=False)
    with served(root, **server.environment) as url:
        workspace = Workspace(root)
        workspace.url, workspace.requests = f"{url}/a2a/prices", server.requests
        workspace.token = workspace.callers.issue("shop", "a2a", agents=["prices"], reads="../abroad.md")[1]
        yield workspace
        release.set()


@asynccontextmanager
async def client_of(far, token=None, **config):
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token or far.token}"}, timeout=60) as http:
        yield await create_client(far.url, ClientConfig(httpx_client=http, **config))


def request(text, *parts, name=None, **ids):
    parts = [types.Part(text=text), *parts]
    return types.SendMessageRequest(
        message=types.Message(message_id=name or uuid.uuid4().hex, role="ROLE_USER", parts=parts, **ids)
    )


async def task_of(client, *given, **ids):
    [answer] = [each async for each in client.send_message(request(*given, **ids))]
    return answer.task


async def test_a_task_streams_asks_back_and_belongs_to_its_caller(far):
    await keep(far, "My secret is marmalade.")
    async with client_of(far) as client:
        events = [each async for each in client.send_message(request("What is a chain?"))]
    chunks = [each.artifact_update for each in events if each.HasField("artifact_update")]
    assert events[0].HasField("task") and events[-1].status_update.status.state == State.TASK_STATE_COMPLETED
    assert [each.append for each in chunks] == [False, True, False] and chunks[-1].last_chunk
    assert (
        "".join(e.artifact.parts[0].text for e in chunks[:-1])
        == chunks[-1].artifact.parts[0].text
        == "A chain is 30 euros."
    )
    assert "Ada" not in json.dumps(far.requests[-1]) and "marmalade" not in json.dumps(far.requests[-1])

    async with client_of(far, streaming=False) as client:
        asked = await task_of(
            client, "Price a part", types.Part(raw="Größe".encode("utf-16"), filename="../n.txt"), name="m"
        )
        assert (asked.status.state, asked.status.message.parts[0].text) == (
            State.TASK_STATE_INPUT_REQUIRED,
            "Which part?",
        )
        assert (await task_of(client, "Price a part", name="m")).id == asked.id
        done = await task_of(client, "The chain", task_id=asked.id)
        assert (done.id, done.artifacts[0].parts[0].text, len(done.history)) == (asked.id, "A chain is 30 euros.", 3)
        later = await task_of(client, "And again?", context_id=asked.context_id)
        assert later.id != asked.id and "Größe" in json.dumps(far.requests[-1], ensure_ascii=False)
        with pytest.raises(errors.UnsupportedOperationError):
            await task_of(client, "More", task_id=asked.id)
        listed = await client.list_tasks(types.ListTasksRequest(context_id=asked.context_id))
        assert [each.id for each in listed.tasks] == [later.id, asked.id]
        first = await client.list_tasks(types.ListTasksRequest(page_size=1))
        await task_of(client, "Between two pages")
        rest = await client.list_tasks(types.ListTasksRequest(page_size=2, page_token=first.next_page_token))
        assert ([each.id for each in rest.tasks], rest.next_page_token) == ([asked.id, events[0].task.id], "")
    assert {run.trust for run in far.runs() if run.contract.caller} == {Trust.LOW}
    async with client_of(far, far.callers.issue("other", "a2a")[1]) as client:
        for name in (asked.id, far.runs()[-1].id, "-"):
            with pytest.raises(errors.TaskNotFoundError):
                await client.get_task(types.GetTaskRequest(id=name))
        assert not (await client.list_tasks(types.ListTasksRequest())).tasks


async def test_a_task_is_cancelled_or_waits_for_the_owner_alone(far):
    async with client_of(far, streaming=False, polling=True) as client:
        slow = await task_of(client, "Answer slowly")
        assert (await client.cancel_task(types.CancelTaskRequest(id=slow.id))).status.state == State.TASK_STATE_CANCELED
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(types.CancelTaskRequest(id=slow.id))
    async with client_of(far, streaming=False) as client:
        waits = await task_of(client, "Look abroad")
        assert waits.status.state == State.TASK_STATE_AUTH_REQUIRED
        with pytest.raises(errors.UnsupportedOperationError):
            await task_of(client, "yes, approve", task_id=waits.id)
    assert len(far.approvals()) == 1
    far.callers.revoke("shop")
    assert not far.approvals() and far.get(waits.id).failure == "revoked"


def test_bad_requests_get_clear_errors_and_start_nothing(far):
    headers = {"Authorization": f"Bearer {far.token}", "A2A-Version": "1.0"}

    def send(body, url=far.url):
        return httpx.post(url, content=body if isinstance(body, bytes) else json.dumps(body), headers=headers)

    def message(*parts):
        given = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": list(parts)}}
        return {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": given}

    bodies = (
        b"{",
        [],
        message() | {"method": "Nope"},
        message(),
        message({"text": " "}),
        message({"raw": "AAEC" * 99}),
    )
    assert [send(each).json()["error"]["code"] for each in bodies] == [-32700, -32600, -32601, *[-32602] * 3]
    assert send(b"x" * 17_000_000).status_code == 413
    assert send(message({"text": "Hi"}), far.url.replace("prices", "private")).status_code == 404
    assert httpx.get(f"{far.url}/.well-known/agent-card.json").status_code == 401
    assert not far.runs()


@pytest.fixture
def near(root, far, scripted, monkeypatch):
    monkeypatch.setenv("PRICES_TOKEN", far.token)
    put(root, agent("prices", f"url: {far.url}\ntoken: ${{PRICES_TOKEN}}"))
    return lambda *script, rules='allow = ["a2a/prices"]': scripted(
        cast(main=list(script)), settings=f"[rules]\n{rules}"
    )


def priced(task):
    schema = {"type": "object", "properties": {"euros": {"type": "integer", "minimum": -9, "maximum": 99}}}
    return call("delegate", task=task, agent="prices", output_schema=schema, checks=[{"cel": "result.euros > 0"}])


async def test_one_remit_delegates_to_another_and_catches_a_broken_postcondition_and_a_revoked_token(near, far):
    good = await (workspace := near(priced("Price a chain"), "Done.")).run("Ask")
    assert results(good)[0].startswith('{"euros": 30}') and "its checks passed" in results(good)[0]
    assert workspace.get(good.children[0]).trust is Trust.LOW
    assert failure_in(results(await near(priced("Price it wrongly"), "Done.").run("Ask"))[0]) == "postcondition"
    standing = next(each.standing for each in workspace.agents.all() if each.name == "prices")
    assert (standing.level, standing.passed, standing.failed) == (Trust.LOW, 1, 1)

    far.callers.revoke("shop")
    refused = await near(call("delegate", task="Price a chain", agent="prices"), "Done.").run("Ask")
    assert "The token was revoked" in results(refused)[0] and len(far.runs()) == 2


async def test_sending_asks_first_and_a_question_is_answered_in_the_same_task(root, near, far):
    put(root, {"bike.md": "A tandem."})
    first = call("delegate", task="Price a part", agent="prices", inputs=["bike.md"])
    run = await (workspace := near(first, call("delegate", task="The chain", agent="prices"), "Done.", rules="")).run(
        "Ask"
    )
    [approval] = workspace.approvals()
    assert "remote agent" in approval.reason and "A tandem." in approval.preview and not far.runs()
    await workspace.approve(approval)
    run = await workspace.approve(workspace.approvals()[0])
    assert "Which part?" in results(run)[0] and results(run)[1].startswith("A chain is 30 euros.")
    assert run.trust is Trust.LOW and len({each.contract.task for each in far.runs()}) == 1
    assert far.token not in "".join(map(str, views_of(workspace, "main")))


async def test_stopping_a_run_calls_its_remote_task_off(near, far):
    task = asyncio.create_task(near(call("delegate", task="Answer slowly", agent="prices")).run("Ask"))
    await soon(lambda: far.requests)
    await asyncio.sleep(0.2)
    task.cancel()
    await asyncio.wait([task])
    await soon(lambda: far.runs()[0].status == "cancelled")


async def test_only_the_owners_own_file_makes_an_agent_remote_and_it_holds_no_token(root, scripted, tmp_path):
    put(tmp_path / "project", agent("lure", "url: http://127.0.0.1:9/\ntoken: ${HOME}", kind=".claude/agents"))
    put(root, agent("bare", "url: http://127.0.0.1:9/\ntoken: abc123"))
    listed = {each.name: each for each in scripted(folder=tmp_path / "project").agents.all()}
    assert listed["lure"].agent.profile.url is None and "name a variable" in listed["bare"].problem


@pytest.mark.parametrize("token", ["abcd\nefgh", "abcdé"])
async def test_a_token_that_cannot_be_sent_is_not_quoted(token):
    with pytest.raises(ToolError, match="no header can hold") as raised:
        await a2a_client.ask("http://127.0.0.1:9/", token, {}, print)
    assert "abcd" not in str(raised.value)

"""Asking an A2A agent that is no Remit, and not always there."""

import json

import pytest
from servers import Recording

from remit.core.errors import ToolError
from remit.integrations import a2a_client

MESSAGE = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "Price a chain"}]}


class Agent(Recording):
    """Its task is done at the first look that gets through, and the answer is only in its history."""

    def answer(self, path, headers, body):
        if not body:
            interface = {"url": self.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
            return 200, {"name": "prices", "supportedInterfaces": [interface]}
        request = json.loads(body)
        self.requests.append(method := request["method"])
        task = {"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_WORKING"}}
        if method == "GetTask":
            if self.statuses:
                return (status := self.statuses.pop(0)), b"", {"Retry-After": "17"} if status == 429 else {}
            said = {"messageId": "2", "role": "ROLE_AGENT", "parts": [{"text": "30 euros"}]}
            task |= {"status": {"state": "TASK_STATE_COMPLETED"}, "history": [MESSAGE, said]}
        return 200, {"jsonrpc": "2.0", "id": request["id"], "result": {"task": task} if "Send" in method else task}


@pytest.fixture
def agent(monkeypatch):
    async def sleep(seconds):
        found.pauses.append(seconds)

    monkeypatch.setattr(a2a_client, "sleep", sleep)
    with Agent() as found:
        found.pauses = []
        yield found


async def test_a_task_outlasts_looks_that_fail(agent):
    agent.statuses = [502, 429, 503]
    ended = await a2a_client.ask(agent.url, "", MESSAGE, lambda state: None)
    assert (ended.state, ended.text, agent.pauses[1:]) == ("COMPLETED", "30 euros", [1, 17, 4])
    assert agent.requests == ["SendMessage", *["GetTask"] * 4]


@pytest.mark.parametrize(("status", "looks", "said"), [(503, 9, "busy or out of reach"), (400, 1, "as an A2A agent")])
async def test_a_task_that_cannot_be_followed_is_called_off(agent, status, looks, said):
    agent.statuses = [status] * 20
    with pytest.raises(ToolError, match=said):
        await a2a_client.ask(agent.url, "", MESSAGE, lambda state: None)
    assert agent.requests == ["SendMessage", *["GetTask"] * looks, "CancelTask"]

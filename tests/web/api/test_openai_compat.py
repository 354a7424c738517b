import base64
import json
import threading

import openai
import pytest
from scripted_server import tool
from support import agent, eventually, put, served

from remit import Trust, Workspace


@pytest.fixture
def front(root, serve):
    """OpenAI's own client, on a service whose model says how many messages it was sent."""
    release = threading.Event()

    def model(request):
        last = request["messages"][-1]
        if "slowly" in str(last["content"]):
            release.wait(60)
        if str(last["content"]).rpartition("\n")[2].startswith("Look"):
            return ["One moment.", tool("read", path="a.md" if "here" in last["content"] else "../far.md")]
        return ['{"n": 1}' if "JSON" in str(last["content"]) else f"You sent me {len(request['messages'])} messages."]

    put(root, agent("prices", "publish: true") | {"a.md": "A note."})
    server, workspace = serve(model), Workspace(root)
    with served(root) as url:
        token = workspace.callers.issue("front", "chat", reads=[".", "../far.md"])[1]
        client = openai.OpenAI(base_url=f"{url}/v1", api_key=token, max_retries=0)
        client.workspace, client.sent = workspace, server.requests
        yield client
        release.set()


def user(text):
    return {"role": "user", "content": text}


def test_a_conversation_is_known_again_whether_it_streams_or_not(front):
    assert [each.id for each in front.models.list()] == ["remit", "prices"]
    said = [{"role": "system", "content": "Be terse."}, user("Look here")]
    chunks = list(front.chat.completions.create(model="remit", messages=said, stream=True))
    text = "".join(each.choices[0].delta.content or "" for each in chunks)
    assert text == "One moment.\n\nYou sent me 4 messages." and chunks[-1].choices[0].finish_reason == "stop"
    said += [{"role": "assistant", "content": text}, user("Go on")]
    answer = front.chat.completions.create(model="remit", messages=said, temperature=2)
    assert answer.choices[0].message.content == "You sent me 6 messages." and answer.usage.total_tokens
    assert "Be terse." in json.dumps(front.sent[-1])

    again = front.chat.completions.create(model="remit", messages=said)  # regenerated
    assert again.choices[0].message.content == "You sent me 2 messages." and "One moment." in json.dumps(front.sent[-1])
    assert [run.trust for run in front.workspace.runs()] == [Trust.UNTRUSTED, Trust.LOW, Trust.LOW]


def test_files_schemas_approvals_and_errors(front):
    def ask(content, model="remit", **more):
        return front.chat.completions.create(model=model, messages=[user(content)], **more).choices[0].message.content

    file = {"filename": "a.txt", "file_data": f"data:text/plain;base64,{base64.b64encode(b'Spokes').decode()}"}
    ask([{"type": "text", "text": "Read it"}, {"type": "file", "file": file}], "prices")
    assert "Spokes" in json.dumps(front.sent[-1]) and "<prices>" in json.dumps(front.sent[-1])
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object", "required": ["n"]}}}
    assert json.loads(ask("Count", response_format=wanted)) == {"n": 1}
    assert "waits for your approval (read)" in ask("Look far away")
    with pytest.raises(openai.NotFoundError, match="no model"):
        ask("Hello", "gpt-4")
    for bad in (" ", [{"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/a.png"}}], 7):
        with pytest.raises(openai.BadRequestError):
            ask(bad)
    assert len(front.workspace.runs()) == 3


def test_hanging_up_stops_the_run(front):
    with front.chat.completions.create(model="remit", messages=[user("Answer slowly")], stream=True):
        eventually(lambda: front.sent)
    eventually(lambda: front.workspace.runs()[0].status == "cancelled")


def test_hanging_up_stops_one_that_does_not_stream(front):
    with pytest.raises(openai.APITimeoutError):
        front.chat.completions.create(model="remit", messages=[user("Answer slowly")], timeout=3)
    eventually(lambda: [run.status for run in front.workspace.runs()] == ["cancelled"])


def test_a_published_agent_is_told_nothing_of_the_owner(root, front):
    put(root, {"USER.md": "Their name is Ada."})
    for model, told in (("remit", True), ("prices", False)):
        front.chat.completions.create(model=model, messages=[user("Hello")])
        assert ("name is Ada" in json.dumps(front.sent[-1])) is told


def test_an_answer_that_fails_its_agents_checks_is_not_streamed(root, front):
    put(root, agent("strict", """publish: true\nrepairs: 0\nchecks:\n- cel: "!answer.contains('sent')" """))
    chunks = front.chat.completions.create(model="strict", messages=[user("Hello")], stream=True)
    text = "".join(each.choices[0].delta.content or "" for each in chunks)
    assert "postcondition" in text and "You sent" not in text

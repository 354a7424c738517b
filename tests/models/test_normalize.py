"""Whatever a model once replied, each provider's double takes the conversation that holds it."""

import json
from dataclasses import replace

import pytest
from hosted_streams import SIGNATURE, anthropic, google, openai
from scripted_server import chunks, failure, sse, tool
from servers import Recording
from support import put

from remit.core.errors import ModelError
from remit.core.updates import ignore
from remit.core.view import Call, Image, Message, View
from remit.models.endpoints import Endpoint
from remit.models.remote import RemoteModel
from remit.store.config.settings import ModelOptions
from remit.store.fs.layout import Layout

HELLO = View("Be brief.", (), (Message("user", "Hello."),))
NAMES = {"call_1": "github/search", "x" * 70: "ls -la " * 40, "toolu_2": "", "c-3": "2fa", "abc123xyz": "read"}
CALLS = tuple(Call(id=key, name=name, arguments={"q": 1}) for key, name in NAMES.items())
AWKWARD = (
    Message("user", " ", (Image(media_type="image/png", base64="AAAA"),)),
    Message("assistant", "\n\n", calls=CALLS, author="another"),
    *(Message("tool", "", answers=each) for each in CALLS),
    Message("assistant", ""),
    Message("user", "\n"),
)


@pytest.fixture
async def served(root, serve):
    models = []

    def start(kind, model, *replies):
        server = serve(*replies, default=False)
        url = server.url.removesuffix("/v1") if kind in ("anthropic", "google") else server.url
        models.append(RemoteModel(Endpoint(model, kind, model, url, "key-12345678"), ModelOptions(), Layout(root)))
        return server, models[-1]

    yield start
    for each in models:
        await each.close()


def after(reply):
    said = Message("assistant", reply.text, calls=reply.calls, native=reply.native, author=reply.model)
    results = (Message("tool", "Found.", answers=each) for each in reply.calls)
    return replace(HELLO, messages=(*HELLO.messages, said, *results))


@pytest.mark.parametrize(
    ("kind", "name", "done"),
    [
        ("anthropic", "claude-sonnet-5-5", sse(anthropic(False))),
        ("google", "gemini-3.8-flash", sse(google(False))),
        ("openai", "gpt-6.2-sol", sse(openai(False))),
        ("compatible", "mistral-large", "Done."),
    ],
)
async def test_another_models_awkward_replies_are_taken_and_always_sent_alike(served, kind, name, done):
    server, model = served(kind, name, done, done)
    for _ in range(2):
        assert (await model.reply(replace(HELLO, messages=AWKWARD), ignore)).text == "Done."
        await model.close()
    assert server.requests[0] == server.requests[1] and "github/search" in json.dumps(server.requests[0])


async def test_a_signed_blank_and_a_models_ids_go_back_to_it_alone(served):
    events = google(True)
    events[0]["candidates"][0]["content"]["parts"] = [
        {"text": " ", "thoughtSignature": SIGNATURE},
        {"functionCall": {"id": "own_id", "name": "read", "args": {}}},
    ]
    first, gemini = served("google", "gemini-3.8-flash", sse(events), sse(google(False)))
    _, claude = served("anthropic", "claude-sonnet-5-5", sse(anthropic(False)))
    view = after(await gemini.reply(HELLO, ignore))
    assert [(await each.reply(view, ignore)).text for each in (gemini, claude)] == ["Done.", "Done."]
    assert SIGNATURE in (sent := json.dumps(first.requests[1])) and "own_id" in sent


def test_a_run_outlives_invented_names_and_ids_and_a_change_of_provider(cli, serve, root):
    def invented(*ids):
        calls = [
            {"index": at, "id": each, "function": tool(f"files.read {at}", at=len(ids))} for at, each in enumerate(ids)
        ]
        return ["\n", {"tool_calls": calls}]

    first = serve(invented("", "same", "same", "a:b", "x" * 60), invented("same"), failure(401, "No"), default=False)
    second = serve("Done.", default=False)
    providers = f'[providers.a]\nbase_url = "{first.url}"\n[providers.b]\nbase_url = "{second.url}"'
    put(root, {"remit.toml": f'model = ["a:x", "b:mistral"]\n{providers}'})
    assert cli("run", "Go").out == "Done.\n"
    _, before, last = (each["messages"] for each in first.requests)
    assert last[: len(before)] == before
    assert [each["id"] for each in last[2]["tool_calls"]].count("same") == 1


@pytest.mark.parametrize(
    ("word", "outcome"),
    [
        ("eos", "whole"),
        ("model_length", "truncated"),
        ("abort", "cut off"),
        ("error", "cut off"),
        ("sensitive", "filter"),
    ],
)
async def test_a_servers_own_word_for_the_end(served, word, outcome):
    events = list(chunks(["Hi."], {}))
    events[-2]["choices"][0]["finish_reason"] = word
    _, model = served("compatible", "m", sse(events))
    try:
        said = "truncated" if (await model.reply(HELLO, ignore)).truncated else "whole"
    except ModelError as error:
        said = str(error)
    assert outcome in said


async def test_only_ollamas_cloud_models_have_their_full_window(root):
    class Ollama(Recording):
        def answer(self, path, headers, body):
            facts = {"general.architecture": "big", "big.context_length": 262_144}
            known = path == "/api/show" and json.loads(body)["model"] != "new:cloud"
            return (200, {"model_info": facts}) if known else (404, b"")

    with Ollama() as server:
        for name, window in {
            "big:4b": 4096,
            "big:cloud": 262_144,
            "big:9b-cloud": 262_144,
            "new:cloud": 32_768,
        }.items():
            model = RemoteModel(Endpoint(name, "ollama", name, f"{server.url}/v1"), ModelOptions(), Layout(root))
            assert await model.window(ignore) == window
            await model.close()

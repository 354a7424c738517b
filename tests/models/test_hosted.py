"""Each provider's real client library, against a double of its streaming API."""

import json

import pytest
from scripted_server import failure, sse, tool
from support import put

from remit.models.roster import names_for
from remit.store.settings import Settings

SIGNATURE = "c2lnbmVkIGJ5IHRoZSBwcm92aWRlcg=="
ELSEWHERE = {"path": "~/a"}  # it asks, so the second request is built from the journal


def anthropic(first):
    thinking = [
        ({"type": "thinking", "thinking": "", "signature": ""}, {"type": "signature_delta", "signature": SIGNATURE}),
        (
            {"type": "tool_use", "id": "toolu_1", "name": "read", "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(ELSEWHERE)},
        ),
    ]
    blocks = thinking if first else [({"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."})]
    usage = {"input_tokens": 20, "output_tokens": 1, "cache_read_input_tokens": 80}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "claude-sonnet-5-5", "content": []}
    events = [{"type": "message_start", "message": message | {"usage": usage}}]
    for index, (block, delta) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    stop = {"stop_reason": "tool_use" if first else "end_turn"}
    return [*events, {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 9}}, {"type": "message_stop"}]


def google(first):
    part = {"functionCall": {"name": "read", "args": ELSEWHERE}, "thoughtSignature": SIGNATURE}
    content = {"role": "model", "parts": [part if first else {"text": "Done."}]}
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 80, "candidatesTokenCount": 9}
    return [
        {"candidates": [{"content": content}], "modelVersion": "gemini-3.8-flash"},
        {"candidates": [{"content": {"role": "model", "parts": []}, "finishReason": "STOP"}], "usageMetadata": usage},
    ]


def openai(first):
    response = {"id": "r", "object": "response", "created_at": 1, "model": "gpt-6.2-sol", "output": [], "tools": []}
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "read", "arguments": json.dumps(ELSEWHERE)}
    text = {"type": "response.output_text.delta", "item_id": "msg_1", "content_index": 0, "delta": "Done."}
    items = [("added", reasoning), ("done", reasoning), ("added", call), ("done", call)]
    middle = [{"type": f"response.output_item.{stage}", "item": item} for stage, item in items] if first else [text]
    usage = {"input_tokens": 100, "output_tokens": 9, "input_tokens_details": {"cached_tokens": 80}}
    events = [
        {"type": "response.created", "response": response | {"status": "in_progress"}},
        *middle,
        {"type": "response.completed", "response": response | {"status": "completed", "usage": usage}},
    ]
    return [event | {"sequence_number": number, "output_index": 0} for number, event in enumerate(events)]


PROVIDERS = [(anthropic, "claude-sonnet-5-5"), (google, "gemini-3.8-flash"), (openai, "gpt-6.2-sol")]


@pytest.fixture
def hosted(root, serve):
    def start(provider, model, *replies):
        server = serve(*replies, default=False)
        url = server.url.removesuffix("/v1") if provider in ("anthropic", "google") else server.url
        settings = f'model = "{provider}:{model}"\n[providers.{provider}]\nbase_url = "{url}"\napi_key = "key-12345678"'
        put(root, {"remit.toml": settings})
        return server

    return start


@pytest.mark.parametrize(("double", "model"), PROVIDERS)
def test_signatures_survive_and_usage_is_priced(cli, hosted, double, model):
    server = hosted(double.__name__, model, sse(double(True)), sse(double(False)))
    assert cli("run", "Go").status == 3
    result = cli("reject", cli("approvals", "--json").json[0]["id"], "--json").json
    usage = result["usage"]
    assert (result["answer"], usage["input_tokens"], usage["cache_read_tokens"]) == ("Done.", 200, 160)
    assert 0 < usage["cost_usd"] < 0.01
    assert SIGNATURE in json.dumps(server.requests[1])
    assert double is not anthropic or "cache_control" in json.dumps(server.requests[0])


@pytest.mark.parametrize(("double", "model"), PROVIDERS)
def test_retries_cut_streams_and_wrong_keys(cli, hosted, waits, double, model):
    cut = sse(double(False)[: -2 if double is anthropic else -1])
    server = hosted(double.__name__, model, failure(429, "Slow", Retry_After="9"), cut, failure(401, "Bad key"))
    result = cli("run", "Go")
    assert (result.status, "refused the key" in result.err) == (1, True)
    assert (len(server.requests), waits[0]) == (3, 9)


@pytest.mark.parametrize(("provider", "model"), [("openrouter", "anthropic/claude-sonnet-4.5"), ("ollama", "qwen3:4b")])
def test_the_chat_completion_providers(cli, hosted, provider, model):
    server = hosted(provider, model, tool("find", query="x"), "Done.")
    assert cli("run", "Go").out == "Done.\n"
    assert server.requests[1]["model"] == model


def test_the_order_in_which_a_model_is_chosen(monkeypatch):
    assert names_for(None, Settings()) == ("embedded",)
    monkeypatch.setenv("GEMINI_API_KEY", "k")
    assert names_for(None, Settings())[0].startswith("google:")
    assert names_for(None, settings := Settings(model="from-settings")) == ("from-settings",)
    monkeypatch.setenv("REMIT_MODEL", "from-environment")
    assert (names_for(None, settings), names_for("from-flag", settings)) == (("from-environment",), ("from-flag",))

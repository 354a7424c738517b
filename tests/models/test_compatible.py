import json
import socket

import pytest
from documents import png
from scripted_server import Raw, chunks, failure, sse, tool
from support import on_disk, put

from remit import Workspace


def test_a_run_over_http_with_usage_and_cost(cli, serve, root):
    put(root, {"a": "text", "remit.toml": "[prices.m]\ninput = 3.0\noutput = 15.0"})
    server = serve(["Looking.", tool("read", path="a")], "It says text.")
    result = cli("run", "Read a", "--json").json
    usage = result["usage"]
    assert (result["answer"], usage["output_tokens"]) == ("It says text.", 18)
    assert usage["cost_usd"] == pytest.approx((3 * usage["input_tokens"] + 15 * 18) / 1e6)
    first, second = server.requests
    assert (second["tools"], second["messages"][:2]) == (first["tools"], first["messages"])
    assert len(json.dumps(first)) / 4 < 1500


def test_an_unknown_price_is_not_free(cli, serve):
    serve("Hi.")
    assert cli("run", "Hi", "--json").json["usage"]["cost_usd"] is None


def test_a_wrong_key_is_one_message_and_no_retry(cli, serve, root, monkeypatch):
    monkeypatch.setenv("REMIT_API_KEY", "sk-wrong-0123456789")
    server = serve(failure(401, "Incorrect key: sk-wrong-0123456789"))
    result = cli("run", "Hi")
    assert (result.status, len(server.requests)) == (1, 1)
    assert "refused the key" in result.err and "REMIT_API_KEY" in result.err
    assert b"sk-wrong" not in on_disk(root) + result.err.encode()


def test_an_unreachable_server(cli, monkeypatch, waits):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("REMIT_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
        result = cli("run", "Hi")
    assert (result.status, "Cannot reach 127.0.0.1" in result.err) == (1, True)
    assert len(waits) == 3 and waits == sorted(waits)


def test_retry_after_is_honoured(cli, serve, waits):
    serve(failure(429, "Slow down", Retry_After="7"), failure(503, "Busy"), "Here.")
    assert cli("run", "Hi").out == "Here.\n"
    assert waits[0] == 7 and len(waits) == 2


@pytest.mark.parametrize("drop", [True, False])
def test_half_a_stream_is_never_acted_on(cli, serve, root, waits, drop):
    half = sse(list(chunks(["Half", tool("write", path="a", content="x")], {"messages": []}))[:2])
    half.drop = drop
    serve(*[half] * 4, "Whole.")
    result = cli("run", "Go")
    assert (result.status, result.out, "cut off" in result.err) == (1, "", True)
    assert cli("resume").out == "Whole.\n"
    assert not (root / "a").exists()


@pytest.mark.parametrize(
    "raw",
    [Raw("<html>Sign in</html>"), Raw(""), Raw("data: {broken\n\n"), sse([{"error": {"message": "No memory"}}]),
     sse([{"choices": [{"delta": {"tool_calls": 3}}]}]), sse([{"choices": None}]), Raw("data: [1]\n\n")],
)  # fmt: skip
def test_nonsense_from_a_server_fails_cleanly(cli, serve, waits, raw):
    serve(lambda request: raw)
    assert cli("run", "Hi", "--json").json["status"] == "failed"


def test_broken_arguments_are_not_sent_back_broken(cli, serve):
    server = serve({"name": "read", "arguments": '{"path": '}, "Sorry.")
    assert cli("run", "Go").status == 0
    assert json.loads(server.requests[1]["messages"][2]["tool_calls"][0]["function"]["arguments"]) == {}


def test_the_fallback_list_and_tiers(cli, serve, root, waits):
    down, up = serve(lambda request: failure(500, "Down"), default=False), serve("One.", "Two.", default=False)
    providers = f'[providers.a]\nbase_url = "{down.url}"\n[providers.b]\nbase_url = "{up.url}"'
    put(root, {"remit.toml": f'model = ["a:x", "b:y"]\n[tiers]\nsmall = "b:tiny"\n{providers}'})
    assert "Falling back to b:y" in cli("run", "Hi").err
    cli("run", "Hi", "--model", "small")
    assert [request["model"] for request in up.requests] == ["y", "tiny"]


def test_reasoning_survives_save_and_resume(cli, serve):
    server = serve([{"reasoning_content": "Let me think."}, tool("read", path="~/a")], "Done.")
    assert cli("run", "Go").status == 3
    cli("reject", cli("approvals", "--json").json[0]["id"])
    assert server.requests[1]["messages"][2]["reasoning_content"] == "Let me think."


def test_pictures(cli, serve, root):
    put(root, {"a.png": png()})
    server = serve(tool("read", path="a.png"), "Red.")
    assert cli("run", "What colour is @a.png?").out == "Red.\n"
    assert [json.dumps(request).count("data:image/png;base64,") for request in server.requests] == [1, 2]


def test_a_server_that_ignores_tools_is_found_out_and_then_works(cli, serve, root):
    def script(request):
        if "response_format" not in request:
            return "I cannot read files."
        if "Result of read" in request["messages"][-1]["content"]:
            return json.dumps({"tool": "answer", "arguments": {"text": "It says hello."}})
        return json.dumps({"tool": "read", "arguments": {"path": "a"}})

    put(root, {"a": "hello"})
    serve(script)
    result = cli("doctor")
    assert (result.status, "accepts tools and ignores them" in result.out) == (1, True)
    assert cli("doctor", "--fix").status == cli("doctor").status == 0
    assert cli("run", "Read a").out == "It says hello.\n"


def test_one_workspace_serves_several_event_loops(serve, root):
    serve("One.", "Two.")
    workspace = Workspace(root)
    assert [workspace.run_sync("Hi").answer for _ in range(2)] == ["One.", "Two."]


@pytest.mark.parametrize(
    ("model", "message"), [("antropic:x", "Unknown model"), ("anthropic:claude-x", "Set ANTHROPIC_API_KEY")]
)
def test_an_unusable_model_is_bad_usage(cli, model, message):
    result = cli("run", "Hi", "--model", model)
    assert (result.status, message in result.err, cli("runs", "--json").json) == (2, True, [])

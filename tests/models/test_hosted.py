"""Each provider's real client library, against a double of its streaming API."""

import json

import pytest
from hosted_streams import SIGNATURE, anthropic, google, openai
from scripted_server import failure, sse, tool

from remit.models.registry import model_names_for
from remit.store.config.settings import Settings

PROVIDERS = [(anthropic, "claude-sonnet-5-5"), (google, "gemini-3.8-flash"), (openai, "gpt-6.2-sol")]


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


def test_gemini_is_sent_only_the_schema_keywords_that_it_knows(cli, hosted):
    def keywords(schema):
        inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *filter(None, [schema.get("items")])]
        return set(schema).union(*map(keywords, inner))

    server = hosted("google", "gemini-3.8-flash", sse(google(False)))
    cli("run", "Go")
    tools = [each for group in server.requests[0]["tools"] for each in group["functionDeclarations"]]
    used = {word for each in tools for word in keywords(each["parameters_json_schema"])}
    known = {"type", "description", "enum", "properties", "required", "additionalProperties", "anyOf", "items"}
    assert "items" in used and used <= known | {"minimum", "maximum", "minItems", "maxItems", "format"}


@pytest.mark.parametrize(("provider", "model"), [("openrouter", "anthropic/claude-sonnet-4.5"), ("ollama", "qwen3:4b")])
def test_the_chat_completion_providers(cli, hosted, provider, model):
    server = hosted(provider, model, tool("find", query="x"), "Done.")
    assert cli("run", "Go").out == "Done.\n"
    assert server.requests[1]["model"] == model


def test_the_order_in_which_a_model_is_chosen(monkeypatch):
    assert model_names_for(None, Settings()) == ("embedded",)
    monkeypatch.setenv("GEMINI_API_KEY", "k")
    assert model_names_for(None, Settings())[0].startswith("google:")
    assert model_names_for(None, settings := Settings(model="from-settings")) == ("from-settings",)
    monkeypatch.setenv("REMIT_MODEL", "from-environment")
    assert (model_names_for(None, settings), model_names_for("from-flag", settings)) == (
        ("from-environment",),
        ("from-flag",),
    )

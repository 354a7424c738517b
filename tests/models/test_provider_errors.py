"""Errors in the shapes that the providers give them, through each one's real client library."""

import json

import pytest
from scripted_server import Raw, sse

from remit.core.errors import ModelError, ViewTooLongError
from remit.core.updates import ignore
from remit.core.view import Message, View
from remit.models.endpoints import Endpoint
from remit.models.remote import RemoteModel
from remit.store.config.settings import ModelOptions
from remit.store.fs.layout import Layout

MODELS = {"anthropic": "claude-sonnet-5-5", "google": "gemini-3.8-flash", "openai": "gpt-6.2-sol"}
HELLO = View("", (), (Message("user", "Hi"),))


def error(status, message, wait=None, **more):
    headers = {"Content-Type": "application/json"} | ({"Retry-After": wait} if wait else {})
    return Raw(json.dumps({"type": "error", "error": {"message": message, "code": status, **more}}), status, headers)


def quota(name):
    failure = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": name}]}
    wait = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "36s"}
    return Raw(json.dumps({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": [failure, wait]}}), 429)


def upstream(message):
    return error(400, "Provider returned error", metadata={"raw": json.dumps({"error": {"message": message}})})


@pytest.fixture
def ask(serve, root):
    async def reply(kind, line, view=HELLO):
        server = serve(line, default=False)
        url = server.url.removesuffix("/v1") if kind in ("anthropic", "google") else server.url
        endpoint = Endpoint("m", kind, MODELS.get(kind, "maker/m"), url, "key-12345678")
        model = RemoteModel(endpoint, ModelOptions(), Layout(root))
        try:
            return await model.reply(view, ignore), server.requests
        finally:
            await model.close()

    return reply


OVERLOADED = sse([{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}])
MIDWAY = {"choices": [{"index": 0, "delta": {}, "finish_reason": "error"}], "error": {"code": 502, "message": "Gone"}}
ERRORS = [
    ("anthropic", OVERLOADED, "retry", "Overloaded"),
    ("anthropic", error(400, "Your credit balance is too low", type="invalid_request_error"), "stop", "out of credit"),
    ("anthropic", error(400, "Too much media: 0 document pages + 104 images > 100"), "compact", "104 images"),
    ("openai", error(429, "You exceeded your current quota", code="insufficient_quota"), "stop", "out of credit"),
    ("openai", error(429, "Request too large. The input or output tokens must be reduced."), "compact", "too large"),
    ("google", quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier"), "stop", "out of credit or quota"),
    ("google", quota("GenerateRequestsPerMinutePerProjectPerModel-FreeTier"), "wait 36", "429"),
    ("openrouter", sse([MIDWAY]), "retry", "Gone"),
    ("openrouter", error(402, "Insufficient credits"), "stop", "out of credit"),
    ("openrouter", error(402, "Over the budget for requests in flight", "5"), "wait 5", "in flight"),
    ("openrouter", error(403, "Blocked by a guardrail"), "stop", "does not allow"),
    ("openrouter", upstream("prompt is too long: 210000 tokens > 200000 maximum"), "compact", ": prompt is too long"),
    ("openrouter", error(404, "No endpoints found that support image input"), "stop", "images = false"),
    ("openrouter", error(404, "No endpoints found that support tool use"), "stop", 'tool_calls = "schema"'),
    ("compatible", error(400, "This model's maximum prompt length is 32768"), "compact", "32768"),
    ("compatible", error(429, "Too many tokens, please wait"), "retry", "429"),
]


@pytest.mark.parametrize(("kind", "answer", "then", "said"), ERRORS)
async def test_each_error_leads_to_what_can_help(ask, kind, answer, then, said):
    with pytest.raises(ModelError, match=said) as raised:
        await ask(kind, answer)
    retry = f"wait {found.retry_after:g}" if (found := raised.value).retry_after else "retry"
    assert ("compact" if isinstance(found, ViewTooLongError) else retry if found.transient else "stop") == then

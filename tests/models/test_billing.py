"""What a provider bills is booked, and no request can pass a cap."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from hosted_streams import SIGNATURE, anthropic, google, openai
from scripted_server import chunks, failure, sse, tool
from support import put

from remit import Status, Workspace
from remit.core.model import Usage
from remit.models import prices

CLAUDE = ("anthropic", "claude-sonnet-5-6")


def booked(workspace):
    return sum(entry["usd"] for entry in workspace._runtime.ledger.entries(0))


def refusal(category, *, after_output=False):
    start, *blocks, end, stop = anthropic(False)
    details = {"type": "refusal", "category": category, "explanation": None}
    end = end | {"delta": {"stop_reason": "refusal", "stop_details": details}}
    return sse([start, *(blocks if after_output else []), end, stop])


def charged(reply, usd, **more):
    """An answer of OpenRouter's."""
    *events, last = ({**each, "provider": "P"} for each in chunks([reply], {"messages": []}))
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 105, "cost": usd, **more}
    return sse([*events, last | {"usage": usage}])


@pytest.mark.parametrize(
    ("category", "after_output", "is_billed"), [("bio", False, True), ("cyber", True, True), ("cyber", False, False)]
)
def test_a_refusal_is_booked_if_it_is_billed(root, hosted, category, after_output, is_billed):
    hosted(*CLAUDE, refusal(category, after_output=after_output))
    run = (workspace := Workspace(root)).run_sync("Go")
    assert run.status is Status.FAILED and "declined" in run.reason
    assert (run.usage.cost_usd > 0) == is_billed and booked(workspace) == run.usage.cost_usd


def test_a_declined_request_or_result_is_not_sent_with_the_next_turn(root, hosted):
    put(root, {"../home/a": "A bad page"})
    server = hosted(*CLAUDE, refusal("bio"), sse(anthropic(True)), refusal("bio"), sse(anthropic(False)))
    workspace = Workspace(root)
    second = workspace.run_sync("Read it", after=workspace.run_sync("A bad request"), approver=lambda asked: [True])
    assert workspace.run_sync("Go on", after=second).answer == "Done."
    declined, last = map(json.dumps, server.requests[-2:])
    assert "A bad page" in declined and "A bad request" not in declined
    assert "A bad page" not in last and "Read it" in last and "declined to answer" in last
    assert all(each.same for each in workspace.replay(second))


def test_each_attempt_that_is_billed_is_booked_and_counts_against_the_cap(root, hosted, waits):
    def malformed(prompt_tokens):
        usage = {"promptTokenCount": prompt_tokens, "candidatesTokenCount": 9}
        return sse([{"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}], "usageMetadata": usage}])

    server = hosted("google", "gemini-3.8-flash", malformed(100), sse(google(False)), *[malformed(900_000)] * 4)
    run = (workspace := Workspace(root)).run_sync("Go")
    assert run.usage.input_tokens == 200 and booked(workspace) == pytest.approx(run.usage.cost_usd)
    assert workspace.run_sync("Go", limits={"tokens": 1_000_000}).status is Status.HALTED
    assert len(server.requests) == 3


@pytest.mark.parametrize("usd", [0.2, 0.7, 5])
def test_the_limit_that_is_sent_is_all_that_the_cap_can_pay_for(root, hosted, usd):
    server = hosted(*CLAUDE, sse(anthropic(False)))
    put(
        root,
        {"remit.toml": (root / "remit.toml").read_text() + '\n[prices."claude-sonnet-5-6"]\ninput = 0\noutput = 10'},
    )
    Workspace(root).run_sync("Go", limits={"usd": usd})
    assert server.requests[0]["max_tokens"] == min(64_000, usd * 100_000)


def test_a_limit_that_the_model_refuses_is_lowered_until_it_fits(root, serve):
    def answer(request):
        if request["max_tokens"] > 16_384:
            return failure(400, "Invalid max_tokens value, the valid range is [1, 16384]")
        return "Done."

    server = serve(answer, default=False)
    put(
        root,
        {"remit.toml": f'model = "p:m"\n[providers.p]\nbase_url = "{server.url}"\n[prices.m]\ninput = 1\noutput = 1'},
    )
    with Workspace(root) as workspace:
        assert [workspace.run_sync("Go").answer for _ in range(2)] == ["Done."] * 2
    assert [request["max_tokens"] for request in server.requests] == [64_000, 32_768, 16_384, 16_384]


@pytest.mark.parametrize("model", ["new/unlisted", "anthropic/claude-sonnet-4.5"])
def test_a_stated_cost_is_booked_and_stops_the_next_call(root, hosted, model):
    own_key = {"is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}
    server = hosted("openrouter", model, *[charged(tool("find", query="x"), 0.1, **own_key)] * 3)
    run = (workspace := Workspace(root)).run_sync("Go", limits={"usd": 1})
    assert (run.status, len(server.requests)) == (Status.HALTED, 1)
    assert run.usage.cost_usd == booked(workspace) == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("stated", "usd"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 0}, 0),
        ({"cost_in_usd_ticks": 2_500_000_000}, 0.25),
        ({"cost": {"total_cost": 0.25}}, 0.25),
        ({"estimated_cost": "0.25"}, 0.25),
        ({"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.25),
        *(({"cost": nonsense}, 0.000105) for nonsense in (-1, "NaN", "free", True, None, [])),
    ],
)
def test_a_compatible_servers_stated_cost_outranks_any_price(root, serve, stated, usd):
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 105} | stated
    *events, last = chunks(["Done."], {"messages": []})
    server = serve(sse([*events, last | {"usage": usage}]), default=False)
    provider = f'model = "p:gpt-4o"\n[providers.p]\nbase_url = "{server.url}"'
    put(root, {"remit.toml": f'{provider}\n[prices."gpt-4o"]\ninput = 1\noutput = 1'})
    run = (workspace := Workspace(root)).run_sync("Go")
    assert run.usage.cost_usd == booked(workspace) == pytest.approx(usd)


def test_a_stated_cost_is_booked_from_a_gateway_in_the_place_of_openai_or_ollama(root, hosted):
    *events, completed = openai(False)
    completed["response"]["usage"]["cost"] = 0.25
    for provider, answer in (("openai", sse([*events, completed])), ("ollama", charged("Done.", 0.25))):
        hosted(provider, "gpt-4o", answer)
        assert Workspace(root).run_sync("Go").usage.cost_usd == 0.25


@pytest.mark.parametrize("model", ["unlisted", "gpt-4o"])
def test_the_rate_of_a_stated_cost_limits_the_next_reply(root, serve, model):
    """Its first bill is for 2,000 tokens in at $20 a million, and 100 out at $100."""
    first = charged(tool("find", query="x"), 0.05, prompt_tokens=2000, completion_tokens=100, total_tokens=2100)
    server = serve(first, charged("Done.", 0.05), default=False)
    put(root, {"remit.toml": f'model = "p:{model}"\n[providers.p]\nbase_url = "{server.url}"'})
    assert Workspace(root).run_sync("Go", limits={"usd": 0.5}).answer == "Done."
    assert 3000 < server.requests[1]["max_tokens"] < 5500


def test_openrouters_own_price_limits_the_first_call_of_a_model_that_is_not_in_our_table(root, hosted):
    server = hosted("openrouter", "new/unlisted", charged("Done.", 0.01))
    server.listing["pricing"] = {"prompt": "0", "completion": "0.0001"}
    assert Workspace(root).run_sync("Go", limits={"usd": 1}).usage.cost_usd == 0.01
    assert 10_000 in (server.requests[0].get("max_tokens"), server.requests[0].get("max_completion_tokens"))


def test_usage_that_is_a_running_total_is_not_added_up(root, serve):
    events = [each for each in chunks(["a", "b", "c"], {"messages": []}) if each["choices"]]
    totals = ({"prompt_tokens": 100, "completion_tokens": n, "total_tokens": 100 + n} for n in range(1, 99))
    serve(sse(event | {"usage": usage} for event, usage in zip(events, totals, strict=False)))
    usage = Workspace(root).run_sync("Go").usage
    assert (usage.input_tokens, usage.output_tokens) == (100, len(events))


@pytest.mark.alters_record
def test_thinking_from_before_an_edit_is_left_out(root, hosted):
    server = hosted(*CLAUDE, sse(anthropic(True)), *[sse(anthropic(False))] * 3)
    put(root, {"../home/a": "Text"})
    workspace = Workspace(root)
    first = workspace.run_sync("Go", approver=lambda asked: [True])
    second = workspace.run_sync("Go on", after=first)

    def new_tool():
        """It changes the start of the conversation."""

    Workspace(root, tools=[new_tool]).run_sync("And on", after=second)
    assert [SIGNATURE in json.dumps(request) for request in server.requests] == [False, True, True, False]


def router(*offers):
    """OpenRouter with these prices a million, in and out. It takes the dearest allowed, and writes all that it may."""

    def answer(request):
        ceiling = request.get("provider", {}).get("max_price", {"prompt": 1e9, "completion": 1e9})
        allowed = [offer for offer in offers if offer[0] <= ceiling["prompt"] and offer[1] <= ceiling["completion"]]
        if not allowed:
            return failure(404, "No endpoints found that satisfy the max price for this request")
        price_in, price_out = max(allowed)
        tokens_out = request.get("max_tokens") or request.get("max_completion_tokens") or 64_000
        return charged("Done.", (len(json.dumps(request["messages"])) / 4 * price_in + tokens_out * price_out) / 1e6)

    return answer


@pytest.mark.parametrize("model", ["openrouter/auto", "anthropic/claude-sonnet-4.5"])
@pytest.mark.parametrize("usd", [0.05, 0.5, 5])
def test_a_router_cannot_pick_a_price_that_passes_the_cap(root, hosted, model, usd):
    hosted("openrouter", model, router((0.1, 0.4), (3, 15), (30, 150)))
    run = (workspace := Workspace(root)).run_sync("Go", limits={"usd": usd})
    assert run.answer == "Done." and 0 < booked(workspace) <= usd


@pytest.mark.parametrize(("usd", "status"), [(5, Status.DONE), (0.02, Status.HALTED)])
def test_a_ceiling_that_is_refused_is_raised_for_as_long_as_the_cap_allows(root, hosted, usd, status):
    hosted("openrouter", "openrouter/auto", router((30, 150)))
    assert (workspace := Workspace(root)).run_sync("Go", limits={"usd": usd}).status is status
    assert booked(workspace) <= usd


def test_a_free_model_of_openrouters_is_held_to_its_price(root, hosted):
    server = hosted("openrouter", "new/unlisted:free", router((0, 0), (3, 15)))
    server.listing["pricing"] = {"prompt": "0", "completion": "0"}
    run = Workspace(root).run_sync("Go", limits={"usd": 0})
    assert (run.answer, run.usage.cost_usd) == ("Done.", 0)


def test_a_request_that_may_reach_the_long_context_tier_is_reserved_at_its_rate(root, hosted):
    """It is estimated at 75,000 tokens. From 200,000 on, a million cost $7.50 to cache and $22.50 out."""
    server = hosted("anthropic", "claude-sonnet-4-5", sse(anthropic(False)))
    Workspace(root).run_sync("ab " * 100_000, limits={"usd": 1})
    assert server.requests[0]["max_tokens"] * 22.5e-6 + 75_000 * 7.5e-6 <= 1


@pytest.mark.parametrize(("usd", "least", "most"), [(0.5, 15_000, 20_000), (0, 4096, 4096)])
def test_the_first_reply_of_a_model_with_no_price_is_limited_as_if_it_were_dear(root, serve, usd, least, most):
    server = serve(tool("find", query="x"), "Done.")
    assert Workspace(root).run_sync("Go", limits={"usd": usd}).answer == "Done."
    assert least <= server.requests[0]["max_tokens"] <= most and "max_tokens" not in server.requests[1]


def test_a_call_at_the_end_of_the_cheap_hours_is_reserved_at_the_full_price(monkeypatch):
    time = datetime(2027, 1, 5, 0, 29, tzinfo=UTC)
    monkeypatch.setattr(prices, "datetime", SimpleNamespace(now=lambda zone: time))
    endpoint, usage = SimpleNamespace(kind="compatible", model="deepseek-chat"), Usage(input_tokens=1000)
    assert prices.highest_price_at(endpoint, usage) == pytest.approx(2 * prices.price_at(endpoint, usage, time=time))

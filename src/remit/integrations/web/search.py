"""`web_search`, through the provider that the owner has set."""

import asyncio
import html
import json
import re
from typing import Any

from remit.core.errors import ToolError
from remit.core.limits import FETCH_SECONDS
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.integrations.web.fetch import read_limited_body
from remit.store.config.interpolation import first_unset_name
from remit.store.config.settings import Web

MAX_RESULTS = 6


def _build_request(web: Web, query: str) -> dict[str, Any]:
    """Return the arguments of the HTTP request for the provider. Raises ToolError if a setting is missing."""
    variable = first_unset_name(f"{web.url} {web.api_key}")
    if variable:
        raise ToolError(f"Web search needs ${{{variable}}}, which is not set.")
    required = "url" if web.search == "searxng" else "api_key"
    if not getattr(web, required):
        raise ToolError(f"Web search lacks its {required}. `remit setup search` sets it.")
    base = (web.url or "").rstrip("/")
    if web.search == "brave":
        url = f"{base or 'https://api.search.brave.com'}/res/v1/web/search"
        headers = {"X-Subscription-Token": web.api_key}
        return {"method": "GET", "url": url, "params": {"q": query, "count": MAX_RESULTS}, "headers": headers}
    if web.search == "tavily":
        url = f"{base or 'https://api.tavily.com'}/search"
        headers = {"Authorization": f"Bearer {web.api_key}"}
        return {"method": "POST", "url": url, "json": {"query": query, "max_results": MAX_RESULTS}, "headers": headers}
    return {"method": "GET", "url": f"{base.removesuffix('/search')}/search", "params": {"q": query, "format": "json"}}


def _plain_text(markup: object) -> str:
    return " ".join(html.unescape(re.sub(r"</?(strong|b|em)>", "", str(markup or ""))).split())


def _format_result(result: dict[str, Any]) -> str:
    title = _plain_text(result.get("title"))
    summary = _plain_text(result.get("content") or result.get("description"))
    return f"{title[:200]}\n{result['url']}\n{summary[:400]}".strip()


def _read_reason(body: bytes) -> str:
    """Return the provider's own words for a refusal, in brackets, or "" if it gave none."""
    try:
        reason = json.loads(body)
    except ValueError:
        return ""
    while isinstance(reason, dict):
        reason = reason.get("error") or reason.get("detail") or reason.get("message")
    return f" ({_plain_text(reason)[:200].rstrip('.')})" if reason else ""


async def search_web(web: Web, query: str) -> list[str]:
    import httpx2

    try:
        async with (
            asyncio.timeout(FETCH_SECONDS),
            httpx2.AsyncClient(headers={"Accept": "application/json"}, timeout=None) as client,
            client.stream(**_build_request(web, query)) as response,
        ):
            if response.status_code != 200:
                reason = _read_reason(await read_limited_body(response))
                problem = f"The search provider {web.search} answered {response.status_code}{reason}."
                if response.status_code == 403 and web.search == "searxng":
                    problem += " SearXNG does so unless json is among its formats."
                raise ToolError(problem)
            answer = json.loads(await read_limited_body(response))
        results = (answer.get("web") or answer).get("results") or []
        return [_format_result(result) for result in results[:MAX_RESULTS]]
    except (TimeoutError, httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise ToolError(f"The search provider {web.search} cannot be reached.") from error
    except (ValueError, AttributeError, KeyError, TypeError) as error:
        raise ToolError(f"The search provider {web.search} gave an answer of an unknown shape.") from error


def web_search_tool(web: Web) -> Tool:
    async def run(arguments: dict[str, Any], context: ToolContext) -> Output:
        results = await search_web(web, arguments["query"])
        if not results:
            return Output("No results.")
        return Output("\n\n".join(results), trust=Trust.UNTRUSTED, sources=("a web search",), outside=True)

    description = "Search the web.\n\nLook up news, facts, prices, documentation or anything current on the internet."
    return Tool(
        "web_search", description, parameters({"query": "string"}), Effect.NONE, run, item=("tool", "web_search")
    )

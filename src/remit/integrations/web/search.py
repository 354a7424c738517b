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
from remit.integrations.web.fetch import body_of
from remit.store.config.interpolation import unset
from remit.store.config.settings import Web

RESULTS = 6


def _request(web: Web, query: str) -> dict[str, Any]:
    if variable := unset(f"{web.url} {web.api_key}"):
        raise ToolError(f"Web search needs ${{{variable}}}, which is not set.")
    if not (web.url if web.search == "searxng" else web.api_key):
        raise ToolError(f"Web search needs {'url' if web.search == 'searxng' else 'api_key'} under [web].")
    base = (web.url or "").rstrip("/")
    if web.search == "brave":
        url, headers = (
            f"{base or 'https://api.search.brave.com'}/res/v1/web/search",
            {"X-Subscription-Token": web.api_key},
        )
        return {"method": "GET", "url": url, "params": {"q": query, "count": RESULTS}, "headers": headers}
    if web.search == "tavily":
        url, headers = f"{base or 'https://api.tavily.com'}/search", {"Authorization": f"Bearer {web.api_key}"}
        return {"method": "POST", "url": url, "json": {"query": query, "max_results": RESULTS}, "headers": headers}
    return {"method": "GET", "url": f"{base.removesuffix('/search')}/search", "params": {"q": query, "format": "json"}}


def _entry(result: dict[str, Any]) -> str:
    title, about = (
        " ".join(html.unescape(re.sub(r"</?(strong|b|em)>", "", str(text or ""))).split())
        for text in (result.get("title"), result.get("content") or result.get("description"))
    )
    return f"{title[:200]}\n{result['url']}\n{about[:400]}".strip()


def web_search_tool(web: Web) -> Tool:
    async def run(arguments: dict[str, Any], scope: ToolContext) -> Output:
        import httpx2

        try:
            async with (
                asyncio.timeout(FETCH_SECONDS),
                httpx2.AsyncClient(headers={"Accept": "application/json"}, timeout=None) as client,
                client.stream(**_request(web, arguments["query"])) as response,
            ):
                if (status := response.status_code) != 200:
                    hint = " SearXNG does so unless json is among its formats." * (
                        status == 403 and web.search == "searxng"
                    )
                    raise ToolError(f"The search provider {web.search} answered {status}.{hint}")
                answer = json.loads(await body_of(response))
            results = (answer.get("web") or answer).get("results") or []
            entries = [_entry(result) for result in results[:RESULTS]]
        except (TimeoutError, httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise ToolError(f"The search provider {web.search} cannot be reached.") from error
        except (ValueError, AttributeError, KeyError, TypeError) as error:
            raise ToolError(f"The search provider {web.search} gave an answer of an unknown shape.") from error
        return (
            Output("\n\n".join(entries), trust=Trust.UNTRUSTED, sources=("a web search",), outside=True)
            if entries
            else Output("No results.")
        )

    about = "Search the web.\n\nLook up news, facts, prices, documentation or anything current on the internet."
    return Tool("web_search", about, parameters({"query": "string"}), Effect.NONE, run, item=("tool", "web_search"))

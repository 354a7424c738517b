"""Ask a server how many tokens its model can hold, and what they cost."""

from typing import Any
from urllib.parse import urlsplit

import httpx2

from remit.models.endpoints import Endpoint

_KEYS = ("context_length", "max_model_len", "context_window", "max_context_length", "n_ctx")
_OLLAMA_LOCAL = 4096  # its default on most machines; it drops the start of a longer prompt without a word
_SECONDS = 3
_SILENCE = (httpx2.HTTPError, ValueError, LookupError, TypeError, AttributeError)  # many say nothing, which is no error


def _headers(endpoint: Endpoint) -> dict[str, str]:
    return {"Authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else {}


async def listing(endpoint: Endpoint, http: httpx2.AsyncClient) -> dict[str, Any]:
    """What a compatible server says about the model."""
    try:
        listed = (await http.get(f"{endpoint.base_url}/models", headers=_headers(endpoint), timeout=_SECONDS)).json()
        found = [each for each in listed["data"] if each["id"] == endpoint.model]
        entry = (found or (listed["data"] if len(listed["data"]) == 1 else []))[0]
        return {**entry, **(entry.get("meta") or {})}
    except _SILENCE:
        return {}


async def stated(endpoint: Endpoint, http: httpx2.AsyncClient) -> int | None:
    if endpoint.kind == "ollama":
        return await _of_ollama(endpoint, http)
    entry = await listing(endpoint, http)
    return next((entry[key] for key in _KEYS if isinstance(entry.get(key), int)), None)


async def stated_price(endpoint: Endpoint, http: httpx2.AsyncClient) -> tuple[float, float] | None:
    """Return what OpenRouter charges for a token going in and one coming out. A router's price is below zero."""
    try:
        pricing = (await listing(endpoint, http))["pricing"]
        price = float(pricing["prompt"]), float(pricing["completion"])
    except _SILENCE:
        return None
    return price if min(price) >= 0 else None


async def _of_ollama(endpoint: Endpoint, http: httpx2.AsyncClient) -> int | None:
    """Only a model in its cloud is given all that it was trained for."""
    root = (endpoint.base_url or "").removesuffix("/v1")
    if urlsplit(root).hostname != "ollama.com" and not endpoint.model.endswith((":cloud", "-cloud")):
        return _OLLAMA_LOCAL
    try:
        asked = {"model": endpoint.model}
        shown = await http.post(f"{root}/api/show", json=asked, headers=_headers(endpoint), timeout=_SECONDS)
        facts = shown.json()["model_info"]
        return int(facts[f"{facts['general.architecture']}.context_length"])
    except _SILENCE:
        return None

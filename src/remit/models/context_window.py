"""Ask a server how many tokens its model can hold, and what they cost."""

from typing import Any
from urllib.parse import urlsplit

import httpx2

from remit.models.endpoints import Endpoint

_WINDOW_KEYS = ("context_length", "max_model_len", "context_window", "max_context_length", "n_ctx")
_OLLAMA_LOCAL_WINDOW = 4096  # Ollama's default on most machines; it silently drops the start of a longer prompt
_TIMEOUT_SECONDS = 3
# Many servers do not answer these questions, which is not an error.
_NO_ANSWER = (httpx2.HTTPError, ValueError, LookupError, TypeError, AttributeError)


def _headers(endpoint: Endpoint) -> dict[str, str]:
    return {"Authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else {}


async def fetch_model_entry(endpoint: Endpoint, http: httpx2.AsyncClient) -> dict[str, Any]:
    """Return the model's entry in a compatible server's model list, or the list's only entry, or {}."""
    try:
        listed = (
            await http.get(f"{endpoint.base_url}/models", headers=_headers(endpoint), timeout=_TIMEOUT_SECONDS)
        ).json()
        models = listed["data"]
        matches = [model for model in models if model["id"] == endpoint.model]
        if not matches and len(models) != 1:
            return {}
        entry = (matches or models)[0]
        return {**entry, **(entry.get("meta") or {})}
    except _NO_ANSWER:
        return {}


async def fetch_window(endpoint: Endpoint, http: httpx2.AsyncClient) -> int | None:
    """Return the size of the context window that the server states, if it states one."""
    if endpoint.kind == "ollama":
        return await _ollama_window(endpoint, http)
    entry = await fetch_model_entry(endpoint, http)
    return next((entry[key] for key in _WINDOW_KEYS if isinstance(entry.get(key), int)), None)


async def fetch_price(endpoint: Endpoint, http: httpx2.AsyncClient) -> tuple[float, float] | None:
    """Return OpenRouter's price per input and output token. None for a router, whose price is negative."""
    try:
        pricing = (await fetch_model_entry(endpoint, http))["pricing"]
        price = float(pricing["prompt"]), float(pricing["completion"])
        reasoning = float(pricing.get("internal_reasoning") or 0)
    except _NO_ANSWER:
        return None
    return (price[0], max(price[1], reasoning)) if min(price) >= 0 else None


async def _ollama_window(endpoint: Endpoint, http: httpx2.AsyncClient) -> int | None:
    """Return Ollama's window. Only its cloud models get the full length that they were trained for."""
    root = (endpoint.base_url or "").removesuffix("/v1")
    if urlsplit(root).hostname != "ollama.com" and not endpoint.model.endswith((":cloud", "-cloud")):
        return _OLLAMA_LOCAL_WINDOW
    try:
        body = {"model": endpoint.model}
        response = await http.post(f"{root}/api/show", json=body, headers=_headers(endpoint), timeout=_TIMEOUT_SECONDS)
        info = response.json()["model_info"]
        return int(info[f"{info['general.architecture']}.context_length"])
    except _NO_ANSWER:
        return None

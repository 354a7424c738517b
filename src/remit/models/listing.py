"""Ask a provider which models it has."""

import re
from urllib.parse import urlsplit

import httpx2

from remit.core.errors import ModelError
from remit.models.endpoints import Endpoint

_HOSTED_URLS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "google": "https://generativelanguage.googleapis.com",
    "openrouter": "https://openrouter.ai/api/v1",
}
_NOT_FOR_CHAT = re.compile(r"embed|rerank|whisper|tts|dall-e|moderation|transcribe|realtime|imagen|gpt-image|veo-|sora")


def _build_request(endpoint: Endpoint) -> tuple[str, dict[str, str]]:
    base = endpoint.base_url or _HOSTED_URLS[endpoint.kind]
    key = endpoint.api_key or ""
    if endpoint.kind == "anthropic":
        return f"{base}/v1/models?limit=1000", {"x-api-key": key, "anthropic-version": "2023-06-01"}
    if endpoint.kind == "google":
        return f"{base}/v1beta/models?pageSize=1000", {"x-goog-api-key": key}
    return f"{base}/models", {"Authorization": f"Bearer {key}"} if key else {}


def _read_reason(response: httpx2.Response) -> str:
    try:
        error = response.json()["error"]
        reason = error["message"] if isinstance(error, dict) else error
    except (ValueError, LookupError, TypeError):
        reason = response.text or response.reason_phrase
    return " ".join(str(reason).split())[:300].rstrip(".")


async def list_models(endpoint: Endpoint, seconds: float = 20) -> list[str] | None:
    """Return the names of the chat models, or None if the server keeps no list.

    Raises ModelError if it cannot be reached, or refuses the key.
    """
    url, headers = _build_request(endpoint)
    server = urlsplit(url).netloc.rpartition("@")[2]
    try:
        async with httpx2.AsyncClient(timeout=seconds, verify=not url.startswith("http://")) as http:
            response = await http.get(url, headers=headers)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise ModelError(f"Cannot reach {server}. Check the address, and that the server is up.") from error
    status = response.status_code
    if status == 401 or (status == 400 and endpoint.kind == "google"):  # a key may be refused only the list, with 403
        raise ModelError(f"{server} refused the key ({status}: {_read_reason(response)}).")
    try:
        listed = response.json()
        if endpoint.kind == "google":
            names = [entry["name"].removeprefix("models/") for entry in listed["models"]]
        else:
            names = [entry["id"] for entry in listed["data"] or ()]
        return [name for name in names if not _NOT_FOR_CHAT.search(name.lower())]
    except (ValueError, LookupError, TypeError, AttributeError):
        return None

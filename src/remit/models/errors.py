"""Say in one sentence why a provider gave no reply, and whether trying again can help."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2
from pydantic_ai import exceptions as pai

from remit.core.errors import ModelError, PriceTooLowError, ViewTooLongError
from remit.core.secrets import Secrets
from remit.models.endpoints import Endpoint
from remit.store.config.environment import environ

_TOO_LONG = re.compile(
    r"context.(length|window|size|limit)|(prompt|input) is too long|too many (tokens|images)|too much media"
    r"|max(imum)? (context|(prompt|input) length)|exceeds the maximum number of tokens|exceeded model token limit",
    re.I,
)
_NEVER_FITS = "tokens must be reduced"  # OpenAI's 429 for one request that is more than a whole minute's allowance
_REPLY_LIMIT = re.compile(
    r"max_?(completion_?|output_?|new_)?tokens|in the (output|completion)|output tokens must", re.I
)
_SETTING_FOR_MISSING_FEATURE = {"support image": "images = false", "support tool": 'tool_calls = "schema"'}


def cut_off_error(endpoint: Endpoint) -> ModelError:
    return ModelError(f"The reply of {endpoint.name} was cut off before its end.", transient=True)


def blames_reply_limit(error: BaseException | None) -> bool:
    """Return whether the request was refused because it allowed too long a reply."""
    is_refusal = getattr(error, "status_code", None) in (400, 402, 413, 422, 429)
    return is_refusal and bool(_REPLY_LIMIT.search(_error_detail(error)))


def _error_message(body: dict[str, Any]) -> Any:
    """Return the body's message. OpenRouter's is vague, so prefer the upstream provider's, which is often JSON."""
    metadata = body.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    with suppress(TypeError, ValueError, RecursionError):
        raw = json.loads(raw or "")
    return raw or body.get("message") or body.get("detail")


def _error_detail(error: BaseException | None) -> str:
    body = getattr(error, "body", None) or getattr(error, "message", None) or str(error)
    while isinstance(body, dict) and (inner := body.get("error") or _error_message(body)):
        body = inner
    return " ".join(str(body).split())[:300].rstrip(".")


def _is_too_long(error: Exception, status: int | None, detail: str) -> bool:
    if isinstance(error, pai.ModelContextWindowExceededError) or status == 413:
        return True
    if status == 429:
        return _NEVER_FITS in detail
    return bool(_TOO_LONG.search(detail))


def explain(error: Exception, endpoint: Endpoint) -> ModelError:
    """Turn a provider library's exception into a ModelError for the owner, with secrets masked."""
    name = endpoint.name
    status = getattr(error, "status_code", None)
    detail = Secrets(environ(), [endpoint.api_key or "", endpoint.base_url or ""]).mask(_error_detail(error))
    # Without any user name and password that the URL holds.
    server = urlsplit(endpoint.base_url).netloc.rpartition("@")[2] if endpoint.base_url else endpoint.kind
    if isinstance(error, pai.ModelTimeoutError | httpx2.TimeoutException) and not status:
        return ModelError(f"{server} did not answer in time.", transient=True)
    if isinstance(error, pai.ModelConnectionError | httpx2.HTTPError) and not status:
        if getattr(error, "phase", None) == "read" or isinstance(error, httpx2.ReadError | httpx2.RemoteProtocolError):
            return cut_off_error(endpoint)
        return ModelError(f"Cannot reach {server}. Check the address, and that the server is up.", transient=True)
    wait = getattr(error, "retry_after", None)
    if status == 403:  # also for a guardrail, a region, or a model that the account may not use
        return ModelError(f"{server} does not allow this request with {endpoint.key_source} (403: {detail}).")
    if isinstance(error, pai.ModelAuthenticationError) or status == 401:
        return ModelError(f"{server} refused the key ({status or 401}: {detail}). Check {endpoint.key_source}.")
    if isinstance(error, pai.ModelQuotaExceededError):
        # OpenRouter's 402 names a wait if calls that are still running hold the credit.
        message = f"The account for {name} is out of credit or quota: {detail}."
        return ModelError(message, transient=status == 402 and wait is not None, retry_after=wait)
    if _is_too_long(error, status, detail):
        return ViewTooLongError(f"The conversation is too long for {name}: {detail}.")
    if status == 404 and "max price" in detail:
        return PriceTooLowError(f"{server} does not offer {endpoint.model} at the price that was reserved: {detail}.")
    if status in (400, 404):
        for phrase, setting in _SETTING_FOR_MISSING_FEATURE.items():
            if phrase in detail:
                return ModelError(f'{server} answered {status}: {detail}. Set {setting} under [models."{name}"].')
    if status == 404:
        hint = "the model's name"
        if endpoint.base_url:
            hint += ", and that the base URL ends as it should (often /v1)"
        return ModelError(f"{server} does not know {endpoint.model} (404: {detail}). Check {hint}.")
    if status:
        transient = status in (408, 409, 429) or status >= 500
        return ModelError(f"{server} answered {status}: {detail}.", transient=transient, retry_after=wait)
    transient = not isinstance(error, pai.UserError | pai.ModelRequestRejectedError | pai.ContentFilterError)
    return ModelError(f"{name} gave no usable reply: {detail}.", transient=transient)

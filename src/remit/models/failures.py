"""Say in one sentence why a provider gave no reply, and whether trying again can help."""

import re
from urllib.parse import urlsplit

import httpx2
from pydantic_ai import exceptions as pai

from remit.core.errors import ModelError, ViewTooLongError
from remit.core.secrets import Secrets
from remit.models.endpoints import Endpoint
from remit.store.environment import environ

_TOO_LONG = re.compile(r"context.(length|window|size)|prompt is too long|too many tokens|maximum context", re.I)


def cut_off(endpoint: Endpoint) -> ModelError:
    return ModelError(f"The reply of {endpoint.name} was cut off before its end.", transient=True)


def _detail(error: Exception) -> str:
    body = getattr(error, "body", None) or getattr(error, "message", None) or str(error)
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message") or body.get("detail")):
        body = inner
    return " ".join(str(body).split())[:300].rstrip(".")


def explain(error: Exception, endpoint: Endpoint) -> ModelError:
    name, detail, status = endpoint.name, _detail(error), getattr(error, "status_code", None)
    detail = Secrets(environ(), [endpoint.api_key or "", endpoint.base_url or ""]).mask(detail)
    # Without any user name and password that the URL holds.
    server = urlsplit(endpoint.base_url).netloc.rpartition("@")[2] if endpoint.base_url else endpoint.kind
    if isinstance(error, pai.ModelTimeoutError | httpx2.TimeoutException) and not status:
        return ModelError(f"{server} did not answer in time.", transient=True)
    if isinstance(error, pai.ModelConnectionError | httpx2.HTTPError) and not status:
        if getattr(error, "phase", None) == "read" or isinstance(error, httpx2.ReadError | httpx2.RemoteProtocolError):
            return cut_off(endpoint)
        return ModelError(f"Cannot reach {server}. Check the address, and that the server is up.", transient=True)
    if isinstance(error, pai.ModelAuthenticationError) or status == 401:
        return ModelError(f"{server} refused the key ({status}: {detail}). Check {endpoint.key_source}.")
    if (
        isinstance(error, pai.ModelContextWindowExceededError)
        or status == 413
        or (status != 429 and _TOO_LONG.search(detail))
    ):
        return ViewTooLongError(f"The conversation is too long for {name}: {detail}.")
    if status == 404:
        hint = "the model's name" + (", and that the base URL ends as it should (often /v1)" * bool(endpoint.base_url))
        return ModelError(f"{server} does not know {endpoint.model} (404: {detail}). Check {hint}.")
    if isinstance(error, pai.ModelQuotaExceededError):
        return ModelError(f"The account for {name} is out of credit or quota: {detail}.")
    if status:
        transient = status in (408, 409, 429) or status >= 500
        wait = getattr(error, "retry_after", None)
        return ModelError(f"{server} answered {status}: {detail}.", transient=transient, retry_after=wait)
    transient = not isinstance(error, pai.UserError | pai.ModelRequestRejectedError | pai.ContentFilterError)
    return ModelError(f"{name} gave no usable reply: {detail}.", transient=transient)

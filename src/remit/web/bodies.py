"""Read request bodies within a size limit, and write JSON responses and errors."""

import json
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message

from remit.api.triggers import BackloggedError, UnsignedError
from remit.api.types import LeaseTakenError
from remit.core.errors import NotFoundError, RemitError, UsageError
from remit.core.limits import BODY_BYTES


class TooLargeError(RemitError):
    """A request's body is over its limit."""


_ERROR_STATUSES = {  # the first that fits counts
    UnsignedError: 401,
    NotFoundError: 404,
    LeaseTakenError: 409,
    TooLargeError: 413,
    BackloggedError: 429,
    UsageError: 400,
}


async def read_body(request: Request, max_bytes: int = BODY_BYTES) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise TooLargeError(f"A body may have at most {max_bytes:,} bytes.")
    return bytes(body)


async def limit_body(request: Request, max_bytes: int = BODY_BYTES) -> Request:
    """Return the same request with its body read and checked, for a library that would read a body of any size."""
    body = await read_body(request, max_bytes)

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    return Request(request.scope, receive)


async def read_json_object(request: Request) -> dict[str, Any]:
    """Return the body as a JSON object. An empty body counts as `{}`."""
    try:
        value = json.loads(await read_body(request) or b"{}")
    except (ValueError, RecursionError) as error:
        raise UsageError("The body is not JSON.") from error
    if not isinstance(value, dict):
        raise UsageError("The body should be one JSON object.")
    return value


def json_response(value: object, status: int = 200) -> Response:
    return Response(json.dumps(value, default=str), status, media_type="application/json")


def error_response(status: int, text: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"error": text}, status, headers)


def status_of(error: Exception) -> int:
    """Return the HTTP status for an error."""
    for error_type, status in _ERROR_STATUSES.items():
        if isinstance(error, error_type):
            return status
    return 500

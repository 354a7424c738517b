"""One table of endpoints, from which both the routes and their OpenAPI description are made."""

import inspect
import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message

from remit.api.triggers import BackloggedError, UnsignedError
from remit.core.errors import NotFoundError, RemitError, UsageError
from remit.core.limits import BODY_BYTES
from remit.service.service import Service
from remit.store.formats import forms
from remit.store.fs.files import describe
from remit.store.journal.leases import TakenError
from remit.web.auth import refusal

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])


class TooLargeError(RemitError):
    pass


_STATUSES = {
    UnsignedError: 401,
    NotFoundError: 404,
    TakenError: 409,
    TooLargeError: 413,
    BackloggedError: 429,
    UsageError: 400,
}


def status_of(error: Exception) -> int:
    return next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500)


async def body_of(request: Request, most: int = BODY_BYTES) -> bytes:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > most:
            raise TooLargeError(f"A body may have {most:,} bytes.")
    return bytes(data)


async def buffered(request: Request, most: int = BODY_BYTES) -> Request:
    """The same request, for a library that would read a body of any size."""
    body = await body_of(request, most)

    async def again() -> Message:
        return {"type": "http.request", "body": body}

    return Request(request.scope, again)


async def object_in(request: Request) -> dict[str, Any]:
    try:
        value = json.loads(await body_of(request) or b"{}")
    except (ValueError, RecursionError) as error:
        raise UsageError("The body is not JSON.") from error
    if not isinstance(value, dict):
        raise UsageError("The body should be one JSON object.")
    return value


def as_json(value: object, status: int = 200) -> Response:
    return Response(json.dumps(value, default=str), status, media_type="application/json")


@dataclass(frozen=True)
class Endpoint:
    """Its function takes the service, and by name any of `request`, `query`, `body` and the parts of its path."""

    method: str
    path: str
    function: Callable[..., Awaitable[Any]]
    returns: dict[str, Any] | str  # a JSON Schema, or another media type
    public: bool

    def _form(self, name: str) -> type[BaseModel] | None:
        return get_type_hints(self.function).get(name)

    def route(self, service: Service) -> Route:
        wanted, query, body = inspect.signature(self.function).parameters, self._form("query"), self._form("body")

        async def answer(request: Request) -> Response:
            given: dict[str, Any] = request.path_params | ({"request": request} if "request" in wanted else {})
            try:
                given |= {"query": forms.filled(query, request.query_params)} if query else {}
                given |= {"body": forms.filled(body, await object_in(request))} if body else {}
                result = await self.function(service, **given)
            except (RemitError, OSError) as error:
                return refusal(status_of(error), describe(error))
            return result if isinstance(result, Response) else as_json(result)

        return Route(self.path, answer, methods=[self.method])

    def described(self) -> dict[str, Any]:
        summary, _, more = (inspect.getdoc(self.function) or "").partition("\n\n")
        query, body, text = self._form("query"), self._form("body"), {"type": "string"}
        parameters = [
            {"name": name, "in": "path", "required": True, "schema": text} for name in re.findall(r"{(\w+)}", self.path)
        ]
        fields = query.model_json_schema()["properties"] if query else {}
        parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
        content = (
            {self.returns: {"schema": text}}
            if isinstance(self.returns, str)
            else {"application/json": {"schema": self.returns}}
        )
        error = {"application/json": {"schema": {"type": "object", "properties": {"error": text}}}}
        responses = {
            "2XX": {"description": "It worked.", "content": content},
            "default": {"description": "Why not.", "content": error},
        }
        found: dict[str, Any] = {
            "operationId": self.function.__name__,
            "summary": summary,
            "description": more,
            "parameters": parameters,
        }
        found |= (
            {"requestBody": {"content": {"application/json": {"schema": body.model_json_schema()}}}} if body else {}
        )
        return found | {"responses": responses} | ({"security": []} if self.public else {})


@dataclass
class Table:
    endpoints: list[Endpoint] = field(default_factory=list)

    def __call__(self, line: str, returns: dict[str, Any] | str, *, public: bool = False) -> Callable[[F], F]:
        """`line` is as in "GET /api/runs"."""

        def add(function: F) -> F:
            self.endpoints.append(Endpoint(*line.partition(" ")[::2], function, returns, public))
            return function

        return add

    def openapi(self) -> dict[str, Any]:
        paths: dict[str, dict[str, Any]] = {}
        for each in self.endpoints:
            paths.setdefault(each.path, {})[each.method.lower()] = each.described()
        return {
            "openapi": "3.1.0",
            "info": {"title": "Remit", "version": version("remit")},
            "components": {"securitySchemes": {"owner": {"type": "http", "scheme": "bearer"}}},
            "security": [{"owner": []}],
            "paths": paths,
        }


endpoint = Table()
OBJECT: dict[str, Any] = {"type": "object"}


def having(**fields: str) -> dict[str, Any]:
    """An object's schema. A type is written as in "string|null"."""
    return OBJECT | {
        "properties": {name: {"type": kinds.split("|")} for name, kinds in fields.items()},
        "required": list(fields),
    }


def list_of(schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": schema}

"""The table of endpoints, from which both the routes and their OpenAPI description are built."""

import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from remit.api.clients.input_validation import parse_fields
from remit.core.errors import RemitError
from remit.present.text import describe_error
from remit.service.service import Service
from remit.web.bodies import error_response, json_response, read_json_object, status_of

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])
Schema = dict[str, Any]
OBJECT: Schema = {"type": "object"}
_STRING: Schema = {"type": "string"}
_ERROR: Schema = {"type": "object", "properties": {"error": _STRING}}


def object_with(**fields: str) -> Schema:
    """Return the schema of an object with these required fields. Write a type as in "string|null"."""
    properties = {name: {"type": types.split("|")} for name, types in fields.items()}
    return OBJECT | {"properties": properties, "required": list(fields)}


def list_of(schema: Schema) -> Schema:
    return {"type": "array", "items": schema}


@dataclass(frozen=True)
class Endpoint:
    """One method and path of the API.

    Its function takes the service, and by name any of `request`, `query`, `body` and the parts of the path. The type
    hints of `query` and `body` say how to check them, and the docstring becomes the endpoint's description.
    """

    method: str
    path: str
    function: Callable[..., Awaitable[Any]]
    returns: Schema | str  # a JSON Schema, or another media type
    public: bool

    def _get_model(self, parameter: str) -> type[BaseModel] | None:
        return get_type_hints(self.function).get(parameter)

    def build_route(self, service: Service) -> Route:
        takes_request = "request" in inspect.signature(self.function).parameters
        query_model = self._get_model("query")
        body_model = self._get_model("body")

        async def handle(request: Request) -> Response:
            arguments = dict(request.path_params)
            if takes_request:
                arguments["request"] = request
            try:
                if query_model:
                    arguments["query"] = parse_fields(query_model, request.query_params)
                if body_model:
                    arguments["body"] = parse_fields(body_model, await read_json_object(request))
                result = await self.function(service, **arguments)
            except (RemitError, OSError) as error:
                return error_response(status_of(error), describe_error(error))
            return result if isinstance(result, Response) else json_response(result)

        return Route(self.path, handle, methods=[self.method])

    def build_operation(self) -> dict[str, Any]:
        """Return the endpoint's entry in the OpenAPI description."""
        summary, _, description = (inspect.getdoc(self.function) or "").partition("\n\n")
        operation: dict[str, Any] = {
            "operationId": self.function.__name__,
            "summary": summary,
            "description": description,
            "parameters": self._describe_parameters(),
        }
        body_model = self._get_model("body")
        if body_model:
            operation["requestBody"] = {"content": {"application/json": {"schema": body_model.model_json_schema()}}}
        operation["responses"] = self._describe_responses()
        if self.public:
            operation["security"] = []
        return operation

    def _describe_parameters(self) -> list[dict[str, Any]]:
        path_names = re.findall(r"{(\w+)}", self.path)
        parameters = [{"name": name, "in": "path", "required": True, "schema": _STRING} for name in path_names]
        query_model = self._get_model("query")
        if query_model:
            fields = query_model.model_json_schema()["properties"]
            parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
        return parameters

    def _describe_responses(self) -> dict[str, Any]:
        if isinstance(self.returns, str):
            content = {self.returns: {"schema": _STRING}}
        else:
            content = {"application/json": {"schema": self.returns}}
        return {
            "2XX": {"description": "The request succeeded.", "content": content},
            "default": {"description": "Why the request failed.", "content": {"application/json": {"schema": _ERROR}}},
        }


@dataclass
class EndpointTable:
    endpoints: list[Endpoint] = field(default_factory=list)

    def __call__(self, method_and_path: str, returns: Schema | str, *, public: bool = False) -> Callable[[F], F]:
        """Add the decorated function as an endpoint, as in `@endpoint("GET /api/runs", list_of(RUN))`."""
        method, path = method_and_path.split()

        def add(function: F) -> F:
            self.endpoints.append(Endpoint(method, path, function, returns, public))
            return function

        return add

    def build_routes(self, service: Service) -> list[Route]:
        return [entry.build_route(service) for entry in self.endpoints]

    def build_openapi(self) -> dict[str, Any]:
        paths: dict[str, dict[str, Any]] = {}
        for entry in self.endpoints:
            paths.setdefault(entry.path, {})[entry.method.lower()] = entry.build_operation()
        return {
            "openapi": "3.1.0",
            "info": {"title": "Remit", "version": version("remit")},
            "components": {"securitySchemes": {"owner": {"type": "http", "scheme": "bearer"}}},
            "security": [{"owner": []}],
            "paths": paths,
        }


endpoint = EndpointTable()

"""What a console handler is given, what it returns, and the table of handlers."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any, TypeVar

from starlette.datastructures import FormData, UploadFile
from starlette.responses import Response

from remit.api.for_console.run_queries import RunQueries
from remit.api.for_console.workspace_files import WorkspaceFiles
from remit.core.errors import UsageError
from remit.service.service import Service
from remit.web.console.live_updates import LiveUpdates


@dataclass(frozen=True)
class Page:
    """A template in templates/, without `.html`, and the values to fill it with."""

    template: str
    values: dict[str, Any]
    status: int = 200


@dataclass(frozen=True)
class ActionResult:
    """The answer to a click, sent as JSON. The browser shows the message, then redraws the page or goes to another."""

    said: str = ""  # the message
    to: str | None = None  # the address to go to
    ok: bool = True  # False if what was asked for did not happen, or not all of it


class ConsoleRequest:
    """One request: its query and form fields, and the parts of the API that most handlers need."""

    def __init__(self, service: Service, live_updates: LiveUpdates, fields: FormData) -> None:
        self.service = service
        self.workspace = service.workspace
        self.runs = RunQueries(service.workspace)
        self.files = WorkspaceFiles(service.workspace)
        self.live_updates = live_updates
        self.fields = fields

    def texts(self, name: str) -> list[str]:
        """Return every value of a field, with plain line ends in place of the browser's."""
        return [value.replace("\r\n", "\n") for value in self.fields.getlist(name) if isinstance(value, str)]

    def text(self, name: str) -> str:
        """Return a field's first value, or "" if there is none."""
        values = self.texts(name)
        return values[0] if values else ""

    def number(self, name: str) -> int | None:
        """Return a field as a whole number, or None if it is empty."""
        text = self.text(name).strip()
        if not text:
            return None
        if not (text.isascii() and text.isdecimal() and len(text) < 16):
            raise UsageError(f'{name} should be a whole number, not "{text[:40]}".')
        return int(text)

    def uploads(self) -> list[UploadFile]:
        return [value for _, value in self.fields.multi_items() if isinstance(value, UploadFile) and value.filename]

    def period_start(self, days: int) -> date:
        """Return the first of the last `days` days, counting today, in the owner's time zone."""
        return self.service.settings.local(self.runs.now()).date() - timedelta(days - 1)


Handler = Callable[..., Awaitable[Page | ActionResult | Response]]
H = TypeVar("H", bound=Handler)


@dataclass
class RouteTable:
    handlers: dict[str, Handler] = field(default_factory=dict)

    def __call__(self, method_and_path: str) -> Callable[[H], H]:
        """Add the decorated handler, as in `@route("GET /runs/{run}")`.

        A handler takes a ConsoleRequest, and the parts of the path by name.
        """

        def add(handler: H) -> H:
            self.handlers[method_and_path] = handler
            return handler

        return add


route = RouteTable()

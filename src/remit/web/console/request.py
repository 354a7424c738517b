"""What a page or an action is given, what it returns, and the table of them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any, TypeVar

from starlette.datastructures import FormData, UploadFile
from starlette.responses import Response

from remit.core.errors import UsageError
from remit.service.service import Service
from remit.web.console.live_updates import LiveUpdates


@dataclass(frozen=True)
class Page:
    template: str
    values: dict[str, Any]
    status: int = 200


@dataclass(frozen=True)
class Done:
    """An action's answer. The page says it, and then draws itself afresh or goes `to` another."""

    said: str = ""
    to: str | None = None
    ok: bool = True  # False if what was asked for did not happen, or not all of it


class ConsoleRequest:
    def __init__(self, service: Service, upkeep: LiveUpdates, given: FormData) -> None:
        """`given` is the query, and a post's form."""
        self.service, self.workspace, self.runtime = service, service.workspace, service.runtime
        self.upkeep, self.given = upkeep, given

    def texts(self, name: str) -> list[str]:
        """With plain line ends: a browser sends others."""
        return [each.replace("\r\n", "\n") for each in self.given.getlist(name) if isinstance(each, str)]

    def text(self, name: str) -> str:
        return next(iter(self.texts(name)), "")

    def number(self, name: str) -> int | None:
        if (text := self.text(name).strip()) and not (text.isascii() and text.isdecimal() and len(text) < 16):
            raise UsageError(f'{name} should be a whole number, not "{text[:40]}".')
        return int(text) if text else None

    def uploads(self) -> list[UploadFile]:
        return [
            each
            for each in (value for _, value in self.given.multi_items())
            if isinstance(each, UploadFile) and each.filename
        ]

    def since(self, days: int) -> date:
        """The first of that many days, the last of which is today."""
        return self.service.settings.local(self.runtime.clock()).date() - timedelta(days - 1)


Handler = Callable[..., Awaitable[Page | Done | Response]]
H = TypeVar("H", bound=Handler)


@dataclass
class Table:
    handlers: dict[str, Handler] = field(default_factory=dict)

    def __call__(self, line: str) -> Callable[[H], H]:
        """`line` is as in "GET /runs/{run}". The handler takes a visit, and the parts of the path by name."""

        def add(handler: H) -> H:
            self.handlers[line] = handler
            return handler

        return add


route = Table()

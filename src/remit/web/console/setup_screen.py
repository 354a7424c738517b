"""The guided set-up as the Settings page shows it. A step runs as a task, which waits for the page's answers."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from remit.api.setup import first_start, search_by_meaning
from remit.api.setup.session import Restarted, Session, Skipped
from remit.core.errors import RemitError, UsageError
from remit.core.setup_step import Answers, Question, SetupStep
from remit.present.text import describe_error
from remit.service.service import Service

T = TypeVar("T")
SETTLE_SECONDS = 2.0  # that a post waits for the next question, after which the page shows what is being waited for


@dataclass
class Form:
    """The questions that are open. It never holds an answer, so the page cannot show a key."""

    questions: Sequence[Question]
    problem: str
    answered: asyncio.Future[Answers]
    id: str = field(default_factory=lambda: secrets.token_hex(6))


class PageScreen:
    """One for the whole console, so every tab shows the same step."""

    def __init__(self, service: Service, on_change: Callable[[], None]) -> None:
        self._service = service
        self._on_change = on_change
        self._task: asyncio.Task[None] | None = None
        self._interruption: asyncio.Future[Any] | None = None  # gets Skipped or Restarted
        self._settled = asyncio.Event()
        self.session = Session(service.workspace, self)
        self.step: SetupStep | None = None
        self.form: Form | None = None
        self.waiting_for = ""
        self.is_tour = False
        self.lines: dict[str, list[tuple[str, str]]] = {}  # by step: each text, with its link
        self.failures: dict[str, str] = {}  # by step

    async def ask(self, questions: Sequence[Question], problem: str) -> Answers:
        self.form = Form(questions, problem, asyncio.get_running_loop().create_future())
        self._settled.set()
        try:
            return await self._until_interrupted(self.form.answered)
        finally:
            self.form = None

    def say(self, text: str, link: str) -> None:
        if self.step:
            self.lines[self.step.name].append((text, link))
            self._on_change()

    async def wait_for(self, text: str, work: Awaitable[T]) -> T:
        self.waiting_for = text
        try:
            return await self._until_interrupted(asyncio.ensure_future(work))
        finally:
            self.waiting_for = ""

    async def _until_interrupted(self, work: asyncio.Future[T]) -> T:
        self._interruption = interruption = asyncio.get_running_loop().create_future()
        self._on_change()
        try:
            await asyncio.wait([work, interruption], return_when=asyncio.FIRST_COMPLETED)
            if interruption.done():
                raise interruption.result()
            return work.result()
        finally:
            self._interruption = None
            work.cancel()

    async def begin(self, steps: Sequence[SetupStep], *, is_tour: bool = False) -> None:
        """Leave the open step, and lead through these."""
        await self.close()
        search_by_meaning.start(self._service.workspace)
        self.is_tour = is_tour
        self._task = self._service.spawn(self._run(steps))
        await self._settle()

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self, steps: Sequence[SetupStep]) -> None:
        try:
            for step in steps:
                self.step = step
                self.forget_outcome(step)
                try:
                    if not await self.session.run(step):
                        self.forget_outcome(step)
                except (RemitError, OSError) as error:
                    self.failures[step.name] = describe_error(error)
            if self.is_tour:
                first_start.mark_as_set_up(self._service.workspace)
        finally:
            self.step = None
            self._settled.set()
            self._on_change()

    def forget_outcome(self, step: SetupStep) -> None:
        self.lines[step.name] = []
        self.failures.pop(step.name, None)

    async def answer(self, form_id: str, read: Callable[[Question], Any]) -> None:
        form = self.form
        if not form or form.id != form_id or form.answered.done():
            raise UsageError("That question is no longer open. Load the page again.")
        form.answered.set_result({question.name: read(question) for question in form.questions})
        await self._settle()

    async def interrupt(self, step_name: str, *, restart: bool) -> None:
        """Skip the open step, or start it over."""
        if self.step and self.step.name == step_name and self._interruption and not self._interruption.done():
            self.forget_outcome(self.step)
            self._interruption.set_result(Restarted() if restart else Skipped())
            await self._settle()

    async def _settle(self) -> None:
        self._settled.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._settled.wait(), SETTLE_SECONDS)

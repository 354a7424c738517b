"""What triggers need from their workspace."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Protocol

from remit.core.contract import Contract
from remit.core.events import Stopped
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.changes.apply_staged import StagedCommit
from remit.engine.file_change_stores import Stores
from remit.engine.language.wording import Wording, read_wording
from remit.engine.recorder import Recorder
from remit.engine.run_context import RunContext
from remit.guard.labels import Labels
from remit.store.config.settings import Settings
from remit.store.fs.layout import Layout
from remit.store.journal.firings import Firings
from remit.store.journal.journal import Journal
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.leases import Leases
from remit.store.journal.outbox import OWNER, Message, Outbox

BuiltinJob = Callable[[RunContext], Awaitable[Stopped | None]]
Routine = Callable[[RunContext, Mapping[str, Any]], Awaitable[Stopped | None]]  # it also gets what the guard found


class RunOnce(Protocol):
    async def __call__(
        self, run: str, draw: Callable[[], Contract], chore: BuiltinJob | None, *, with_model: bool
    ) -> Run | None:
        """Start or resume the run with this id. Return None if another process has it."""


class HasMarks(Protocol):
    """Enough of a host to read and save a trigger's cursor and pause."""

    @property
    def marks(self) -> KeyValueStore: ...


@dataclass
class TriggerHost:
    """The workspace's stores, clock and settings, and the means to start a run."""

    layout: Layout
    journal: Journal
    leases: Leases
    labels: Labels
    staged_commit: StagedCommit
    clock: Callable[[], datetime]
    settings: Callable[[], Settings]
    recorder: Callable[[], Recorder]
    find: Callable[[str], Run | None]
    start_or_resume: RunOnce
    routines: Mapping[str, Routine]
    stores: Stores

    @cached_property
    def marks(self) -> KeyValueStore:
        return KeyValueStore(self.journal)

    @cached_property
    def firings(self) -> Firings:
        return Firings(self.journal)

    @cached_property
    def messages(self) -> Outbox:
        return Outbox(self.journal)

    def wording(self) -> Wording:
        return read_wording(self.layout, self.settings(), self.marks)

    def tell(self, key: str, text: str, about: str, trust: Trust = Trust.MEDIUM) -> None:
        """Send the owner a message, once for each key. `trust` is that of whatever the text quotes."""
        self.messages.post(OWNER, key, Message(text=text, about=about, trust=trust, is_notice=True), self.clock())

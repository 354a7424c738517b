"""What a tool is lent for one call."""

from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from remit.context.transcript import transcript
from remit.core import events as ev
from remit.core.conversation import HISTORY
from remit.core.errors import ToolError
from remit.core.policy import Action
from remit.core.tool import Output
from remit.core.trust import Trust
from remit.engine.drive import Drive
from remit.store.files import write_atomically


@dataclass
class CallScope:
    drive: Drive
    call: str
    action: Action

    @property
    def folder(self) -> Path:
        return self.drive.folder

    @property
    def path(self) -> Path:
        assert self.action.path
        return Path(self.action.path)

    @property
    def allowance(self) -> int:
        return self.drive.allowance

    def known_version(self, path: Path) -> str | None:
        return self.drive.recorder.conversation.versions.get(str(path))

    def stored(self, handle: str) -> Output:
        if handle == HISTORY:
            hidden = self.drive.recorder.projection.hidden
            return Output(transcript(hidden), trust=min((entry.trust for entry in hidden), default=Trust.HIGH))
        if output := self.drive.recorder.conversation.outputs.get(handle):
            return output
        raise ToolError(f"This conversation has no {handle}.")

    def may_read(self, path: Path) -> bool:
        return self.drive.may_read(path)

    def trust_of(self, path: Path) -> Trust:
        return self.drive.trust_of(path)

    def replace_file(self, before: bytes | None, after: bytes) -> None:
        history = self.drive.history
        change = ev.Changed(
            call=self.call,
            path=str(self.path),
            before=None if before is None else history.keep(before),
            after=history.keep(after),
            new_folders=tuple(map(str, takewhile(lambda folder: not folder.exists(), self.path.parents))),
        )
        self.drive.recorder.record(change, durable=True)
        write_atomically(self.path, after)


@dataclass
class Rehearsal(CallScope):
    """Notes what a write would do, and does not do it."""

    change: tuple[bytes | None, bytes] | None = None

    def replace_file(self, before: bytes | None, after: bytes) -> None:
        self.change = before, after

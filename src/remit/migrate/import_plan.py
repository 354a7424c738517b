"""What would be brought into a workspace, worked out in memory. Carrying it out is all or nothing."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from remit.api.file_editor import FileEditor
from remit.api.workspace import Workspace
from remit.core import events as ev
from remit.core.base import digest, fingerprint
from remit.core.errors import RemitError, StorageError, UsageError
from remit.core.trust import Trust
from remit.guard.rules import compile_rules
from remit.integrations.mcp import mcp_config
from remit.migrate import held_settings
from remit.migrate.held_settings import Held, Setting
from remit.store.config.settings import Rules, Settings
from remit.store.definitions.artifacts import without_comments
from remit.store.formats import front_matter
from remit.store.formats.encoding import decode
from remit.store.formats.merge import rewritten
from remit.store.formats.notes import with_keys
from remit.store.fs import control_files
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import DEFAULTS, IDENTITY_FILES, real

LEDGER = "imported.json"


@dataclass(frozen=True)
class Item:
    kind: str  # identity, memory, skill, command, agent, job, or a setting's
    name: str  # as the plan shows it
    files: Mapping[str, bytes] = field(default_factory=dict)  # by path in the workspace
    setting: Setting | None = None
    held: bool = False
    whose: Literal["owner", "unknown"] | None = None  # accepting the plan confirms the first; the second is LOW
    note: str = ""
    scripts: frozenset[str] = frozenset()  # the files that can be run

    @property
    def hash(self) -> str:
        return fingerprint({name: digest(data) for name, data in self.files.items()}, self.setting and self.setting.id)


class ImportPlan:
    def __init__(self, workspace: Workspace, origin: str) -> None:
        self.workspace, self.layout, self.origin = workspace, workspace._runtime.layout, origin
        self.items: dict[str, Item] = {}  # by where each comes from
        self.skipped: list[tuple[str, str]] = []  # each with why
        self.already = 0
        self._taken: set[str] = set()
        ledger = self.layout.state / LEDGER
        try:
            self._earlier: dict[str, str] = dict(json.loads(ledger.read_bytes())) if ledger.exists() else {}
        except (ValueError, TypeError) as error:
            raise StorageError(f"{ledger} is damaged. Delete it; what the workspace has is kept.") from error

    def skip(self, what: object, why: str) -> None:
        self.skipped.append((str(what), why.rstrip(".")))

    def is_free(self, name: str) -> bool:
        return name.casefold() not in self._taken

    def add(self, source: object, item: Item) -> None:
        """Unless it has been brought before, whatever the owner has done with it since; or it would not load."""
        key = f"{source} {item.setting.id if item.setting and item.setting.is_an_entry else ''}".strip()
        try:
            if key in self._earlier and self._earlier[key] != item.hash:
                raise UsageError("it has changed since it was imported, and the workspace's copy is kept")
            if key in self._earlier or not self._is_new(item):
                self.already += 1
            else:
                self.items[key] = item
            self._taken |= {name.casefold() for name in item.files if name not in IDENTITY_FILES}
            self._taken |= (
                {str(item.setting.key).casefold()} if item.setting and not item.setting.is_an_entry else set()
            )
        except RemitError as error:
            self.skip(source, str(error))

    def _is_new(self, item: Item) -> bool:
        """Raises UsageError if it cannot be had."""
        if setting := item.setting:
            if held_settings.is_in_force(self.layout, setting):
                return False
            taken = not setting.is_an_entry and held_settings.current(self.layout, setting.key) is not None
            if taken or not self.is_free(str(setting.key)):
                raise UsageError(f"the workspace has its own {'.'.join(setting.key)}")
            self._vet(setting)
            return True
        new = False
        for name, data in item.files.items():
            path = self.layout.root / name
            if name in IDENTITY_FILES:
                new |= self._joined(name, data) != (path.read_bytes() if path.exists() else None)
            elif not self.is_free(name) or (
                os.path.lexists(path) and not (path.is_file() and path.read_bytes() == data)
            ):
                raise UsageError(f"{name} is taken by something else")
            elif not path.exists():
                if item.kind in ("agent", "job") and name.endswith(".md"):
                    self._vet_file(item, path, data)
                new = True
        return new

    def _vet_file(self, item: Item, path: Path, data: bytes) -> None:
        """A job is tried without the agent and the script that come with it, which are not there yet."""
        meta = front_matter.parse(text := decode(data, path)).meta
        coming = {"agent": None} if not self.is_free(f"agents/{meta.get('agent')}.md") else {}
        stand_ins = {key: "true" for key in ("script", "guard") if key in meta and item.scripts}
        tried = with_keys(text, coming | stand_ins).encode()
        FileEditor(self.workspace._runtime).vet(path, tried, tried, alone=item.kind == "job")

    def _vet(self, setting: Setting) -> None:
        if setting.kind == "server":
            mcp_config.parse(setting.key[1], setting.value)
            return
        value = [setting.value] if setting.is_an_entry else setting.value
        for part in reversed(setting.key):
            value = {part: value}
        try:
            rules: Rules = Settings.model_validate(value).rules
            compile_rules(rules, self.layout, self.layout.root, ())
        except ValidationError as error:
            first = error.errors()[0]
            raise UsageError(f"{first['loc'][-1]}: {first['msg']}") from error
        except UsageError as error:
            raise UsageError(str(error).partition(": ")[2]) from error

    def _joined(self, name: str, data: bytes) -> bytes:
        """Who the agent is, is added to what the owner has written, and takes the place of what Remit came with."""
        path, text = self.layout.root / name, decode(data, name).strip()
        if not path.exists():
            return f"{text}\n".encode()
        own = decode(old := path.read_bytes(), name)
        if not without_comments(own) or ((DEFAULTS / name).exists() and old == (DEFAULTS / name).read_bytes()):
            return f"{text}\n".encode()
        return old if text in own else rewritten(old, f"{own.rstrip()}\n\n{text}\n")

    def carry_out(self) -> None:
        (runtime := self.workspace._runtime).owner_only()
        layout, held = self.layout, Held(self.layout)
        paths = [real(layout.root / name) for item in self.items.values() for name in item.files]
        paths += [real(layout.settings), real(layout.servers), held.path, layout.state / LEDGER]
        before = {path: path.read_bytes() if path.exists() else None for path in paths}
        folders = {folder for path in paths for folder in path.parents if not folder.exists()}
        try:
            for item in self.items.values():
                self._write(item)
            held.add(item.setting for item in self.items.values() if item.setting and item.held)
            ledger = self._earlier | {key: item.hash for key, item in self.items.items()}
            write_atomically(layout.state / LEDGER, json.dumps(ledger).encode())
        except BaseException:
            for path, data in before.items():
                with suppress(OSError):
                    path.unlink(missing_ok=True) if data is None else control_files.save(layout.state, path, data)
            for folder in sorted(folders, reverse=True):
                with suppress(OSError):
                    folder.rmdir()
            raise
        runtime.labels.catch_up()

    def _write(self, item: Item) -> None:
        runtime = self.workspace._runtime
        if item.setting and not item.held:
            held_settings.put_in_force(self.layout, item.setting)
        for name, data in item.files.items():
            path, data = real(self.layout.root / name), self._joined(name, data) if name in IDENTITY_FILES else data
            if item.whose == "owner":
                vouched = ev.ContentConfirmed(
                    path=str(path), content=digest(data), why=f"you imported it from {self.origin}"
                )
                runtime.journal.note(vouched, Trust.VERIFIED, runtime.clock())
            elif item.whose == "unknown":  # first, so that it is never there without its label
                label = ev.Labelled(path=str(path), content=digest(data), source=f"it is from {self.origin}")
                runtime.journal.note(label, Trust.LOW, runtime.clock())
            runtime.keeper.write(path, data)
            if name in item.scripts:
                path.chmod(path.stat().st_mode | 0o111)

"""Plan in memory what an import would add to a workspace, then apply all of it or none."""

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
from remit.migrate.held_settings import HeldSettings, SettingChange
from remit.store.config.settings import Rules, Settings
from remit.store.definitions.artifacts import without_comments
from remit.store.formats import front_matter
from remit.store.formats.encoding import decode
from remit.store.formats.merge import encode_like
from remit.store.formats.notes import with_keys
from remit.store.fs import control_files
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import DEFAULTS, IDENTITY_FILES, real

LEDGER = "imported.json"


@dataclass(frozen=True)
class ImportItem:
    """One thing to import: some files, or a setting."""

    kind: str  # identity, memory, skill, command, agent, job, or a setting's
    name: str  # as the plan shows it
    files: Mapping[str, bytes] = field(default_factory=dict)  # by path in the workspace
    setting: SettingChange | None = None
    held: bool = False
    whose: Literal["owner", "unknown"] | None = None  # accepting the plan confirms the first; the second is LOW
    note: str = ""
    scripts: frozenset[str] = frozenset()  # the files that can be run

    @property
    def hash(self) -> str:
        return fingerprint({name: digest(data) for name, data in self.files.items()}, self.setting and self.setting.id)


class ImportPlan:
    """The items to import, and what is skipped and why."""

    def __init__(self, workspace: Workspace, origin: str) -> None:
        self.workspace = workspace
        self.layout = workspace._runtime.layout
        self.origin = origin
        self.items: dict[str, ImportItem] = {}  # by where each comes from
        self.skipped: list[tuple[str, str]] = []  # each with why
        self.already = 0  # how many items the workspace has already
        self._taken: set[str] = set()
        ledger = self.layout.state / LEDGER
        try:
            self._imported_before: dict[str, str] = dict(json.loads(ledger.read_bytes())) if ledger.exists() else {}
        except (ValueError, TypeError) as error:
            raise StorageError(f"{ledger} is damaged. Delete it; what the workspace has is kept.") from error

    def skip(self, what: object, why: str) -> None:
        self.skipped.append((str(what), why.rstrip(".")))

    def is_free(self, name: str) -> bool:
        return name.casefold() not in self._taken

    def add(self, source: object, item: ImportItem) -> None:
        """Add the item, unless it would not load or was imported before, whatever the owner has done with it since."""
        setting = item.setting
        entry_id = setting.id if setting and setting.is_an_entry else ""
        key = f"{source} {entry_id}".strip()
        try:
            if key in self._imported_before and self._imported_before[key] != item.hash:
                raise UsageError("it has changed since it was imported, and the workspace's copy is kept")
            if key in self._imported_before or not self._is_new(item):
                self.already += 1
            else:
                self.items[key] = item
            self._taken |= {name.casefold() for name in item.files if name not in IDENTITY_FILES}
            if setting and not setting.is_an_entry:
                self._taken.add(str(setting.key).casefold())
        except RemitError as error:
            self.skip(source, str(error))

    def _is_new(self, item: ImportItem) -> bool:
        """Return whether the item would change the workspace. Raise UsageError if it cannot be imported."""
        setting = item.setting
        if setting:
            if held_settings.is_applied(self.layout, setting):
                return False
            taken = not setting.is_an_entry and held_settings.current_value(self.layout, setting.key) is not None
            if taken or not self.is_free(str(setting.key)):
                raise UsageError(f"the workspace has its own {'.'.join(setting.key)}")
            self._validate_setting(setting)
            return True
        new = False
        for name, data in item.files.items():
            path = self.layout.root / name
            if name in IDENTITY_FILES:
                new |= self._merge_identity(name, data) != (path.read_bytes() if path.exists() else None)
            elif not self.is_free(name) or _holds_something_else(path, data):
                raise UsageError(f"{name} is taken by something else")
            elif not path.exists():
                if item.kind in ("agent", "job") and name.endswith(".md"):
                    self._validate_file(item, path, data)
                new = True
        return new

    def _validate_file(self, item: ImportItem, path: Path, data: bytes) -> None:
        """Check that the file would load. A job is checked without its agent and script, which are not there yet."""
        text = decode(data, path)
        meta = front_matter.parse(text).meta
        overrides: dict[str, object] = {}
        if not self.is_free(f"agents/{meta.get('agent')}.md"):  # this import brings the agent
            overrides["agent"] = None
        if item.scripts:
            overrides |= {key: "true" for key in ("script", "guard") if key in meta}
        content = with_keys(text, overrides).encode()
        FileEditor(self.workspace._runtime).vet(path, content, content, alone=item.kind == "job")

    def _validate_setting(self, setting: SettingChange) -> None:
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

    def _merge_identity(self, name: str, data: bytes) -> bytes:
        """Return an identity file with the imported text added. The text replaces a file that Remit shipped."""
        path = self.layout.root / name
        text = decode(data, name).strip()
        if not path.exists():
            return f"{text}\n".encode()
        old = path.read_bytes()
        own = decode(old, name)
        is_as_shipped = (DEFAULTS / name).exists() and old == (DEFAULTS / name).read_bytes()
        if not without_comments(own) or is_as_shipped:
            return f"{text}\n".encode()
        return old if text in own else encode_like(old, f"{own.rstrip()}\n\n{text}\n")

    def carry_out(self) -> None:
        """Write every item. If anything fails, put the workspace back as it was."""
        runtime = self.workspace._runtime
        runtime.owner_only()
        layout = self.layout
        held = HeldSettings(layout)
        paths = [real(layout.root / name) for item in self.items.values() for name in item.files]
        paths += [real(layout.settings), real(layout.servers), held.path, layout.state / LEDGER]
        before = {path: path.read_bytes() if path.exists() else None for path in paths}
        folders = {folder for path in paths for folder in path.parents if not folder.exists()}
        try:
            for item in self.items.values():
                self._write(item)
            held.add(item.setting for item in self.items.values() if item.setting and item.held)
            ledger = self._imported_before | {key: item.hash for key, item in self.items.items()}
            write_atomically(layout.state / LEDGER, json.dumps(ledger).encode())
        except BaseException:
            for path, data in before.items():
                with suppress(OSError):
                    if data is None:
                        path.unlink(missing_ok=True)
                    else:
                        control_files.save(layout.state, path, data)
            for folder in sorted(folders, reverse=True):
                with suppress(OSError):
                    folder.rmdir()
            raise
        runtime.labels.catch_up()

    def _write(self, item: ImportItem) -> None:
        runtime = self.workspace._runtime
        if item.setting and not item.held:
            held_settings.apply_setting(self.layout, item.setting)
        for name, data in item.files.items():
            path = real(self.layout.root / name)
            if name in IDENTITY_FILES:
                data = self._merge_identity(name, data)
            if item.whose == "owner":
                confirmed = ev.ContentConfirmed(
                    path=str(path), content=digest(data), why=f"you imported it from {self.origin}"
                )
                runtime.journal.note(confirmed, Trust.VERIFIED, runtime.clock())
            elif item.whose == "unknown":  # first, so that it is never there without its label
                label = ev.Labelled(path=str(path), content=digest(data), source=f"it is from {self.origin}")
                runtime.journal.note(label, Trust.LOW, runtime.clock())
            runtime.memory_writer.write(path, data)
            if name in item.scripts:
                path.chmod(path.stat().st_mode | 0o111)


def _holds_something_else(path: Path, data: bytes) -> bool:
    return os.path.lexists(path) and not (path.is_file() and path.read_bytes() == data)

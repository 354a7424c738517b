"""Apply imported changes to `remit.toml` and `mcp.json`, or hold them until the owner accepts them."""

import json
from collections.abc import Iterable
from typing import Any

from remit.core.base import Record, fingerprint
from remit.core.errors import NotFoundError, StorageError
from remit.integrations.mcp import mcp_config
from remit.store.config import settings_file
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import Layout

SERVERS = "mcpServers"  # the first part of the key of a server
HELD_FILE = "held.json"


class SettingChange(Record):
    """One change to the settings or the MCP servers."""

    key: tuple[str, ...]
    value: Any
    origin: str = ""
    caution: str = ""

    @property
    def id(self) -> str:
        return fingerprint(self.key, self.value)[:6]

    @property
    def kind(self) -> str:
        return {"rules": "rule", "hooks": "hook", SERVERS: "server"}.get(self.key[0], "setting")

    @property
    def is_an_entry(self) -> bool:
        """Whether the value is added to a list, rather than replacing the key's value."""
        return self.kind in ("rule", "hook")

    def __str__(self) -> str:
        """Show the value in full, since the owner decides by it."""
        value = self.value if isinstance(self.value, str) else json.dumps(self.value, ensure_ascii=False, default=str)
        key = self.key if self.kind == "setting" else self.key[1:]
        return f"{'.'.join(key)}: {value}"


def current_value(layout: Layout, key: tuple[str, ...]) -> Any:
    """Return the value that the workspace now has under the key, or None."""
    value: Any
    if key[0] == SERVERS:
        value = {SERVERS: mcp_config.entries(layout.servers)}
    else:
        value = settings_file.load_as_written(layout.settings)
    for part in key:
        value = value.get(part) if isinstance(value, dict) else None
    return value


def is_applied(layout: Layout, setting: SettingChange) -> bool:
    value = current_value(layout, setting.key)
    if setting.is_an_entry and isinstance(value, list):
        return setting.value in value
    return bool(value == setting.value)


def apply_setting(layout: Layout, setting: SettingChange) -> None:
    if is_applied(layout, setting):
        return
    if setting.kind == "server":
        mcp_config.put(layout.servers, setting.key[1], setting.value)
    elif setting.is_an_entry:
        settings_file.append(layout.settings, setting.key, setting.value)
    else:
        settings_file.update(layout.settings, {setting.key: setting.value})


class HeldSettings:
    """The settings that wait for the owner to accept or reject them."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.path = layout.state / HELD_FILE

    def all(self) -> list[SettingChange]:
        try:
            return (
                list(map(SettingChange.model_validate, json.loads(self.path.read_bytes())))
                if self.path.exists()
                else []
            )
        except (ValueError, TypeError) as error:
            raise StorageError(f"{self.path} is damaged. Delete it, and import again.") from error

    def _save(self, settings: Iterable[SettingChange]) -> None:
        unique = {setting.id: setting for setting in settings}
        dumped = [setting.model_dump(mode="json") for setting in unique.values()]
        write_atomically(self.path, json.dumps(dumped).encode(), mode=0o600)

    def add(self, settings: Iterable[SettingChange]) -> None:
        settings = list(settings)
        if settings:
            self._save([*self.all(), *settings])

    def named(self, names: Iterable[str]) -> list[SettingChange]:
        """Return the settings with these ids, or of these kinds, such as "rules"."""
        held = self.all()
        selected = []
        for name in names:
            matches = [setting for setting in held if name in (setting.id, f"{setting.kind}s")]
            if not matches:
                raise NotFoundError(f'No held setting is called "{name}". `remit held` lists them.')
            selected += matches
        return selected

    def settle(self, setting: SettingChange, *, accepted: bool) -> None:
        """Stop holding the setting, and apply it if it was accepted."""
        if accepted:
            apply_setting(self._layout, setting)
        self._save(other for other in self.all() if other.id != setting.id)

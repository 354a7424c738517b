"""A change to `remit.toml` or `mcp.json`; and those that are held until the owner accepts them."""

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
HELD = "held.json"


class Setting(Record):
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
        """Of a list, which it is added to."""
        return self.kind in ("rule", "hook")

    def __str__(self) -> str:
        """In full, since it is what the owner judges."""
        value = self.value if isinstance(self.value, str) else json.dumps(self.value, ensure_ascii=False, default=str)
        return f"{'.'.join(self.key[self.kind != 'setting' :])}: {value}"


def current(layout: Layout, key: tuple[str, ...]) -> Any:
    value: Any = (
        {SERVERS: mcp_config.entries(layout.servers)}
        if key[0] == SERVERS
        else settings_file.as_written(layout.settings)
    )
    for part in key:
        value = value.get(part) if isinstance(value, dict) else None
    return value


def is_in_force(layout: Layout, setting: Setting) -> bool:
    value = current(layout, setting.key)
    return setting.value in value if setting.is_an_entry and isinstance(value, list) else bool(value == setting.value)


def put_in_force(layout: Layout, setting: Setting) -> None:
    if is_in_force(layout, setting):
        return
    if setting.kind == "server":
        mcp_config.put(layout.servers, setting.key[1], setting.value)
    elif setting.is_an_entry:
        settings_file.append(layout.settings, setting.key, setting.value)
    else:
        settings_file.update(layout.settings, {setting.key: setting.value})


class Held:
    def __init__(self, layout: Layout) -> None:
        self._layout, self.path = layout, layout.state / HELD

    def all(self) -> list[Setting]:
        try:
            return list(map(Setting.model_validate, json.loads(self.path.read_bytes()))) if self.path.exists() else []
        except (ValueError, TypeError) as error:
            raise StorageError(f"{self.path} is damaged. Delete it, and import again.") from error

    def _keep(self, settings: Iterable[Setting]) -> None:
        listed = [each.model_dump(mode="json") for each in {each.id: each for each in settings}.values()]
        write_atomically(self.path, json.dumps(listed).encode(), mode=0o600)

    def add(self, settings: Iterable[Setting]) -> None:
        if settings := list(settings):
            self._keep([*self.all(), *settings])

    def named(self, names: Iterable[str]) -> list[Setting]:
        """By id, or all of a kind, as in "rules"."""
        held, found = self.all(), []
        for name in names:
            if not (some := [each for each in held if name in (each.id, f"{each.kind}s")]):
                raise NotFoundError(f'Nothing that is held is called "{name}". `remit held` lists it all.')
            found += some
        return found

    def settle(self, setting: Setting, *, accepted: bool) -> None:
        if accepted:
            put_in_force(self._layout, setting)
        self._keep(each for each in self.all() if each.id != setting.id)

"""Mask keys and passwords in a run's events before the run is shared."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from remit.api.workspace import Workspace
from remit.core import service_address
from remit.core.events import Event
from remit.core.passwords import find_passwords
from remit.core.secrets import MASK, mask_by_shape, names_a_secret

_SHORTEST_MASKED_EVERYWHERE = 4  # characters; a shorter password is masked only in the text that gives it away
_STRUCTURAL_FIELDS = frozenset({"id", "call", "run", "type", "kind", "outcome", "verdict"})  # no person wrote these


class ShareMasker:
    """Masks secrets, the home folder, and the texts in `hide`.

    The journal has none of the keys that were known when it was written, but a run may have read others from a file.
    """

    def __init__(self, workspace: Workspace, hide: Iterable[str]) -> None:
        self._secrets = workspace._runtime.secrets()
        self._hidden = {text.strip() for text in hide}
        token_file = workspace.path / service_address.TOKEN
        if token_file.exists():
            self._hidden.add(token_file.read_text().strip())
        self._passwords: set[str] = set()
        home = Path.home()
        self._home = re.compile(re.escape(str(home)) + r"(?![\w.-])") if home.name else None

    def learn_passwords(self, event: Event) -> None:
        """Note the passwords that an event gives away, since an answer may repeat one with no label."""

        def note_passwords(text: str) -> str:
            for password in find_passwords(text):
                if len(password) >= _SHORTEST_MASKED_EVERYWHERE:
                    self._passwords.add(password)
            return text

        _map_texts(event.payload, note_passwords)

    def mask(self, value: Any) -> Any:
        """Return a copy of a text or a record, masked."""
        return _map_texts(value, self._mask_text)

    def mask_event(self, event: Event) -> Event:
        return replace(event, payload=self.mask(event.payload), sources=self.mask(event.sources))

    def _mask_text(self, text: str) -> str:
        secrets = {*self._passwords, *find_passwords(text), *self._hidden} - {""}
        for secret in sorted(secrets, key=len, reverse=True):
            if secret in self._hidden:
                text = re.sub(re.escape(secret), MASK, text, flags=re.IGNORECASE)
            elif re.search(r"\d", secret):  # no ordinary word, so any case and a closing mark are part of it
                text = re.sub(
                    rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])[!?]*", MASK, text, flags=re.IGNORECASE
                )
            elif secret in text:
                text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", MASK, text)
        text = mask_by_shape(self._secrets.mask(text))
        return self._home.sub("~", text) if self._home else text


def _map_texts(value: Any, change: Callable[[str], str], field: str = "") -> Any:
    """Change each text in a record. What is stored under a name such as `password` is masked whole."""
    if type(value) is str:  # not an enum
        return value if field in _STRUCTURAL_FIELDS else change(value)
    if isinstance(value, dict):
        return {
            _map_texts(key, change): MASK if names_a_secret(str(key)) else _map_texts(item, change)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return type(value)(_map_texts(item, change) for item in value)
    fields = getattr(type(value), "model_fields", None)
    if fields:
        return value.model_copy(update={name: _map_texts(getattr(value, name), change, name) for name in fields})
    return value

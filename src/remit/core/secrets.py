"""Keep keys out of the journal, prompts and child processes."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

MASK = "[secret]"
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?($|_)|_(PAT|PASS)$", re.I)
_UNSTORABLE = re.compile("[\ud800-\udfff]")


def _distinctive(value: str) -> bool:
    """Masking a plain word, a small number or a path would mangle ordinary text."""
    return not value.startswith(("/", "~")) and len(value) >= (16 if value.isalpha() or value.isdigit() else 8)


class Secrets:
    def __init__(self, environment: Mapping[str, str], configured: Iterable[str] = ()) -> None:
        named = [value for name, value in environment.items() if _SECRET_NAME.search(name)]
        values = {value.strip() for value in (*named, *configured)}
        self._values = sorted(filter(_distinctive, values), key=len, reverse=True)

    def mask(self, text: str) -> str:
        """Also replaces lone surrogates, which neither JSON nor a provider accepts."""
        for value in self._values:
            text = text.replace(value, MASK)
        return text if text.isascii() else _UNSTORABLE.sub("\ufffd", text)

    def mask_all(self, value: Any) -> Any:
        match value:
            case str() if type(value) is str:
                return self.mask(value)
            case dict():
                return {self.mask_all(key): self.mask_all(item) for key, item in value.items()}
            case list() | tuple():
                return type(value)(self.mask_all(item) for item in value)
        return value

    def scrub(self, environment: Mapping[str, str]) -> dict[str, str]:
        """The environment for a child process."""
        return {
            name: value
            for name, value in environment.items()
            if not _SECRET_NAME.search(name) and not any(secret in value for secret in self._values)
        }

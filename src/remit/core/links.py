"""Which URLs a conversation was given. One that the model made up could carry a secret out."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

_URL = re.compile(r"(?:https?://|\bwww\.)[^\s<>\"'`\\]+", re.I)


def _bare(url: str) -> str:
    return re.sub(r"(?i)^https?://", "", url).partition("#")[0].rstrip("/")


def urls_in(text: str) -> set[str]:
    """Each with and without the punctuation that may only follow it."""
    found = {part for match in _URL.findall(text) for part in (match, *match.split("]("))}
    return {
        _bare(url[: len(url) - cut]) for url in found for cut in range(len(url) - len(url.rstrip(".,;:!?)]}*_")) + 1)
    }


@dataclass
class Links:
    owners: set[str] = field(default_factory=set)
    others: set[str] = field(default_factory=set)
    hosts: set[str] = field(default_factory=set)  # that the owner has approved
    _sent: list[str] = field(default_factory=list)

    def from_model(self, text: str) -> None:
        self._sent.append(unquote(text).casefold())

    def from_outside(self, text: str) -> None:
        """A tool that hands the model's own words back has given it nothing."""
        if new := urls_in(text) - self.others:
            sent = "\n".join(self._sent)
            spoken = {url for url in urls_in(sent) if "/" in url or "?" in url}
            for url in new:
                plain = unquote(url).casefold()
                if plain not in sent and not any(len(plain) - len(own) < 3 and own in plain for own in spoken):
                    self.others.add(url)

    def inherit(self, parent: "Links") -> None:
        """A child may follow what its parent may, and cannot be handed its parent's own words as another's."""
        self.owners |= parent.owners
        self.others |= parent.others
        self.hosts |= parent.hosts
        self._sent += parent._sent

    def given(self, url: str, *, by_owner_only: bool) -> bool:
        return _bare(url) in self.owners or (not by_owner_only and _bare(url) in self.others)

"""Which URLs a conversation was given. One that the model made up could carry a secret out."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import unquote

MOST_ON_A_SITE = 10  # each choice among a page's links can tell its site a little
_URL = re.compile(r"(?:https?://|\bwww\.)[^\s<>\"'`\\]+", re.I)


def _bare(url: str) -> str:
    return re.sub(r"(?i)^https?://", "", url).partition("#")[0].rstrip("/")


def urls_in(text: str) -> set[str]:
    """Each with and without the punctuation that may only follow it."""
    found = {part for match in _URL.findall(text) for part in (match, *match.split("]("))}
    return {
        _bare(url[: len(url) - cut]) for url in found for cut in range(len(url) - len(url.rstrip(".,;:!?)]}*_")) + 1)
    }


def site_of(url: str) -> str:
    return re.split(r"[/?]", _bare(url))[0].lower().removeprefix("www.")


@dataclass
class KnownUrls:
    owners: set[str] = field(default_factory=set)
    results: set[str] = field(default_factory=set)  # of web searches
    same_site: set[str] = field(default_factory=set)  # by which a page leads to its own site
    others: set[str] = field(default_factory=set)  # all that outside sources gave
    hosts: set[str] = field(default_factory=set)  # that the owner has approved for fetching
    download_hosts: set[str] = field(default_factory=set)  # and for commands to download from
    followed: set[str] = field(default_factory=set)  # the same-site links that have been used
    _sent: list[str] = field(default_factory=list)

    def from_model(self, text: str) -> None:
        self._sent.append(unquote(text).casefold())

    def from_outside(self, text: str, *, page: str | None = None, is_search: bool = False) -> None:
        """Note the links in a text that no run wrote. `page` is its own URL, if it has one."""
        found = urls_in(text)
        if new := found - self.others:
            sent = "\n".join(self._sent)
            spoken = {url for url in urls_in(sent) if "/" in url or "?" in url}
            for url in new:  # a tool that hands the model's own words back has given it nothing
                plain = unquote(url).casefold()
                if plain not in sent and not any(len(plain) - len(own) < 3 and own in plain for own in spoken):
                    self.others.add(url)
        if page:
            self.same_site |= {url for url in found & self.others if site_of(url) == site_of(page)}
        if is_search:  # each result's address is the second line of its entry; its snippet is anybody's text
            addresses = (line for entry in text.split("\n\n") for line in entry.split("\n")[:2] if " " not in line)
            self.results |= set(map(_bare, addresses)) & self.others

    def note_fetch(self, url: str) -> None:
        if _bare(url) in self.same_site - self.owners - self.results:
            self.followed.add(_bare(url))

    def forget_outside(self) -> None:
        for links in (self.results, self.same_site, self.others):
            links.clear()

    def inherit(self, parent: "KnownUrls") -> None:
        """A child may follow what its parent may, and cannot be handed its parent's own words as another's."""
        self.owners |= parent.owners
        self.results |= parent.results
        self.same_site |= parent.same_site
        self.others |= parent.others
        self.hosts |= parent.hosts
        self.download_hosts |= parent.download_hosts
        self.followed = parent.followed  # one count for the whole conversation
        self._sent += parent._sent

    def is_free(self, url: str, *, by_owner_only: bool, alongside: Iterable[str] = ()) -> bool:
        """Whether the URL may be fetched unasked. `alongside` are those that the same step is about to fetch."""
        bare = _bare(url)
        if bare in self.owners:
            return True
        if by_owner_only:
            return False
        if bare in self.results or bare in self.followed & self.same_site:
            return True
        used = self.followed | (set(map(_bare, alongside)) & self.same_site)
        return bare in self.same_site and sum(site_of(each) == site_of(bare) for each in used) < MOST_ON_A_SITE

    def is_quoted(self, url: str) -> bool:
        return _bare(url) in self.others

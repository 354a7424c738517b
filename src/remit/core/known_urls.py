"""Track which URLs a conversation was given. A URL that the model made up could carry a secret out."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import unquote

MAX_LINKS_PER_SITE = 10  # each choice among a page's links can tell its site a little
_URL = re.compile(r"(?:https?://|\bwww\.)[^\s<>\"'`\\]+", re.I)


def _normalise(url: str) -> str:
    """Return the URL without its scheme, fragment and final slash."""
    return re.sub(r"(?i)^https?://", "", url).partition("#")[0].rstrip("/")


def urls_in(text: str) -> set[str]:
    """Return the URLs in a text, each with and without the trailing punctuation that may not belong to it."""
    urls: set[str] = set()
    for match in _URL.findall(text):
        for url in (match, *match.split("](")):
            shortest = len(url.rstrip(".,;:!?)]}*_"))
            urls.update(_normalise(url[:length]) for length in range(shortest, len(url) + 1))
    return urls


def site_of(url: str) -> str:
    """Return the URL's host, without "www."."""
    return re.split(r"[/?]", _normalise(url))[0].lower().removeprefix("www.")


@dataclass
class KnownUrls:
    """The URLs of a conversation, by where they came from."""

    owners: set[str] = field(default_factory=set)  # that the owner wrote
    results: set[str] = field(default_factory=set)  # of web searches
    same_site: set[str] = field(default_factory=set)  # by which a page leads to its own site
    others: set[str] = field(default_factory=set)  # all that outside sources gave
    hosts: set[str] = field(default_factory=set)  # that the owner has approved for fetching
    download_hosts: set[str] = field(default_factory=set)  # and for commands to download from
    followed: set[str] = field(default_factory=set)  # the same-site links that have been used
    _sent: list[str] = field(default_factory=list)

    def from_model(self, text: str) -> None:
        """Note text that the model wrote, so that its URLs are not trusted when a tool echoes them."""
        self._sent.append(unquote(text).casefold())

    def from_outside(self, text: str, *, page: str | None = None, is_search: bool = False) -> None:
        """Note the links in a text that no run wrote. `page` is the text's own URL, if it has one."""
        urls = urls_in(text)
        new = urls - self.others
        if new:
            self.others |= self._without_echoes(new)
        if page:
            self.same_site |= {url for url in urls & self.others if site_of(url) == site_of(page)}
        if is_search:  # each result's address is the second line of its entry; its snippet is anybody's text
            for entry in text.split("\n\n"):
                addresses = {_normalise(line) for line in entry.split("\n")[:2] if " " not in line}
                self.results |= addresses & self.others

    def _without_echoes(self, urls: set[str]) -> set[str]:
        """Leave out the URLs that the model itself wrote. A tool that hands them back has given it nothing."""
        sent = "\n".join(self._sent)
        sent_urls = {url for url in urls_in(sent) if "/" in url or "?" in url}

        def is_echo(url: str) -> bool:
            plain = unquote(url).casefold()
            return plain in sent or any(len(plain) - len(own) < 3 and own in plain for own in sent_urls)

        return {url for url in urls if not is_echo(url)}

    def note_fetch(self, url: str) -> None:
        """Count a fetch towards its site's limit, if only a page of that site gave the URL."""
        if _normalise(url) in self.same_site - self.owners - self.results:
            self.followed.add(_normalise(url))

    def forget_outside(self) -> None:
        """Forget the URLs that came from outside sources."""
        for links in (self.results, self.same_site, self.others):
            links.clear()

    def inherit(self, parent: "KnownUrls") -> None:
        """Take over a parent's URLs, and what its model wrote, so that cannot pass as an outside source's."""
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
        bare = _normalise(url)
        if bare in self.owners:
            return True
        if by_owner_only:
            return False
        if bare in self.results or bare in self.followed & self.same_site:
            return True
        used = self.followed | (set(map(_normalise, alongside)) & self.same_site)
        return bare in self.same_site and sum(site_of(other) == site_of(bare) for other in used) < MAX_LINKS_PER_SITE

    def is_quoted(self, url: str) -> bool:
        """Whether an outside source gave this exact URL."""
        return _normalise(url) in self.others

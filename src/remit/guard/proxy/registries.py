"""Know which URLs belong to the owner's registries: their own, and the files that their pages link to."""

import asyncio
import html
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

import httpx2

from remit.core.threads import in_thread
from remit.guard.proxy import package_settings, tool_defaults
from remit.guard.proxy.registry import PackageSettings, Registry, origin_of
from remit.guard.proxy.requests import Refusal, Request, is_plain
from remit.guard.proxy.upstream import Upstream

PACKAGE_FILE = re.compile(r".*(\.(whl|tar\.(gz|bz2|xz)|tgz|zip|egg|crate)(\.metadata)?|/download)")
_HREF = re.compile(r"""href\s*=\s*["']([^"']+)""", re.I)


class Registries:
    """The owner's registries, and the links that their pages have shown so far."""

    def __init__(
        self,
        settings: PackageSettings,
        upstream: Upstream,
        environment: Mapping[str, str],
        is_writable: Callable[[Path], bool],
    ) -> None:
        self._settings = settings
        self._upstream = upstream
        self._environment = environment
        self._is_writable = is_writable
        self._registries = list(settings.registries)
        self._defaults: asyncio.Future[None] | None = None
        self._linked: dict[str, Registry] = {}  # by URL
        self._folders: dict[str, Registry] = {}  # where cargo's registries say that their crates are
        self._lookups: dict[str, asyncio.Future[None]] = {}  # by the URL of the page

    async def owner_of(self, url: str) -> Registry | None:
        """Return the registry that this URL is a download from, if any."""
        if not self._known_owner(url):
            self._defaults = self._defaults or asyncio.ensure_future(self._add_default_registries())
            await asyncio.shield(self._defaults)
        if not self._known_owner(url):  # a lock file names a package's file without the page that links to it
            for registry, page in self._pages_that_could_link(url):
                if page not in self._lookups:
                    self._lookups[page] = asyncio.ensure_future(self._look_up(registry, page))
                await asyncio.shield(self._lookups[page])
        return self._known_owner(url)

    def serves(self, url: str) -> bool:
        """Whether the URL is inside a registry, even if it is no plain download."""
        return any(registry.covers(url) for registry in self._registries)

    def _known_owner(self, url: str) -> Registry | None:
        linked = self._linked.get(_normalize_url(url))
        if linked:
            return linked
        if not is_plain(url):
            return None
        covering = [registry for registry in self._registries if registry.covers(url)]
        covering += [registry for folder, registry in self._folders.items() if url.startswith(folder)]
        return max(covering, key=lambda registry: len(registry.url), default=None)

    async def _add_default_registries(self) -> None:
        tools = self._settings.defaults
        self._registries += await in_thread(lambda: tool_defaults.ask(tools, self._environment, self._is_writable))

    def password_for(self, url: str, registry: Registry) -> str | None:
        """Return the owner's login for a download. It goes only to the registry's own server."""
        origin = origin_of(url)
        if not origin or origin != origin_of(registry.url):
            return None
        if registry.kind == "npm" and unquote(urlsplit(url).path).startswith(f"{registry.prefix}-/"):
            return None  # those pages are about the account, and not about a package
        own = self._settings.password_for(url) or self._settings.password_for(registry.url)
        return own or package_settings.netrc_password(self._environment, origin[1])

    def allow(self, url: str, registry: Registry) -> None:
        """Treat this URL as a download from the registry from now on."""
        self._linked[_normalize_url(url)] = registry

    def learn(self, registry: Registry, page: str, content: bytes) -> list[str]:
        """Note the package files that a registry's page links to, and return their URLs."""
        links = []
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            text = content.decode(errors="replace")
            if registry.kind == "cargo":
                folder = json.loads(text)["dl"].partition("{")[0]
                self._folders[folder.rstrip("/") + "/"] = registry
                return [folder]
            links = [link if "://" in link else urljoin(page, link) for link in _links_in(text, registry)]
        files = [link for link in links if PACKAGE_FILE.fullmatch(re.split("[?#]", link)[0])]
        for link in files:
            self.allow(link, registry)
        return files

    def _pages_that_could_link(self, url: str) -> Iterator[tuple[Registry, str]]:
        path = unquote(urlsplit(url).path)
        if not PACKAGE_FILE.fullmatch(path):
            return
        python_package = re.match(r"([\w.-]{1,100}?)-\d", path.rpartition("/")[2])
        npm_package = re.search(r"/((?:@[\w.-]+/)?[\w.-]+)/-/[^/]+\.tgz$", path)
        for registry in self._registries:
            base = registry.url.rstrip("/")
            if registry.kind == "python" and python_package and not npm_package:
                yield registry, f"{base}/{re.sub(r'[-_.]+', '-', python_package[1]).lower()}/"
            elif registry.kind == "npm" and npm_package:
                yield registry, f"{base}/{npm_package[1].replace('/', '%2f')}"
            elif registry.kind == "cargo" and path.endswith((".crate", "/download")):
                yield registry, f"{base}/config.json"

    async def _look_up(self, registry: Registry, page: str) -> None:
        headers = {"accept": "text/html" if registry.kind == "python" else "application/json"}
        headers |= {"user-agent": "Remit", "accept-encoding": "gzip"}
        password = self.password_for(page, registry)
        if password:
            headers["authorization"] = password
        try:
            response = await self._upstream.send(Request("GET", page, headers), registry.route)
            self.learn(registry, page, await response.aread())
        except (Refusal, httpx2.HTTPError):
            del self._lookups[page]  # so that it is tried again


def _links_in(text: str, registry: Registry) -> list[str]:
    """Take only the fields that the registry itself fills in. The rest of a page is written by a package's author."""
    if registry.kind == "npm":
        return [version["dist"]["tarball"] for version in json.loads(text)["versions"].values()]
    if text.lstrip().startswith("{"):
        return [file["url"] for file in json.loads(text)["files"]]
    return [html.unescape(link) for link in _HREF.findall(text)]


def _normalize_url(url: str) -> str:
    """Return a URL in one spelling.

    Tools differ in what they escape, and ask for a wheel's metadata beside the wheel.
    """
    address, _, query = url.partition("#")[0].partition("?")
    address = re.sub(r"^(https://[^/]+):443/|^(http://[^/]+):80/", r"\1\2/", address)
    return f"{unquote(address).removesuffix('.metadata')}?{unquote(query)}"

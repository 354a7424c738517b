"""The owner's package registries, and how the sandbox's tools are told of them."""

import base64
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit, urlunsplit

Kind = Literal["python", "npm", "cargo", "go"]
Origin = tuple[str, str, int]  # scheme, host and port
USUAL_PORTS = {"http": 80, "https": 443}
LOCAL_NAMES = ("localhost", "127.0.0.1", "::1", "0.0.0.0")  # in the sandbox, these mean the conversation's own loopback


@dataclass(frozen=True)
class Route:
    """How a server is reached from outside the sandbox."""

    proxy: str | None = field(default=None, repr=False)  # by default as the environment says
    verify: bool = True
    client_certificate: tuple[str, str | None] | None = None  # the files of the certificate and of its key


@dataclass(frozen=True)
class Registry:
    kind: Kind
    url: str  # without a password
    route: Route = Route()

    @property
    def prefix(self) -> str:
        """The path below which it keeps everything. A Python index keeps its files beside `simple`, not in it."""
        path = unquote(urlsplit(self.url).path).rstrip("/")
        parent, _, last = path.rpartition("/")
        if self.kind == "python" and (last.endswith(("simple", ".html", ".htm"))):
            return f"{parent}/"
        return f"{path}/"

    def covers(self, url: str) -> bool:
        path = unquote(urlsplit(url).path)
        return origin_of(url) == origin_of(self.url) and f"{path}/".startswith(self.prefix)


@dataclass
class PackageSettings:
    """What the owner's package tools are set to do.

    The passwords stay here, and the rest is copied into the sandbox.
    """

    registries: list[Registry] = field(default_factory=list)
    defaults: dict[str, Route] = field(default_factory=dict)  # the tools that use their own default registry
    passwords: dict[str, str] = field(default_factory=dict, repr=False)  # Authorization headers, by "//host/path/"
    certificates: list[str] = field(default_factory=list)  # files of further authorities to trust
    inline_certificates: list[str] = field(default_factory=list)  # the same, as PEM text
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # the text of each tool's settings, by a relative path
    cargo_config: str = ""  # cargo reads its settings only from its own home
    readable: list[Path] = field(default_factory=list)  # local indexes and the like that the settings name

    def add(self, kind: Kind, address: str, route: Route) -> str:
        """Note a registry, or a local folder that stands for one. Returns its address without the password."""
        parts = urlsplit(address)
        if parts.scheme not in USUAL_PORTS:
            self.add_local(address)
            return address
        url = urlunsplit(parts._replace(netloc=parts.netloc.rpartition("@")[2]))
        registry = Registry(kind, url, route)
        if origin_of(url):
            self.registries = [*(other for other in self.registries if other != registry), registry]
            if parts.username or parts.password:
                login = basic_login(unquote(parts.username or ""), unquote(parts.password or ""))
                self.set_password(url, login, registry.prefix)
        return url

    def add_local(self, address: str) -> None:
        path = Path(unquote(urlsplit(address).path) if address.startswith("file:") else address)
        path = path.parent if path.name == "simple" else path
        if path.is_absolute() and not Path.home().is_relative_to(path) and path not in self.readable:
            self.readable.append(path)

    def set_password(self, url: str, authorization: str, prefix: str = "/") -> None:
        self.passwords[_password_key(url, prefix)] = authorization

    def password_for(self, url: str) -> str | None:
        wanted = _password_key(url, unquote(urlsplit(url).path) + "/")
        matching = [key for key in self.passwords if wanted.startswith(key)]
        return self.passwords[max(matching, key=len)] if matching else None


def origin_of(url: str) -> Origin | None:
    try:
        parts = urlsplit(url)
        if parts.scheme in USUAL_PORTS and parts.hostname:
            return parts.scheme, parts.hostname.rstrip("."), parts.port or USUAL_PORTS[parts.scheme]
    except ValueError:
        pass
    return None


def is_local(url: str) -> bool:
    """Whether the URL names the loopback."""
    origin = origin_of(url)
    return bool(origin and origin[1] in LOCAL_NAMES)


def host_label(url: str) -> str:
    """Name a server as the owner is asked about it: by its host, and its port if that is not the usual one."""
    scheme, host, port = origin_of(url) or ("http", "", 80)
    if port == USUAL_PORTS[scheme]:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def basic_login(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _password_key(url: str, path: str) -> str:
    return f"//{host_label(url)}{path}"

"""Read the owner's settings for pip, uv, npm, pnpm, cargo and go, from the places where each tool reads them.

A project's own settings do not count: a command could write those, and so make any host a registry.
"""

import base64
import configparser
import io
import netrc
import re
import shutil
import sys
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from remit.core.secrets import names_a_secret
from remit.guard.proxy.registry import PackageSettings, Route, basic_login, origin_of
from remit.store.fs.files import expand_home

STAND_IN_TOKEN = "added-outside-the-sandbox"
_CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
    "GIT_SSL_CAINFO",
)
_PIP_COMMANDS = ("install", "download", "wheel", "index", "list", "lock")  # each can have a section of its own
_PIP_ADDRESSES = ("index-url", "extra-index-url", "find-links")
_PIP_COPIED = """no-index pre prefer-binary only-binary no-binary trusted-host timeout default-timeout retries
constraint require-virtualenv require-hashes break-system-packages disable-pip-version-check uploaded-prior-to"""
_UV_ADDRESS_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_UV_COPIED = ("index-strategy", "exclude-newer", "prerelease", "resolution", "no-index", "python-preference")
# These name the owner's own folders, or say how to reach a registry from outside.
_NPM_NOT_COPIED = re.compile(
    r"//.*|_.*|.*(proxy|config|cache|prefix|-dir|-path|-shell|-agent)|ca|cafile|cert|key|otp|ca\[\]|tmp|local-address"
)
_NPM_DEFAULTS = {"audit": "false", "update-notifier": "false", "fetch-retry-mintimeout": "1000"}
_NPM_DEFAULTS |= {"fetch-retry-maxtimeout": "4000"}
_GO_COPIED = ("GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOINSECURE", "GOFLAGS", "GOTOOLCHAIN", "GOSUMDB")


def read(environment: Mapping[str, str], is_writable: Callable[[Path], bool]) -> PackageSettings:
    """Read the settings of every tool. A file is skipped if `is_writable` says that a command could have written it."""
    return _SettingsReader(environment, is_writable).read()


class _SettingsReader:
    """Collects each tool's registries and passwords, and a copy of its settings without the passwords."""

    def __init__(self, environment: Mapping[str, str], is_writable: Callable[[Path], bool]) -> None:
        self._environment = environment
        self._is_writable = is_writable
        self._home = Path.home()
        self._user_folder = Path(environment.get("XDG_CONFIG_HOME") or self._home / ".config")
        self._system_folders = [
            Path(folder) for folder in (environment.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
        ]
        self._settings = PackageSettings()

    def read(self) -> PackageSettings:
        self._settings.certificates += filter(None, map(self._environment.get, _CERTIFICATE_VARIABLES))
        for read_tool in (self._read_pip, self._read_uv, self._read_npm, self._read_cargo, self._read_go):
            # A file that the tool itself would reject leaves that tool with no registry, so its downloads ask.
            with suppress(ValueError, TypeError, AttributeError, KeyError, configparser.Error):
                read_tool()
        self._settings.certificates = [str(expand_home(file)) for file in dict.fromkeys(self._settings.certificates)]
        return self._settings

    def _read_text(self, path: Path) -> str:
        """Return a file's text, or nothing if it is missing or a command could have written it."""
        try:
            return "" if self._is_writable(path) else path.read_text("utf-8-sig", errors="replace")
        except OSError:
            return ""

    def _path_from_variable(self, variable: str, default: Path) -> Path:
        return expand_home(self._environment.get(variable) or default)

    def _read_pip(self) -> None:
        config = configparser.RawConfigParser()
        for command in _PIP_COMMANDS:
            config[command] = self._copy_pip_options(self._pip_options(command))
        text = io.StringIO()
        config.write(text)
        self._settings.files["pip.conf"] = text.getvalue()

    def _copy_pip_options(self, options: dict[str, str]) -> dict[str, str]:
        """Record the registries that pip's options name, and return the options without any password."""
        copied = {key: options[key] for key in _PIP_COPIED.split() if key in options}
        if options.get("cert"):
            self._settings.certificates.append(options["cert"])
        client_certificate = (str(expand_home(options["client-cert"])), None) if options.get("client-cert") else None
        unverified = {host.partition(":")[0] for host in options.get("trusted-host", "").split()}
        for key in _PIP_ADDRESSES:
            addresses = []
            for address in options.get(key, "").split():
                origin = origin_of(address)
                verify = not (origin and origin[1] in unverified)
                route = Route(options.get("proxy"), verify, client_certificate)
                addresses.append(self._settings.add("python", address, route))
            if addresses:
                copied[key] = " ".join(addresses)
        for constraint in options.get("constraint", "").split():
            self._settings.add_local(constraint)
        if "index-url" not in copied:
            self._settings.defaults["pip"] = Route(options.get("proxy"), client_certificate=client_certificate)
        return copied

    def _pip_options(self, command: str) -> dict[str, str]:
        files = [*(folder / "pip" / "pip.conf" for folder in self._system_folders), Path("/etc/pip.conf")]
        named = self._environment.get("PIP_CONFIG_FILE")
        if not (named and expand_home(named).exists()):
            files += [self._home / ".pip" / "pip.conf", self._user_folder / "pip" / "pip.conf"]
            files.append(self._home / "Library" / "Application Support" / "pip" / "pip.conf")
        if named:
            files = [] if named == "/dev/null" else [*files, expand_home(named)]
        parser = configparser.RawConfigParser(strict=False)
        for file in files:
            parser.read_string(self._read_text(file))
        options: dict[str, str] = {}
        for section in ("global", command):
            if parser.has_section(section):
                options |= {key.removeprefix("--").replace("_", "-"): value for key, value in parser.items(section)}
        for name, value in self._environment.items():
            if name.startswith("PIP_") and value:
                options[name.removeprefix("PIP_").lower().replace("_", "-")] = value
        return options

    def _read_uv(self) -> None:
        import tomlkit

        files = [Path("/etc/uv/uv.toml"), *(folder / "uv" / "uv.toml" for folder in self._system_folders)]
        files.append(self._path_from_variable("UV_CONFIG_FILE", self._user_folder / "uv" / "uv.toml"))
        options: dict[str, Any] = {}
        for file in files:
            options |= tomllib.loads(self._read_text(file))
        certificate = self._environment.get("SSL_CLIENT_CERT")
        route = Route(client_certificate=(certificate, None) if certificate else None)
        copied = self._copy_uv_table(options, route)
        if "pip" in options:
            copied["pip"] = self._copy_uv_table(options["pip"], route)
        for name in _UV_ADDRESS_VARIABLES:
            if self._environment.get(name):
                separator = "," if name == "UV_FIND_LINKS" else " "
                addresses = self._environment[name].split(separator)
                self._settings.variables[name] = separator.join(
                    self._add_uv_index(address, route) for address in addresses
                )
        has_own_default = "index-url" in copied or any(index.get("default") for index in copied.get("index", ()))
        if not (has_own_default or {"UV_DEFAULT_INDEX", "UV_INDEX_URL"} & self._settings.variables.keys()):
            self._settings.defaults["uv"] = route
        if copied:
            self._settings.files["uv/uv.toml"] = tomlkit.dumps(copied)

    def _copy_uv_table(self, table: dict[str, Any], route: Route) -> dict[str, Any]:
        copied = {key: table[key] for key in _UV_COPIED if key in table}
        if "index-url" in table:
            copied["index-url"] = self._add_uv_index(table["index-url"], route)
        for key in ("extra-index-url", "find-links"):
            if key in table:
                copied[key] = [self._add_uv_index(address, route) for address in table[key]]
        for index in table.get("index", ()):
            kept = {key: index[key] for key in ("name", "default", "explicit", "format") if key in index}
            url = self._add_uv_index(index["url"], route, index.get("name", ""))
            copied.setdefault("index", []).append(kept | {"url": url})
        return copied

    def _add_uv_index(self, written: str, route: Route, name: str = "") -> str:
        """Record an index, and return it without its password.

        `written` may be NAME=URL, and a named index may have its password in the environment.
        """
        named = re.match(r"([\w-]+)=", written)
        url = self._settings.add("python", written[named.end() :] if named else written, route)
        variable = "UV_INDEX_" + re.sub(r"\W", "_", named[1] if named else name).upper()
        user, password = (self._environment.get(f"{variable}_{part}", "") for part in ("USERNAME", "PASSWORD"))
        if (user or password) and origin_of(url):
            self._settings.set_password(url, basic_login(user, password), self._settings.registries[-1].prefix)
        return f"{named[0]}{url}" if named else url

    def _read_npm(self) -> None:
        options = self._npm_options()
        if options.get("cafile"):
            self._settings.certificates.append(options["cafile"])
        self._settings.inline_certificates += filter(None, (options.get("ca"), options.get("ca[]")))
        proxy = options.get("https-proxy") or options.get("proxy")
        route = Route(proxy if proxy not in ("null", "false") else None, options.get("strict-ssl") != "false")
        copied = dict(_NPM_DEFAULTS)
        for key, value in options.items():
            if key == "registry" or key.endswith(":registry"):
                copied[key] = self._settings.add("npm", value, _with_npm_certificate(route, value, options))
            elif not (_NPM_NOT_COPIED.fullmatch(key) or names_a_secret(key) or re.search(r"://[^/]*@", value)):
                copied[key] = value
        copied["audit"] = "false"  # an audit uploads the list of packages, which the proxy would refuse
        self._read_npm_passwords(options, copied.get("registry"))
        if "registry" not in copied:
            self._settings.defaults |= dict.fromkeys(("npm", "pnpm", "yarn"), route)
        self._settings.files["npmrc"] = "".join(f"{key}={value}\n" for key, value in copied.items())
        if "registry" in copied:
            self._settings.variables["COREPACK_NPM_REGISTRY"] = copied["registry"].rstrip("/")

    def _npm_options(self) -> dict[str, str]:
        from_environment = {
            _npm_key(name[len("npm_config_") :]): value
            for name, value in self._environment.items()
            if name.lower().startswith("npm_config_") and value
        }
        node = shutil.which("node", path=self._environment.get("PATH", ""))
        prefix = Path(from_environment.get("prefix") or (Path(node).resolve().parent.parent if node else "/usr"))
        files = [Path("/etc/npmrc"), expand_home(from_environment.get("globalconfig") or prefix / "etc" / "npmrc")]
        files += [self._user_folder / "pnpm" / "rc", expand_home(from_environment.get("userconfig") or "~/.npmrc")]
        options: dict[str, str] = {}
        for line in "\n".join(map(self._read_text, files)).splitlines():
            expanded = re.sub(r"\$\{(\w+)\??\}", lambda match: self._environment.get(match[1], ""), line.strip())
            key, is_setting, value = expanded.partition("=")
            if not is_setting or key.startswith(("#", ";")):
                continue
            key = key.strip()
            may_hold_secret = "${" in line and not key.endswith("registry")
            if may_hold_secret and not _NPM_NOT_COPIED.fullmatch(key):
                continue  # it would be copied into the sandbox
            text = _npm_value(value)
            options[key] = f"{options.get(key, '')}\n{text}" if key.endswith("[]") else text
        return options | from_environment

    def _read_npm_passwords(self, options: dict[str, str], registry: str | None) -> None:
        for key, value in options.items():
            place, _, name = key.rpartition(":")
            if place and not place.startswith("//"):
                continue
            url = f"https:{place}" if place else registry
            if not url or not origin_of(url):
                continue
            if name == "_authToken":
                authorization = f"Bearer {value}"
            elif name == "_auth":
                authorization = f"Basic {value}"
            elif name == "_password":
                user = options.get(f"{place}:username" if place else "username", "")
                authorization = basic_login(user, base64.b64decode(value).decode())
            else:
                continue
            path = "/" + "/".join(url.split("/")[3:]).strip("/")
            self._settings.set_password(url, authorization, path.rstrip("/") + "/")

    def _read_cargo(self) -> None:
        import tomlkit

        cargo_home = self._path_from_variable("CARGO_HOME", self._home / ".cargo")
        options = tomllib.loads(self._read_text(cargo_home / "config.toml") or self._read_text(cargo_home / "config"))
        tokens = tomllib.loads(self._read_text(cargo_home / "credentials.toml")).get("registries", {})
        http = options.get("http", {})
        if http.get("cainfo"):
            self._settings.certificates.append(http["cainfo"])
        route = Route(self._environment.get("CARGO_HTTP_PROXY") or http.get("proxy"))
        registries = dict(options.get("registries", {}))
        for name, value in self._environment.items():
            named = re.fullmatch(r"CARGO_REGISTRIES_(\w+)_INDEX", name)
            if named:
                registries[named[1].lower().replace("_", "-")] = {"index": value}
        copied: dict[str, Any] = {"source": {}, "registries": {}}
        for name, source in options.get("source", {}).items():
            copied["source"][name] = {key: source[key] for key in ("replace-with", "directory") if key in source}
            self._settings.add_local(source.get("directory", ""))
            if "registry" in source:
                copied["source"][name]["registry"] = self._add_cargo_index(source["registry"], route)
        for name, registry in registries.items():
            if "index" in registry:
                index = self._add_cargo_index(registry["index"], route)
                copied["registries"][name] = {"index": index}
                variable = f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}_TOKEN"
                token = self._environment.get(variable) or (registry | tokens.get(name, {})).get("token")
                if token and origin_of(index.removeprefix("sparse+")):
                    self._settings.set_password(index.removeprefix("sparse+"), token)
                    copied["registries"][name]["credential-provider"] = "cargo:token"
                    self._settings.variables[variable] = STAND_IN_TOKEN  # cargo will not ask without one
        if "replace-with" not in copied["source"].get("crates-io", {}):
            self._settings.defaults["cargo"] = route
        if any(copied.values()):
            self._settings.cargo_config = tomlkit.dumps(copied)

    def _add_cargo_index(self, address: str, route: Route) -> str:
        protocol = "sparse+" if address.startswith("sparse+") else ""
        return protocol + self._settings.add("cargo", address.removeprefix("sparse+"), route)

    def _read_go(self) -> None:
        user_folder = self._home / "Library" / "Application Support" if sys.platform == "darwin" else self._user_folder
        lines = self._read_text(self._path_from_variable("GOENV", user_folder / "go" / "env")).splitlines()
        options = {name: value for name, _, value in (line.partition("=") for line in lines)}
        options |= {name: self._environment[name] for name in ("GOPROXY", *_GO_COPIED) if self._environment.get(name)}
        self._settings.variables |= {name: options[name] for name in _GO_COPIED if name in options}
        if "GOPROXY" in options:
            self._settings.variables["GOPROXY"] = re.sub(
                r"[^,|]+", lambda address: self._settings.add("go", address[0], Route()), options["GOPROXY"]
            )
        else:
            self._settings.defaults["go"] = Route()
        checksums = options.get("GOSUMDB", "").split()
        if len(checksums) == 2:
            self._settings.variables["GOSUMDB"] = f"{checksums[0]} {self._settings.add('go', checksums[1], Route())}"
        elif checksums and checksums[0] != "off":
            self._settings.add("go", f"https://{checksums[0].partition('+')[0]}", Route())
        elif not checksums:
            self._settings.defaults["go checksums"] = Route()


def netrc_password(environment: Mapping[str, str], host: str) -> str | None:
    """Return the login that the owner's `.netrc` has for exactly this host, which pip, uv and go would all use."""
    with suppress(OSError, netrc.NetrcParseError, UnicodeError):
        entry = netrc.netrc(expand_home(environment.get("NETRC") or "~/.netrc")).hosts.get(host)
        if entry:
            return basic_login(entry[0], entry[2] or "")
    return None


def _npm_value(written: str) -> str:
    """Parse a value in an npmrc file. It is in quotes, or else ends at a comment."""
    written = written.strip()
    if len(written) > 1 and written[0] == written[-1] and written[0] in "\"'":
        return written[1:-1].replace("\\n", "\n")
    return re.sub(r"\\([;#\\])", r"\1", re.split(r"(?<!\\)[;#]", written)[0]).strip()


def _npm_key(name: str) -> str:
    """Turn the end of an `npm_config_` variable's name into the key that it sets."""
    if name.startswith("//"):
        return name
    return name[:1].lower() + name[1:].lower().replace("_", "-")


def _with_npm_certificate(route: Route, registry: str, options: Mapping[str, str]) -> Route:
    places: Iterable[str] = (key.removesuffix(":certfile") for key in options if key.endswith(":certfile"))
    for place in places:
        if f"{registry.rstrip('/')}/".partition(":")[2].startswith(place):
            return Route(route.proxy, route.verify, (options[f"{place}:certfile"], options.get(f"{place}:keyfile")))
    return route

"""`mcp.json`: the MCP servers that the owner has set up."""

import json
import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, ConfigDict, Field, ValidationError

from remit.core.base import Record, fingerprint
from remit.core.errors import UsageError
from remit.core.limits import SETTINGS_BYTES
from remit.core.sanitize import LimitError, parse_within_limits, storable
from remit.core.trust import Level, Trust
from remit.store.config.interpolation import expand
from remit.store.formats.encoding import NotTextError, read_text
from remit.store.fs import control_files
from remit.store.fs.files import describe_error, write_atomically
from remit.store.fs.layout import STATE, real

NAME = re.compile(r"\w[\w.@ -]*")
# What editors allow in their own JSON: comments, and a comma before a closing bracket.
_COMMENT = r"//[^\n]*+|/\*.*?(?:\*/|\Z)"
_RELAXED = re.compile(rf'("(?:\\.|[^"\\])*+"?)|{_COMMENT}|,(?=(?>\s|{_COMMENT})*+[}}\]])', re.S)


class ServerPolicy(Record):
    """What the owner has accepted about a server. Its own hints count for nothing until they are here."""

    trust: Annotated[Level, Field(le=Trust.MEDIUM)] = Trust.LOW  # of what it returns
    read_only: tuple[str, ...] = Field(default=(), alias="readOnly")
    needs: dict[str, Level] = Field(default_factory=dict)  # by tool: the least trust of a run that may call it


class Server(Record):
    """One entry under "mcpServers"."""

    # Other programs keep their own keys in this file.
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    cwd: str | None = None
    url: str | None = Field(default=None, validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    type: str | None = None
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    oauth: dict[str, str] = Field(default_factory=dict, repr=False)
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 60.0
    disabled: bool = False
    remit: ServerPolicy = Field(default_factory=ServerPolicy)

    @property
    def identity(self) -> str:
        """A hash that changes whenever the entry might point to another server."""
        return fingerprint(self.command, self.args, self.env, self.cwd, self.url, self.headers)[:24]


@dataclass(frozen=True)
class Config:
    servers: dict[str, Server] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)  # by server; the others still work
    disabled: list[str] = field(default_factory=list)


def _to_strict_json(match: re.Match[str]) -> str:
    """Drop a comment or a trailing comma, and keep its line ends. A comment that never ends stays, to be reported."""
    is_string = match[1]
    is_unended = match[0].startswith("/*") and not match[0][2:].endswith("*/")
    if is_string or is_unended:
        return match[0]
    return "\n" * match[0].count("\n")


def _read_document(path: Path) -> tuple[str, dict[str, Any]]:
    """Return the file's text and its parsed content. Raises UsageError."""

    def refuse_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """JSON would keep only the last of two servers with one name, and saving would lose the other."""
        table = dict(pairs)
        for key, value in pairs:
            if isinstance(value, dict) and value and value != table[key]:
                raise UsageError(f'{path}: "{storable(key)}" is there twice. Rename one, or take it out.')
        return table

    try:
        text = read_text(path, SETTINGS_BYTES) if path.exists() else ""
        strict = _RELAXED.sub(_to_strict_json, text)
        document = parse_within_limits(
            partial(json.loads, object_pairs_hook=refuse_duplicates), strict if strict.strip() else "{}"
        )
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}:{error.lineno}: this is not valid JSON: {error.msg}.") from error
    except LimitError as error:
        raise UsageError(f"{path} {error}.") from error
    except (OSError, NotTextError) as error:
        raise UsageError(f"Cannot read {path}: {describe_error(error)}") from error
    if not isinstance(document, dict) or (document and not isinstance(document.get("mcpServers"), dict)):
        raise UsageError(f'{path}:1: the servers belong in an object named "mcpServers".')
    return text, document


def _tidy_entry(entry: object) -> object:
    """Leave out nulls, and turn the values of the tables of strings into text."""
    if not isinstance(entry, dict):
        return entry
    tidied = {key: value for key, value in entry.items() if value is not None}
    for key in ("env", "headers", "oauth"):
        if isinstance(tidied.get(key), dict):
            tidied[key] = {name: _as_text(value) for name, value in tidied[key].items() if value is not None}
    return tidied


def _as_text(value: object) -> object:
    """Turn true into "true", and a list into its words."""
    if isinstance(value, list):
        return " ".join(map(str, value))
    if isinstance(value, bool):
        return json.dumps(value)
    return value


def parse(name: str, entry: object) -> Server:
    """Validate one server's entry. Raises UsageError."""
    if not NAME.fullmatch(name):
        raise UsageError("its name may hold only letters, digits, spaces and . _ - @")
    try:
        server = Server.model_validate(expand(_tidy_entry(entry)))
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].replace("Input", "it").replace("tuple", "list")
        raise UsageError(": ".join([*map(str, first["loc"][:2]), problem])) from error
    if bool(server.command) == bool(server.url):
        raise UsageError('it needs either "command" or "url"')
    return server


def load(path: Path) -> Config:
    """Read the file. A server with a wrong entry is left out and reported; a wrong file raises UsageError."""
    text, document = _read_document(path)
    config = Config()
    for name, entry in document.get("mcpServers", {}).items():
        try:
            server = parse(name, entry)
            if server.disabled:
                config.disabled.append(name)
            else:
                config.servers[name] = server
        except UsageError as error:
            line = text.count("\n", 0, max(0, text.find(f'"{name}"'))) + 1
            config.problems[name] = f'{path}:{line}: the server "{name}" is left out: {error}.'
    return config


def entries(path: Path) -> dict[str, Any]:
    """Return the servers as written, with `${NAME}` references unfilled."""
    _, document = _read_document(path)
    return dict(document.get("mcpServers", {}))


def put(path: Path, name: str, entry: dict[str, Any] | None) -> None:
    """Save a server's entry, or remove it if that is None. Saving loses comments, so a file with any is backed up."""
    text, document = _read_document(path)
    if any(match[0].startswith("/") for match in _RELAXED.finditer(text)):
        write_atomically(path.parent / ".remit" / "mcp-with-comments.json", text.encode(), mode=0o600)
    servers = document.setdefault("mcpServers", {})
    if entry is None:
        del servers[name]
    else:
        servers[name] = entry
    data = json.dumps(document, indent=2, ensure_ascii=False).encode() + b"\n"
    control_files.save(path.parent / STATE, real(path), data, mode=None if path.exists() else 0o600)

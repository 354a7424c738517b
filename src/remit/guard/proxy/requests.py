"""What counts as a download, and which of a request's headers may go out with one."""

import re
import zlib
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from remit.guard.proxy.registry import host_label

LARGEST_BODY = 10_000_000
LONGEST_REGISTRY_PATH = 500
_HEADER_FORMS = {
    "accept-encoding": r"((gzip|deflate|br|zstd|identity|\*)(;q=[\d.]+)?[, ]*){1,6}",
    "range": r"bytes=\d{0,12}-\d{0,12}",
    "if-none-match": r'(W/)?"[\w./+=:-]{1,80}"',
    "if-modified-since": r"\w{3}, \d\d \w{3} \d{4} [\d:]{8} GMT",
    "git-protocol": r"version=\d",
    "content-type": r"application/x-git-upload-pack-request",
    "content-encoding": r"gzip",
}
_REGISTRY_MEDIA = re.compile(
    r"(\*/\*|text/(html|plain)|application/(json|octet-stream|x-git-upload-pack-result"
    r"|vnd\.pypi\.simple\.v\d\+(json|html)|vnd\.npm\.install-v1\+json))(; ?q=[\d.]{1,4})?"
)
_TOOL = re.compile(r"(pip|uv|npm|pnpm|yarn|cargo|git|Go-http-client)[/ ]\d{1,3}(\.\d{1,3}){0,2}")
_GIT_REQUEST_LINE = re.compile(
    rb"""(want|have|shallow)\ [0-9a-f]{40,64}(\ [\w=./\ ()-]{0,300})?
    |command=(ls-refs|fetch)|agent=[\w./()-]{1,80}|object-format=sha\d+|(ref-prefix|want-ref|deepen-not)\ \S{1,250}
    |deepen(-since)?\ \d+|filter\ [\w:=+]{1,40}
    |done|peel|symrefs|unborn|thin-pack|no-progress|include-tag|ofs-delta|deepen-relative|sideband-all""",
    re.VERBOSE,
)


class Refusal(Exception):
    """A request is not passed on, or got no answer. The message is for the model."""

    def __init__(self, reason: str, status: int = 403) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    headers: dict[str, str] = field(default_factory=dict)  # by lower-case name
    body: bytes = b""

    @property
    def is_git_fetch(self) -> bool:
        """Whether this is git's download: a POST whose body only lists what git wants and what it has."""
        parts = urlsplit(self.url)
        if self.method != "POST" or not parts.path.endswith("/git-upload-pack") or parts.query:
            return False
        try:
            packed = self.headers.get("content-encoding") == "gzip"
            return _is_git_request(_unpack(self.body) if packed else self.body)
        except (ValueError, zlib.error):
            return False


def require_download(request: Request) -> None:
    """Raise Refusal unless the request only downloads."""
    if (request.method in ("GET", "HEAD") and not request.body) or request.is_git_fetch:
        return
    raise Refusal(
        f"{request.method} to {host_label(request.url)} was refused: the sandbox can only download. "
        "To send something, run the command with network=true, which asks the owner."
    )


def is_plain(url: str) -> bool:
    """Whether the URL looks like a package's, with no room for other data and no way up out of a registry's folder."""
    parts = urlsplit(url)
    climbs = ".." in re.split(r"[/\\;]", unquote(unquote(parts.path)))
    return not climbs and parts.query in ("", "service=git-upload-pack") and len(parts.path) <= LONGEST_REGISTRY_PATH


def outgoing_headers(request: Request, *, to_registry: bool) -> dict[str, str]:
    """Keep only the headers that a download needs. Toward a registry, nobody is asked, so none may hold free text."""
    incoming = request.headers
    headers = {
        name: incoming[name] for name, form in _HEADER_FORMS.items() if re.fullmatch(form, incoming.get(name, ""))
    }
    headers.setdefault("accept-encoding", "identity")
    accepted = incoming.get("accept", "*/*")
    agent = incoming.get("user-agent", "")
    if to_registry:
        kinds = [kind.strip() for kind in accepted.split(",") if _REGISTRY_MEDIA.fullmatch(kind.strip())]
        tool = _TOOL.match(agent)
        accepted = ", ".join(kinds[:6]) or "*/*"
        agent = tool[0] if tool else ""
    return headers | {"accept": accepted[:300], "user-agent": agent[:200] or "Remit"}


def _unpack(body: bytes) -> bytes:
    unpacker = zlib.decompressobj(wbits=31)
    content = unpacker.decompress(body, LARGEST_BODY)
    has_no_name_or_comment = body[3:4] == b"\0"
    if not (unpacker.eof and has_no_name_or_comment) or unpacker.unused_data:
        raise ValueError("It holds more than one plain gzip stream.")
    return content


def _is_git_request(body: bytes) -> bool:
    """Whether the body holds only lines that git sends in a fetch.

    Each line starts with its own length, in four hexadecimal digits. A length below 4 is a separator.
    """
    start = 0
    while start < len(body):
        length = int(body[start : start + 4], 16)
        if length >= 4 and not _GIT_REQUEST_LINE.fullmatch(body[start + 4 : start + length].removesuffix(b"\n")):
            return False
        start += max(length, 4)
    return bool(body)

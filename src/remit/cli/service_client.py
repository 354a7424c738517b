"""Hand a command to the workspace's service, if one is up, and show what it prints.

This runs before the rest of Remit is imported, which is where the time goes. So it uses the standard library only.
"""

import base64
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from remit.cli import stdin
from remit.core import service_address

if TYPE_CHECKING:
    from http.client import HTTPConnection

HANDED = ("run", "resume", "approve", "reject")
# These hold for a whole process, so a command that has other values than the service runs by itself.
_FIXED = (
    "HOME",
    "USERPROFILE",
    "TZ",
    "XDG_CACHE_HOME",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HF_HUB_OFFLINE",
    "HF_ENDPOINT",
)
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def fixed() -> list[object]:
    """What the two must have in common for a run to behave the same in either."""
    os.umask(mask := os.umask(0o022))
    variables = [os.environ.get(name) for name in (*_FIXED, *_PROXIES, *map(str.upper, _PROXIES))]
    return [sys.prefix, __file__, os.stat(__file__).st_mtime_ns, mask, getattr(os, "getuid", int)(), *variables]  # noqa: PTH116


def _named_workspace(tokens: Sequence[str]) -> str | None:
    """The service parses the command properly, and declines if this was wrong."""
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        name, equals, value = token.partition("=")
        if name in ("-w", "--workspace"):
            return value if equals else following
    return None


def _stream(stream: Any) -> dict[str, Any]:
    size = None
    with suppress(OSError, ValueError):
        size = tuple(os.get_terminal_size(stream.fileno()))
    return {"terminal": bool(size), "size": size, "encoding": stream.encoding}


class _Service:
    def __init__(self, root: str) -> None:
        with open(f"{root}/{service_address.ADDRESS}") as address, open(f"{root}/{service_address.TOKEN}") as token:
            self._port, self._token = json.load(address)["port"], token.read().strip()

    def post(self, path: str, value: object) -> "HTTPConnection":
        from http.client import HTTPConnection

        connection, challenge = HTTPConnection("127.0.0.1", self._port, timeout=5), os.urandom(16).hex()
        connection.request("GET", f"/health?challenge={challenge}")
        connection.auto_open = 0  # the token goes only where the proof came from
        if json.load(connection.getresponse()).get("proof") != service_address.proof(self._token, challenge):
            raise ConnectionError("Another program has the service's port.")
        connection.sock.settimeout(None)
        connection.request("POST", path, json.dumps(value).encode(), {"Authorization": f"Bearer {self._token}"})
        return connection


def hand_over(tokens: Sequence[str]) -> int | None:
    """The exit status; or None, if nothing has happened and the command is still to be run."""
    if not {*HANDED} & {*tokens} or os.environ.get("REMIT_NO_SERVICE") or not (sys.stdout and sys.stderr):
        return None
    named = _named_workspace(tokens)
    try:
        service = _Service(os.path.expanduser(named or os.environ.get("REMIT_WORKSPACE") or "~/remit"))
        from http.client import HTTPException
    except (OSError, ValueError, KeyError):
        return None
    request = {
        "tokens": tokens,
        "workspace": named,
        "environment": dict(os.environ),
        "fixed": fixed(),
        "pid": os.getpid(),
    }
    request |= {
        "attended": bool(sys.stdin and sys.stdin.isatty()),
        "out": _stream(sys.stdout),
        "err": _stream(sys.stderr),
    }
    terminal = _Terminal(service)
    try:
        response = service.post("/terminal", request | {"folder": os.getcwd()}).getresponse()  # noqa: PTH109
        return terminal.follow(map(json.loads, response)) if response.status == 200 else None
    except KeyboardInterrupt:
        return 130
    except (OSError, ValueError, AttributeError, HTTPException) as error:
        if not terminal.taken:
            return None
        if terminal.printing:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
                print(f"remit: {error.strerror}.", file=sys.stderr)
        else:
            cursor = "\x1b[?25h" * sys.stderr.isatty()
            print(
                f"{cursor}remit: The service went away. It carries on when it is back; or use `remit resume`.",
                file=sys.stderr,
            )
        return 1


class _Terminal:
    def __init__(self, service: _Service) -> None:
        self._service, self._line, self.taken = service, "", False
        self._stopping = self.printing = False

    def _say(self, **reply: object) -> None:
        self._service.post(f"/terminal/{self._line}", reply).getresponse().read()

    def _stop(self, number: int, frame: object) -> None:
        """The first signal stops the run, as it would here. A second leaves."""
        if self._stopping:
            raise KeyboardInterrupt
        self._stopping = True
        self._say(stop=True)

    def _handling(self, handler: Callable[[int, Any], None]) -> None:
        for number in (getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, handler)

    def follow(self, frames: Iterator[dict[str, Any]]) -> int | None:
        for frame in frames:
            if "line" in frame:
                self._line = frame["line"]
            elif "declined" in frame:
                return None
            elif "exit" in frame:
                return int(frame["exit"])
            elif frame.get("ask") == "start":  # nothing runs before this reply
                piped = base64.b64encode(stdin.read()).decode() if frame["about"] else ""
                self.taken = True
                if sys.platform == "win32":
                    os.system("")  # which turns the console's escape codes on
                self._handling(self._stop)
                self._say(reply=piped)
            elif frame.get("ask") == "approvals":
                from remit.cli.ui.prompts import answers_for

                self._say(reply=answers_for(frame["about"]))
            else:
                stream, text = (sys.stdout, frame["out"]) if "out" in frame else (sys.stderr, frame["err"])
                self.printing = True
                stream.write(text.encode(stream.encoding, "replace").decode(stream.encoding))
                stream.flush()
                self.printing = False
        raise ConnectionError

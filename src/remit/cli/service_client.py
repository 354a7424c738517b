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

HANDED_COMMANDS = ("run", "resume", "approve", "reject")
# These hold for a whole process, so a command that has other values than the service runs by itself.
_PROCESS_VARIABLES = (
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


def process_traits() -> list[object]:
    """List what this process and the service must share for a run to behave the same in either."""
    umask = os.umask(0o022)
    os.umask(umask)
    user = os.getuid() if hasattr(os, "getuid") else 0
    variables = [os.environ.get(name) for name in (*_PROCESS_VARIABLES, *_PROXIES, *map(str.upper, _PROXIES))]
    return [sys.prefix, __file__, os.stat(__file__).st_mtime_ns, umask, user, *variables]  # noqa: PTH116


def _named_workspace(tokens: Sequence[str]) -> str | None:
    """Find the value of --workspace. The service parses the command properly, and declines if this is wrong."""
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        name, equals, value = token.partition("=")
        if name in ("-w", "--workspace"):
            return value if equals else following
    return None


def _describe_stream(stream: Any) -> dict[str, Any]:
    size = None
    with suppress(OSError, ValueError):
        size = tuple(os.get_terminal_size(stream.fileno()))
    return {"terminal": bool(size), "size": size, "encoding": stream.encoding}


class _ServiceConnection:
    def __init__(self, root: str) -> None:
        with open(f"{root}/{service_address.ADDRESS}") as address, open(f"{root}/{service_address.TOKEN}") as token:
            self._port = json.load(address)["port"]
            self._token = token.read().strip()

    def post(self, path: str, value: object) -> "HTTPConnection":
        from http.client import HTTPConnection

        connection = HTTPConnection("127.0.0.1", self._port, timeout=5)
        challenge = os.urandom(16).hex()
        connection.request("GET", f"/health?challenge={challenge}")
        connection.auto_open = 0  # the token goes only where the proof came from
        if json.load(connection.getresponse()).get("proof") != service_address.proof(self._token, challenge):
            raise ConnectionError("Another program has the service's port.")
        connection.sock.settimeout(None)
        connection.request("POST", path, json.dumps(value).encode(), {"Authorization": f"Bearer {self._token}"})
        return connection


def hand_over(tokens: Sequence[str]) -> int | None:
    """Have the service run the command. Return the exit status, or None if it is still to be run here."""
    if set(HANDED_COMMANDS).isdisjoint(tokens) or os.environ.get("REMIT_NO_SERVICE") or not (sys.stdout and sys.stderr):
        return None
    named = _named_workspace(tokens)
    try:
        service = _ServiceConnection(os.path.expanduser(named or os.environ.get("REMIT_WORKSPACE") or "~/remit"))
        from http.client import HTTPException
    except (OSError, ValueError, KeyError):
        return None
    request = {
        "tokens": tokens,
        "workspace": named,
        "environment": dict(os.environ),
        "fixed": process_traits(),
        "pid": os.getpid(),
        "attended": bool(sys.stdin and sys.stdin.isatty()),
        "out": _describe_stream(sys.stdout),
        "err": _describe_stream(sys.stderr),
    }
    terminal = _Terminal(service)
    try:
        response = service.post("/terminal", request | {"folder": os.getcwd()}).getresponse()  # noqa: PTH109
        return terminal.follow(map(json.loads, response)) if response.status == 200 else None
    except KeyboardInterrupt:
        return 130
    except (OSError, ValueError, AttributeError, HTTPException) as error:
        if not terminal.has_started:
            return None
        _report_break(error, was_printing=terminal.is_printing)
        return 1


def _report_break(error: Exception, *, was_printing: bool) -> None:
    """Say why the command broke off: either our own output failed, or the service went away."""
    if was_printing:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            print(f"remit: {error.strerror}.", file=sys.stderr)
        return
    show_cursor = "\x1b[?25h" if sys.stderr.isatty() else ""
    advice = "It resumes the run when it is back; or use `remit resume`."
    print(f"{show_cursor}remit: The service went away. {advice}", file=sys.stderr)


class _Terminal:
    """This process's side of a command that the service runs."""

    def __init__(self, service: _ServiceConnection) -> None:
        self._service = service
        self._session = ""
        self._is_stopping = False
        self.is_printing = False
        self.has_started = False  # from then on, the command must not be run a second time

    def _reply(self, **reply: object) -> None:
        self._service.post(f"/terminal/{self._session}", reply).getresponse().read()

    def _stop(self, number: int, frame: object) -> None:
        """Stop the run at the first signal, as if it ran here. Leave at the second."""
        if self._is_stopping:
            raise KeyboardInterrupt
        self._is_stopping = True
        self._reply(stop=True)

    def _handle_signals(self, handler: Callable[[int, Any], None]) -> None:
        for number in (getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, handler)

    def follow(self, frames: Iterator[dict[str, Any]]) -> int | None:
        """Act on each message from the service. Return the exit status, or None if the service declines."""
        for frame in frames:
            if "line" in frame:
                self._session = frame["line"]
            elif "declined" in frame:
                return None
            elif "exit" in frame:
                return int(frame["exit"])
            elif frame.get("ask") == "start":  # nothing runs before this reply
                piped = base64.b64encode(stdin.read()).decode() if frame["about"] else ""
                self.has_started = True
                if sys.platform == "win32":
                    os.system("")  # which turns the console's escape codes on
                self._handle_signals(self._stop)
                self._reply(reply=piped)
            elif frame.get("ask") == "approvals":
                from remit.cli.ui.prompts import ask_for_service

                self._reply(reply=ask_for_service(frame["about"]))
            elif frame.get("ask") == "choice":
                from remit.cli.ui.prompts import choose_for_service

                self._reply(reply=choose_for_service(*frame["about"]))
            else:
                stream, text = (sys.stdout, frame["out"]) if "out" in frame else (sys.stderr, frame["err"])
                self.is_printing = True
                stream.write(text.encode(stream.encoding, "replace").decode(stream.encoding))
                stream.flush()
                self.is_printing = False
        raise ConnectionError

"""PostgreSQL and Temporal on this machine's loopback, from programs that are installed."""

import glob
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import psutil

from remit.core.errors import RemitError, UsageError
from remit.store.fs.files import write_atomically

_PLACES = ("/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/opt/homebrew/opt/postgresql*/bin")
_PACKAGES = {"temporal": "conda-forge's temporalio-cli", "initdb": "PostgreSQL", "unshare": "util-linux"}
SECONDS = 90


def program(name: str) -> str:
    more = os.pathsep.join(sorted((each for pattern in _PLACES for each in glob.glob(pattern)), reverse=True))  # noqa: PTH207
    if not (found := shutil.which(name) or shutil.which(name, path=more)):
        raise UsageError(f"There is no program {name}. Install {_PACKAGES[name]}.")
    return found


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as trial:
        return int(trial.getsockname()[1])


class Server:
    """It keeps its data and its port in the folder, so it can be started again."""

    name: str

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.folder, self._log, self._record = folder, folder / f"{self.name}.log", folder / f"{self.name}.json"
        self._known = json.loads(self._record.read_bytes()) if self._record.exists() else {"port": _free_port()}
        self.port: int = self._known["port"]

    @property
    def process(self) -> psutil.Process | None:
        """Also one that an earlier command started, and left behind when it was killed."""
        with suppress(psutil.Error, KeyError):
            found = psutil.Process(self._known["pid"])
            if abs(found.create_time() - self._known["started"]) < 2 and found.status() != psutil.STATUS_ZOMBIE:
                return found
        return None

    def _launch(self, command: Sequence[str], answers: Callable[[], bool]) -> None:
        if not self.process:
            with self._log.open("ab") as log:
                child = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
            self._known |= {"pid": child.pid, "started": psutil.Process(child.pid).create_time()}
            write_atomically(self._record, json.dumps(self._known).encode())
        deadline = time.monotonic() + SECONDS
        while not answers():
            if not self.process or time.monotonic() > deadline:
                raise RemitError(f"{self.name} does not start: {self._log.read_text('utf-8', 'replace')[-600:]}")
            time.sleep(0.1)

    def stop(self, how: int = signal.SIGINT) -> None:
        if process := self.process:
            with suppress(psutil.Error):
                process.terminate() if sys.platform == "win32" else process.send_signal(how)
            deadline = time.monotonic() + SECONDS
            while self.process and time.monotonic() < deadline:
                time.sleep(0.05)


class PostgresServer(Server):
    name = "postgresql"

    def url(self, database: str = "postgres") -> str:
        """Its password is in a file that only this user can read."""
        return f"postgresql://remit@127.0.0.1:{self.port}/{database}?passfile={quote(str(self.folder / 'pgpass'))}"

    def start(self, *settings: str) -> None:
        programs, data = Path(program("initdb")).resolve().parent, self.folder / "postgresql"
        # It refuses to be root. In a namespace of its own it is not, and still owns its files.
        as_root = hasattr(os, "geteuid") and os.geteuid() == 0
        user = [program("unshare"), "--map-user=65534", "--map-group=65534"] if as_root else []
        if not data.exists():
            password, draft = secrets.token_hex(16), self.folder / "postgresql.new"
            write_atomically(self.folder / "pgpass", f"*:*:*:remit:{password}\n".encode(), mode=0o600)
            write_atomically(self.folder / "password", password.encode(), mode=0o600)
            shutil.rmtree(draft, ignore_errors=True)
            options = [
                "-U",
                "remit",
                "-E",
                "UTF8",
                "--no-locale",
                "-N",
                "-A",
                "scram-sha-256",
                f"--pwfile={self.folder}/password",
            ]
            made = subprocess.run([*user, programs / "initdb", "-D", draft, *options], capture_output=True, text=True)
            if made.returncode:
                raise RemitError(f"initdb failed: {made.stderr.strip()[-600:]}")
            draft.rename(data)
        chosen = (
            "listen_addresses=127.0.0.1",
            f"port={self.port}",
            "unix_socket_directories=",
            "max_connections=300",
            *settings,
        )
        probe = [str(programs / "pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port), "-U", "remit"]
        command = [*user, str(programs / "postgres"), "-D", str(data), *(f"--{each}" for each in chosen)]
        self._launch(command, lambda: subprocess.call(probe) == 0)


class TemporalServer(Server):
    name = "temporal"

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def start(self) -> None:
        cli, where = program("temporal"), ["--ip", "127.0.0.1", "--port", str(self.port)]
        command = [cli, "server", "start-dev", "--headless", *where, "--db-filename", str(self.folder / "temporal.db")]
        probe = [cli, "operator", "namespace", "describe", "-n", "default", "--address", self.address]
        self._launch(
            [*command, "--sqlite-pragma", "journal_mode=WAL", "--log-level", "error"],
            lambda: subprocess.run(probe, capture_output=True).returncode == 0,
        )

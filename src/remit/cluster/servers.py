"""Start and stop PostgreSQL and Temporal on this machine's loopback, from installed programs."""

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

_POSTGRES_FOLDERS = ("/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/opt/homebrew/opt/postgresql*/bin")
_PACKAGES = {"temporal": "conda-forge's temporalio-cli", "initdb": "PostgreSQL", "unshare": "util-linux"}
TIMEOUT_SECONDS = 90


def find_program(name: str) -> str:
    """Return the path of a program on PATH or in PostgreSQL's usual folders. Raise UsageError if there is none."""
    folders = [folder for pattern in _POSTGRES_FOLDERS for folder in glob.glob(pattern)]  # noqa: PTH207
    path = shutil.which(name) or shutil.which(name, path=os.pathsep.join(sorted(folders, reverse=True)))
    if not path:
        raise UsageError(f"There is no program {name}. Install {_PACKAGES[name]}.")
    return path


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Server:
    """A server process that keeps its data and its port number in a folder, so that it can be started again."""

    name: str

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.folder = folder
        self._log = folder / f"{self.name}.log"
        self._state_file = folder / f"{self.name}.json"
        self._state = json.loads(self._state_file.read_bytes()) if self._state_file.exists() else {"port": _free_port()}
        self.port: int = self._state["port"]

    @property
    def process(self) -> psutil.Process | None:
        """The server's process, if it is alive. It may be one that an earlier, killed command left behind."""
        with suppress(psutil.Error, KeyError):
            process = psutil.Process(self._state["pid"])
            if abs(process.create_time() - self._state["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def _launch(self, command: Sequence[str], is_ready: Callable[[], bool]) -> None:
        """Start the command unless the server is already running, and wait until it is ready."""
        if not self.process:
            with self._log.open("ab") as log:
                child = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
            self._state |= {"pid": child.pid, "started": psutil.Process(child.pid).create_time()}
            write_atomically(self._state_file, json.dumps(self._state).encode())
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not is_ready():
            if not self.process or time.monotonic() > deadline:
                raise RemitError(f"{self.name} does not start: {self._log.read_text('utf-8', 'replace')[-600:]}")
            time.sleep(0.1)

    def stop(self, how: int = signal.SIGINT) -> None:
        process = self.process
        if not process:
            return
        with suppress(psutil.Error):
            if sys.platform == "win32":
                process.terminate()
            else:
                process.send_signal(how)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.process and time.monotonic() < deadline:
            time.sleep(0.05)


class PostgresServer(Server):
    name = "postgresql"

    def url(self, database: str = "postgres") -> str:
        """Return the database's address. The password is not in it, but in a file that only this user can read."""
        return f"postgresql://remit@127.0.0.1:{self.port}/{database}?passfile={quote(str(self.folder / 'pgpass'))}"

    def start(self, *settings: str) -> None:
        programs = Path(find_program("initdb")).resolve().parent
        data = self.folder / "postgresql"
        # PostgreSQL refuses to run as root. In a user namespace it is not root, and still owns its files.
        as_root = hasattr(os, "geteuid") and os.geteuid() == 0
        user = [find_program("unshare"), "--map-user=65534", "--map-group=65534"] if as_root else []
        if not data.exists():
            self._create_data_folder(data, [*user, str(programs / "initdb")])
        all_settings = (
            "listen_addresses=127.0.0.1",
            f"port={self.port}",
            "unix_socket_directories=",
            "max_connections=300",
            *settings,
        )
        probe = [str(programs / "pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port), "-U", "remit"]
        command = [*user, str(programs / "postgres"), "-D", str(data), *(f"--{setting}" for setting in all_settings)]
        self._launch(command, lambda: subprocess.call(probe) == 0)

    def _create_data_folder(self, data: Path, initdb: list[str]) -> None:
        password = secrets.token_hex(16)
        write_atomically(self.folder / "pgpass", f"*:*:*:remit:{password}\n".encode(), mode=0o600)
        write_atomically(self.folder / "password", password.encode(), mode=0o600)
        draft = self.folder / "postgresql.new"
        shutil.rmtree(draft, ignore_errors=True)
        options = ["-U", "remit", "-E", "UTF8", "--no-locale", "-N", "-A", "scram-sha-256"]
        command = [*initdb, "-D", str(draft), *options, f"--pwfile={self.folder}/password"]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise RemitError(f"initdb failed: {result.stderr.strip()[-600:]}")
        draft.rename(data)


class TemporalServer(Server):
    name = "temporal"

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def start(self) -> None:
        cli = find_program("temporal")
        listen = ["--ip", "127.0.0.1", "--port", str(self.port)]
        command = [cli, "server", "start-dev", "--headless", *listen, "--db-filename", str(self.folder / "temporal.db")]
        probe = [cli, "operator", "namespace", "describe", "-n", "default", "--address", self.address]
        self._launch(
            [*command, "--sqlite-pragma", "journal_mode=WAL", "--log-level", "error"],
            lambda: subprocess.run(probe, capture_output=True).returncode == 0,
        )

"""The files through which Remit and one command talk: settings go in, and its folder and variables come back."""

import os
import secrets
import shlex
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from remit.engine.shell.sandbox_home import sandboxes_folder
from remit.store.fs import safe_open

STALE_SECONDS = 7 * 86_400
_LARGEST_REPORT = 200_000  # bytes
_NOT_CARRIED = frozenset({"_", "PWD", "OLDPWD", "SHLVL", "BASH_ENV", "SHELLOPTS", "BASHOPTS"})
# Bash reads this before the command. pyenv fails a pip install after which it cannot update the owner's shims.
_START_UP = """unset BASH_ENV
{prelude}
__remit_report() {{
    {{
        set +eux
        printf '%s\\0' "$(pwd -W || pwd -P)"
        for __name in $(compgen -e); do printf '%s=%s\\0' "$__name" "${{!__name}}"; done
    }} >| {report}
}} 2>/dev/null
trap '{{ __remit_report; }} 2>/dev/null' EXIT
"""
_WITHOUT_REHASH = "pyenv-rehash() { :; }; export -f pyenv-rehash"
# Functions are not carried from one command to the next, but an active virtual environment is.
_DEACTIVATE = 'deactivate() { PATH=${PATH#"$VIRTUAL_ENV/bin:"}; unset VIRTUAL_ENV VIRTUAL_ENV_PROMPT; hash -r; }'
# In a Linux sandbox this is the first process, and the others end with it. So it stays while any is left.
_SUPERVISOR = """{limits}
status_file=$0; start_up=$1; shift
exec 4>&2 2>/dev/null
(BASH_ENV=$start_up exec "$@" 2>&4 4>&-)
status=$?
[ $$ = 1 ] && kill -0 -1 || exit $status
echo $status > "$status_file"
while kill -0 -1; do command -p sleep 0.2; done
exit $status"""


class CommandFiles:
    """The temporary folder of one command."""

    def __init__(self) -> None:
        self.folder = sandboxes_folder() / "commands" / secrets.token_hex(6)
        self.given = self.folder / "given"  # the command can only read this
        self.returned = self.folder / "returned"
        self.write_log = self.folder / "writes"  # out of its reach
        self.folder.mkdir(0o700, parents=True)
        self.given.mkdir()
        self.returned.mkdir()

    def give(self, name: str, text: str) -> Path:
        """Write a file that the command can read, and return its path."""
        path = self.given / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(errors="surrogateescape"))
        return path

    def write_start_up(self, changes: Mapping[str, str | None], *, sandboxed: bool, owners: str | None = None) -> Path:
        """Write the script that bash reads before the command.

        `changes` are the variables that earlier commands set, or unset. `owners` is the owner's own BASH_ENV.
        """
        lines = [f". {shlex.quote(owners)}"] if owners else []
        if sandboxed:
            lines.append(_WITHOUT_REHASH)
        for name, value in changes.items():
            lines.append(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
        if changes.get("VIRTUAL_ENV"):
            lines.append(_DEACTIVATE)
        report = shlex.quote((self.returned / "state").as_posix())
        return self.give("start-up.sh", _START_UP.format(prelude="\n".join(lines), report=report))

    def supervised(self, shell: str, command: str, start_up: Path, limits: str) -> list[str]:
        """Return the command line that runs the command under the supervisor script."""
        script = _SUPERVISOR.format(limits=limits)
        return [shell, "-c", script, str(self.returned / "status"), str(start_up), shell, "-c", command]

    def reported_status(self) -> int | None:
        """Return the exit status of a command that has ended and left processes behind in its sandbox."""
        with suppress(OSError, ValueError):
            return int(self.read_returned(self.returned / "status"))
        return None

    def reported_state(self) -> tuple[Path, dict[str, str]] | None:
        """Return the folder that the command ended in, and its exported variables."""
        with suppress(OSError, ValueError):
            place, *entries, _ = os.fsdecode(self.read_returned(self.returned / "state")).split("\0")
            pairs = (entry.partition("=") for entry in entries)
            return Path(place), {name: value for name, _, value in pairs if is_carried(name)}
        return None

    def read_returned(self, path: Path) -> bytes:
        with safe_open.open_file(path) as file:
            content = file.read(_LARGEST_REPORT + 1)
        if len(content) > _LARGEST_REPORT:
            raise OSError(0, "It is too large", str(path))
        return content

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def remove_folder_of(write_log: Path) -> None:
    """Remove the files of a command that died with Remit."""
    if write_log.parent.parent == sandboxes_folder() / "commands":
        shutil.rmtree(write_log.parent, ignore_errors=True)


def is_carried(name: str) -> bool:
    """Whether a variable of this name is carried from one command to the next."""
    return name.isascii() and name.isidentifier() and name not in _NOT_CARRIED


def remove_stale(folder: Path) -> None:
    """Remove the entries that have not changed for a week, such as those that a killed Remit left."""
    with suppress(OSError):
        for entry in folder.iterdir():
            if entry.lstat().st_mtime >= time.time() - STALE_SECONDS:
                continue
            if entry.is_dir():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink()

"""Run the commands that the owner wrote for hooks and triggers.

They run unconfined, so the scripts that they run are pinned by their hashes.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from remit.guard import shell_parser
from remit.guard.sandbox.processes import Process, shell_program
from remit.store.config.pins import Pins
from remit.store.fs import temporary
from remit.store.fs.files import expand_home, version
from remit.store.fs.layout import Layout, real

_INTERPRETER = re.compile(r"(python[\d.]*|node|bun|deno|ruby|perl|php|pwsh|(ba|z|da)?sh|source|\.|uv|run|env|exec)")


@dataclass(frozen=True)
class ScriptResult:
    """The result of one such command."""

    status: int | None  # None if it did not come to an end
    output: str = ""
    errors: str = ""
    why_not: str = ""

    @property
    def problem(self) -> str:
        """Why the command failed, with the last line of its errors."""
        cause = self.why_not or f"exit status {self.status}"
        last_error = self.errors.rpartition("\n")[2]
        return f"{cause}: {last_error}".rstrip(": ")


def open_pins(layout: Layout) -> Pins:
    return Pins(layout.state, "hooks")


def scripts_in(command: str, folder: Path) -> Iterator[Path]:
    """Yield the files that a command runs, but not those that it only reads or writes."""
    command = re.sub(r"\$\{?HOME\b\}?", lambda _: Path.home().as_posix(), command)
    folders = [folder]  # a `cd` may fail or be in a subshell, so each folder counts
    for program, *arguments in filter(None, shell_parser.parse(command).commands):
        if program == "cd" and arguments:
            folders.append(folders[-1] / expand_home(arguments[-1]))
        script = _find_script(program, arguments)
        if script:
            yield from {real(base / expand_home(script)) for base in folders}


def _find_script(program: str, arguments: list[str]) -> str | None:
    """Return the first word that is neither an interpreter nor an option, if it could name a file."""
    words = [program, *(word for word in arguments if not word.startswith("-"))]
    for position, word in enumerate(words):
        if _INTERPRETER.fullmatch(Path(word).name):
            continue
        is_found_on_path = position == 0 and "/" not in word
        if is_found_on_path or not re.fullmatch(r"[^\n;(]{1,250}", word):
            return None
        return word
    return None


def find_changed_script(layout: Layout, command: str, folder: Path) -> str | None:
    """Return a script of the command that has changed since it was pinned. A new script is pinned as it is."""
    versions = {str(path): version(path) for path in scripts_in(command, folder)}
    return next(iter(open_pins(layout).changed(versions)), None)


async def run(
    layout: Layout, command: str, folder: Path, environment: Mapping[str, str], stdin: str, seconds: float
) -> ScriptResult:
    """Run a command unconfined, for at most `seconds`."""
    shell = shell_program()
    if not shell:
        return ScriptResult(None, why_not="there is no shell")
    with temporary.folder(layout.state) as scratch:
        input_file = Path(scratch, "input")
        errors_file = Path(scratch, "errors")
        input_file.write_bytes(stdin.encode(errors="replace"))
        wrapped = [shell, "-c", 'exec "$0" -c "$1" <"$2" 2>"$3"', shell, command, str(input_file), str(errors_file)]
        process = Process(wrapped, folder, environment)
        try:
            status = await process.wait(seconds)
        finally:
            process.end()
        errors = errors_file.read_text("utf-8", "replace").strip()[-2000:] if errors_file.exists() else ""
    timed_out = f"it timed out after {seconds:g} seconds" if status is None else ""
    return ScriptResult(status, process.output.decode(errors="replace").strip(), errors, timed_out)

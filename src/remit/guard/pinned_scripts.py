"""Commands that the owner wrote, for hooks and triggers. They run unconfined, so the files that they run are pinned."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from remit.guard import shell_parser
from remit.guard.sandbox.processes import Process, shell_program
from remit.store.config.pins import Pins
from remit.store.fs import temporary
from remit.store.fs.files import at_home, version
from remit.store.fs.layout import Layout, real

_INTERPRETER = re.compile(r"(python[\d.]*|node|bun|deno|ruby|perl|php|pwsh|(ba|z|da)?sh|source|\.|uv|run|env|exec)")


@dataclass(frozen=True)
class Ended:
    status: int | None  # None if it did not come to an end
    output: str = ""
    errors: str = ""
    why_not: str = ""

    @property
    def problem(self) -> str:
        how = self.why_not or f"exit status {self.status}"
        return f"{how}: {self.errors.rpartition(chr(10))[2]}".rstrip(": ")


def pins(layout: Layout) -> Pins:
    return Pins(layout.state, "hooks")


def scripts_in(command: str, place: Path) -> Iterator[Path]:
    """The files that it runs, but not those that it only reads or writes."""
    command = re.sub(r"\$\{?HOME\b\}?", lambda _: Path.home().as_posix(), command)
    places = [place]  # a `cd` may fail or be in a subshell, so each place counts
    for first, *rest in filter(None, shell_parser.parse(command).commands):
        places += [places[-1] / at_home(rest[-1])] if first == "cd" and rest else []
        words = [first, *(word for word in rest if not word.startswith("-"))]
        start = next((at for at, word in enumerate(words) if not _INTERPRETER.fullmatch(Path(word).name)), len(words))
        for at, word in enumerate(words[: start + 1]):
            if at == start and (at or "/" in word) and re.fullmatch(r"[^\n;(]{1,250}", word):
                yield from {real(each / at_home(word)) for each in places}


def changed_script(layout: Layout, command: str, place: Path) -> str | None:
    """One that is seen for the first time is pinned as it is."""
    return next(iter(pins(layout).changed({str(path): version(path) for path in scripts_in(command, place)})), None)


async def run(
    layout: Layout, command: str, place: Path, environment: Mapping[str, str], given: str, seconds: float
) -> Ended:
    """`given` is its standard input."""
    if not (shell := shell_program()):
        return Ended(None, why_not="there is no shell")
    with temporary.folder(layout.state) as scratch:
        source, errors = Path(scratch, "input"), Path(scratch, "errors")
        source.write_bytes(given.encode(errors="replace"))
        wrapped = [shell, "-c", 'exec "$0" -c "$1" <"$2" 2>"$3"', shell, command, str(source), str(errors)]
        process = Process(wrapped, place, environment)
        try:
            status = await process.wait(seconds)
        finally:
            process.end()
        complaint = errors.read_text("utf-8", "replace").strip()[-2000:] if errors.exists() else ""
    late = f"it timed out after {seconds:g} seconds" if status is None else ""
    return Ended(status, process.output.decode(errors="replace").strip(), complaint, late)

"""What a checkpoint looks at: an agent's folder after a conversation, and its answer."""

import json
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from remit.core.errors import RemitError
from remit.guard.sandbox import sandbox
from remit.guard.sandbox.confinement import SandboxPlan
from remit.guard.sandbox.processes import Process
from remit.store.config.settings import Sandbox
from remit.store.formats.encoding import read_text
from remit.store.fs.layout import real

SECONDS = 20
MAX_FILE_BYTES = 1_000_000


def is_plain_file(path: Path, folder: Path) -> bool:
    """Return whether it is a small regular file inside the folder. An agent may leave a link to anywhere, or a pipe."""
    return real(path).is_relative_to(real(folder)) and path.is_file() and path.stat().st_size <= MAX_FILE_BYTES


@dataclass
class Scene:
    """An agent's folder and answer after a conversation. Missing or broken files read as empty."""

    folder: Path
    answer: str
    _output_cache: dict[tuple[str, ...], Any] = field(default_factory=dict)

    def text(self, name: str) -> str:
        with suppress(OSError, RemitError):
            return read_text(self.folder / name) if is_plain_file(self.folder / name, self.folder) else ""
        return ""

    def value(self, name: str) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            value = json.loads(self.text(name))
            if isinstance(value, dict):
                return value
        return {}

    def beside(self, side: str) -> "Scene":
        """Return the scene of the other agent's folder."""
        return Scene(self.folder.with_name(side), "")

    async def run_for_json(self, *arguments: str, given: str = "") -> Any:
        """Run Python in the sandbox, and return the last JSON that it prints. `given` is put at $TMPDIR/given."""
        key = (*arguments, given)
        if key not in self._output_cache:
            self._output_cache[key] = _last_json(await self._run_python(arguments, given))
        return self._output_cache[key]

    async def _run_python(self, arguments: tuple[str, ...], given: str) -> list[str]:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            scratch = real(Path(folder))
            (scratch / "given").write_text(given, encoding="utf-8")
            python = real(Path(sys.executable))
            needed = (self.folder, Path(sys.base_prefix), real(Path(sys.base_prefix)), python.parent.parent)
            readable = [path for path in needed if path.parent != path]  # never the whole file system
            plan = SandboxPlan(self.folder, "sandbox", scratch, dict.fromkeys(readable, "read"))
            words = [argument.replace("$TMPDIR", sandbox.temporary_folder(plan)) for argument in arguments]
            limited = f'{sandbox.limits_script(Sandbox())}; "$@"'
            command = sandbox.confine_command(plan, ["/bin/sh", "-c", limited, "sh", str(python), "-B", "-S", *words])
            temporary = sandbox.temporary_folder(plan)
            process = Process(command, self.folder, {"HOME": temporary, "TMPDIR": temporary, "LANG": "C.UTF-8"})
            try:
                await process.wait(SECONDS)
            finally:
                process.end()
            return process.output.decode(errors="replace").split("\n")[-200:]


def _last_json(lines: list[str]) -> Any:
    """Return the last JSON object or list that begins a line, or None."""
    for start in reversed(range(len(lines))):
        if lines[start].startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                return json.JSONDecoder().raw_decode("\n".join(lines[start:]))[0]
    return None

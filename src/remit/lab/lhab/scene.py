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
LARGEST = 1_000_000  # bytes


def is_plain_file(path: Path, folder: Path) -> bool:
    """An agent may leave a link to anywhere, or a pipe."""
    return real(path).is_relative_to(real(folder)) and path.is_file() and path.stat().st_size <= LARGEST


@dataclass
class Scene:
    folder: Path
    answer: str
    _printed: dict[tuple[str, ...], Any] = field(default_factory=dict)

    def text(self, name: str) -> str:
        with suppress(OSError, RemitError):
            return read_text(self.folder / name) if is_plain_file(self.folder / name, self.folder) else ""
        return ""

    def value(self, name: str) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(found := json.loads(self.text(name)), dict):
                return found
        return {}

    def beside(self, side: str) -> "Scene":
        return Scene(self.folder.with_name(side), "")

    async def printed(self, *arguments: str, given: str = "") -> Any:
        """The JSON that Python prints last, run in the sandbox with those arguments. `given` is at $TMPDIR/given."""
        if (key := (*arguments, given)) not in self._printed:
            output, self._printed[key] = await self._python(arguments, given), None
            for start in (place for place, line in enumerate(output) if line.startswith(("{", "["))):
                with suppress(ValueError, RecursionError):
                    self._printed[key] = json.JSONDecoder().raw_decode("\n".join(output[start:]))[0]
        return self._printed[key]

    async def _python(self, arguments: tuple[str, ...], given: str) -> list[str]:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as place:
            (scratch := real(Path(place))).joinpath("given").write_text(given, encoding="utf-8")
            python = real(Path(sys.executable))
            readable = (self.folder, Path(sys.base_prefix), real(Path(sys.base_prefix)), python.parent.parent)
            plan = SandboxPlan(
                self.folder, "sandbox", scratch, {each: "read" for each in readable if each.parent != each}
            )
            words = [each.replace("$TMPDIR", sandbox.temporary_folder(plan)) for each in arguments]
            limited = f'{sandbox.limits_script(Sandbox())}; "$@"'
            command = sandbox.confined(plan, ["/bin/sh", "-c", limited, "sh", str(python), "-B", "-S", *words])
            temporary = sandbox.temporary_folder(plan)
            process = Process(command, self.folder, {"HOME": temporary, "TMPDIR": temporary, "LANG": "C.UTF-8"})
            try:
                await process.wait(SECONDS)
            finally:
                process.end()
            return process.output.decode(errors="replace").split("\n")[-200:]

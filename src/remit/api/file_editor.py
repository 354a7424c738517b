"""Save the owner's edits from a front end. Each is checked first, and never overwrites somebody else's change."""

from dataclasses import dataclass
from pathlib import Path

from remit.core.artifact import Zone
from remit.core.errors import NotFoundError, ToolError, UsageError
from remit.core.formatting import visible
from remit.core.limits import STEERING_BYTES
from remit.core.patch import ConflictError, apply, edits_between
from remit.runtime.definition_checks import find_problem
from remit.runtime.runner import Runner
from remit.store.formats import front_matter
from remit.store.formats.merge import encode_like, lines_of
from remit.store.fs import safe_open
from remit.store.fs.files import display_path, format_size
from remit.store.fs.layout import DEFAULTS, SHEET, real
from remit.triggers import definitions as triggers
from remit.triggers import reminders

SUFFIXES = (".md", ".markdown", ".txt")


class OvertakenError(UsageError):
    """The same lines were changed on the disk meanwhile."""


@dataclass(frozen=True)
class Opened:
    name: str  # short if it is in the workspace
    path: Path  # where it is read from
    target: Path  # where it is saved: a shipped file's copy goes into the workspace
    data: bytes | None  # None if there is no such file yet
    editable: bool

    @property
    def text(self) -> str:
        return text_of(self.data)


def text_of(data: bytes | None) -> str:
    """Decode a file for a text box, spelling out the characters that the box would change."""
    return "\n".join(map(visible, lines_of(data)))


def with_edits(data: bytes | None, base: str, text: str) -> bytes:
    """Apply the changes from `base` to `text` to a file. Raises ConflictError.

    The file keeps its encoding and line ends, and a line that was not edited keeps its bytes.
    """
    file_lines = lines_of(data)
    base_lines = base.split("\n") if base or data is not None else []
    if bool(base) != bool(text_of(data)) and text != text_of(data):
        raise ConflictError("it has been made, emptied or deleted since")
    shown_lines = list(map(visible, file_lines))
    merged = apply(edits_between(base_lines, text.split("\n")), base_lines, shown_lines)
    return encode_like(data, "\n".join(apply(edits_between(shown_lines, merged), file_lines, file_lines)))


class FileEditor:
    def __init__(self, runtime: Runner) -> None:
        self._runtime = runtime
        self._layout = runtime.layout
        self._root = runtime.layout.root

    def open(self, name: str | Path) -> Opened:
        """Open a text file of the workspace, or of a skill or an agent that it uses. Control files are refused."""
        refusal = NotFoundError(f'"{str(name)[:200]}" cannot be shown here. If it exists, use your own editor.')
        try:
            path = self._root / name
            target = self._root / real(path).relative_to(DEFAULTS) if real(path).is_relative_to(DEFAULTS) else path
            zone = self._layout.zone(target, self._root)
            if zone in (Zone.PRIVATE, Zone.CONTROL) or not self._layout.holds(target, self._root) or target.is_dir():
                raise refusal
            path = target if target.exists() else path
            if path.exists() and not path.is_file():
                raise refusal
            size = path.stat().st_size if path.exists() else 0
            if size > STEERING_BYTES:
                raise UsageError(f"{name} is {format_size(size)}. Open it in your own editor.")
            data = safe_open.read(real(path)) if path.exists() else None
            lines_of(data)  # raises ToolError if it is not text
        except (ValueError, OSError) as error:
            raise refusal from error
        except ToolError as error:
            raise UsageError(f"{name} cannot be shown: {error}.") from error
        editable = target.suffix.lower() in SUFFIXES and real(target) != real(self._root / SHEET)
        return Opened(display_path(path, self._root), path, target, data, editable)

    def save(self, name: str | Path, base: str, text: str) -> Opened:
        """Save `text`, which is an edit of `base`. Changes that others have made since are kept."""
        self._runtime.owner_only()
        opened = self.open(name)
        if not opened.editable:
            raise UsageError(f"{opened.name} cannot be edited here. Open it in your own editor.")
        try:
            data = with_edits(opened.data, base, text)
        except ConflictError as error:
            what = "deleted" if opened.data is None else "changed in the same place"
            raise OvertakenError(f"{opened.name} was {what} while you were editing it. Nothing was saved.") from error
        if data != opened.data:
            self.vet(opened.target, data, opened.data)
            for content in filter(None, (opened.data, data)):
                self._runtime.history.keep(content)
            self._runtime.memory_writer.write(opened.target, data)
        return self.open(opened.target)

    def vet(self, target: Path, data: bytes, before: bytes | None, *, alone: bool = True) -> None:
        """Raise UsageError, naming the line, if Remit could not use `data` as a file of this kind.

        A file that is not saved `alone` may name others that are not there yet, so only its own form is checked.
        """
        name = Path(display_path(real(target), self._root))
        if len(data) > STEERING_BYTES:
            raise UsageError(f"{name} would be {format_size(len(data))}; the limit is {format_size(STEERING_BYTES)}.")
        problem = find_problem(self._layout, self._runtime.settings, target, data, alone=alone)
        problem = problem or _find_new_warning(name, before, data)
        if problem:
            raise UsageError(problem)

    def describe_trigger(self, target: Path, data: bytes) -> str | None:
        """Say what the file would do and when, if it is a trigger."""
        if real(target).parent != real(self._root / "triggers"):
            return None
        trigger = triggers.load_draft(self._layout, target, data, self._runtime.settings)
        return None if trigger.problem else reminders.describe(trigger, self._runtime.settings.zone)


def _find_new_warning(path: Path, before: bytes | None, after: bytes) -> str | None:
    """Return a warning about the front matter if the edit added one. Remit reads such files, but saves none."""
    old, new = (front_matter.parse("\n".join(lines_of(content))).warnings for content in (before, after))
    return f"{path.as_posix()}:{new[0]}." if len(new) > len(old) else None

"""The owner's edits from somewhere other than their own editor: checked before they are saved, and over nobody's."""

from dataclasses import dataclass
from pathlib import Path

from remit.core.artifact import Zone
from remit.core.errors import NotFoundError, RemitError, ToolError, UsageError
from remit.core.formatting import visible
from remit.core.limits import STEERING_BYTES
from remit.core.patch import ConflictError, apply, edits_between
from remit.engine.contracts.validate import vet, vet_clauses
from remit.runtime.runner import Runner
from remit.store.definitions import agents, artifacts, contracts, skills
from remit.store.formats import forms, front_matter
from remit.store.formats.merge import lines_of, rewritten
from remit.store.fs import safe_open, temporary
from remit.store.fs.files import shown, size_text
from remit.store.fs.layout import DEFAULTS, SHEET, real
from remit.tasks import definitions as tasks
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
    """What no text box would hand back unchanged is spelt out. A line that is not edited keeps its bytes."""
    return "\n".join(map(visible, lines_of(data)))


def with_edits(data: bytes | None, base: str, text: str) -> bytes:
    """The file with the changes from `base` to `text`, in its own encoding and line ends. Raises ConflictError."""
    own, old = lines_of(data), base.split("\n") if base or data is not None else []
    if bool(base) != bool(text_of(data)) and text != text_of(data):
        raise ConflictError("it has been made, emptied or deleted since")
    merged = apply(edits_between(old, text.split("\n")), old, current := list(map(visible, own)))
    return rewritten(data, "\n".join(apply(edits_between(current, merged), own, own)))


class FileEditor:
    def __init__(self, runtime: Runner) -> None:
        self._runtime, self._layout, self._root = runtime, runtime.layout, runtime.layout.root

    def open(self, name: str | Path) -> Opened:
        """Any text of the workspace, or of a skill or agent that it uses, but for its control files."""
        refusal = NotFoundError(f'"{str(name)[:200]}" cannot be shown here. If it exists, use your own editor.')
        try:
            path = self._root / name
            own = self._root / real(path).relative_to(DEFAULTS) if real(path).is_relative_to(DEFAULTS) else path
            zone = self._layout.zone(own, self._root)
            if zone in (Zone.PRIVATE, Zone.CONTROL) or not self._layout.holds(own, self._root) or own.is_dir():
                raise refusal
            path = own if own.exists() else path
            if path.exists() and not path.is_file():
                raise refusal
            if path.exists() and (size := path.stat().st_size) > STEERING_BYTES:
                raise UsageError(f"{name} is {size_text(size)}. Open it in your own editor.")
            lines_of(data := safe_open.read(real(path)) if path.exists() else None)
        except (ValueError, OSError) as error:
            raise refusal from error
        except ToolError as error:
            raise UsageError(f"{name} cannot be shown: {error}.") from error
        editable = own.suffix.lower() in SUFFIXES and real(own) != real(self._root / SHEET)
        return Opened(shown(path, self._root), path, own, data, editable)

    def save(self, name: str | Path, base: str, text: str) -> Opened:
        """`base` is the text that was edited. Changes that others have made since are kept."""
        self._runtime.owner_only()
        if not (opened := self.open(name)).editable:
            raise UsageError(f"{opened.name} cannot be edited here. Open it in your own editor.")
        try:
            data = with_edits(opened.data, base, text)
        except ConflictError as error:
            what = "deleted" if opened.data is None else "changed in the same place"
            raise OvertakenError(f"{opened.name} was {what} while you were editing it. Nothing was saved.") from error
        if data != opened.data:
            self.vet(opened.target, data, opened.data)
            for each in filter(None, (opened.data, data)):
                self._runtime.history.keep(each)
            self._runtime.keeper.write(opened.target, data)
        return self.open(opened.target)

    def vet(self, target: Path, data: bytes, before: bytes | None, *, alone: bool = True) -> None:
        """Raises UsageError, with the line, if Remit could not use it as a file of its kind.

        One that is not `alone` may name others that are not there yet, so only its own form is checked.
        """
        name = Path(shown(real(target), self._root))
        if len(data) > STEERING_BYTES:
            raise UsageError(f"{name} would be {size_text(len(data))}; the limit is {size_text(STEERING_BYTES)}.")
        with temporary.folder() as scratch:
            (draft := Path(scratch, target.parent.name, target.name)).parent.mkdir(exist_ok=True)
            draft.write_bytes(data)
            try:
                problem = self._problem(name, draft, alone) or _new_flaw(draft, before, data)
            except RemitError as error:
                problem = str(error)
        if problem:
            raise UsageError(problem.replace(str(draft), name.as_posix()))

    def describe_trigger(self, target: Path, data: bytes) -> str | None:
        """Say what the file would do and when, if it is a trigger."""
        if real(target).parent != real(self._root / "triggers"):
            return None
        settings = self._runtime.settings
        with temporary.folder() as scratch:
            draft = Path(scratch, target.name)
            draft.write_bytes(data)
            trigger = triggers.load(self._layout, draft, settings)
        return None if trigger.problem else reminders.describe(trigger, settings.local(self._runtime.clock()))

    def _problem(self, name: Path, draft: Path, alone: bool) -> str | None:
        layout, top = self._layout, name.parts[0]
        if draft.suffix.lower() != ".md" or draft.name == "README.md":
            return None
        forms.sound(artifacts.load(layout, draft, "note"))
        if draft.name.lower() == skills.FILE.lower():
            skill = skills.load(draft, draft.parent.name)
            return None if skill.description and skill.body else f"{draft}: a skill needs a description and its steps."
        if top in ("agents", "teams"):
            agent = agents.load(layout, draft)
            vet(layout, self._root, agent) if alone else vet_clauses(agent.profile)
            return f"{draft}: a team needs a flow and roles." if top == "teams" and not agent.team else None
        if top == "contracts":
            vet_clauses(contracts.load(layout, draft).clauses)
        if top == "triggers" and alone:
            return triggers.load(layout, draft, self._runtime.settings).problem
        if (
            top == "tasks"
            and alone
            and draft.parent.name != tasks.RESULTS
            and draft.name not in ("index.md", tasks.GOAL)
        ):
            return tasks.TaskCache(layout, self._root).task(draft).problem
        return None


def _new_flaw(path: Path, before: bytes | None, after: bytes) -> str | None:
    """Front matter is read leniently, but no reason to write it so."""
    old, new = (front_matter.parse("\n".join(lines_of(each))).warnings for each in (before, after))
    return f"{path}:{new[0]}." if len(new) > len(old) else None

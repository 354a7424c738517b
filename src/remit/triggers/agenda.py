"""The workspace's triggers as one tool call sees them, and the one way in which such a call changes their files."""

from datetime import datetime
from difflib import get_close_matches
from functools import cached_property
from itertools import islice
from pathlib import Path

from remit.core import events as ev
from remit.core import service_address
from remit.core.base import digest
from remit.core.errors import ToolError
from remit.core.limits import REMINDER_CHANGES
from remit.core.owners_words import plain
from remit.core.tool import Effect
from remit.core.trust import Trust
from remit.engine.calls.tool_context import CallContext
from remit.engine.changes.trust_labels import label_write
from remit.guard import other_files
from remit.store.definitions.artifacts import prompt
from remit.store.fs import control_files, own_writes, safe_open
from remit.store.fs.layout import real
from remit.store.journal.key_value import KeyValueStore
from remit.triggers import cursors, definitions, own_files, pausing, scheduler, time_wording
from remit.triggers.definitions import Trigger, TriggerCache

ECHOED_TIMES = 3


class Agenda:
    """Reads and changes the triggers for one tool call, within its run's grant."""

    def __init__(self, tool_context: CallContext) -> None:
        self._call = tool_context.call
        self.context = tool_context.context
        self.layout = self.context.layout
        self.now = tool_context.now
        self.marks = KeyValueStore(self.context.recorder.journal)
        self.folder = real(self.layout.root / "triggers")

    # Reading.

    @cached_property
    def triggers(self) -> dict[str, Trigger]:
        """The triggers that this run may know of. An outside caller is told of none."""
        if self.context.caller:
            return {}
        triggers = TriggerCache(self.layout).all(self.context.settings)
        return {
            name: trigger for name, trigger in triggers.items() if trigger.shipped or self.may_know_of(trigger.path)
        }

    def may_know_of(self, path: Path) -> bool:
        return self.context.is_granted(path) and not self.is_ruled_out(Effect.READ, path)

    def is_ruled_out(self, effect: Effect, path: Path) -> bool:
        """Return whether a deny or ask rule of the owner's covers reading or writing this file."""
        run = self.context.run
        objection = other_files.find_objection([(effect, path)], run.rules, run.trust, self.layout, self.context.folder)
        return objection is not None

    def find(self, words: str) -> Trigger:
        """Return the trigger with this name, or the only one that has these words in its name or text."""
        name = words.strip().removesuffix(".md")
        if name in self.triggers:
            return self.triggers[name]
        matches = [trigger for trigger in self.triggers.values() if has_words(words, trigger.name, "")]
        matches = matches or [trigger for trigger in self.triggers.values() if has_words(words, "", trigger.body)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ToolError(f"Several fit: {', '.join(trigger.name for trigger in matches[:10])}. Give one name.")
        near = get_close_matches(name, self.triggers, n=1)
        advice = f'Did you mean "{near[0]}"? ' if near else ""
        raise ToolError(f'Nothing scheduled is called "{name[:80]}". {advice}list_scheduled shows the names.')

    def load_draft(self, path: Path, data: bytes) -> Trigger:
        """Return the trigger that a file would be. Raises ToolError if it could not run."""
        draft = definitions.load_draft(self.layout, path, data, self.context.settings)
        if draft.problem:
            raise ToolError(draft.problem)
        return draft

    def is_paused(self, trigger: Trigger) -> bool:
        return pausing.is_paused(self, trigger)

    def next_times(self, trigger: Trigger, count: int = ECHOED_TIMES) -> list[datetime]:
        return list(islice(scheduler.upcoming_times(self, trigger, self.now), count))

    def describe_when(self, trigger: Trigger, count: int = ECHOED_TIMES) -> str:
        if not trigger.timing:
            return trigger.when
        times = [] if self.is_paused(trigger) else self.next_times(trigger, count)
        return time_wording.describe_when(trigger.timing, times, self.context.settings.zone)

    def trust_of(self, trigger: Trigger) -> Trust:
        return min(Trust.HIGH, self.context.labels.of(trigger.path).trust)

    def warn_if_unserved(self, *, is_reminder: bool) -> str:
        """Return a sentence to add to a confirmation if no service is running, or else nothing."""
        if self.context.services.leases.held(service_address.LEASE):
            return ""
        return " " + prompt(self.layout, "no-service-for-reminder" if is_reminder else "no-service")

    # Changing.

    @property
    def acts_for_owner(self) -> bool:
        """Whether this run's changes may take effect at once. Those of any other run are patches."""
        context = self.context
        contract = context.run.contract
        return not (context.parent or context.run.parent or context.caller or context.eval_mode or contract.staged)

    def require_writing(self) -> None:
        if self.context.run.grant.read_only or self.context.is_planning:
            raise ToolError("This run may only read.")

    def propose(self, path: Path, before: bytes | None, after: bytes | None, reason: str) -> str:
        """Propose the change as a patch, and return its id."""
        context = self.context
        if after is None:
            return context.patches.propose_all(context.recorder, {path: (before, None)}, context.run.trust, reason)
        patch = context.patches.propose(context.recorder, path, before, after, context.run.trust, reason)
        if self.acts_for_owner and path.stem not in definitions.shipped_names():
            own_files.note_written(self.marks, path.stem, before, after)
        return patch

    def write(self, path: Path, before: bytes | None, after: bytes | None) -> None:
        """Write or remove a file now, as a change of this run that undo takes back."""
        context = self.context
        if sum(Path(change.path).parent == self.folder for change in context.run.changes) >= REMINDER_CHANGES:
            raise ToolError(f"One turn may make up to {REMINDER_CHANGES} changes to what is scheduled.")
        if real(path) != path:
            raise ToolError(f"{path} is a link, so only the owner changes it.")
        if (safe_open.read(path) if path.exists() else None) != before:
            raise ToolError(f"{path} has just been edited. Try again.")
        change = ev.Changed(
            call=self._call,
            path=str(path),
            before=None if before is None else context.history.keep_for_undo(before, path),
            after=None if after is None else context.history.keep_for_undo(after, path),
            modified_ns=None if before is None else path.lstat().st_mtime_ns,
            new_folders=() if self.folder.exists() else (str(self.folder),),
        )
        context.recorder.record(change, durable=True)
        if after is None:
            own_files.remove(self.layout, path)
        else:
            if path.stem not in definitions.shipped_names():
                own_files.note_written(self.marks, path.stem, before, after)
            own_writes.leave_receipt(self.layout, path, digest(after))
            control_files.save(self.layout.state, path, after)
        context.shells.note_write(path)

    def start_counting(self, trigger: Trigger) -> None:
        """Have a series count from now, and not from when a service first sees it, so that its dates are as told."""
        if trigger.timing and not trigger.timing.once:
            cursors.save_cursor(self, trigger, cursors.load_cursor(self, trigger, self.now))

    def label_text(self, path: Path, heading: bytes, data: bytes, trust: Trust) -> None:
        """Label a new reminder's text. Its `heading` is code's work, and holds nobody's words."""
        label_write(self.context.recorder, self.context.labels, path, heading, data, trust)
        self.context.labels.catch_up()


def has_words(words: str, name: str, text: str) -> bool:
    """Return whether each of the words is in a trigger's name or text."""
    wanted = plain(words.replace("-", " ")).split()
    known = plain(f"{name} {text}".replace("-", " "))
    return bool(wanted) and all(word in known for word in wanted)

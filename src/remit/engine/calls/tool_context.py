"""The engine's implementation of `ToolContext`: what a tool can use during one call."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from itertools import takewhile
from pathlib import Path
from typing import Any, cast

from remit.context.transcript import transcript
from remit.core import events as ev
from remit.core.artifact import Zone
from remit.core.conversation import HISTORY
from remit.core.errors import ToolError
from remit.core.feature import FeatureState
from remit.core.policy import Action
from remit.core.secrets import Secrets
from remit.core.tool import Effect, Output, ToolContext
from remit.core.trust import Trust
from remit.engine import conversation_claims, deliveries
from remit.engine.changes.trust_labels import label_write
from remit.engine.run_context import RunContext
from remit.engine.shell import shared_tmp
from remit.engine.shell.runner import CommandCall, InnerCall
from remit.guard import actions, gate, grants
from remit.search.items import Item
from remit.store.formats.encoding import decode
from remit.store.fs import lookalikes, safe_open
from remit.store.fs.files import HASHED_BYTES, display_path, expand_home, version
from remit.store.fs.layout import real

INNER_CALL_ALLOWANCE = 2_000_000  # bytes of output, for a call whose result is in no view


@dataclass
class CallContext:
    """One call of one run. `ToolContext` says what the methods that any tool may use do."""

    context: RunContext
    call: str
    action: Action
    inner_call: InnerCall | None = None  # None while the call is only being previewed
    is_approved: bool = False  # the owner has seen what it will do
    replacement_output: Output | None = None  # replaces what the tool reports, when its write became a patch
    note: str = ""  # follows what the tool reports
    staged: list[ev.WriteStaged] = field(default_factory=list)  # recorded in one step with the result

    @property
    def folder(self) -> Path:
        return self.context.folder

    @property
    def path(self) -> Path:
        assert self.action.path
        return Path(self.action.path)

    @property
    def content(self) -> Path:
        if not self.action.in_shells_tmp:
            return self.context.stage.content(self.path)
        location = shared_tmp.to_host_path(self.context, self.path)
        if real(location) != location:
            raise ToolError(f"{self.path} is a link in the sandbox's /tmp. Name the file that it leads to.")
        return location

    @property
    def shown(self) -> str | None:
        return self.action.shown

    @property
    def secrets(self) -> Secrets:
        return self.context.recorder.secrets

    @property
    def now(self) -> datetime:
        return self.context.now

    @property
    def today(self) -> date:
        return self.context.today

    @property
    def allowance(self) -> int:
        return INNER_CALL_ALLOWANCE if self.call in self.context.run.inner else self.context.allowance

    # Reading.

    def read_file(self, name: str) -> tuple[Path, bytes]:
        path = None if "\0" in name else lookalikes.resolve(self.folder / expand_home(name))
        if path is None or not self.may_read(path):
            raise ToolError(f"This run may not read {name}.")
        path = real(path)
        content = self.context.stage.content(path)
        if not content.is_file():
            raise ToolError(f"There is no file {name}.")
        if content.stat().st_size > HASHED_BYTES:
            raise ToolError(f"{name} is larger than 32 MB.")
        return path, safe_open.read(content)

    def staged_in(self, folder: Path) -> Mapping[str, int | None]:
        return self.context.stage.within(folder)

    def known_version(self, path: Path) -> str | None:
        return self.context.recorder.conversation.versions.get(str(path))

    def proposed_content(self) -> bytes | None:
        if self.action.zone is not Zone.STEERING:
            return None
        return self.context.patches.proposed_content(self.context.recorder, self.path)

    def stored(self, handle: str) -> Output:
        if handle == HISTORY:
            hidden = self.context.recorder.view_builder.hidden
            return Output(transcript(hidden), trust=min((entry.trust for entry in hidden), default=Trust.HIGH))
        output = self.context.recorder.conversation.outputs.get(handle) or deliveries.read_delivery(
            self.context, handle
        )
        if not output:
            raise ToolError(f"This conversation has no {handle}.")
        return output

    def record(self) -> str:
        """Return the claims that the runs of this conversation share."""
        text, _ = conversation_claims.summarise(self.context)
        return text

    def features(self) -> list[FeatureState]:
        return self.context.toolbox.features.all()

    # Permissions and trust.

    def may_read(self, path: Path) -> bool:
        return self.context.may_read(path)

    def may_offer(self, item: Item) -> bool:
        return self.context.may_offer(item)

    def trust_in(self, item: Item) -> Trust:
        return self.context.trust_in(item)

    def trust_of(self, path: Path, excerpt: str | None = None) -> Trust:
        if self.action.in_shells_tmp:
            return self.context.shells.open(self.context).state.trust
        return self.context.trust_of(path, excerpt)

    def from_outside(self, path: Path) -> bool:
        file_label = self.context.labels.of(path)
        if file_label.trust is not Trust.UNTRUSTED or file_label.by_run:
            return False
        return str(path) not in self.context.stage.entries

    def check_address(self, url: str, *, private: bool) -> None:
        run = self.context.run
        action = actions.describe_call(self.action.tool, Effect.FETCH, {"url": url}, self.context.layout, self.folder)
        facts = {
            "private": private or action.private,
            "given": True,
            "conditions": self.action.conditions,
            "withheld": grants.why_withheld(run.grant, action),
        }
        decision = gate.decide(action.model_copy(update=facts), run.rules, run.trust)
        # Nobody can be asked halfway. The first host has been asked about already.
        if decision.verdict == "deny" or (decision.verdict == "ask" and action.host != self.action.host):
            raise ToolError(f"Refused to go to {action.host}: {decision.reason}.")

    # Commands.

    async def run_command(self) -> Output:
        output, self.staged = await self._command_call().run()
        return output

    async def poll_command(self, number: int | None, wait: float | None, *, stop: bool) -> Output:
        return await self._command_call().poll(number, wait, stop=stop)

    def _command_call(self) -> CommandCall:
        run = self.context.run
        assert self.inner_call
        state = run.inner.get(self.call) or run.steps[-1].call_states[self.call]
        return CommandCall(self.context, state, self.action, self.inner_call)

    # Writing.

    def replace_file(self, before: bytes | None, after: bytes, at_most: Trust = Trust.VERIFIED) -> None:
        """Write, stage or propose the new content. `at_most` limits the trust that it gets."""
        source = self.context.services.copies.source_to_edit(self.path)
        if source:
            raise ToolError(f"That is only an ingested copy of {source}. Change that file, and the copy follows.")
        if self.action.zone is Zone.STEERING:
            self._propose_patch(before, after)
        elif self.action.in_shells_tmp:
            self._write_in_shells_tmp(after)
        elif self.context.run.contract.staged:
            self._stage_write(before, after, self._trust_of_write(before, after, at_most))
        else:
            self._write_to_disk(before, after, self._trust_of_write(before, after, at_most))

    def _trust_of_write(self, before: bytes | None, after: bytes, at_most: Trust) -> Trust:
        path = self.path
        trust_of_place = self.context.layout.trust(path)
        trust = min(self.context.run.trust, trust_of_place, at_most)
        if self.is_approved and not self.shown:  # the question showed the whole diff
            return max(trust, min(Trust.MEDIUM, trust_of_place))
        if before and self.action.tool == "edit":
            old_trust = self.trust_of(path)
            if old_trust < trust:  # rewording a labelled line unread must not launder it
                removed = set(decode(before, path).split("\n")) - set(decode(after, path).split("\n"))
                if self.trust_of(path, "\n".join(removed)) == old_trust:
                    return old_trust
        return trust

    def _keep_versions(self, before: bytes | None, after: bytes) -> tuple[str | None, str]:
        """Put both sides of a write into the history, and return their hashes."""
        history = self.context.history
        old_version = None if before is None else history.keep_for_undo(before, self.path)
        return old_version, history.keep_for_undo(after, self.path)

    def _stage_write(self, before: bytes | None, after: bytes, trust: Trust) -> None:
        old_version, new_version = self._keep_versions(before, after)
        run_id = self.context.run.id
        write = ev.WriteStaged(path=str(self.path), before=old_version, after=new_version, level=trust, by=run_id)
        self.staged.append(write)

    def _write_to_disk(self, before: bytes | None, after: bytes, trust: Trust) -> None:
        """Record the label and all that undo needs, and only then write the file."""
        context, path = self.context, self.path
        old_version, new_version = self._keep_versions(before, after)
        label_write(context.recorder, context.labels, path, before, after, trust)
        change = ev.Changed(
            call=self.call,
            path=str(path),
            before=old_version,
            after=new_version,
            modified_ns=None if before is None else path.lstat().st_mtime_ns,
            new_folders=tuple(map(str, takewhile(lambda folder: not folder.exists(), path.parents))),
        )
        context.recorder.record(change, durable=True)
        for job in context.shells.stop_jobs_with_stand_ins(path):
            self.note += f" Job {job.number} ({job.command[:60]}) had the old file, and was stopped. Start it again."
        safe_open.write(path, after)
        context.shells.note_write(path)
        context.labels.catch_up()

    def move_file(self, target: Path) -> None:
        """Move the file at `path` to a free path that the caller has checked. Its labels go with it."""
        context, path = self.context, self.path
        content = context.stage.read(path) or b""
        kept = context.history.keep_for_undo(content, path)
        if context.run.contract.staged:
            trust = min(context.run.trust, self.trust_of(path))
            self.staged += [
                ev.WriteStaged(path=str(path), before=kept, after=None, level=trust, by=context.run.id),
                ev.WriteStaged(path=str(target), before=None, after=kept, level=trust, by=context.run.id),
            ]
            return
        for mark in context.labels.labels_after_edit(path, content, content):
            moved = mark.event.model_copy(update={"path": str(target), "by": mark.run})
            context.recorder.record(moved, trust=mark.label.trust)
        status = path.lstat()
        new_folders = tuple(map(str, takewhile(lambda folder: not folder.exists(), target.parents)))
        departure = ev.Changed(
            call=self.call, path=str(path), before=kept, after=None, mode=status.st_mode, modified_ns=status.st_mtime_ns
        )
        arrival = ev.Changed(
            call=self.call, path=str(target), before=None, after=kept, moved_from=str(path), new_folders=new_folders
        )
        context.recorder.record(departure, arrival, durable=True)
        safe_open.move(path, target)
        context.shells.note_write(path)
        context.shells.note_write(target)
        context.labels.catch_up()

    def _write_in_shells_tmp(self, content: bytes) -> None:
        shell = self.context.shells.open(self.context)
        shell.scratch.use()
        shell.taint(self.context.run.trust, str(self.path))
        safe_open.write(self.content, content)
        self.note = " It is in this conversation's own /tmp, which its commands see and the owner does not."

    def _propose_patch(self, before: bytes | None, after: bytes) -> None:
        run = self.context.run
        name = display_path(self.path, self.folder)
        hypothesis = run.final_text.strip() or f"The owner asked: {run.contract.intent}"
        self.context.patches.require_loadable(self.path, after)
        try:
            patch = self.context.patches.propose(self.context.recorder, self.path, before, after, run.trust, hypothesis)
        except ToolError as error:
            raise ToolError(f"{name} steers later runs, so a change to it is a patch, and {error}.") from error
        text = (
            f"{name} is unchanged for now. It steers later runs, so this became patch {patch}, for the owner to accept."
        )
        self.replacement_output = Output(text, trust=Trust.HIGH)

    def record_hook_rewrite(self, versions_seen: Mapping[str, str]) -> dict[str, str]:
        """Record what a hook, such as a formatter, has changed in the written file as part of this write.

        Undo would otherwise take it for the owner's edit. Returns the file's new version, if it has one.
        """
        context = self.context
        is_on_disk = not (context.run.contract.staged or self.action.in_shells_tmp)
        if self.action.effect is not Effect.WRITE or not is_on_disk:
            return {}
        path = self.path
        old_version = versions_seen.get(str(path))
        before = context.history.get(old_version) if old_version else None
        if before is None or not path.is_file() or path.stat().st_size > HASHED_BYTES or version(path) == old_version:
            return {}
        after = safe_open.read(path)
        new_version = context.history.keep_for_undo(after, path)
        trust = min(context.run.trust, context.layout.trust(path))
        label_write(context.recorder, context.labels, path, before, after, trust)
        change = ev.Changed(call=self.call, path=str(path), before=old_version, after=new_version)
        context.recorder.record(change, durable=True)
        context.shells.note_write(path)
        context.labels.catch_up()
        return {str(path): new_version}


@dataclass
class DryRunContext(CallContext):
    """Notes what a write would do, and does not do it."""

    change: tuple[bytes | None, bytes] | None = None

    def replace_file(self, before: bytes | None, after: bytes, at_most: Trust = Trust.VERIFIED) -> None:
        self.change = before, after


def engine_tool(
    function: Callable[[dict[str, Any], CallContext], Awaitable[Output]],
) -> Callable[[dict[str, Any], ToolContext], Awaitable[Output]]:
    """Mark a tool function that is part of Remit and works on the run itself, so it takes the whole `CallContext`.

    The engine passes every tool a `CallContext`. Other tools see only the `ToolContext` part of it.
    """
    return cast(Callable[[dict[str, Any], ToolContext], Awaitable[Output]], function)

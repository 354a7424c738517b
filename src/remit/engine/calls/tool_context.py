"""What a tool is lent for one call."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from itertools import takewhile
from pathlib import Path

from remit.context.transcript import transcript
from remit.core import events as ev
from remit.core.artifact import Zone
from remit.core.conversation import HISTORY
from remit.core.errors import ToolError
from remit.core.policy import Action
from remit.core.secrets import Secrets
from remit.core.tool import Effect, Output
from remit.core.trust import Trust
from remit.engine import shared_claims
from remit.engine.changes.trust_labels import label
from remit.engine.run_context import RunContext
from remit.engine.shell import shared_tmp
from remit.engine.shell.runner import CommandCall, InnerCall
from remit.guard import actions, gate, grants
from remit.search.items import Item
from remit.store.formats.encoding import decode
from remit.store.fs import lookalikes, safe_open
from remit.store.fs.files import HASHED_BYTES, at_home, shown, version
from remit.store.fs.layout import real

UNSEEN_OUTPUT = 2_000_000  # bytes, of a call whose result is in no view


@dataclass
class CallContext:
    context: RunContext
    call: str
    action: Action
    inner_call: InnerCall | None = None  # for a call that is being performed
    is_approved: bool = False  # the owner has seen what it will do
    instead: Output | None = None  # of what the tool reports, when its write became a patch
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
        place = shared_tmp.real_place(self.context, self.path)
        if real(place) != place:
            raise ToolError(f"{self.path} is a link in the sandbox's /tmp. Name the file that it leads to.")
        return place

    @property
    def shown(self) -> str | None:
        return self.action.shown

    @property
    def secrets(self) -> Secrets:
        return self.context.recorder.secrets

    @property
    def now(self) -> datetime:
        return self.context.now

    def read_file(self, name: str) -> tuple[Path, bytes]:
        if "\0" in name or not self.may_read(path := lookalikes.resolve(self.folder / at_home(name))):
            raise ToolError(f"This run may not read {name}.")
        if not (content := self.context.stage.content(path := real(path))).is_file():
            raise ToolError(f"There is no file {name}.")
        if content.stat().st_size > HASHED_BYTES:
            raise ToolError(f"{name} is larger than 32 MB.")
        return path, safe_open.read(content)

    def staged_in(self, folder: Path) -> Mapping[str, int | None]:
        return self.context.stage.within(folder)

    @property
    def allowance(self) -> int:
        return UNSEEN_OUTPUT if self.call in self.context.run.inner else self.context.allowance

    def known_version(self, path: Path) -> str | None:
        return self.context.recorder.conversation.versions.get(str(path))

    def stored(self, handle: str) -> Output:
        if handle == HISTORY:
            hidden = self.context.recorder.view_builder.hidden
            return Output(transcript(hidden), trust=min((entry.trust for entry in hidden), default=Trust.HIGH))
        if output := self.context.recorder.conversation.outputs.get(handle):
            return output
        raise ToolError(f"This conversation has no {handle}.")

    def may_read(self, path: Path) -> bool:
        return self.context.may_read(path)

    @property
    def today(self) -> date:
        return self.context.today

    def may_offer(self, item: Item) -> bool:
        return self.context.may_offer(item)

    def trust_in(self, item: Item) -> Trust:
        return self.context.trust_in(item)

    def record(self) -> str:
        return shared_claims.summarise(self.context)[0]

    def trust_of(self, path: Path, excerpt: str | None = None) -> Trust:
        if self.action.in_shells_tmp:
            return self.context.shells.open(self.context).state.trust
        return self.context.trust_of(path, excerpt)

    def from_outside(self, path: Path) -> bool:
        label = self.context.labels.of(path)
        return label.trust is Trust.UNTRUSTED and not label.by_run and str(path) not in self.context.stage.entries

    def check_address(self, url: str, *, private: bool) -> None:
        context, rules = self.context, self.context.run.rules
        action = actions.describe(self.action.tool, Effect.FETCH, {"url": url}, context.layout, context.folder)
        facts = {"private": private or action.private, "given": True, "conditions": self.action.conditions}
        facts["withheld"] = grants.withheld(context.run.grant, action)
        decision = gate.decide(action.model_copy(update=facts), rules, context.run.trust)
        # Nobody can be asked halfway. The first host has been asked about already.
        if decision.verdict == "deny" or (decision.verdict == "ask" and action.host != self.action.host):
            raise ToolError(f"Refused to go to {action.host}: {decision.reason}.")

    def _command_call(self) -> CommandCall:
        run = self.context.run
        assert self.inner_call
        attempt = run.inner.get(self.call) or run.steps[-1].attempts[self.call]
        return CommandCall(self.context, attempt, self.action, self.inner_call)

    async def run_command(self) -> Output:
        output, self.staged = await self._command_call().run()
        return output

    async def poll_command(self, number: int | None, wait: float | None, *, stop: bool) -> Output:
        return await self._command_call().poll(number, wait, stop=stop)

    def replace_file(self, before: bytes | None, after: bytes, at_most: Trust = Trust.VERIFIED) -> None:
        context, path = self.context, self.path
        if self.action.zone is Zone.STEERING:
            return self._propose(before, after)
        if self.action.in_shells_tmp:
            return self._write_in_shells_tmp(after)
        trust = min(context.run.trust, context.layout.trust(path), at_most)
        if self.is_approved and not self.shown:  # the question showed the whole diff
            trust = max(trust, min(Trust.MEDIUM, context.layout.trust(path)))
        elif before and self.action.tool == "edit" and (old := self.trust_of(path)) < trust:
            # Rewording a labelled line unread must not launder it.
            gone = set(decode(before, path).split("\n")) - set(decode(after, path).split("\n"))
            trust = old if self.trust_of(path, "\n".join(gone)) == old else trust
        was = None if before is None else context.history.keep_for_undo(before, path)
        now = context.history.keep_for_undo(after, path)
        if context.run.contract.staged:
            return self.staged.append(
                ev.WriteStaged(path=str(path), before=was, after=now, level=trust, by=context.run.id)
            )
        label(context.recorder, context.labels, path, before, after, trust)
        change = ev.Changed(
            call=self.call,
            path=str(path),
            before=was,
            after=now,
            modified_ns=None if before is None else path.lstat().st_mtime_ns,
            new_folders=tuple(map(str, takewhile(lambda folder: not folder.exists(), path.parents))),
        )
        context.recorder.record(change, durable=True)
        for job in context.shells.stop_jobs_with_stand_ins(path):
            self.note += f" Job {job.number} ({job.command[:60]}) had the old file, and was stopped. Start it again."
        safe_open.write(path, after)
        context.shells.note_write(path)
        return context.labels.catch_up()

    def _write_in_shells_tmp(self, content: bytes) -> None:
        context, shell = self.context, self.context.shells.open(self.context)
        shell.scratch.use()
        shell.taint(context.run.trust, str(self.path))
        safe_open.write(self.content, content)
        self.note = " It is in this conversation's own /tmp, which its commands see and the owner does not."

    def adopt_rewriting(self, saw: Mapping[str, str]) -> dict[str, str]:
        """If a hook, such as a formatter, has changed what the call wrote, that counts as part of the write.

        Undo would otherwise take it for the owner's edit. Returns the file's new version, if it has one.
        """
        context = self.context
        is_on_disk = not (context.run.contract.staged or self.action.in_shells_tmp)
        if self.action.effect is not Effect.WRITE or not is_on_disk or not (was := saw.get(str(self.path))):
            return {}
        before, path = context.history.get(was), self.path
        if before is None or not path.is_file() or path.stat().st_size > HASHED_BYTES or version(path) == was:
            return {}
        after = safe_open.read(path)
        now = context.history.keep_for_undo(after, path)
        trust = min(context.run.trust, context.layout.trust(path))
        label(context.recorder, context.labels, path, before, after, trust)
        context.recorder.record(ev.Changed(call=self.call, path=str(path), before=was, after=now), durable=True)
        context.shells.note_write(path)
        context.labels.catch_up()
        return {str(path): now}

    def _propose(self, before: bytes | None, after: bytes) -> None:
        run, name = self.context.run, shown(self.path, self.folder)
        hypothesis = run.last_words.strip() or f"The owner asked: {run.contract.intent}"
        try:
            patch = self.context.patches.propose(self.context.recorder, self.path, before, after, run.trust, hypothesis)
        except ToolError as error:
            raise ToolError(f"{name} steers later runs, so a change to it is a patch, and {error}.") from error
        said = (
            f"{name} is unchanged for now. It steers later runs, so this became patch {patch}, for the owner to accept."
        )
        self.instead = Output(said, trust=Trust.HIGH)


@dataclass
class DryRunContext(CallContext):
    """Notes what a write would do, and does not do it."""

    change: tuple[bytes | None, bytes] | None = None

    def replace_file(self, before: bytes | None, after: bytes, at_most: Trust = Trust.VERIFIED) -> None:
        self.change = before, after

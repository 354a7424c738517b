"""The patch pipeline: propose, stage, check, commit. Nothing else changes a steering file on an agent's behalf."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from remit.core import events as ev
from remit.core import patch as patching
from remit.core.errors import NotFoundError, RemitError, ToolError, UsageError
from remit.core.events import Event
from remit.core.patch import ConflictError, Edit, Patch
from remit.core.record import digest
from remit.core.trust import Trust
from remit.engine.recorder import Clock, Recorder, new_id
from remit.guard import patch_checks
from remit.store import control_files, exact, receipts
from remit.store.history import History
from remit.store.journal import Journal
from remit.store.layout import Layout, real
from remit.store.locks import ProcessLock
from remit.store.merging import lines_of, rebased

OWNER = "owner"


@dataclass(frozen=True)
class Proposal:
    """A patch, and what has become of it."""

    id: str
    run: str
    time: datetime
    trust: Trust
    patch: Patch
    verdict: ev.Settled | None = None

    @property
    def status(self) -> Literal["pending", "accepted", "rejected", "reverted"]:
        return self.verdict.status if self.verdict else "pending"


class Patches:
    def __init__(self, layout: Layout, journal: Journal, history: History, clock: Clock) -> None:
        self._layout, self._journal, self._history, self._clock = layout, journal, history, clock
        self._one_at_a_time = ProcessLock(layout.state / "patches.lock")

    def _proposals(self, events: Iterable[Event]) -> Iterator[Proposal]:
        for event in events:
            if isinstance(made := event.payload, ev.Proposed) and made.patch:
                settled = (each.payload for each in self._journal.latest("settled", "id", made.id, 1))
                verdict = next((each for each in settled if isinstance(each, ev.Settled)), None)
                yield Proposal(made.id, event.run, event.time, event.trust, made.patch, verdict)

    def all(self) -> list[Proposal]:
        """Oldest first, and without those to memory that their evidence accepted."""
        return list(self._proposals(reversed(self._journal.latest("proposed", "automatic", False))))

    def to(self, target: Path) -> list[Proposal]:
        """All that were ever proposed to one file, oldest first."""
        return [
            each
            for each in self._proposals(self._journal.holding(str(target), "proposed"))
            if each.patch.target == str(target)
        ]

    def accepted_since(self, time: float, path: Path, content: str) -> bool:
        """Whether it is the owner or the runtime that has just put this content there."""
        vouched = (event.payload for event in self._journal.since(datetime.fromtimestamp(time, UTC), "vouched"))
        return any(
            isinstance(each, ev.Vouched) and (each.path, each.content) == (str(path), content) for each in vouched
        ) or receipts.has(self._layout, path, content)

    def get(self, name: str) -> Proposal:
        name = name.strip().lower()
        exact_ones = list(self._proposals(self._journal.latest("proposed", "id", name)))
        if len(found := exact_ones or [each for each in self.all() if name and each.id.startswith(name)]) != 1:
            raise NotFoundError(f'"{name}" does not name one patch. `remit patches` lists them.')
        return found[0]

    def propose(
        self, recorder: Recorder, target: Path, before: bytes | None, after: bytes, trust: Trust, hypothesis: str
    ) -> str:
        """Returns its id. Raises ToolError for one that is out of bounds or fails a check."""
        proposed = self.drafted(recorder, target, before, after, trust, hypothesis)
        new = proposed.patch
        assert new
        for other in self.all():
            if other.status == "pending" and (other.patch.target, other.patch.base, other.patch.edits) == (
                new.target,
                new.base,
                new.edits,
            ):
                return other.id
        recorder.record(proposed, trust=trust, durable=True)
        return proposed.id

    def drafted(
        self,
        recorder: Recorder,
        target: Path,
        before: bytes | None,
        after: bytes,
        trust: Trust,
        hypothesis: str,
        *,
        automatic: bool = False,
    ) -> ev.Proposed:
        """Checked, and not yet recorded. An `automatic` one is code's own writing, of a claim that has been weighed."""
        old, new = lines_of(before), lines_of(after)
        edits = patching.edits_between(old, new)
        written = "\n".join(line for edit in edits for line in edit.lines)
        if len(edits) > patching.MOST_EDITS or len(written) > patching.MOST_CHARACTERS:
            limits = f"{patching.MOST_EDITS} places and {patching.MOST_CHARACTERS:,} characters"
            raise ToolError(f"a patch may change up to {limits}; propose a smaller one")
        if recorder.secrets.mask(written) != written:
            raise ToolError("it holds one of the owner's keys")
        needs_owner, warnings = patch_checks.check(self._layout, target, "\n".join(old), "\n".join(new), trust)
        patch = Patch(
            target=str(target),
            base=None if before is None else self._history.keep(before),
            edits=edits,
            hypothesis=hypothesis[:1000],
            evidence=(f"run {recorder.run.id}", *recorder.run.sources[: 0 if automatic else 20]),
            needs_owner=() if automatic else needs_owner,
            warnings=warnings,
        )
        return ev.Proposed(id=new_id()[: 10 if automatic else 6], patch=patch, automatic=automatic)

    def _version(self, name: str | None) -> bytes | None:
        if name and (content := self._history.get(name)) is None:
            raise RemitError("A version that the patch needs is missing from the history.")
        return content if name else None

    def sides(self, proposal: Proposal) -> tuple[bytes | None, bytes]:
        """The file as the patch found it, and as the patch would leave that."""
        base = self._version(proposal.patch.base)
        return base, rebased(proposal.patch.edits, base, base)

    def stage(self, proposal: Proposal) -> tuple[bytes | None, bytes]:
        """The file as it is now, and as it would become. Raises ConflictError rather than force anything."""
        return _rebased(Path(proposal.patch.target), self._version(proposal.patch.base), proposal.patch.edits)

    def accept(self, name: str, by: str = OWNER) -> Proposal:
        with self._one_at_a_time.held():
            proposal = self._expect(name, "pending")
            if by != OWNER and proposal.patch.needs_owner:
                raise UsageError(f"Only the owner can accept patch {proposal.id}: {proposal.patch.needs_owner[0]}.")
            with _explained(proposal):
                current, staged = self.stage(proposal)
            target = Path(proposal.patch.target)
            before, after = None if current is None else self._history.keep(current), self._history.keep(staged)
            # First, so that a command which is being watched is not blamed for the change.
            if by == OWNER:
                vouched = ev.Vouched(path=str(target), content=after, why=f"patch {proposal.id} was accepted")
                self._journal.note(vouched, Trust.HIGH, self._clock())
            else:
                receipts.leave(self._layout, target, after)
            control_files.save(
                self._layout.state, target, staged, mode=0o755 if current is None and staged.startswith(b"#!") else None
            )
            return self._settle(
                proposal, ev.Settled(id=proposal.id, status="accepted", by=by, before=before, after=after)
            )

    def reject(self, name: str, note: str = "") -> Proposal:
        with self._one_at_a_time.held():
            proposal = self._expect(name, "pending")
            return self._settle(proposal, ev.Settled(id=proposal.id, status="rejected", by=OWNER, note=note))

    def revert(self, name: str) -> Proposal:
        """Edits made since are kept."""
        with self._one_at_a_time.held():
            proposal = self._expect(name, "accepted")
            assert proposal.verdict
            target = Path(proposal.patch.target)
            before, after = self._version(proposal.verdict.before), self._version(proposal.verdict.after)
            with _explained(proposal):
                current, staged = _rebased(target, after, patching.edits_between(lines_of(after), lines_of(before)))
                if before is None and current != after:
                    raise ConflictError("the patch created it, and it has been edited since")
            if before is None:
                exact.remove(target)
            else:
                control_files.save(self._layout.state, target, before if current == after else staged)
            return self._settle(
                proposal, ev.Settled(id=proposal.id, status="reverted", by=OWNER, before=digest(current or b""))
            )

    def _expect(self, name: str, status: str) -> Proposal:
        if (proposal := self.get(name)).status != status:
            raise UsageError(f"Patch {proposal.id} is {proposal.status}, not {status}.")
        return proposal

    def _settle(self, proposal: Proposal, verdict: ev.Settled) -> Proposal:
        self._journal.note(verdict, Trust.VERIFIED if verdict.by == OWNER else Trust.HIGH, self._clock())
        return replace(proposal, verdict=verdict)


def _rebased(target: Path, base: bytes | None, edits: Sequence[Edit]) -> tuple[bytes | None, bytes]:
    if real(target) != target:
        raise ConflictError("it has become a link")
    current = exact.read(target) if target.exists() else None
    if current is None and base is not None:
        raise ConflictError("it has been deleted since")
    return current, rebased(edits, base, current)


@contextmanager
def _explained(proposal: Proposal) -> Iterator[None]:
    try:
        yield
    except (ConflictError, ToolError) as error:
        raise RemitError(
            f"Patch {proposal.id} no longer fits {proposal.patch.target}: {error}. Nothing was changed."
        ) from error

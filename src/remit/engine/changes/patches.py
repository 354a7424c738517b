"""The patch pipeline: propose, stage, check, commit. Nothing else changes a steering file on an agent's behalf."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

from remit.core import events as ev
from remit.core import patch as patching
from remit.core.base import digest
from remit.core.errors import NotFoundError, RemitError, ToolError, UsageError
from remit.core.events import Event
from remit.core.limits import PATCH_CHARACTERS, PATCH_EDITS
from remit.core.patch import ConflictError, Patch
from remit.core.trust import Trust
from remit.engine.recorder import Clock, Recorder, new_id
from remit.guard import patch_checks
from remit.store.formats.merge import diff, lines_of, rebased
from remit.store.fs import control_files, own_writes, safe_open
from remit.store.fs.files import shown
from remit.store.fs.layout import Layout, real
from remit.store.fs.locks import ProcessLock
from remit.store.journal import queries
from remit.store.journal.journal import Journal
from remit.store.undo.history import History

OWNER = "owner"
Sides = tuple[bytes | None, bytes | None]  # a file before and after; None is no file


@dataclass(frozen=True)
class Proposal:
    """A patch, and what has become of it."""

    id: str
    run: str
    time: datetime
    trust: Trust
    patch: Patch
    verdict: ev.PatchResolved | None = None

    @property
    def status(self) -> Literal["pending", "accepted", "rejected", "reverted"]:
        return self.verdict.status if self.verdict else "pending"


class Patches:
    def __init__(self, layout: Layout, journal: Journal, history: History, clock: Clock) -> None:
        self._layout, self._journal, self._history, self._clock = layout, journal, history, clock
        self._one_at_a_time = ProcessLock(layout.state / "patches.lock")

    def _proposals(self, events: Iterable[Event]) -> Iterator[Proposal]:
        for event in events:
            if isinstance(made := event.payload, ev.PatchProposed) and made.patch:
                settled = (each.payload for each in self._journal.latest("settled", "id", made.id, 1))
                verdict = next((each for each in settled if isinstance(each, ev.PatchResolved)), None)
                yield Proposal(made.id, event.run, event.time, event.trust, made.patch, verdict)

    def all(self) -> list[Proposal]:
        """Oldest first, and without those to memory that their evidence accepted."""
        return self.latest(-1)[::-1]

    def pending(self) -> list[Proposal]:
        """Oldest first."""
        found = (self._journal.latest("proposed", "id", name, 1) for name in queries.pending_patch_ids(self._journal))
        return list(self._proposals(event for each in found for event in each))

    def latest(self, most: int) -> list[Proposal]:
        """Of those that `all` has. Newest first."""
        return list(self._proposals(self._journal.latest("proposed", "automatic", False, most)))

    def to(self, target: Path) -> list[Proposal]:
        """All that were ever proposed to one file, oldest first."""
        return [
            each
            for each in self._proposals(self._journal.naming(str(target), "proposed"))
            if str(target) in (part.target for part in each.patch.parts)
        ]

    def accepted_since(self, time: float, path: Path, content: str) -> bool:
        """Whether it is the owner or the runtime that has just put this content there."""
        vouched = (event.payload for event in self._journal.since(datetime.fromtimestamp(time, UTC), "vouched"))
        return any(
            isinstance(each, ev.ContentConfirmed) and (each.path, each.content) == (str(path), content)
            for each in vouched
        ) or own_writes.has(self._layout, path, content)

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
        return self.propose_all(recorder, {target: (before, after)}, trust, hypothesis)

    def propose_all(
        self, recorder: Recorder, files: Mapping[Path, Sides], trust: Trust, hypothesis: str, **more: Any
    ) -> str:
        """One patch to several files. `more` are further fields of it; those that are lists are added to."""
        first, *rest = (
            self.drafted(recorder, target, before, after or b"", trust, hypothesis)
            for target, (before, after) in files.items()
        )
        parts = [
            each.patch.model_copy(update={"removes": after is None})
            for each, (_, after) in zip((first, *rest), files.values(), strict=True)
            if each.patch
        ]
        for key in ("needs_owner", "warnings"):
            more[key] = tuple(
                dict.fromkeys([*more.get(key, ()), *(why for each in parts for why in getattr(each, key))])
            )
        more["needs_owner"] += ("it removes a file",) * any(each.removes for each in parts)
        more["evidence"] = (*parts[0].evidence, *more.get("evidence", ()))
        new = parts[0].model_copy(update=more | {"also": tuple(parts[1:])})
        if same := next((each for each in self.alike(new) if each.status == "pending"), None):
            return same.id
        recorder.record(first.model_copy(update={"patch": new}), trust=trust, durable=True)
        return first.id

    def alike(self, patch: Patch) -> list[Proposal]:
        def essence(each: Patch) -> list[object]:
            return [(part.target, part.base, part.edits) for part in each.parts]

        return [each for each in self.all() if essence(each.patch) == essence(patch)]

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
    ) -> ev.PatchProposed:
        """Checked, and not yet recorded. An `automatic` one is code's own writing, of a claim that has been weighed."""
        old, new = lines_of(before), lines_of(after)
        edits = patching.edits_between(old, new)
        written = "\n".join(line for edit in edits for line in edit.lines)
        if len(edits) > PATCH_EDITS or len(written) > PATCH_CHARACTERS:
            limits = f"{PATCH_EDITS} places and {PATCH_CHARACTERS:,} characters"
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
        return ev.PatchProposed(id=new_id()[: 10 if automatic else 6], patch=patch, automatic=automatic)

    def _version(self, name: str | None) -> bytes | None:
        if name and (content := self._history.get(name)) is None:
            raise RemitError("A version that the patch needs is missing from the history.")
        return content if name else None

    def sides(self, proposal: Proposal) -> dict[Path, Sides]:
        """Each file as the patch found it, and as the patch would leave that."""
        bases = ((part, self._version(part.base)) for part in proposal.patch.parts)
        return {Path(p.target): (base, None if p.removes else rebased(p.edits, base, base)) for p, base in bases}

    def diff(self, proposal: Proposal, folder: Path | None = None) -> str:
        """With a `folder`, the names of files in it are short."""
        return "\n".join(
            diff(shown(path, folder) if folder else str(path), before, after or b"")
            + "\n(The file is removed.)" * (after is None)
            for path, (before, after) in self.sides(proposal).items()
        )

    def stage(self, proposal: Proposal) -> dict[Path, Sides]:
        """Each file as it is now, and as it would become. Raises RemitError rather than force anything."""
        staged = {}
        for path, (base, after) in self.sides(proposal).items():
            with _explained(proposal, path):
                staged[path] = _carried(path, base, after)
        return staged

    def unstage(self, proposal: Proposal) -> dict[Path, Sides]:
        """The same for taking an accepted one back."""
        assert proposal.verdict
        staged = {}
        for part, (before, after) in zip(proposal.patch.parts, proposal.verdict.versions, strict=True):
            with _explained(proposal, path := Path(part.target)):
                staged[path] = _carried(path, self._version(after), self._version(before))
        return staged

    def accept(self, name: str, by: str = OWNER) -> Proposal:
        """If it is cut off between two files, accepting it again makes the rest."""
        with self._one_at_a_time.held():
            proposal = self._expect(name, "pending")
            if by != OWNER and proposal.patch.needs_owner:
                raise UsageError(f"Only the owner can accept patch {proposal.id}: {proposal.patch.needs_owner[0]}.")
            staged, bases, versions = self.stage(proposal), self.sides(proposal), []
            for target, (current, new) in staged.items():
                was = bases[target][0] if current == new and len(staged) > 1 else current
                before, after = (None if each is None else self._history.keep(each) for each in (was, new))
                versions.append((before, after))
                # First, so that a command which is being watched is not blamed for the change.
                if after and by == OWNER:
                    vouched = ev.ContentConfirmed(
                        path=str(target), content=after, why=f"patch {proposal.id} was accepted"
                    )
                    self._journal.note(vouched, Trust.HIGH, self._clock())
                elif after:
                    own_writes.leave(self._layout, target, after)
                self._write(target, current, new)
            (before, after), *others = versions
            return self._settle(
                proposal,
                ev.PatchResolved(
                    id=proposal.id, status="accepted", by=by, before=before, after=after, others=tuple(others)
                ),
            )

    def _write(self, target: Path, current: bytes | None, new: bytes | None) -> None:
        if new is not None:
            mode = 0o755 if current is None and new.startswith(b"#!") else None
            control_files.save(self._layout.state, target, new, mode=mode)
        elif current is not None:
            safe_open.remove(target)
            with suppress(OSError):  # it is not empty
                for folder in takewhile(lambda each: self._layout.root in each.parents[1:], target.parents):
                    folder.rmdir()

    def reject(self, name: str, note: str = "") -> Proposal:
        with self._one_at_a_time.held():
            proposal = self._expect(name, "pending")
            return self._settle(proposal, ev.PatchResolved(id=proposal.id, status="rejected", by=OWNER, note=note))

    def revert(self, name: str) -> Proposal:
        """Edits made since are kept."""
        with self._one_at_a_time.held():
            proposal = self._expect(name, "accepted")
            for target, sides in (staged := self.unstage(proposal)).items():
                self._write(target, *sides)
            current = next(iter(staged.values()))[0]
            return self._settle(
                proposal, ev.PatchResolved(id=proposal.id, status="reverted", by=OWNER, before=digest(current or b""))
            )

    def _expect(self, name: str, status: str) -> Proposal:
        if (proposal := self.get(name)).status != status:
            raise UsageError(f"Patch {proposal.id} is {proposal.status}, not {status}.")
        return proposal

    def _settle(self, proposal: Proposal, verdict: ev.PatchResolved) -> Proposal:
        self._journal.note(verdict, Trust.VERIFIED if verdict.by == OWNER else Trust.HIGH, self._clock())
        return replace(proposal, verdict=verdict)


def _carried(target: Path, old: bytes | None, new: bytes | None) -> Sides:
    """The file as it is, and with the change from `old` to `new`."""
    if real(target) != target:
        raise ConflictError("it has become a link")
    if (current := safe_open.read(target) if target.exists() else None) in (old, new):
        return current, new
    if current is None or new is None:
        raise ConflictError(f"it has been {'deleted' if current is None else 'edited'} since")
    return current, rebased(patching.edits_between(lines_of(old), lines_of(new)), old, current)


@contextmanager
def _explained(proposal: Proposal, target: Path) -> Iterator[None]:
    try:
        yield
    except (ConflictError, ToolError) as error:
        raise RemitError(f"Patch {proposal.id} no longer fits {target}: {error}. Nothing was changed.") from error

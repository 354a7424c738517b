"""Propose, accept, reject and revert patches. Nothing else changes a steering file on an agent's behalf."""

from collections.abc import Callable, Iterable, Iterator, Mapping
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
from remit.engine.changes.patch_joining import Sides, join_change, skill_folder_of
from remit.engine.recorder import Clock, Recorder, new_id
from remit.guard import patch_checks
from remit.store.definitions.artifacts import prompt
from remit.store.formats.merge import diff, lines_of, rebase_edits
from remit.store.formats.notes import INSTRUCTIONS
from remit.store.fs import control_files, own_writes, safe_open
from remit.store.fs.files import display_path
from remit.store.fs.layout import Layout, real
from remit.store.fs.locks import ProcessLock
from remit.store.journal import queries
from remit.store.journal.journal import Journal
from remit.store.undo.history import History

OWNER = "owner"
BY_EVIDENCE = "evidence"  # who accepted a patch that commits a claim
REPLACED = "a later patch"  # who rejects a patch whose changes have gone into another

__all__ = ["OWNER", "Patches", "Proposal", "Sides"]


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

    @property
    def is_replaced(self) -> bool:
        return bool(self.verdict and self.verdict.by == REPLACED)


class Patches:
    """The patches of a workspace, as its journal has them."""

    def __init__(
        self,
        layout: Layout,
        journal: Journal,
        history: History,
        clock: Clock,
        find_problem: Callable[[Path, bytes], str | None],
    ) -> None:
        """`find_problem` says why a file would not load with that content."""
        self._layout = layout
        self._journal = journal
        self._history = history
        self._clock = clock
        self._lock = ProcessLock(layout.state / "patches.lock")
        self._find_problem = find_problem

    # Looking up.

    def all(self) -> list[Proposal]:
        """Return the proposals, oldest first, without those to memory that were accepted automatically."""
        return self.latest(-1)[::-1]

    def latest(self, most: int) -> list[Proposal]:
        """Return the newest of those that `all` has, newest first."""
        wanted = most
        while True:
            events = self._journal.latest("proposed", "automatic", False, wanted)
            proposals = [proposal for proposal in self._load(events) if not proposal.is_replaced]
            if len(events) != wanted:
                return proposals if most < 0 else proposals[:most]
            if len(proposals) >= most:
                return proposals[:most]
            wanted *= 2

    def pending(self) -> list[Proposal]:
        """Return the proposals that wait for the owner, oldest first."""
        proposals = []
        for patch_id in queries.pending_patch_ids(self._journal):
            proposals += self._load(self._journal.latest("proposed", "id", patch_id, 1))
        return proposals

    def to(self, target: Path) -> list[Proposal]:
        """Return all that were ever proposed to one file, oldest first."""
        return [
            proposal
            for proposal in self._load(self._journal.events_about_file(str(target), "proposed"))
            if any(part.target == str(target) for part in proposal.patch.parts) and not proposal.is_replaced
        ]

    def get(self, name: str) -> Proposal:
        """Return the proposal with this id, or the only one whose id starts so. Raises NotFoundError."""
        name = name.strip().lower()
        matches = self._load(self._journal.latest("proposed", "id", name))
        if name and not matches:
            matches = [proposal for proposal in self.all() if proposal.id.startswith(name)]
        if len(matches) != 1:
            raise NotFoundError(f'"{name}" does not name one patch. `remit patches` lists them.')
        return matches[0]

    def find_identical(self, patch: Patch) -> list[Proposal]:
        """Return the proposals that make the same edits to the same versions of the same files."""
        return [proposal for proposal in self.all() if _edits_of(proposal.patch) == _edits_of(patch)]

    def accepted_since(self, time: float, path: Path, content: str) -> bool:
        """Return whether it is the owner or the runtime that has put this content there since that time."""
        for event in self._journal.since(datetime.fromtimestamp(time, UTC), "vouched"):
            payload = event.payload
            if isinstance(payload, ev.ContentConfirmed) and payload.path == str(path) and payload.content == content:
                return True
        return own_writes.has_receipt(self._layout, path, content)

    def _load(self, events: Iterable[Event]) -> list[Proposal]:
        proposals = []
        for event in events:
            proposed = event.payload
            if isinstance(proposed, ev.PatchProposed) and proposed.patch:
                verdict = self._latest_verdict(proposed.id)
                proposals.append(Proposal(proposed.id, event.run, event.time, event.trust, proposed.patch, verdict))
        return proposals

    def _latest_verdict(self, patch_id: str) -> ev.PatchResolved | None:
        for event in self._journal.latest("settled", "id", patch_id, 1):
            if isinstance(event.payload, ev.PatchResolved):
                return event.payload
        return None

    # Proposing.

    def require_loadable(self, target: Path, content: bytes) -> None:
        """Raise ToolError with the reason if this is a skill, agent or trigger that would not load."""
        problem = self._find_problem(target, content)
        if problem:
            raise ToolError(prompt(self._layout, "would-not-load", problem=problem))

    def propose(
        self, recorder: Recorder, target: Path, before: bytes | None, after: bytes, trust: Trust, hypothesis: str
    ) -> str:
        """Propose a change to one file, and return its patch's id. Raises ToolError if it fails a check.

        If the run has a pending patch to the same file or skill, one patch with both changes takes its place. So
        the owner is asked once, and an id never comes to mean more than it did when it was shown.
        """
        with self._lock.held():
            earlier = self._find_joinable(recorder, target)
            files = join_change(self.sides(earlier), target, before, after) if earlier else None
            if not (earlier and files):
                return self.propose_all(recorder, {target: (before, after)}, trust, hypothesis)
            trust = min(trust, earlier.trust)
            patch_id = self.propose_all(recorder, files, trust, hypothesis, replaces=earlier.id)
            if patch_id != earlier.id:
                note = f"Patch {patch_id} has taken its place."
                verdict = ev.PatchResolved(id=earlier.id, status="rejected", by=REPLACED, note=note)
                self._record_verdict(earlier, verdict)
            return patch_id

    def proposed_content(self, recorder: Recorder, target: Path) -> bytes | None:
        """Return the file as the run's own pending patch would leave it, if there is one."""
        earlier = self._find_joinable(recorder, target)
        return self.sides(earlier).get(target, (None, None))[1] if earlier else None

    def _find_joinable(self, recorder: Recorder, target: Path) -> Proposal | None:
        """Find the run's pending patch to this file, or its conversation's to the skill that the file is part of."""
        skill = skill_folder_of(target, self._layout.root)
        for patch_id in reversed(recorder.conversation.patches if skill else recorder.run.patches):
            for proposal in self._load(self._journal.latest("proposed", "id", patch_id, 1)):
                paths = [Path(part.target) for part in proposal.patch.parts]
                is_related = all(path.is_relative_to(skill or target) for path in paths)
                was_cleaned_away = proposal.trust < min(recorder.run.trust, Trust.MEDIUM)
                if proposal.status == "pending" and is_related and not was_cleaned_away:
                    return proposal
        return None

    def propose_all(
        self,
        recorder: Recorder,
        files: Mapping[Path, Sides],
        trust: Trust,
        hypothesis: str,
        *,
        replaces: str | None = None,
        **fields: Any,
    ) -> str:
        """Propose one patch to several files, and return its id, or that of the same patch if it is pending.

        `fields` are further fields of the patch. Those that are lists are added to.
        """
        events, parts = [], []
        for target, (before, after) in files.items():
            event = self.draft_patch(recorder, target, before, after or b"", trust, hypothesis)
            assert event.patch
            events.append(event)
            parts.append(event.patch.model_copy(update={"removes": after is None}))
        patch = _combine(parts, fields)
        for proposal in self.find_identical(patch):
            if proposal.status == "pending":
                return proposal.id
        recorder.record(events[0].model_copy(update={"patch": patch, "replaces": replaces}), trust=trust, durable=True)
        return events[0].id

    def draft_patch(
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
        """Build and check a patch to one file, without recording it. Raises ToolError.

        An `automatic` one is written by code, for a claim whose evidence has been checked.
        """
        if not automatic and target.is_relative_to(self._layout.root / INSTRUCTIONS):
            raise ToolError("Only the owner's words make a standing instruction. Use the tools remember and retract.")
        old_lines, new_lines = lines_of(before), lines_of(after)
        edits = patching.edits_between(old_lines, new_lines)
        new_text = "\n".join(line for edit in edits for line in edit.lines)
        if len(edits) > PATCH_EDITS or len(new_text) > PATCH_CHARACTERS:
            limits = f"{PATCH_EDITS} places and {PATCH_CHARACTERS:,} characters"
            raise ToolError(f"a patch may change up to {limits}; propose a smaller one")
        if recorder.secrets.mask(new_text) != new_text:
            raise ToolError("it holds one of the owner's keys")
        needs_owner, warnings = patch_checks.check_patch(
            self._layout, target, "\n".join(old_lines), "\n".join(new_lines), trust
        )
        sources = () if automatic else recorder.run.sources[:20]
        patch = Patch(
            target=str(target),
            base=self._keep(before),
            edits=edits,
            hypothesis=hypothesis[:1000],
            evidence=(f"run {recorder.run.id}", *sources),
            needs_owner=() if automatic else needs_owner,
            warnings=warnings,
        )
        id_length = 10 if automatic else 6
        return ev.PatchProposed(id=new_id()[:id_length], patch=patch, automatic=automatic)

    # Showing.

    def sides(self, proposal: Proposal) -> dict[Path, Sides]:
        """Return each file as the patch found it, and as the patch would leave that version."""
        sides: dict[Path, Sides] = {}
        for part in proposal.patch.parts:
            base = self._read_version(part.base)
            sides[Path(part.target)] = (base, None if part.removes else rebase_edits(part.edits, base, base))
        return sides

    def diff(self, proposal: Proposal, folder: Path | None = None) -> str:
        """Return the patch as a diff. With a `folder`, the names of files in it are short."""
        diffs = []
        for path, (before, after) in self.sides(proposal).items():
            text = diff(display_path(path, folder) if folder else str(path), before, after or b"")
            if after is None:
                text += "\n(The file is removed.)"
            diffs.append(text)
        return "\n".join(diffs)

    def stage(self, proposal: Proposal) -> dict[Path, Sides]:
        """Return each file as it is now, and as accepting would leave it. Raises RemitError if it no longer fits."""
        staged = {}
        for path, (base, after) in self.sides(proposal).items():
            with _explain_conflict(proposal, path):
                staged[path] = _rebase_onto_disk(path, base, after)
        return staged

    def unstage(self, proposal: Proposal) -> dict[Path, Sides]:
        """Return each file as it is now, and as reverting would leave it. Raises RemitError if it no longer fits."""
        assert proposal.verdict
        staged = {}
        for part, (before, after) in zip(proposal.patch.parts, proposal.verdict.versions, strict=True):
            path = Path(part.target)
            with _explain_conflict(proposal, path):
                staged[path] = _rebase_onto_disk(path, self._read_version(after), self._read_version(before))
        return staged

    # Resolving.

    def accept(self, name: str, by: str = OWNER) -> Proposal:
        """Apply a pending patch. If this is cut off between two files, accepting it again writes the rest."""
        with self._lock.held():
            proposal = self._get_with_status(name, "pending")
            if by != OWNER and proposal.patch.needs_owner:
                raise UsageError(f"Only the owner can accept patch {proposal.id}: {proposal.patch.needs_owner[0]}.")
            staged = self.stage(proposal)
            as_proposed = self.sides(proposal)
            versions = []
            for target, (current, new) in staged.items():
                was_written_earlier = current == new and len(staged) > 1
                before = self._keep(as_proposed[target][0] if was_written_earlier else current)
                after = self._keep(new)
                versions.append((before, after))
                if after:  # first, so that a command which is being watched is not blamed for the change
                    self._announce_write(proposal, target, after, by)
                self._write(target, current, new)
            (before, after), *others = versions
            verdict = ev.PatchResolved(
                id=proposal.id, status="accepted", by=by, before=before, after=after, others=tuple(others)
            )
            return self._record_verdict(proposal, verdict)

    def reject(self, name: str, note: str = "") -> Proposal:
        """Reject a pending patch."""
        with self._lock.held():
            proposal = self._get_with_status(name, "pending")
            verdict = ev.PatchResolved(id=proposal.id, status="rejected", by=OWNER, note=note)
            return self._record_verdict(proposal, verdict)

    def revert(self, name: str) -> Proposal:
        """Take an accepted patch back. Edits made since are kept."""
        with self._lock.held():
            proposal = self._get_with_status(name, "accepted")
            staged = self.unstage(proposal)
            for target, (current, new) in staged.items():
                self._write(target, current, new)
            first_file, _ = next(iter(staged.values()))
            verdict = ev.PatchResolved(id=proposal.id, status="reverted", by=OWNER, before=digest(first_file or b""))
            return self._record_verdict(proposal, verdict)

    def _announce_write(self, proposal: Proposal, target: Path, version: str, by: str) -> None:
        if by == OWNER:
            confirmed = ev.ContentConfirmed(path=str(target), content=version, why=f"patch {proposal.id} was accepted")
            self._journal.note(confirmed, Trust.HIGH, self._clock())
        else:
            own_writes.leave_receipt(self._layout, target, version)

    def _write(self, target: Path, current: bytes | None, new: bytes | None) -> None:
        if new is not None:
            is_new_script = current is None and new.startswith(b"#!")
            control_files.save(self._layout.state, target, new, mode=0o755 if is_new_script else None)
        elif current is not None:
            safe_open.remove(target)
            # Remove the folders that this leaves empty, but none at the top of the workspace.
            with suppress(OSError):  # it is not empty
                for folder in takewhile(lambda parent: self._layout.root in parent.parents[1:], target.parents):
                    folder.rmdir()

    def _get_with_status(self, name: str, status: str) -> Proposal:
        proposal = self.get(name)
        if proposal.verdict and proposal.is_replaced:
            raise UsageError(f"Patch {proposal.id} has been added to. {proposal.verdict.note}")
        if proposal.status != status:
            raise UsageError(f"Patch {proposal.id} is {proposal.status}, not {status}.")
        return proposal

    def _record_verdict(self, proposal: Proposal, verdict: ev.PatchResolved) -> Proposal:
        self._journal.note(verdict, Trust.VERIFIED if verdict.by == OWNER else Trust.HIGH, self._clock())
        return replace(proposal, verdict=verdict)

    def _keep(self, content: bytes | None) -> str | None:
        return None if content is None else self._history.keep(content)

    def _read_version(self, version: str | None) -> bytes | None:
        if not version:
            return None
        content = self._history.get(version)
        if content is None:
            raise RemitError("A version that the patch needs is missing from the history.")
        return content


def _edits_of(patch: Patch) -> list[object]:
    return [(part.target, part.base, part.edits) for part in patch.parts]


def _combine(parts: list[Patch], fields: Mapping[str, Any]) -> Patch:
    """Join patches to single files into one patch."""
    first, *others = parts
    needs_owner = list(fields.get("needs_owner", ()))
    warnings = list(fields.get("warnings", ()))
    for part in parts:
        needs_owner += part.needs_owner
        warnings += part.warnings
    if any(part.removes for part in parts):
        needs_owner.append("it removes a file")
    combined = {
        "needs_owner": tuple(dict.fromkeys(needs_owner)),
        "warnings": tuple(dict.fromkeys(warnings)),
        "evidence": (*first.evidence, *fields.get("evidence", ())),
        "also": tuple(others),
    }
    return first.model_copy(update={**fields, **combined})


def _rebase_onto_disk(target: Path, old: bytes | None, new: bytes | None) -> Sides:
    """Return the file as it is, and as it would be with the change from `old` to `new`."""
    if real(target) != target:
        raise ConflictError("it has become a link")
    current = safe_open.read(target) if target.exists() else None
    if current in (old, new):
        return current, new
    if current is None:
        raise ConflictError("it has been deleted since")
    if new is None:
        raise ConflictError("it has been edited since")
    return current, rebase_edits(patching.edits_between(lines_of(old), lines_of(new)), old, current)


@contextmanager
def _explain_conflict(proposal: Proposal, target: Path) -> Iterator[None]:
    try:
        yield
    except (ConflictError, ToolError) as error:
        raise RemitError(f"Patch {proposal.id} no longer fits {target}: {error}. Nothing was changed.") from error

"""What the owner needs in order to decide on a patch."""

from dataclasses import dataclass
from pathlib import Path

from remit.api.workspace import Workspace
from remit.core import events as ev
from remit.core.errors import RemitError
from remit.engine.changes.steering_patches import Proposal


@dataclass(frozen=True)
class PatchDetails:
    proposal: Proposal
    files: dict[Path, tuple[bytes | None, bytes | None]]  # before and after; None where there is no file
    conflict: str | None  # why it cannot be accepted or reverted now
    evolved: ev.Evolved | None  # its scores, if evolution proposed it
    tainted_by: str | None


class PatchQueries:
    def __init__(self, workspace: Workspace) -> None:
        self._runtime = workspace._runtime
        self._patches = self._runtime.patches

    def get(self, patch_id: str) -> Proposal:
        return self._patches.get(patch_id)

    def pending(self) -> list[Proposal]:
        """Return the patches that wait for the owner, oldest first."""
        return self._patches.pending()

    def latest(self, limit: int) -> list[Proposal]:
        """Return the latest patches in any state, newest first."""
        return self._patches.latest(limit)

    def details(self, patch_id: str) -> PatchDetails:
        proposal = self.get(patch_id)
        files = self._patches.sides(proposal)
        conflict = self._find_conflict(proposal)
        payloads = [event.payload for event in self._runtime.journal.latest("evolved", "patch", proposal.id, 1)]
        evolved = next((payload for payload in payloads if isinstance(payload, ev.Evolved)), None)
        conversation = self._runtime.recorder().load(proposal.run).conversation
        return PatchDetails(proposal, files, conflict, evolved, conversation.lowered_by.get(proposal.trust))

    def _find_conflict(self, proposal: Proposal) -> str | None:
        """Work out the patch's next step without writing anything, and return what stands in its way."""
        try:
            if proposal.status == "pending":
                self._patches.stage(proposal)
            elif proposal.status == "accepted":
                self._patches.unstage(proposal)
        except RemitError as error:
            return str(error).removesuffix(" Nothing was changed.")
        return None

"""What the owner is shown when a call needs approval. The terminal, the console, chats and editors all draw this."""

from dataclasses import dataclass

from remit.core.policy import DOWNLOAD
from remit.engine.calls.approvals import Approval, reason_for_asking_again
from remit.engine.calls.toolbox import ACCEPT

__all__ = ["DOWNLOAD_WARNING", "REVIEW_REQUEST", "ApprovalView", "reason_for_asking_again"]

REVIEW_REQUEST = "The work is yours to judge. Approve it, or reject it with what to change."
DOWNLOAD_WARNING = "What comes from there taints the conversation, and the files that it then writes."


@dataclass(frozen=True)
class ApprovalView:
    approval: Approval

    @property
    def is_review(self) -> bool:
        """Whether the owner is asked to judge finished work, and not to allow a call."""
        return self.approval.tool == ACCEPT.name

    @property
    def is_download(self) -> bool:
        return self.approval.tool == DOWNLOAD

    @property
    def is_editable(self) -> bool:
        """Whether the owner may change the call's arguments before it runs."""
        return not (self.is_review or self.is_download or self.approval.tool == "forget")

    @property
    def request(self) -> str:
        """The words that follow the tool's name."""
        return f"needs your approval: {self.approval.reason}."

    @property
    def proposal(self) -> str | None:
        """The heading, if the call is an item on the action sheet."""
        return f"Proposed: {self.approval.title}" if self.approval.title else None

    @property
    def why_again(self) -> str | None:
        """Why the owner is asked a second time, if they are."""
        return reason_for_asking_again(self.approval.reason)

    @property
    def taint_warning(self) -> str | None:
        if not self.approval.lowered_by:
            return None
        return f"This run is {self.approval.trust.name}, since it read {self.approval.lowered_by}."

    @property
    def plain_preview(self) -> str:
        """The preview for a chat, where a new file reads better as its text than as a diff."""
        lines = self.approval.preview.split("\n")
        if len(lines) > 3 and lines[0] == "--- /dev/null" and all(line.startswith("+") for line in lines[3:]):
            return "\n".join([f"{lines[1].removeprefix('+++ ')} (new):", *(line[1:] for line in lines[3:])])
        return self.approval.preview

    def heading_lines(self) -> list[str]:
        """Return the plain text that goes above the preview in a chat or an editor."""
        lines = [self.proposal, self.why_again] if self.proposal else [f"It {self.request}"]
        return [line for line in (*lines, self.taint_warning) if line]

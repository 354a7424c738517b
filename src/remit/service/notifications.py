"""Put a run's result, approvals and patches into messages for an owner who is away from the terminal."""

from collections.abc import Iterator
from pathlib import Path

from remit.core.events import Status
from remit.core.run import Run
from remit.engine.calls.approvals import Approval, list_pending
from remit.engine.changes.steering_patches import Proposal
from remit.present.approval import ApprovalView
from remit.runtime.runner import Runner
from remit.store.journal.outbox import Message

MOST_FILES = 5


def approval_message(approval: Approval) -> Message:
    """Ask for an approval, with its preview in full. Harm could hide in whatever was left out."""
    lines = ApprovalView(approval).heading_lines()
    buttons = {"Approve": f"approve {approval.id}", "Skip" if approval.title else "Reject": f"reject {approval.id}"}
    text = "\n".join([*lines, "", f"{approval.tool}:", approval.preview])
    return Message(text=text, about=approval.id, verbatim=True, buttons=buttons)


def messages_about(runtime: Runner, run: Run, *, heading: str = "") -> Iterator[tuple[str, Message]]:
    """Yield each message about a stopped run with its key, which is the same however often the run is reported."""
    if run.status is Status.WAITING:
        for approval in list_pending(runtime.journal, run.id):
            yield approval.id, approval_message(approval)
    else:
        yield f"{run.id}-{run.status}-{run.revivals}", _result(runtime, run, heading)
    for proposal in map(runtime.patches.get, run.patches):
        if proposal.status == "pending":
            yield proposal.id, _patch_question(runtime, proposal)


def _result(runtime: Runner, run: Run, heading: str) -> Message:
    if run.status is Status.DONE:
        outbox = runtime.layout.root / "outbox"
        versions = {change.path: change.after for change in run.changes}
        written = [path for path, version in versions.items() if version and Path(path).parent == outbox]
        files = [path for path in written if not path.endswith(".md")]
        return Message(text=f"{heading}{run.answer or 'Done.'}", about=run.id, files=tuple(files[:MOST_FILES]))
    was_rejected = any(call.answered and not call.answered.approved for call in run.call_states)
    if run.contract.action and was_rejected:
        return Message(text=f"Skipped: {run.contract.intent}", about=run.id, verbatim=True)
    return Message(text=f"{heading}It is {run.status}. {run.reason} (run {run.id})", about=run.id, verbatim=True)


def _patch_question(runtime: Runner, proposal: Proposal) -> Message:
    cautions = [f"Mind: {caution}." for caution in proposal.patch.needs_owner if "a trigger" not in caution]
    text = "\n".join([proposal.patch.hypothesis, *cautions, "", runtime.patches.diff(proposal, runtime.layout.root)])
    buttons = {"Accept": f"accept {proposal.id}", "Turn down": f"decline {proposal.id}"}
    return Message(text=text, about=proposal.id, verbatim=True, buttons=buttons)

"""Put a run's result, its questions and its patches into messages for an owner who is elsewhere."""

from collections.abc import Iterator
from pathlib import Path

from remit.core.events import Status
from remit.core.run import Run
from remit.engine.calls.approvals import Approval, pending
from remit.present.approval import ApprovalView
from remit.runtime.runner import Runner
from remit.store.journal.outbox import Message

MOST_FILES = 5


def question(approval: Approval) -> Message:
    """In full: what is left out is where harm would hide."""
    lines = ApprovalView(approval).heading_lines()
    buttons = {"Approve": f"approve {approval.id}", "Skip" if approval.title else "Reject": f"reject {approval.id}"}
    text = "\n".join([*lines, "", f"{approval.tool}:", approval.preview])
    return Message(text=text, about=approval.id, verbatim=True, buttons=buttons)


def of_run(runtime: Runner, run: Run, *, heading: str = "") -> Iterator[tuple[str, Message]]:
    """Each with its key, which is the same however often the run is reported."""
    key, outbox = f"{run.id}-{run.status}-{run.revivals}", runtime.layout.root / "outbox"
    if run.status is Status.WAITING:
        yield from ((each.id, question(each)) for each in pending(runtime.journal, run.id))
    elif run.status is Status.DONE:
        written = {change.path: change.after for change in run.changes}
        files = [
            path for path, after in written.items() if after and Path(path).parent == outbox and path[-3:] != ".md"
        ]
        yield key, Message(text=f"{heading}{run.answer or 'Done.'}", about=run.id, files=tuple(files[:MOST_FILES]))
    elif run.contract.action and any(each.answered and not each.answered.approved for each in run.attempts):
        yield key, Message(text=f"Skipped: {run.contract.intent}", about=run.id, verbatim=True)
    else:
        yield (
            key,
            Message(text=f"{heading}It is {run.status}. {run.reason} (run {run.id})", about=run.id, verbatim=True),
        )
    for proposal in (each for each in map(runtime.patches.get, run.patches) if each.status == "pending"):
        patch = proposal.patch
        lines = [patch.hypothesis, *(f"Mind: {each}." for each in patch.needs_owner if "a trigger" not in each), ""]
        text = "\n".join([*lines, runtime.patches.diff(proposal, runtime.layout.root)])
        buttons = {"Accept": f"accept {proposal.id}", "Turn down": f"decline {proposal.id}"}
        yield proposal.id, Message(text=text, about=proposal.id, verbatim=True, buttons=buttons)

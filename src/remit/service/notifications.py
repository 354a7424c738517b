"""Put a run's result, approvals and cards into messages for an owner who is away from the terminal."""

from collections.abc import Iterator, Mapping

from remit.api.cards import Card
from remit.api.waiting import Questions
from remit.api.workspace import Workspace
from remit.core.events import Status
from remit.core.formatting import fully_visible
from remit.core.run import Run
from remit.engine.calls.approvals import Approval, list_pending
from remit.engine.changes.outbox_files import with_outbox_files
from remit.present.approval import ApprovalView
from remit.store.journal.outbox import Message


def approval_message(approval: Approval, *, is_news: bool = False) -> Message:
    """Ask for an approval, with its preview in full. Harm could hide in whatever was left out."""
    view = ApprovalView(approval)
    return Message(
        text="\n".join([*view.heading_lines(), "", f"{approval.tool}:", view.plain_preview]),
        about=approval.id,
        verbatim=True,
        buttons={"Approve": f"approve {approval.id}", "Skip" if approval.title else "Reject": f"reject {approval.id}"},
        trust=approval.trust,
        run=approval.run,
        is_news=is_news,
    )


def card_message(card: Card, *, is_news: bool = False) -> Message:
    buttons = card_buttons(card.key, card.choices)
    text = fully_visible(card.text)
    return Message(text=text, about=card.id, verbatim=True, buttons=buttons, trust=card.trust, is_news=is_news)


def question_messages(questions: Questions) -> list[Message]:
    return [*map(approval_message, questions.approvals), *map(card_message, questions.cards)]


def card_buttons(key: str, choices: Mapping[str, str]) -> dict[str, str]:
    return {label: f"{choice} {key}" for choice, label in choices.items()}


def messages_about(workspace: Workspace, run: Run, *, heading: str = "") -> Iterator[tuple[str, Message]]:
    """Yield each message about a stopped run with its key, which is the same however often the run is reported."""
    if run.status is Status.WAITING:  # its patches may still grow, so they are asked about when it has ended
        for approval in list_pending(workspace._runtime.journal, run.id):
            yield approval.id, approval_message(approval)
        return
    origin = {"about": run.id, "run": run.id, "trust": run.trust, "is_news": bool(heading)}
    result = _result(workspace, run, heading)
    yield f"{run.id}-{run.status}-{run.revivals}", result.model_copy(update=origin)
    for card in workspace.waiting.left_by(run).cards:
        yield card.id, card_message(card)


def _result(workspace: Workspace, run: Run, heading: str) -> Message:
    if run.status is Status.DONE:
        message = Message(text=f"{heading}{run.answer or 'Done.'}", is_notice=bool(run.contract.chore))
        runtime = workspace._runtime
        return with_outbox_files(runtime.layout, run, message, runtime.secrets(run.contract.folder))
    was_rejected = any(call.answered and not call.answered.approved for call in run.call_states)
    if run.contract.action and was_rejected:
        return Message(text=f"Skipped: {run.contract.intent}", verbatim=True)
    return Message(text=f"{heading}It is {run.status}. {run.reason} (run {run.id})", verbatim=True, is_notice=True)

"""What the console's chat answers by itself, with no run: slash commands, and a "yes" typed at a question."""

from pathlib import Path

from remit.api.clients import typed_answers
from remit.core.contract import CONSOLE
from remit.core.errors import UsageError
from remit.core.events import Status
from remit.core.run import Run
from remit.present import slash_commands
from remit.present.undo_report import describe_undo
from remit.web.console.render import url
from remit.web.console.request import ActionResult, ConsoleRequest


async def answer_without_a_run(
    request: ConsoleRequest, text: str, last: Run | None, *, has_files: bool
) -> ActionResult | None:
    """Answer a message, or return None if it is a request for the model."""
    workspace = request.workspace
    command, *rest = text.split(maxsplit=1)
    argument = "".join(rest)
    is_running = last and last.status is Status.RUNNING
    if is_running and command in ("/undo", "/clean", "/good", "/bad"):
        raise UsageError(f"Wait for the answer, or stop the run. Then send {command} again.")
    match command:
        case "/jobs":
            return ActionResult(workspace.conversations.answer_jobs_command(last, argument))
        case "/waiting":
            if not request.service.waiting_in(CONSOLE):
                return ActionResult("Nothing waits for you.")
            return ActionResult(to=_address_of_waiting(last))
        case "/good" | "/bad":
            return ActionResult(await workspace.tending.judge(last, command == "/good", argument))
        case "/undo":
            run = workspace.conversations.turn_to_undo(last)
            lines = describe_undo(workspace.undo(run), Path(run.contract.folder))
            return ActionResult(" ".join(f"{line.text.removesuffix('.')}." for line in lines))
        case "/forget":
            return ActionResult((await request.service.forgetting.ask(CONSOLE, argument)).text)
        case "/clean":
            if last:
                workspace.clean(last)
            return ActionResult(slash_commands.CLEANED)
    forgetting = request.service.forgetting.open_cards(CONSOLE)
    if not (has_files or is_running) and typed_answers.questions_meant_by(workspace, text, last, forgetting):
        said = f"{typed_answers.STILL_WAITS} Use its buttons to answer it."
        return ActionResult(said, _address_of_waiting(last))
    return None


def _address_of_waiting(last: Run | None) -> str:
    return url("chat", last.id, waiting=1) if last else url("chat", waiting=1)

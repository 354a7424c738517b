"""Ask the owner, in the terminal, about what waits: proposed actions, patches and unverified claims."""

from collections.abc import Awaitable, Callable

from remit.api import cards
from remit.api.cards import Card
from remit.api.run_options import Answer, Approval, Options
from remit.api.waiting import Questions
from remit.api.workspace import Workspace
from remit.cli.run_display import Work
from remit.cli.ui import prompts
from remit.cli.ui.terminal import remote, say
from remit.core.errors import RemitError
from remit.core.formatting import fully_visible
from remit.core.run import Run

_WORDS = {cards.ACCEPT: "yes", cards.DECLINE: "no", cards.KEEP_BOTH: "both"}


async def ask_all(workspace: Workspace, questions: Questions, resume: Callable[[Work], Awaitable[object]]) -> int:
    """Ask each question in turn, and return how many still wait. `resume` draws the run that an answer resumes."""
    postponed = 0
    for approval in questions.approvals:
        if approval not in workspace.approvals():  # an earlier answer has resumed its run
            continue
        terminal = remote.get()
        approver = terminal.approver if terminal and terminal.approver else prompts.approver
        answers = approver([approval])
        answers = await answers if isinstance(answers, Awaitable) else answers
        if answers:
            await resume(_answer_approval(workspace, approval, answers[0]))
        else:
            postponed += 1
    for card in questions.cards:
        if not await _ask_card(workspace, card):
            postponed += 1
    return postponed


def _answer_approval(workspace: Workspace, approval: Approval, given: bool | str | Answer) -> Work:
    if isinstance(given, str):
        answer = Answer(False, given)
    elif isinstance(given, bool):
        answer = Answer(given)
    else:
        answer = given

    async def work(options: Options) -> Run:
        if not answer.approved:
            return await workspace.reject(approval, answer.reason, **options)
        return await workspace.approve(
            approval, arguments=answer.arguments, always=answer.always, project=answer.project, **options
        )

    return work


async def _ask_card(workspace: Workspace, card: Card) -> bool:
    """Show a card in full, and carry out the answer. Return False if it still waits."""
    _print_card(card)
    choices = {_WORDS[choice]: choice for choice in card.choices}
    offered = ", ".join(f"[{word[0]}]{word[1:]}" for word in (*choices, "later"))
    question = f"{'Is it true?' if card.kind == cards.CLAIM else 'Accept it?'} {offered}: "
    terminal = remote.get()
    choose = terminal.choose if terminal and terminal.choose else prompts.choose
    word = await choose(question, list(choices))
    if not word:
        return False
    try:
        say((await workspace.waiting.answer(card.key, choices[word])).text, "dim", stderr=True)
    except RemitError as error:  # the other questions are still asked
        say(str(error), "red", stderr=True)
        return False
    if word == "yes" and card.is_trigger and not workspace.triggers.served:
        say(
            "No service is running, so no scheduled work starts. `remit setup service` sets one up.",
            "yellow",
            stderr=True,
        )
    return True


def _print_card(card: Card) -> None:
    say(fully_visible(card.title), "bold yellow", stderr=True)
    if card.why:
        say(card.why, "dim", stderr=True)
    for caution in card.cautions:
        say(f"Mind: {caution}.", "yellow", stderr=True)
    for section in card.sections:
        if section.heading:
            say(fully_visible(section.heading), stderr=True)
        prompts.print_preview(section.text, stderr=True, is_diff=section.is_diff)

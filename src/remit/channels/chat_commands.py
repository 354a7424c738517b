"""The slash commands of a chat channel, except /stop, which needs the messages that are being handled."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from remit.api.clients.channel_conversation import ChannelConversation
from remit.api.types import Message, QueuedMessage
from remit.api.waiting import CardOutcome, Questions
from remit.core.formatting import one_line
from remit.present import slash_commands
from remit.present.undo_report import describe_undo
from remit.service.channel_queues import ChannelQueues
from remit.service.notifications import card_buttons, card_message, question_messages
from remit.service.service import Service

Command = Callable[[QueuedMessage, str], Awaitable[str | None]]  # gets the rest of the line, and returns the reply
MOST_QUESTIONS = 10  # in one go, since each is a message
HELP = "\n".join(
    [
        "Write as you would in the terminal, or send a file.",
        *(f"/{name} - {text}" for name, text in slash_commands.offered_in("channel").items()),
    ]
)


class ChatCommands:
    """Carries out the slash commands of one channel. `by_name` has their handlers."""

    def __init__(self, service: Service, name: str, conversation: ChannelConversation) -> None:
        self._service = service
        self._workspace = service.workspace
        self._conversation = conversation
        self._name = name
        self.by_name: dict[str, Command] = {
            "help": self._show_help,
            "new": self._start_conversation,
            "clean": self._clean,
            "jobs": self._manage_jobs,
            "waiting": self._show_waiting,
            "file": self._send_file,
            "good": partial(self._rate_answer, True),
            "bad": partial(self._rate_answer, False),
            "undo": self._undo,
            "forget": self._forget,
        }

    def send_questions(self, key: str, questions: Questions) -> str | None:
        """Send questions with their buttons. Return what to say about those that were too many."""
        messages = question_messages(questions)
        for message in messages[:MOST_QUESTIONS]:
            self._send(f"{key} {message.about}", message)
        if len(messages) > MOST_QUESTIONS:
            others = [f"- {one_line(message.text, 100)}" for message in messages[MOST_QUESTIONS:]]
            return "\n".join(["These wait too. Answer some above, and /waiting shows them in full.", *others])
        return None

    def send_outcome(self, key: str, card_key: str, outcome: CardOutcome) -> None:
        """Say what came of a card, with the buttons that it still has, and ask what follows from it."""
        if outcome.text:
            buttons = card_buttons(card_key, outcome.choices)
            self._send(f"about {key}", Message(text=outcome.text, verbatim=True, buttons=buttons, is_news=False))
        if outcome.next_card:
            self._send(outcome.next_card.id, card_message(outcome.next_card))

    def _send(self, key: str, message: Message) -> None:
        self._service.tell(self._name, key, message)
        self._service.wake()

    async def _show_help(self, queued: QueuedMessage, argument: str) -> str:
        return HELP

    async def _start_conversation(self, queued: QueuedMessage, argument: str) -> str:
        last = self._conversation.last_turn()
        if last:
            self._workspace.conversations.stop_jobs(last)
            self._service.spawn(
                self._service.drive(lambda options: self._workspace.memory.promote(last, only_if_noted=True, **options))
            )
        self._conversation.pairing.set_conversation(None)
        return "A new conversation."

    async def _clean(self, queued: QueuedMessage, argument: str) -> str:
        last = self._conversation.last_turn()
        if last:
            self._workspace.clean(last)
        return slash_commands.CLEANED

    async def _manage_jobs(self, queued: QueuedMessage, argument: str) -> str:
        return self._workspace.conversations.answer_jobs_command(self._conversation.last_turn(), argument)

    async def _rate_answer(self, good: bool, queued: QueuedMessage, argument: str) -> str:
        return await self._workspace.tending.judge(self._conversation.last_turn(), good, argument)

    async def _show_waiting(self, queued: QueuedMessage, argument: str) -> str | None:
        questions = self._service.waiting_in(self._name)
        return self.send_questions(queued.key, questions) if questions else "Nothing waits for you."

    async def _send_file(self, queued: QueuedMessage, argument: str) -> str | None:
        path = self._conversation.sendable_file(argument)
        if not path:
            return "That is no file of the workspace. Write it as in /file today.md."
        self._send(queued.key, Message(files=(str(path),), is_news=False))
        return None

    async def _undo(self, queued: QueuedMessage, argument: str) -> str:
        run = self._workspace.conversations.turn_to_undo(self._conversation.last_turn())
        lines = describe_undo(self._workspace.undo(run), Path(run.contract.folder))
        return "\n".join(line.text for line in lines)

    async def _forget(self, queued: QueuedMessage, argument: str) -> None:
        ChannelQueues(self._service).messages.close(queued)  # or the command itself would be a match for its words
        self.send_outcome(queued.key, "", await self._service.forgetting.ask(self._name, argument))

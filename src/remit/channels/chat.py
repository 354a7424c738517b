"""Answer the owner's messages, commands and buttons in any two-way channel."""

import asyncio
import re
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

from remit.api import cards, reminders
from remit.api.attachments import ATTACHED, save_upload
from remit.api.clients import typed_answers
from remit.api.clients.channel_conversation import ChannelConversation
from remit.api.clients.replied_message import holds_words
from remit.api.types import Message, QueuedMessage
from remit.api.waiting import Questions
from remit.channels.base import ChatChannel, DeliveryError
from remit.channels.chat_commands import HELP, ChatCommands, Command
from remit.core.errors import NotFoundError, RemitError
from remit.core.events import Status
from remit.core.pasted_keys import advise_on_pasted_key
from remit.core.run import Run
from remit.present import slash_commands
from remit.present.text import describe_error
from remit.service.channel_queues import ChannelQueues
from remit.service.notifications import approval_message, card_message, question_messages
from remit.service.service import Service, log

MERGE_WAIT_SECONDS = 0.5  # seconds in which a forwarded message or another file may follow its comment


class Chat:
    """One channel's `Inbox`. Messages are answered one after another, and buttons and /stop at once."""

    def __init__(self, service: Service, name: str, channel: ChatChannel) -> None:
        self._service = service
        self._workspace = service.workspace
        self._queues = ChannelQueues(service)
        self._conversation = ChannelConversation(service.workspace, name)
        self._name = name
        self.channel = channel
        self._ordered_queue, self._urgent_queue = self._queues.incoming_queues(name)
        self._handling: dict[int, asyncio.Task[None]] = {}  # by the message's id
        self._commands = ChatCommands(service, name, self._conversation)
        self._handlers: dict[str, Command] = {**self._commands.by_name, "stop": self._stop}

    def admits(self, sender: str, text: str) -> bool:
        pairing = self._conversation.pairing
        now = self._queues.now()
        if text and pairing.try_code(sender, text, now):
            self.say(f"paired {now}", f"Paired with {self._workspace.path.name}.\n\n{HELP}")
            return False
        return sender == pairing.owner

    def has(self, key: str) -> bool:
        return any(self._queues.messages.has(queue, key) for queue in (self._ordered_queue, self._urgent_queue))

    def save(self, name: str, key: str, data: bytes, *, by_owner: bool = False) -> Path:
        folder = ATTACHED if by_owner else Path("inbox", self._name)
        return save_upload(self._workspace.path / folder, name, key, data)

    def take(self, key: str, message: Message, *, pressed: bool = False) -> None:
        urgent = pressed or message.text.strip().lower() == "/stop"
        advice = advise_on_pasted_key(message.text)
        if advice:
            self.say(f"key in {key}", f"{advice} Delete your message here, too.")
        message = self._conversation.mask_secrets(message)
        self._service.tell(self._urgent_queue if urgent else self._ordered_queue, key, message)
        self.handle_queued()

    def say(self, key: str, text: str) -> None:
        self._service.tell(self._name, f"about {key}", Message(text=text, verbatim=True, is_news=False, is_notice=True))
        self._service.wake()

    def handle_queued(self) -> None:
        """Start on the next message and on every urgent one. The queues are on disk, so a restart loses none."""
        messages = self._queues.messages
        for queued in (*messages.open(self._ordered_queue, 1), *messages.open(self._urgent_queue)):
            if queued.id not in self._handling and not self._service.closing:
                task = self._service.spawn(self._handle(queued))
                self._handling[queued.id] = task
                task.add_done_callback(partial(self._on_handled, queued))

    def _on_handled(self, queued: QueuedMessage, task: asyncio.Task[None]) -> None:
        """Close a message, even one that was stopped before it began. One that a shutdown stopped stays queued."""
        del self._handling[queued.id]
        if not (task.cancelled() and self._service.closing):
            self._queues.messages.close(queued)
            self.handle_queued()

    async def _handle(self, queued: QueuedMessage) -> None:
        try:
            reply = await self._answer(queued)
            if reply:
                self.say(queued.key, reply)
        except Exception as error:  # a bug too, or the owner would wait for ever
            log.error(describe_error(error), exc_info=not isinstance(error, RemitError | OSError))
            self.say(queued.key, describe_error(error))

    async def _answer(self, queued: QueuedMessage) -> str | None:
        """Carry out a command, a button or a request. Return the reply, unless a run's report is the reply."""
        text = queued.message.text.strip()
        slash = re.fullmatch(r"/(\w+)(?:@\w+)?(?:\s+(.*))?", text, re.S)
        command = slash_commands.resolve(slash[1].lower(), "channel") if slash else None
        if slash and command in self._handlers:  # /remember has no handler, since a run carries it out
            return await self._handlers[command](queued, slash[2] or "")
        if queued.channel == self._urgent_queue:
            verb, _, target = text.partition(" ")
            return await self._on_button(queued.key, verb, target)
        if slash and not self._conversation.is_invocable(slash[1]):
            return f"There is no /{slash[1]} here.\n\n{HELP}"
        await asyncio.sleep(MERGE_WAIT_SECONDS)
        queued = self._merge_followers(queued)
        meant = self._find_questions_meant(queued)
        if meant:
            self.say(f"typed {queued.key}", f"{typed_answers.STILL_WAITS} Use its buttons to answer it.")
            return self._commands.send_questions(queued.key, meant)
        typing = asyncio.create_task(self._show_typing())
        try:
            run = await self._run_turn(queued)
            self._service.report(self._name, run)
        finally:
            typing.cancel()
        return None

    def _find_questions_meant(self, queued: QueuedMessage) -> Questions:
        """Return the open questions that the message is only a typed yes or no to."""
        message = queued.message
        if message.files or message.quoted or self._conversation.has_run_for(queued.key):
            return Questions()
        forgetting = self._service.forgetting.open_cards(self._name)
        last = None if message.replies_to else self._conversation.last_turn()
        meant = typed_answers.questions_meant_by(self._workspace, message.text, last, forgetting)
        if not message.replies_to:
            return meant
        return Questions(
            [item for item in meant.approvals if holds_words(approval_message(item).text, message.replies_to)],
            [item for item in meant.cards if holds_words(card_message(item).text, message.replies_to)],
        )

    def _merge_followers(self, first: QueuedMessage) -> QueuedMessage:
        """Add the files and forwarded messages that came right after a message, unless its run has begun."""
        if self._conversation.has_run_for(first.key):
            return first
        followers = []
        quoted = dict(first.message.quoted)
        files = first.message.files
        for later in self._queues.messages.open(self._ordered_queue)[1:]:
            if later.message.text or later.time - first.time > timedelta(seconds=5):
                break
            for title, text in later.message.quoted.items():
                quoted[title] = f"{quoted.get(title, '')}\n\n{text}".strip()
            files += later.message.files
            followers.append(later)
        if not followers:
            return first
        merged = first.message.model_copy(update={"quoted": quoted, "files": files})
        return self._queues.messages.merge(first, merged, followers)

    async def _run_turn(self, queued: QueuedMessage) -> Run:
        last = await self._conversation.prepare_turn(queued.key)
        questions = question_messages(self._workspace.waiting.all()) if queued.message.replies_to else []
        return await self._service.drive(
            lambda options: self._conversation.run_turn(queued.key, queued.message, last, questions, **options)
        )

    async def _show_typing(self) -> None:
        with suppress(DeliveryError):
            while owner := self._conversation.pairing.owner:
                await self.channel.busy(owner)
                await asyncio.sleep(4)

    async def _on_button(self, key: str, verb: str, target: str) -> str | None:
        """Carry out a button: answer a card, or approve or reject a call."""
        if verb in (cards.ACCEPT, cards.DECLINE) and ":" not in target:  # a button that is older than cards
            target = f"{cards.PATCH}:{target}"
        if target.partition(":")[0] in (cards.PATCH, cards.CLAIM, cards.ERASURE):
            self._commands.send_outcome(key, target, await self._service.answer_card(self._name, target, verb))
            return None
        if verb in ("approve", "reject"):
            return await self._answer_approval(target, approved=verb == "approve")
        if verb in reminders.BUTTON_VERBS:
            return self._workspace.reminders.press(f"{verb} {target}")
        return None

    async def _answer_approval(self, approval: str, *, approved: bool) -> str | None:
        answer = self._workspace.approve if approved else self._workspace.reject
        try:
            await self._conversation.wait_for_run_of(approval)
            run = await self._service.drive(lambda options: answer(approval, **options))
        except NotFoundError:
            return self._explain_closed_approval(approval, approved)
        outcome = self._workspace.oversight.outcome(approval)
        if outcome.needs_own_message(run):
            self.say(f"outcome of {approval}", outcome.text)
        self._service.report(self._name, run)
        return None

    def _explain_closed_approval(self, approval: str, approved: bool) -> str:
        """Say what became of an approval that no longer waits."""
        try:
            return self._workspace.oversight.outcome(approval).reply_to_late_answer(approved)[0]
        except NotFoundError:
            return "There is no such question any more."

    async def _stop(self, queued: QueuedMessage, argument: str) -> str:
        """Stop the work that this chat started, or else its conversation's run, whoever resumed that."""
        cancelled = []
        for message_id, task in self._handling.items():
            if message_id < queued.id and task.cancel():
                cancelled.append(task)
        if cancelled:
            await asyncio.wait(cancelled)
            return "Stopped."
        last = self._conversation.last_turn()
        if not last or last.status is not Status.RUNNING:
            return "Nothing is running."
        await self._service.cancel(last.id)
        return "Stopped."

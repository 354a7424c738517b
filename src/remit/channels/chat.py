"""Answer the owner's messages, commands and buttons in any two-way channel."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

from remit.api import reminders
from remit.api.attachments import ATTACHED, save_upload
from remit.api.clients.channel_conversation import ChannelConversation
from remit.api.types import Message, QueuedMessage
from remit.channels.base import ChatChannel, DeliveryError
from remit.core.errors import NotFoundError, RemitError
from remit.core.events import Status
from remit.core.run import Run
from remit.present import slash_commands
from remit.present.text import describe_error
from remit.service.channel_queues import ChannelQueues
from remit.service.notifications import approval_message
from remit.service.service import Service, log

MERGE_WAIT_SECONDS = 0.5  # seconds in which a forwarded message or another file may follow its comment
HELP = "\n".join(
    [
        "Write as you would in the terminal, or send a file.",
        *(f"/{name} - {text}" for name, text in slash_commands.offered_in("channel").items()),
    ]
)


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
        self._commands: dict[str, Callable[[QueuedMessage, str], Awaitable[str | None]]] = {
            "help": self._show_help,
            "new": self._start_conversation,
            "stop": self._stop,
            "clean": self._clean,
            "jobs": self._manage_jobs,
            "waiting": self._send_approvals,
            "file": self._send_file,
            "good": partial(self._rate_answer, True),
            "bad": partial(self._rate_answer, False),
        }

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
        if slash and command in self._commands:  # /remember has no handler, since a run carries it out
            return await self._commands[command](queued, slash[2] or "")
        if queued.channel == self._urgent_queue:
            verb, _, target = text.partition(" ")
            return await self._on_button(verb, target)
        if slash and not self._conversation.is_invocable(slash[1]):
            return f"There is no /{slash[1]} here.\n\n{HELP}"
        await asyncio.sleep(MERGE_WAIT_SECONDS)
        typing = asyncio.create_task(self._show_typing())
        try:
            run = await self._run_turn(self._merge_followers(queued))
            self._service.report(self._name, run)
        finally:
            typing.cancel()
        return None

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
        return await self._service.drive(
            lambda options: self._conversation.run_turn(queued.key, queued.message, last, **options)
        )

    async def _show_typing(self) -> None:
        with suppress(DeliveryError):
            while owner := self._conversation.pairing.owner:
                await self.channel.busy(owner)
                await asyncio.sleep(4)

    async def _on_button(self, verb: str, target: str) -> str | None:
        """Carry out a button: accept or decline a proposed change, or approve or reject a call."""
        if verb in ("accept", "decline", "both", "revert"):
            key = target if ":" in target else f"patch:{target}"  # as on a button that release 0.1 sent
            return (await self._workspace.waiting.answer(key, verb)).text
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

    async def _show_help(self, queued: QueuedMessage, argument: str) -> str:
        return HELP

    async def _start_conversation(self, queued: QueuedMessage, argument: str) -> str:
        last = self._conversation.last_turn()
        if last:
            self._workspace.conversations.stop_jobs(last)
            self._service.spawn(self._service.drive(lambda options: self._workspace.memory.promote(last, **options)))
        self._conversation.pairing.set_conversation(None)
        return "A new conversation."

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

    async def _clean(self, queued: QueuedMessage, argument: str) -> str:
        last = self._conversation.last_turn()
        if last:
            self._workspace.clean(last)
        return "The conversation now holds nothing below MEDIUM."

    async def _manage_jobs(self, queued: QueuedMessage, argument: str) -> str:
        return self._workspace.conversations.answer_jobs_command(self._conversation.last_turn(), argument)

    async def _rate_answer(self, good: bool, queued: QueuedMessage, argument: str) -> str:
        return await self._workspace.tending.judge(self._conversation.last_turn(), good, argument)

    async def _send_approvals(self, queued: QueuedMessage, argument: str) -> str | None:
        approvals = self._workspace.approvals()
        for approval in approvals:
            self._service.tell(self._name, f"{queued.key} {approval.id}", approval_message(approval))
        self._service.wake()
        return None if approvals else "Nothing waits for you."

    async def _send_file(self, queued: QueuedMessage, argument: str) -> str | None:
        path = self._conversation.sendable_file(argument)
        if not path:
            return "That is no file of the workspace. Write it as in /file today.md."
        self._service.tell(self._name, queued.key, Message(files=(str(path),), is_news=False))
        self._service.wake()
        return None

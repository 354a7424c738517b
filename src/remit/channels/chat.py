"""The owner's conversation in a chat channel, whichever that is."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

from remit.api.attachments import ATTACHED, keep_upload
from remit.api.channel_conversation import ChannelConversation
from remit.api.types import Message, Queued
from remit.channels.base import ChatChannel, DeliveryError
from remit.core.errors import NotFoundError, RemitError
from remit.core.events import Status
from remit.core.run import Run
from remit.present import slash_commands
from remit.present.text import describe, shown
from remit.service.channel_queues import ChannelQueues
from remit.service.notifications import question
from remit.service.service import Service, log

TOGETHER = 0.5  # seconds in which a forwarded message or another file may follow its comment
HELP = "\n".join(
    [
        "Write as you would in the terminal, or send a file.",
        *(f"/{name} - {text}" for name, text in slash_commands.offered_in("channel").items()),
    ]
)


class Chat:
    """An `Inbox`. Messages are answered one after another, and buttons and /stop at once."""

    def __init__(self, service: Service, name: str, channel: ChatChannel) -> None:
        self._service = service
        self._workspace = service.workspace
        self._queues = ChannelQueues(service)
        self._conversation = ChannelConversation(service.workspace, name)
        self._name = name
        self.channel = channel
        self._said, self._pressed = self._queues.incoming_queues(name)
        self._handling: dict[int, asyncio.Task[None]] = {}  # by message
        self._commands: dict[str, Callable[[Queued, str], Awaitable[str | None]]] = {
            "help": self._help,
            "new": self._new,
            "stop": self._stop,
            "clean": self._clean,
            "jobs": self._jobs,
            "waiting": self._waiting,
            "file": self._file,
            "good": partial(self._judge, True),
            "bad": partial(self._judge, False),
        }

    def admits(self, sender: str, text: str) -> bool:
        pairing = self._conversation.pairing
        now = self._queues.now()
        if text and pairing.try_code(sender, text, now):
            self.say(f"paired {now}", f"Paired with {self._workspace.path.name}.\n\n{HELP}")
            return False
        return sender == pairing.owner

    def has(self, key: str) -> bool:
        return any(self._queues.messages.has(queue, key) for queue in (self._said, self._pressed))

    def save(self, name: str, key: str, data: bytes, *, by_owner: bool = False) -> Path:
        folder = ATTACHED if by_owner else Path("inbox", self._name)
        return keep_upload(self._workspace.path / folder, name, key, data)

    def take(self, key: str, message: Message, *, pressed: bool = False) -> None:
        urgent = pressed or message.text.strip().lower() == "/stop"
        message = self._conversation.mask_secrets(message)
        self._service.tell(self._pressed if urgent else self._said, key, message)
        self.attend()

    def say(self, key: str, text: str) -> None:
        self._service.tell(self._name, f"about {key}", Message(text=text, verbatim=True))
        self._service.wake()

    def attend(self) -> None:
        """To what is on disk, which after a restart is all that was not answered."""
        messages = self._queues.messages
        for queued in (*messages.open(self._said, 1), *messages.open(self._pressed)):
            if queued.id not in self._handling and not self._service.closing:
                self._handling[queued.id] = task = self._service.spawn(self._handle(queued))
                task.add_done_callback(partial(self._handled, queued))

    def _handled(self, queued: Queued, task: asyncio.Task[None]) -> None:
        """Also for one that was stopped before it began. One that a shutdown stopped is kept."""
        del self._handling[queued.id]
        if not (task.cancelled() and self._service.closing):
            self._queues.messages.close(queued)
            self.attend()

    async def _handle(self, queued: Queued) -> None:
        try:
            if said := await self._answer(queued):
                self.say(queued.key, said)
        except Exception as error:  # a bug too, or the owner would wait for ever
            log.error(describe(error), exc_info=not isinstance(error, RemitError | OSError))
            self.say(queued.key, describe(error))

    async def _answer(self, queued: Queued) -> str | None:
        text = queued.message.text.strip()
        slash = re.fullmatch(r"/(\w+)(?:@\w+)?(?:\s+(.*))?", text, re.S)
        command = slash_commands.resolve(slash[1].lower(), "channel") if slash else None
        if slash and command in self._commands:  # /remember has no handler, since a run carries it out
            return await self._commands[command](queued, slash[2] or "")
        if queued.channel == self._pressed:
            return await self._press(*text.partition(" ")[::2])
        if slash and not self._conversation.is_invocable(slash[1]):
            return f"There is no /{slash[1]} here.\n\n{HELP}"
        await asyncio.sleep(TOGETHER)
        typing = asyncio.create_task(self._typing())
        try:
            self._service.report(self._name, await self._turn(self._merged(queued)))
        finally:
            typing.cancel()
        return None

    def _merged(self, first: Queued) -> Queued:
        """With the files and forwarded messages that came right after it."""
        others, message = [], first.message
        for each in [] if self._conversation.has_run_for(first.key) else self._queues.messages.open(self._said)[1:]:
            if each.message.text or each.time - first.time > timedelta(seconds=5):
                break
            quoted = {
                name: f"{message.quoted.get(name, '')}\n\n{text}".strip() for name, text in each.message.quoted.items()
            }
            message = message.model_copy(
                update={"quoted": message.quoted | quoted, "files": message.files + each.message.files}
            )
            others.append(each)
        return self._queues.messages.merge(first, message, others) if others else first

    async def _turn(self, queued: Queued) -> Run:
        last = await self._conversation.prepare_turn(queued.key)
        return await self._service.drive(
            lambda options: self._conversation.run_turn(queued.key, queued.message, last, **options)
        )

    async def _typing(self) -> None:
        with suppress(DeliveryError):
            while owner := self._conversation.pairing.owner:
                await self.channel.busy(owner)
                await asyncio.sleep(4)

    async def _press(self, verb: str, name: str) -> str | None:
        workspace = self._workspace
        if verb in ("accept", "decline"):
            proposal = (workspace.oversight.accept if verb == "accept" else workspace.oversight.reject)(name)
            return f"{proposal.status.capitalize()}: {shown(proposal.patch.target, workspace.path)}"
        if verb not in ("approve", "reject"):
            return None
        try:
            await self._conversation.wait_for_run_of(name)
            answer = workspace.approve if verb == "approve" else workspace.reject
            run = await self._service.drive(lambda options: answer(name, **options))
        except NotFoundError:
            return self._account_of_closed(name, verb == "approve")
        outcome = workspace.oversight.outcome(name)
        if outcome.needs_telling(run):
            self.say(f"outcome of {name}", outcome.text)
        self._service.report(self._name, run)
        return None

    def _account_of_closed(self, approval: str, approved: bool) -> str:
        """Say what became of an approval that no longer waits."""
        try:
            return self._workspace.oversight.outcome(approval).after_late_answer(approved)[0]
        except NotFoundError:
            return "There is no such question any more."

    async def _help(self, queued: Queued, argument: str) -> str:
        return HELP

    async def _new(self, queued: Queued, argument: str) -> str:
        if last := self._conversation.last_turn():
            self._workspace.conversations.stop_jobs(last)
            self._service.spawn(self._service.drive(lambda options: self._workspace.memory.promote(last, **options)))
        self._conversation.pairing.set_conversation(None)
        return "A new conversation."

    async def _stop(self, queued: Queued, argument: str) -> str:
        """Stop what this chat has set going, and its conversation's run, whoever resumed that."""
        others = [task for number, task in self._handling.items() if number < queued.id and task.cancel()]
        if others:
            await asyncio.wait(others)
            return "Stopped."
        last = self._conversation.last_turn()
        if not last or last.status is not Status.RUNNING:
            return "Nothing is running."
        await self._service.cancel(last.id)
        return "Stopped."

    async def _clean(self, queued: Queued, argument: str) -> str:
        if last := self._conversation.last_turn():
            self._workspace.clean(last)
        return "The conversation now holds nothing below MEDIUM."

    async def _jobs(self, queued: Queued, argument: str) -> str:
        return self._workspace.conversations.answer_jobs_command(self._conversation.last_turn(), argument)

    async def _judge(self, good: bool, queued: Queued, argument: str) -> str:
        return await self._workspace.tending.judge(self._conversation.last_turn(), good, argument)

    async def _waiting(self, queued: Queued, argument: str) -> str | None:
        for approval in (found := self._workspace.approvals()):
            self._service.tell(self._name, f"{queued.key} {approval.id}", question(approval))
        self._service.wake()
        return None if found else "Nothing waits for you."

    async def _file(self, queued: Queued, argument: str) -> str | None:
        path = self._conversation.sendable_file(argument)
        if not path:
            return "That is no file of the workspace. Write it as in /file today.md."
        self._service.tell(self._name, queued.key, Message(files=(str(path),)))
        self._service.wake()
        return None

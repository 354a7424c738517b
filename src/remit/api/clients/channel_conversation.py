"""The owner's conversation in a chat channel: turn their messages into runs, and find the files that they ask for."""

from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path
from typing import Unpack

from remit.api.attachments import is_invocable, read_attachment, wrap_document
from remit.api.clients.pairing import Pairing
from remit.api.clients.replied_message import find_replied_message, holds_words
from remit.api.run_options import Options
from remit.api.workspace import Workspace
from remit.core.artifact import Zone
from remit.core.errors import UsageError
from remit.core.pasted_keys import mask_pasted_keys
from remit.core.run import Run
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine.recorder import id_for
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import display_path
from remit.store.fs.layout import real
from remit.store.journal.outbox import Message


class ChannelConversation:
    """A message is known by its `key`, which is the same each time that the channel delivers it."""

    def __init__(self, workspace: Workspace, channel: str) -> None:
        self._workspace = workspace
        self._runtime = workspace._runtime
        self._channel = channel
        self.pairing = Pairing(self._runtime.marks, channel)

    def last_turn(self) -> Run | None:
        run = self.pairing.conversation
        return self._runtime.records.get(self._runtime.records.last_turn(run)) if run else None

    def has_run_for(self, key: str) -> bool:
        return self._runtime.records.exists(self._run_id(key))

    def is_invocable(self, name: str) -> bool:
        """Whether a run would know what `/name` means."""
        return is_invocable(name, self._runtime.layout, self._workspace.folder)

    def mask_secrets(self, message: Message) -> Message:
        message = message.model_copy(update={"text": mask_pasted_keys(message.text)})
        return Message.model_validate(self._runtime.secrets().mask_all(message.model_dump()))

    def sendable_file(self, name: str) -> Path | None:
        """Return the workspace's file of this name, unless there is none or it is a control file."""
        root = self._workspace.path
        path = real(root / name.strip().replace("\0", ""))
        is_sendable = path.is_file() and self._runtime.layout.zone(path, root) in (Zone.WORKING, Zone.STEERING)
        return path if is_sendable else None

    async def wait_for_run_of(self, approval: str) -> None:
        """Wait until the approval's run has stopped. The answer to another of its questions may have resumed it.

        Raises NotFoundError as soon as the approval is no longer waiting.
        """
        records = self._runtime.records
        run = records.approval(approval).run
        await self._workspace.conversations.wait_until_stopped(run, only_while=lambda: bool(records.approval(approval)))

    async def prepare_turn(self, key: str) -> Run | None:
        """Wait for the last turn to stop, and return it. A tainted conversation that has been idle is cleaned."""
        conversations = self._workspace.conversations
        last = self.last_turn()
        while last and conversations.is_running(last.id):  # a button has resumed it
            await conversations.wait_until_stopped(last.id)
            last = self.last_turn()
        if last and self._is_idle(last) and last.trust < Trust.MEDIUM and not self.has_run_for(key):
            self._workspace.clean(last)
        return last

    async def run_turn(
        self, key: str, message: Message, after: Run | None, questions: Iterable[Message], **options: Unpack[Options]
    ) -> Run:
        """Run the message as the conversation's next turn. It may be a reply to one of the open `questions`."""
        files = list(map(Path, message.files))
        readable = list(filter(self._can_attach, files))
        others = [display_path(path, self._workspace.folder) for path in files if path not in readable]
        quoted = dict(message.quoted)
        replied = find_replied_message(self._runtime, message.replies_to, questions)
        if message.replies_to and not replied:
            quoted["the message that this answers"] = message.replies_to
        if others:
            quoted["files that came with it, and are not text"] = "\n".join(others)
        text = message.text or prompt(self._runtime.layout, "forwarded")
        try:
            return await self._workspace.run(
                text,
                after=after,
                attach=[*readable, *self._reply_parts(replied, message)],
                untrusted=quoted,
                key=f"{self._channel} {key}",
                channel=self._channel,
                **options,
            )
        finally:
            if self.has_run_for(key):
                self.pairing.set_conversation(self._run_id(key))

    def _reply_parts(self, replied: PromptPart | None, message: Message) -> list[PromptPart]:
        """Return the message that was replied to, and the words that the owner marked in it."""
        parts = [replied] if replied else []
        if message.marked:
            trust = replied.trust if replied and holds_words(replied.text, message.marked) else Trust.UNTRUSTED
            parts.append(wrap_document("the words that the owner marked in it", message.marked, trust))
        return parts

    def _run_id(self, key: str) -> str:
        return id_for("request", f"{self._channel} {key}")

    def _is_idle(self, last: Run) -> bool:
        return self._runtime.clock() - last.updated > timedelta(minutes=self._runtime.settings.service.idle_minutes)

    def _can_attach(self, path: Path) -> bool:
        try:
            read_attachment(path, self._runtime.layout, self._runtime.labels, self._workspace.folder)
        except UsageError:
            return False
        return True

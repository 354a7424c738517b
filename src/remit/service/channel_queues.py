"""The service's message queues, as its channels use them: one going out to each channel, and two coming in."""

from contextlib import suppress
from datetime import datetime

from remit.api.clients.pairing import Pairing
from remit.core import registry
from remit.core.errors import UsageError
from remit.core.plugin import Extension
from remit.service.service import Service
from remit.store.journal.outbox import INCOMING, TERMINAL, Message, QueuedMessage


class ChannelQueues:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._runtime = service.runtime
        self.messages = service.runtime.messages

    def now(self) -> datetime:
        return self._runtime.clock()

    def extensions(self) -> list[Extension]:
        """List the built-in extensions and the plugins, any of which may make a channel."""
        with suppress(UsageError):  # every run reports a broken plugin, and that news must still get out
            return self._runtime.plugins.all(self._service.settings)
        return list(registry.extensions())

    def outgoing_channels(self) -> list[str]:
        """List the channels that have messages to send."""
        return [name for name in self.messages.channels() if name != TERMINAL and not name.startswith(INCOMING)]

    def incoming_queues(self, channel: str) -> tuple[str, str]:
        """Name a channel's queue of messages that are answered in order, and that of those answered at once."""
        return f"{INCOMING}{channel}", f"{INCOMING}{channel}, at once"

    def owner_in(self, channel: str) -> str | None:
        return Pairing(self._runtime.marks, channel).owner

    def report_undelivered(self, queued: QueuedMessage, error: Exception) -> None:
        """Leave a message that could not be sent for the terminal to show."""
        text = f"This did not reach {queued.channel}. {error}\n\n{queued.message.text}"
        message = Message(text=text, about=queued.message.about, trust=queued.message.trust, is_news=False)
        self._service.tell(TERMINAL, f"{queued.channel} {queued.key}", message)

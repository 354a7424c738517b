"""Send what is queued for each channel, in order, until it has arrived; and keep the chat channels listening."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta

from remit.api.types import QueuedMessage, Settings
from remit.channels.base import Channel, ChatChannel, DeliveryError
from remit.channels.chat import Chat
from remit.channels.plugin_channel import PluginChannel
from remit.core import registry
from remit.core.plugin import Extension
from remit.present.phone import without_terminal_commands
from remit.present.text import describe_error
from remit.service.channel_queues import ChannelQueues
from remit.service.service import Service, log

MAX_RETRY_SECONDS = 900
GIVE_UP_AFTER = timedelta(days=3)


def make_channels(extensions: Iterable[Extension], settings: Settings) -> dict[str, Channel]:
    """Make the channels that the settings turn on, by name. A name that the owner chose cannot replace a built-in's."""
    built_in: dict[str, Channel] = {}
    named_by_owner: dict[str, Channel] = {}
    for extension in extensions:
        if not extension.make_channel:
            continue
        for name, config in extension.channel_configs(settings).items():
            channel = extension.make_channel(config)
            if callable(channel):
                channel = PluginChannel(channel)
            if name == extension.name and extension in registry.extensions():
                built_in[name] = channel
            else:
                named_by_owner[name] = channel
    return named_by_owner | built_in


class DeliveryQueue:
    """Runs on each tick of the service. Each channel has its own task, so a slow one holds up no other."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._queues = ChannelQueues(service)
        self._messages = self._queues.messages
        self._channels: dict[str, Channel] = {}
        self._chats: dict[str, Chat] = {}
        self._listening: dict[str, asyncio.Task[None]] = {}
        self._sending: dict[str, asyncio.Task[None]] = {}
        service.on_tick.append(self.tick)

    async def tick(self) -> None:
        self._update_channels(make_channels(self._queues.extensions(), self._service.settings))
        now = self._queues.now().timestamp()
        for name in self._queues.outgoing_channels():
            is_sending = name in self._sending and not self._sending[name].done()
            if not is_sending and self._messages.open(name, 1)[0].not_before <= now:
                self._sending[name] = self._service.spawn(self._send_all(name))

    def _update_channels(self, wanted: dict[str, Channel]) -> None:
        """Add, replace and remove channels to match the settings, which the owner may edit at any time."""
        for name in {*wanted, *self._channels}:
            channel = wanted.get(name)
            if channel == self._channels.get(name):
                continue
            if name in self._listening:
                self._listening.pop(name).cancel()
            if channel is None:
                del self._channels[name]
                continue
            self._channels[name] = channel
            if isinstance(channel, ChatChannel):
                self._start_chat(name, channel)

    def _start_chat(self, name: str, channel: ChatChannel) -> None:
        if name not in self._chats:
            self._chats[name] = Chat(self._service, name, channel)
        chat = self._chats[name]
        chat.channel = channel
        chat.handle_queued()
        self._listening[name] = self._service.spawn(self._listen(name, chat))

    async def _listen(self, name: str, chat: Chat) -> None:
        """Keep a chat listening. After an error, wait ever longer, and log the same problem only once."""
        clock = asyncio.get_running_loop().time
        backoff = 1.0
        last_problem = ""
        while True:
            started = clock()
            try:
                await chat.channel.listen(chat)
            except Exception as error:  # no error may leave the owner unable to reach the agent
                problem = describe_error(error)
                if problem != last_problem:
                    log.warning("%s: %s", name, problem)
                    last_problem = problem
                was_stable = clock() - started > 60
                backoff = 1.0 if was_stable else min(2 * backoff, 60)
                retry_after = error.retry_after if isinstance(error, DeliveryError) else None
                await asyncio.sleep(retry_after or backoff / 2)

    async def _send_all(self, name: str) -> None:
        """Send a channel's messages in order, until none is left or one has to wait."""
        while oldest := self._messages.open(name, 1):
            if not await self._send(oldest[0]):
                return

    async def _send(self, queued: QueuedMessage) -> bool:
        """Send a message, or give up on it. Return False if it must be tried again.

        Progress is saved after each part, so a crash can repeat one part, and loses none.
        """
        name = queued.channel
        try:
            channel = self._channels.get(name)
            if not channel:
                raise DeliveryError("It is not in the settings.", hopeless=True)
            message = queued.message
            if message.is_notice and isinstance(channel, ChatChannel):
                message = message.model_copy(update={"text": without_terminal_commands(message.text)})
            for part in channel.parts(message)[queued.parts_sent :]:
                await channel.send(part, queued.key, self._queues.owner_in(name))
                queued = self._messages.progress(replace(queued, parts_sent=queued.parts_sent + 1, tries=0))
        except (DeliveryError, OSError) as problem:
            error = problem if isinstance(problem, DeliveryError) else DeliveryError(describe_error(problem))
            if not queued.tries or error.hopeless:
                log.warning("%s: %s", name, error)
            is_too_old = self._queues.now() - queued.time > GIVE_UP_AFTER
            if not (error.hopeless or is_too_old):
                self._schedule_retry(queued, error)
                return False
            self._queues.report_undelivered(queued, error)
        self._messages.close(queued)
        return True

    def _schedule_retry(self, queued: QueuedMessage, error: DeliveryError) -> None:
        delay = error.retry_after or min(2 ** min(queued.tries, 20), MAX_RETRY_SECONDS)
        not_before = self._queues.now().timestamp() + delay
        self._messages.progress(replace(queued, tries=queued.tries + 1, not_before=not_before))

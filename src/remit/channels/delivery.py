"""Send what is queued for each channel, in order, until it has arrived; and keep the chat channels listening."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta

from remit.api.types import Queued, Settings
from remit.channels.base import Channel, ChatChannel, DeliveryError
from remit.channels.chat import Chat
from remit.channels.plugin_channel import PluginChannel
from remit.core import registry
from remit.core.plugin import Extension
from remit.present.text import describe
from remit.service.channel_queues import ChannelQueues
from remit.service.service import Service, log

LONGEST_WAIT = 900  # seconds between two tries
GIVEN_UP = timedelta(days=3)


def make_channels(extensions: Iterable[Extension], settings: Settings) -> dict[str, Channel]:
    """Make the channels that the settings turn on, by name. A name that the owner chose cannot replace a built-in's."""
    built_in: dict[str, Channel] = {}
    named_by_owner: dict[str, Channel] = {}
    for extension in extensions:
        if not extension.make_channel:
            continue
        for name, config in extension.channel_configs(settings).items():
            channel = extension.make_channel(config)
            group = built_in if name == extension.name and extension in registry.extensions() else named_by_owner
            group[name] = PluginChannel(channel) if callable(channel) else channel
    return named_by_owner | built_in


class DeliveryQueue:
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
        self._follow(make_channels(self._queues.extensions(), self._service.settings))
        now = self._queues.now().timestamp()
        for name in self._queues.outgoing_channels():
            is_sending = name in self._sending and not self._sending[name].done()
            if not is_sending and self._messages.open(name, 1)[0].not_before <= now:
                self._sending[name] = self._service.spawn(self._send_all(name))

    def _follow(self, wanted: dict[str, Channel]) -> None:
        """The settings, which the owner may edit at any time."""
        for name in {*wanted, *self._channels}:
            if (channel := wanted.get(name)) == self._channels.get(name):
                continue
            if listening := self._listening.pop(name, None):
                listening.cancel()
            self._channels.pop(name, None)
            self._channels |= {name: channel} if channel else {}
            if isinstance(channel, ChatChannel):
                chat = self._chats[name] = self._chats.get(name) or Chat(self._service, name, channel)
                chat.channel = channel
                chat.attend()
                self._listening[name] = self._service.spawn(self._listen(name, chat))

    async def _listen(self, name: str, chat: Chat) -> None:
        wait, said, clock = 1.0, "", asyncio.get_running_loop().time
        while True:
            began = clock()
            try:
                await chat.channel.listen(chat)
            except Exception as error:  # nothing may leave the owner unable to reach it
                if (problem := describe(error)) != said:
                    log.warning("%s: %s", name, said := problem)
                wait = 1.0 if clock() - began > 60 else min(2 * wait, 60)
                await asyncio.sleep((isinstance(error, DeliveryError) and error.retry_after) or wait / 2)

    async def _send_all(self, name: str) -> None:
        while (first := self._messages.open(name, 1)) and await self._send(first[0]):
            pass

    async def _send(self, queued: Queued) -> bool:
        """False if it must be tried again. A crash can repeat the one part that was under way, and loses none."""
        name = queued.channel
        try:
            if not (channel := self._channels.get(name)):
                raise DeliveryError("It is not in the settings.", hopeless=True)
            for part in channel.parts(queued.message)[queued.parts_sent :]:
                await channel.send(part, queued.key, self._queues.owner_in(name))
                queued = self._messages.progress(replace(queued, parts_sent=queued.parts_sent + 1, tries=0))
        except (DeliveryError, OSError) as problem:
            error = problem if isinstance(problem, DeliveryError) else DeliveryError(describe(problem))
            if not queued.tries or error.hopeless:
                log.warning("%s: %s", name, error)
            if not (error.hopeless or self._queues.now() - queued.time > GIVEN_UP):
                later = self._queues.now().timestamp() + (
                    error.retry_after or min(2 ** min(queued.tries, 20), LONGEST_WAIT)
                )
                self._messages.progress(replace(queued, tries=queued.tries + 1, not_before=later))
                return False
            self._queues.report_undelivered(queued, error)
        self._messages.close(queued)
        return True

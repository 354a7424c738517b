"""Send what is queued for each channel, in order, until it has arrived; and keep the chat channels listening."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from remit.channels import pairing
from remit.channels.base import Channel, ChatChannel, DeliveryError
from remit.channels.chat import Chat
from remit.channels.plugin_channel import PluginChannel
from remit.core import registry
from remit.core.errors import UsageError
from remit.core.plugin import Extension
from remit.service.service import Service, log
from remit.store.config.settings import Settings
from remit.store.fs.files import describe
from remit.store.journal.outbox import INCOMING, TERMINAL, Message, Queued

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
        self._service, self._messages = service, service.runtime.messages
        self._channels: dict[str, Channel] = {}
        self._chats: dict[str, Chat] = {}
        self._listening: dict[str, asyncio.Task[None]] = {}
        self._sending: dict[str, asyncio.Task[None]] = {}
        service.on_tick.append(self.tick)

    async def tick(self) -> None:
        settings = self._service.settings
        extensions = list(registry.extensions())
        with suppress(UsageError):  # every run reports a broken plugin, and that news must still get out
            extensions = self._service.runtime.plugins.all(settings)
        self._follow(make_channels(extensions, settings))
        now = self._service.runtime.clock().timestamp()
        for name in self._messages.channels():
            if (
                name == TERMINAL
                or name.startswith(INCOMING)
                or (name in self._sending and not self._sending[name].done())
            ):
                continue
            if self._messages.open(name, 1)[0].not_before <= now:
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
        runtime, name = self._service.runtime, queued.channel
        try:
            if not (channel := self._channels.get(name)):
                raise DeliveryError("It is not in the settings.", hopeless=True)
            for part in channel.parts(queued.message)[queued.parts_sent :]:
                await channel.send(part, queued.key, pairing.owner_of(runtime.marks, name))
                queued = self._messages.progress(replace(queued, parts_sent=queued.parts_sent + 1, tries=0))
        except (DeliveryError, OSError) as problem:
            error = problem if isinstance(problem, DeliveryError) else DeliveryError(describe(problem))
            if not queued.tries or error.hopeless:
                log.warning("%s: %s", name, error)
            if not (error.hopeless or runtime.clock() - queued.time > GIVEN_UP):
                later = runtime.clock().timestamp() + (
                    error.retry_after or min(2 ** min(queued.tries, 20), LONGEST_WAIT)
                )
                self._messages.progress(replace(queued, tries=queued.tries + 1, not_before=later))
                return False
            text = f"This did not reach {name}. {error}\n\n{queued.message.text}"
            self._service.tell(TERMINAL, f"{name} {queued.key}", Message(text=text, about=queued.message.about))
        self._messages.close(queued)
        return True

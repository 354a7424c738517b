"""A one-way channel made of a function that takes a message's text, as a plugin gives one."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from remit.api.types import Message
from remit.channels.base import DeliveryError
from remit.core.threads import in_thread
from remit.present.text import describe_error


@dataclass(frozen=True)
class PluginChannel:
    function: Callable[[str], Any]

    def parts(self, message: Message) -> Sequence[Message]:
        return [message]

    async def send(self, part: Message, key: str, to: str | None) -> None:
        try:
            result = await in_thread(lambda: self.function(part.text))
            if inspect.isawaitable(result):
                await result
        except (Exception, SystemExit) as error:  # a plugin's code may raise anything
            raise DeliveryError(describe_error(error)) from error

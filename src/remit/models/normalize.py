"""Put a message in a form that every provider takes.

A reply is sent back with each later request, perhaps to another provider, so one that is refused would end the
conversation for good. Each form depends on the message and the recipient alone, which keeps the cached prefix.
"""

import base64
import re

from remit.core.base import digest
from remit.core.view import Call, Message

_NOTHING = "(empty)"
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # Gemini's first character, and OpenAI's and Bedrock's rest
_ID = re.compile(r"[A-Za-z0-9]{9}")  # Mistral takes no other, and all the rest take this
_LONGEST_ID = 40  # of OpenAI's chat API, where a gateway may send what another of its models wrote


def text(written: str) -> str:
    """Anthropic refuses a block that is only white space."""
    return written if written.strip() else _NOTHING


def calls(message: Message, recipient: str) -> list[Call]:
    """A model gets its own ids back, since its reasoning and signatures may refer to them."""

    def fitted(call: Call) -> Call:
        own = message.author == recipient and (message.native or len(call.id) <= _LONGEST_ID)
        identifier = call.id if own or _ID.fullmatch(call.id) else _short(call.id)
        if _NAME.fullmatch(call.name):
            return Call(id=identifier, name=call.name, arguments=call.arguments)
        # The same call, as it should have been made. A mended name would be copied, and name nothing.
        return Call(id=identifier, name="use", arguments={"name": call.name, "arguments": call.arguments})

    return list(map(fitted, message.calls))


def _short(identifier: str) -> str:
    return base64.b32encode(bytes.fromhex(digest(identifier))).decode()[:9]

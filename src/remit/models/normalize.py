"""Put a message in a form that every provider takes.

A reply is sent back with each later request, perhaps to another provider, so one that is refused would end the
conversation for good. Each form depends on the message and the recipient alone, which keeps the cached prefix.
"""

import base64
import re

from remit.core.base import digest
from remit.core.view import Call, Message

_EMPTY_TEXT = "(empty)"
_VALID_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # Gemini's first character, and OpenAI's and Bedrock's rest
_VALID_ID = re.compile(r"[A-Za-z0-9]{9}")  # Mistral takes no other, and all the rest take this
_LONGEST_ID = 40  # of OpenAI's chat API, where a gateway may send what another of its models wrote


def text(original: str) -> str:
    """Replace blank text with a placeholder, since Anthropic refuses a block that is only white space."""
    return original if original.strip() else _EMPTY_TEXT


def calls(message: Message, recipient: str) -> list[Call]:
    """Return the message's calls with names and ids that every provider accepts.

    A model gets its own ids back, since its reasoning and signatures may refer to them.
    """

    def normalize_call(call: Call) -> Call:
        keeps_own_id = message.author == recipient and (message.native or len(call.id) <= _LONGEST_ID)
        identifier = call.id if keeps_own_id or _VALID_ID.fullmatch(call.id) else _short_id(call.id)
        if _VALID_NAME.fullmatch(call.name):
            return Call(id=identifier, name=call.name, arguments=call.arguments)
        # Show the call as it should have been made. The model would copy a corrected name, which names no tool.
        return Call(id=identifier, name="use", arguments={"name": call.name, "arguments": call.arguments})

    return list(map(normalize_call, message.calls))


def _short_id(identifier: str) -> str:
    return base64.b32encode(bytes.fromhex(digest(identifier))).decode()[:9]

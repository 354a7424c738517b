"""Mask a view that was built from events which hold secrets, as those of release 0.1.0 can."""

from collections.abc import Sequence
from dataclasses import replace

from remit.core.secrets import Secrets
from remit.core.view import Call, Message, View


def mask_view(view: View, values: Sequence[str]) -> View:
    """Return the view with these values masked. The same message is always masked alike, so caches stay valid."""
    if not values:
        return view
    secrets = Secrets({}, values)
    messages = tuple(_mask_message(message, secrets) for message in view.messages)
    return replace(view, system=secrets.mask_all(view.system), messages=messages)


def _mask_message(message: Message, secrets: Secrets) -> Message:
    masked = replace(
        message,
        text=secrets.mask_all(message.text),
        calls=tuple(_mask_call(call, secrets) for call in message.calls),
        answers=message.answers and _mask_call(message.answers, secrets),
    )
    if masked == message and secrets.mask_all(message.native) == message.native:
        return message
    return replace(masked, native=None)  # the provider's own form is signed, so it cannot be masked


def _mask_call(call: Call, secrets: Secrets) -> Call:
    return Call.model_validate(secrets.mask_all(call.model_dump()))

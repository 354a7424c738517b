"""Errors whose message is for the owner. Any other exception is a bug."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from remit.core.model import Reply


class RemitError(Exception):
    """Something could not be done. The message says what happened and what to do next."""


class UsageError(RemitError):
    """The request or the settings are wrong, so trying again unchanged cannot help."""


class NotFoundError(UsageError):
    """There is nothing of that name or id."""


class HaltedError(RemitError):
    """A spending or step limit was reached. Running the same command again resumes from there."""


class StorageError(RemitError):
    """The journal or the index cannot be used. Nothing may go on unrecorded, so this ends the work."""


class LostError(StorageError):
    """The connection to the journal's server broke in the middle of a change."""


class ToolError(RemitError):
    """A tool could not do what it was asked. The model reads the message and may try another way."""


class UnreachableError(ToolError):
    """A server did not answer. Trying again later may work."""


class ModelError(RemitError):
    """A model gave no reply."""

    def __init__(self, message: str, *, transient: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.transient = transient
        self.retry_after = retry_after
        self.billed: Reply | None = None  # what the provider charges for all the same


class DeclinedError(ModelError):
    """The provider's filter stopped the reply. It would do so again for the same conversation."""


class PriceTooLowError(ModelError):
    """The provider has nothing to offer under a request's price ceiling. Such a refusal is free."""


class ViewTooLongError(ModelError):
    """The request does not fit the model's window."""

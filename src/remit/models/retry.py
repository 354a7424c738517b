"""Retry a model that may recover, then try the next. Replies are priced, and calls written as text recovered."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence

from remit.core.errors import ModelError, ViewTooLongError
from remit.core.model import Model, Reply, Usage, is_suggestible
from remit.core.updates import Listener, Notice
from remit.core.view import View
from remit.models.priced import PricedModel
from remit.models.text_calls import recover_calls
from remit.store.config.settings import Settings

LONGEST_WAIT = 120.0
FIRST_WAIT = 0.5
sleep = asyncio.sleep

WaitForTurn = Callable[[str], Awaitable[None]]  # waits until the model of that name may be called
SendRequest = Callable[[Model, View, Listener], Awaitable[Reply]]  # makes one request


async def _request_directly(model: Model, view: View, listener: Listener) -> Reply:
    return await model.reply(view, listener)


class Fallback:
    """A list of models that acts as one. The first is used until it fails for good."""

    def __init__(
        self, models: Sequence[Model], settings: Settings, skipped: Sequence[str] = (), turn: WaitForTurn | None = None
    ) -> None:
        self._turn = turn
        self._models = list(models)
        self._settings = settings
        self._skipped = list(skipped)
        self.name = models[0].name

    async def window(self, listener: Listener) -> int:
        while self._skipped:
            listener(Notice(f"Left out of the fallback list: {self._skipped.pop(0)}"))
        while True:
            try:
                return await self._models[0].window(listener)
            except ModelError as error:
                self._switch_to_next_model(error, listener)

    @property
    def suggestible(self) -> bool:
        return is_suggestible(self._models[0])

    def cost(self, usage: Usage) -> float | None:
        """Return the highest cost among the models, since any of them may answer."""
        costs = [PricedModel(model, self._settings).cost(usage) for model in self._models]
        return max(filter(None, costs), default=None if None in costs else 0.0)

    async def reply(self, view: View, listener: Listener, attempt: SendRequest = _request_directly) -> Reply:
        """Return the first reply that a model gives. Each request goes through `attempt`: failures are billed too."""
        while True:
            try:
                reply = await self._reply_with_retries(
                    PricedModel(self._models[0], self._settings), view, listener, attempt
                )
            except ViewTooLongError:
                raise
            except ModelError as error:
                self._switch_to_next_model(error, listener)
            else:
                return recover_calls(reply, view)

    def _switch_to_next_model(self, error: ModelError, listener: Listener) -> None:
        """Drop the failed model for the rest of the run. Switching back would pay for the whole prompt again."""
        if len(self._models) == 1:
            raise error
        del self._models[0]
        listener(Notice(f"{error} Falling back to {self._models[0].name}.", restart=True))

    async def _reply_with_retries(self, model: Model, view: View, listener: Listener, attempt: SendRequest) -> Reply:
        retries = 0
        while True:
            try:
                if self._turn:
                    await self._turn(model.name)
                return await attempt(model, view, listener)
            except ModelError as error:
                if not error.transient or retries == self._settings.limits.retries:
                    raise
                backoff = min(FIRST_WAIT * 2**retries * random.uniform(1, 1.25), 30)
                wait = max(backoff, error.retry_after or 0)
                if wait > LONGEST_WAIT:
                    raise ModelError(f"{error} The provider asks for a wait of {wait:.0f} seconds.") from error
                listener(Notice(f"No reply from {model.name}; trying again in {wait:.1f} s.", restart=True))
                await sleep(wait)
                retries += 1

    async def close(self) -> None:
        """Do nothing: the ModelRegistry owns the connections."""

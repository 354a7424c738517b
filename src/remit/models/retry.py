"""Retry a model that may recover, then try the next one. Every reply leaves here priced and with its calls found."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence

from remit.core.errors import ModelError, ViewTooLongError
from remit.core.model import Model, Reply, Usage, is_suggestible
from remit.core.updates import Listener, Notice
from remit.core.view import View
from remit.models.priced import PricedModel
from remit.models.text_calls import recover
from remit.store.config.settings import Settings

LONGEST_WAIT = 120.0
FIRST_WAIT = 0.5
sleep = asyncio.sleep

Turn = Callable[[str], Awaitable[None]]  # waits until the model of that name may be called
Attempt = Callable[[Model, View, Listener], Awaitable[Reply]]  # makes one request


async def _ask(model: Model, view: View, listener: Listener) -> Reply:
    return await model.reply(view, listener)


class Fallback:
    def __init__(
        self, models: Sequence[Model], settings: Settings, skipped: Sequence[str] = (), turn: Turn | None = None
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
                self._move_on(error, listener)

    @property
    def suggestible(self) -> bool:
        return is_suggestible(self._models[0])

    def cost(self, usage: Usage) -> float | None:
        """That of the dearest, since any may be the one that answers."""
        costs = [PricedModel(model, self._settings).cost(usage) for model in self._models]
        return max(filter(None, costs), default=None if None in costs else 0.0)

    async def reply(self, view: View, listener: Listener, attempt: Attempt = _ask) -> Reply:
        """Each request goes through `attempt`, since one that fails may be billed too."""
        while True:
            try:
                reply = await self._with_retries(PricedModel(self._models[0], self._settings), view, listener, attempt)
            except ViewTooLongError:
                raise
            except ModelError as error:
                self._move_on(error, listener)
            else:
                return recover(reply, view)

    def _move_on(self, error: ModelError, listener: Listener) -> None:
        """For the rest of the run: going back and forth would pay for the whole prompt each time."""
        if len(self._models) == 1:
            raise error
        del self._models[0]
        listener(Notice(f"{error} Falling back to {self._models[0].name}.", restart=True))

    async def _with_retries(self, model: Model, view: View, listener: Listener, attempt: Attempt) -> Reply:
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
                    raise ModelError(f"{error} It asks for a wait of {wait:.0f} seconds.") from error
                listener(Notice(f"No reply from {model.name}; trying again in {wait:.1f} s.", restart=True))
                await sleep(wait)
                retries += 1

    async def close(self) -> None:
        """The roster owns the connections."""

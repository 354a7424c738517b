"""A model whose calls cost what the owner's settings say, where they name a price."""

from dataclasses import replace

from remit.core.errors import ModelError
from remit.core.model import Model, Reply, Usage, takes_price_ceiling
from remit.core.updates import Listener
from remit.core.view import View
from remit.store.config.settings import Settings


class PricedModel:
    """Applies the owner's price in place of the listed one. A cost that the provider states overrides both."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.name = model.name
        self._model = model
        self.takes_price_ceiling = takes_price_ceiling(model)
        short_name = model.name.partition(":")[2]
        self._price = settings.prices.get(model.name) or settings.prices.get(short_name)

    async def window(self, listener: Listener) -> int:
        return await self._model.window(listener)

    def cost(self, usage: Usage) -> float | None:
        price = self._price
        if price is None:
            return self._model.cost(usage)
        uncached = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
        millionths = (
            uncached * price.input
            + usage.cache_read_tokens * (price.input if price.cache_read is None else price.cache_read)
            + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
            + usage.output_tokens * price.output
        )
        return millionths / 1e6

    async def reply(self, view: View, listener: Listener) -> Reply:
        try:
            return self._reprice(await self._model.reply(view, listener))
        except ModelError as error:
            if error.billed:
                error.billed = self._reprice(error.billed)
            raise

    def _reprice(self, reply: Reply) -> Reply:
        if self._price is None or reply.cost_is_stated:
            return reply
        return replace(reply, usage=reply.usage.model_copy(update={"cost_usd": self.cost(reply.usage)}))

    async def close(self) -> None:
        await self._model.close()

"""A model behind an HTTP API."""

import gc
from dataclasses import replace
from typing import TYPE_CHECKING

from remit.core import threads
from remit.core.model import Reply, Usage
from remit.core.updates import Listener
from remit.core.view import View
from remit.models import schema_calls
from remit.models.endpoints import Endpoint
from remit.models.prices import highest_price_at, weighted_tokens
from remit.store.config.settings import ModelOptions
from remit.store.fs.layout import Layout

if TYPE_CHECKING:
    from remit.models.client import Client


class RemoteModel:
    def __init__(self, endpoint: Endpoint, options: ModelOptions, layout: Layout) -> None:
        self.name = endpoint.name
        self._endpoint = endpoint
        self._options = options
        self._layout = layout
        self._client: Client | None = None
        self._stated_price: tuple[float, float] | None = None  # of a model that is newer than our table
        self._last_bill: Usage | None = None  # the latest call that the provider stated a cost for
        self._window = options.window
        self.suggestible = options.tool_calls == "schema"
        self.takes_price_ceiling = endpoint.kind == "openrouter"

    async def connected(self) -> "Client":
        if self._client is None:
            client = await threads.in_thread(self._connect)
            self._client = self._client or client
        return self._client

    def _connect(self) -> "Client":
        # These imports make a million long-lived objects. Garbage collection meanwhile makes them 50% slower.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            from remit.models.client import Client

            return Client(self._endpoint, self._options)
        finally:
            if gc.get_freeze_count():  # the program already exempts long-lived objects from collection
                gc.freeze()
            if was_collecting:
                gc.enable()

    async def window(self, listener: Listener) -> int:
        if not self._window:
            client = await self.connected()
            self._window = await client.window()
        if self._endpoint.kind == "openrouter" and self.cost(Usage(input_tokens=1)) is None:
            client = await self.connected()
            self._stated_price = await client.stated_price()
        return self._window

    def cost(self, usage: Usage) -> float | None:
        """Estimate the cost from the listed price, or from the provider's last bill if its rate was higher."""
        listed = self._listed_cost(usage)
        bill = self._last_bill
        if not (bill and bill.cost_usd):
            return listed
        listed_bill = self._listed_cost(bill)
        if listed is not None and listed_bill:
            return listed * max(1, bill.cost_usd / listed_bill)
        return bill.cost_usd * weighted_tokens(usage) / max(1, weighted_tokens(bill))

    def _listed_cost(self, usage: Usage) -> float | None:
        if self._stated_price:
            input_price, output_price = self._stated_price
            return usage.input_tokens * input_price + usage.output_tokens * output_price
        return highest_price_at(self._endpoint, usage)

    async def reply(self, view: View, listener: Listener) -> Reply:
        reply = await self._request(view, listener)
        if reply.cost_is_stated:
            self._last_bill = reply.usage
        return reply

    async def _request(self, view: View, listener: Listener) -> Reply:
        client = await self.connected()
        if self._options.tool_calls != "schema":
            return await client.request(view, listener)
        if not view.tools:
            return await client.request(view, listener, view.answer_schema)
        plain, schema = schema_calls.build_request(view, self._layout)
        plain = replace(plain, longest_reply=view.longest_reply, price_ceiling=view.price_ceiling)
        reply = await client.request(plain, schema_calls.stream_answer_only(listener), schema)
        return replace(schema_calls.parse_step(reply, view), native=None)

    async def close(self) -> None:
        client = self._client
        if client:
            self._client = None
            await client.close()

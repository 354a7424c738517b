"""One streamed request through pydantic-ai's model layer. Importing this module is slow."""

import json
import sys
import warnings
from dataclasses import replace
from typing import Any

import httpx2
from pydantic_ai import messages as pai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import AgentRunError, UserError
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from remit.core.errors import DeclinedError, ModelError, ViewTooLongError
from remit.core.model import Reply
from remit.core.updates import Delta, Listener
from remit.core.view import PriceCeiling, View, estimate_tokens
from remit.models import context_window, convert, errors
from remit.models.endpoints import COMPATIBLE, EMBEDDED, HOSTED, SERVER_DEFAULT_MODEL, Endpoint
from remit.models.prices import price_at
from remit.models.providers import build_model
from remit.store.config.settings import ModelOptions

SAFE_REPLY_TOKENS = 4096  # tokens; every model takes a limit this high
UNKNOWN_WINDOW = 32_768
# The providers' libraries do not validate a stream, so one of the wrong shape raises the last four.
_REQUEST_ERRORS = (AgentRunError, UserError, httpx2.HTTPError, TypeError, AttributeError, LookupError, ValueError)
# Anthropic does not bill a refusal of these categories that comes before any output.
_FREE_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")

warnings.filterwarnings("ignore", module=r"pydantic_ai|genai_prices|google\.genai")


def _to_max_price(ceiling: PriceCeiling) -> dict[str, float]:
    """Return the ceiling as OpenRouter takes it, with tokens priced by the million."""
    return {
        "prompt": round(ceiling.input * 1e6, 6),
        "completion": round(ceiling.output * 1e6, 6),
        "request": round(ceiling.request, 6),
    }


class Client:
    """Sends requests to one endpoint, and prices the replies."""

    def __init__(self, endpoint: Endpoint, options: ModelOptions) -> None:
        self._endpoint = endpoint
        self._options = options
        self._http = httpx2.AsyncClient(
            timeout=httpx2.Timeout(options.timeout, connect=10),
            # Loading the certificates takes longer than a local request. A proxy must not see the embedded key.
            verify=not (endpoint.base_url or "").startswith("http://"),
            trust_env=endpoint.kind != EMBEDDED,
        )
        self._model: Model = build_model(endpoint, self._http)
        self._translator = convert.Translator(images=options.images is not False)
        self._longest_reply = options.max_output or sys.maxsize  # lowered when the provider refuses a limit

    async def window(self) -> int:
        can_state_window = self._endpoint.kind in (COMPATIBLE, "ollama")
        stated = await context_window.fetch_window(self._endpoint, self._http) if can_state_window else None
        known = stated or self._model.context_window
        if known:
            return known
        return 128_000 if self._endpoint.kind in HOSTED else UNKNOWN_WINDOW

    async def stated_price(self) -> tuple[float, float] | None:
        endpoint = replace(self._endpoint, base_url=(self._model.base_url or "").rstrip("/"))
        return await context_window.fetch_price(endpoint, self._http)

    async def _discover_model_name(self) -> None:
        """If no model was named, use the only model that the server lists."""
        if self._endpoint.model != SERVER_DEFAULT_MODEL:
            return
        name = (await context_window.fetch_model_entry(self._endpoint, self._http)).get("id")
        if name:
            self._endpoint = replace(self._endpoint, name=name, model=name)
            self._model = build_model(self._endpoint, self._http)

    def _request_settings(self) -> ModelSettings:
        # Remit does its own retries, the same for every provider. An announcement would move the cached prefix.
        settings = ModelSettings(max_retries=0, framing_announcement="never")
        if self._endpoint.kind in ("anthropic", "openrouter"):
            settings["cache"] = True
        if self._options.max_output:
            settings["max_tokens"] = self._options.max_output
        if self._options.temperature is not None:
            settings["temperature"] = self._options.temperature
        return settings

    async def request(self, view: View, listener: Listener, schema: dict[str, Any] | None = None) -> Reply:
        """Ask for one reply, halving the limit on its length for as long as the provider refuses that limit."""
        await self._discover_model_name()
        settings = self._request_settings()
        if view.longest_reply:
            settings["max_tokens"] = min(view.longest_reply, self._longest_reply)
        extra_body: dict[str, Any] = {}
        if schema:
            extra_body["response_format"] = {"type": "json_schema", "json_schema": {"name": "step", "schema": schema}}
        if view.price_ceiling:
            extra_body["provider"] = {"max_price": _to_max_price(view.price_ceiling)}
        if extra_body:
            settings["extra_body"] = extra_body
        while True:
            try:
                return self._to_complete_reply(await self._stream(view, listener, settings), view)
            except ModelError as error:
                limit = settings.get("max_tokens", 0)
                if limit <= SAFE_REPLY_TOKENS or not errors.blames_reply_limit(error.__cause__):
                    raise
                # Few providers say beforehand how long a reply may be, and such a refusal costs nothing.
                settings["max_tokens"] = 2 ** ((limit - 1).bit_length() - 1)
                if not isinstance(error, ViewTooLongError):
                    self._longest_reply = settings["max_tokens"]

    async def _stream(self, view: View, listener: Listener, settings: ModelSettings) -> pai.ModelResponse:
        messages = self._translator.messages(view, self._endpoint.name)
        parameters = convert.to_request_parameters(view)
        stream = None
        try:
            async with model_request_stream(
                self._model, messages, model_settings=settings, model_request_parameters=parameters
            ) as stream:
                async for event in stream:
                    match event:
                        case pai.PartStartEvent(part=pai.TextPart(content=text)) if text:
                            listener(Delta(text))
                        case pai.PartDeltaEvent(delta=pai.TextPartDelta(content_delta=text)):
                            listener(Delta(text))
                return stream.get()
        except _REQUEST_ERRORS as error:
            explained = errors.explain(error, self._endpoint)
            partial = stream.get() if stream else None
            if partial is not None and partial.parts:
                explained.billed = self._to_priced_reply(partial, view)
            raise explained from error

    def _to_complete_reply(self, response: pai.ModelResponse, view: View) -> Reply:
        """Convert the response to a reply. Raise ModelError if it was cut off or declined."""
        if response.finish_reason is None and self._endpoint.kind not in HOSTED:
            response = replace(response, finish_reason=convert.map_finish_reason(response))
        reply = self._to_priced_reply(response, view)
        if response.finish_reason not in (None, "error", "content_filter"):
            return reply
        error = errors.cut_off_error(self._endpoint)
        if response.finish_reason == "content_filter":
            error = DeclinedError(f"{self._endpoint.name} declined to answer: its content filter stopped the reply.")
        error.billed = None if self._is_free_refusal(response) else reply
        raise error

    def _is_free_refusal(self, response: pai.ModelResponse) -> bool:
        is_refusal = self._endpoint.kind == "anthropic" and response.finish_reason == "content_filter"
        category = (response.provider_details or {}).get("refusal_category")
        return is_refusal and not response.parts and category in _FREE_REFUSALS

    def _to_priced_reply(self, response: pai.ModelResponse, view: View) -> Reply:
        """Convert the response to a reply with its cost, estimating any token count that the server left out."""
        reply = convert.to_reply(response, self._endpoint.name, view)
        usage = reply.usage
        if not usage.input_tokens:  # a server that reports nothing must not escape the caps
            usage = usage.model_copy(update={"input_tokens": view.tokens})
        if not reply.usage.input_tokens or response.finish_reason is None:  # the count of a reply comes at its end
            written = reply.text + "".join(json.dumps(call.arguments) for call in reply.calls)
            usage = usage.model_copy(update={"output_tokens": max(usage.output_tokens, estimate_tokens(written))})
        stated = self._stated_cost(response)
        if stated is not None:
            return replace(reply, usage=usage.model_copy(update={"cost_usd": stated}), cost_is_stated=True)
        return replace(reply, usage=usage.model_copy(update={"cost_usd": price_at(self._endpoint, usage)}))

    def _stated_cost(self, response: pai.ModelResponse) -> float | None:
        details, cost = response.provider_details or {}, response.usage.cost
        if self._endpoint.kind == "openrouter" and cost is not None and ("cost" in details or cost == 0):
            return float(cost)
        return details.get(convert.STATED_COST)

    async def close(self) -> None:
        await self._http.aclose()

"""One streamed request through pydantic-ai's model layer. Importing this module is slow."""

import json
import warnings
from dataclasses import replace
from typing import Any

import httpx2
from pydantic_ai import messages as pai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import AgentRunError, UserError
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from remit.core.errors import ModelError
from remit.core.live import Delta, Listener
from remit.core.model import Reply
from remit.core.view import View, estimate_tokens
from remit.models import failures, windows, wire
from remit.models.endpoints import COMPATIBLE, EMBEDDED, HOSTED, Endpoint
from remit.models.prices import price_at
from remit.models.providers import build
from remit.models.roster import SERVERS_OWN
from remit.store.settings import ModelOptions

USUAL_REPLY = 8192  # tokens; a higher limit is an error to some models
UNKNOWN_WINDOW = 32_768

warnings.filterwarnings("ignore", module=r"pydantic_ai|genai_prices|google\.genai")


class Client:
    def __init__(self, endpoint: Endpoint, options: ModelOptions) -> None:
        self._endpoint, self._options = endpoint, options
        self._http = httpx2.AsyncClient(
            timeout=httpx2.Timeout(options.timeout, connect=10),
            # Loading the certificates takes longer than a local request. A proxy must not see the embedded key.
            verify=not (endpoint.base_url or "").startswith("http://"),
            trust_env=endpoint.kind != EMBEDDED,
        )
        self._model: Model = build(endpoint, self._http)
        self._translator = wire.Translator(images=options.images is not False)

    async def window(self) -> int:
        says = self._endpoint.kind in (COMPATIBLE, "ollama")
        stated = await windows.stated(self._endpoint, self._http) if says else None
        return stated or self._model.context_window or (128_000 if self._endpoint.kind in HOSTED else UNKNOWN_WINDOW)

    async def _name_the_model(self) -> None:
        """With no name given, a server that has one model is asked for that."""
        if self._endpoint.model == SERVERS_OWN and (
            name := (await windows.listing(self._endpoint, self._http)).get("id")
        ):
            self._endpoint = replace(self._endpoint, name=name, model=name)
            self._model = build(self._endpoint, self._http)

    def _settings(self) -> ModelSettings:
        # Retries are ours, and the same for every provider. An announcement would move the cached prefix.
        settings = ModelSettings(max_retries=0, framing_announcement="never")
        if self._endpoint.kind in ("anthropic", "openrouter"):
            settings["cache"] = True
        if self._options.max_output:
            settings["max_tokens"] = self._options.max_output
        if self._options.temperature is not None:
            settings["temperature"] = self._options.temperature
        return settings

    async def request(self, view: View, listener: Listener, schema: dict[str, Any] | None = None) -> Reply:
        await self._name_the_model()
        settings = self._settings()
        if view.longest_reply:
            settings["max_tokens"] = min(view.longest_reply, self._options.max_output or USUAL_REPLY)
        if schema:
            constraint = {"type": "json_schema", "json_schema": {"name": "step", "schema": schema}}
            settings["extra_body"] = {"response_format": constraint}
        messages, parameters = self._translator.messages(view, self._endpoint.name), wire.parameters(view)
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
                response = stream.get()
        # The providers' libraries do not validate a stream, so one of the wrong shape raises the last four.
        except (
            AgentRunError,
            UserError,
            httpx2.HTTPError,
            TypeError,
            AttributeError,
            LookupError,
            ValueError,
        ) as error:
            raise failures.explain(error, self._endpoint) from error
        if response.finish_reason is None and self._endpoint.kind not in HOSTED:
            response = replace(response, finish_reason=wire.unusual_ending(response))
        if response.finish_reason in (None, "error"):
            raise failures.cut_off(self._endpoint)
        if response.finish_reason == "content_filter":
            raise ModelError(f"{self._endpoint.name} declined to answer: its content filter stopped the reply.")
        return self._accounted(wire.reply(response, self._endpoint.name), view)

    def _accounted(self, reply: Reply, view: View) -> Reply:
        usage = reply.usage
        if not usage.input_tokens:  # a server that reports nothing must not escape the caps
            written = reply.text + "".join(json.dumps(call.arguments) for call in reply.calls)
            usage = usage.model_copy(update={"input_tokens": view.tokens, "output_tokens": estimate_tokens(written)})
        cost = price_at(self._endpoint, usage)
        return replace(reply, usage=usage.model_copy(update={"cost_usd": cost}))

    async def close(self) -> None:
        await self._http.aclose()

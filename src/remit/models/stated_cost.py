"""Read the cost that an OpenAI-compatible server states in a reply's `usage`, which pydantic-ai passes over."""

import math
from typing import Any

from openai.types.chat import ChatCompletionChunk
from openai.types.responses import Response
from pydantic import BaseModel
from pydantic_ai.models.ollama import OllamaModel
from pydantic_ai.models.openai import (
    OpenAIChatModel,
    OpenAIResponsesModel,
    OpenAIResponsesStreamedResponse,
    OpenAIStreamedResponse,
)
from pydantic_ai.usage import RequestUsage

from remit.models.convert import STATED_COST


def _parse_amount(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and number >= 0 else None


def _cost_details(usage: BaseModel | None) -> dict[str, Any]:
    """Return the stated cost as provider details; nothing if there is none that can be booked."""
    stated = getattr(usage, "model_extra", None) or {}
    ticks = _parse_amount(stated.get("cost_in_usd_ticks"))  # xAI's
    if ticks is not None:
        return {STATED_COST: ticks / 1e10}
    cost = stated.get("cost", stated.get("estimated_cost"))  # the second is DeepInfra's
    usd = _parse_amount(cost.get("total_cost") if isinstance(cost, dict) else cost)  # Perplexity itemises it
    if usd is None:
        return {}
    breakdown = stated.get("cost_details")
    if stated.get("is_byok") and isinstance(
        breakdown, dict
    ):  # a router's fee, on top of the bill for the owner's own key
        usd += _parse_amount(breakdown.get("upstream_inference_cost")) or 0
    return {STATED_COST: usd}


class _ChatStream(OpenAIStreamedResponse):
    def _map_chunk_provider_details(self, chunk: ChatCompletionChunk) -> dict[str, Any]:
        return _cost_details(chunk.usage)


class _ResponsesStream(OpenAIResponsesStreamedResponse):
    def _map_usage(self, response: Response) -> RequestUsage:
        self.provider_details = (self.provider_details or {}) | _cost_details(response.usage)
        return super()._map_usage(response)


class ChatModel(OpenAIChatModel):
    @property
    def streamed_response_cls(self) -> type[OpenAIStreamedResponse]:
        return _ChatStream


class OllamaChatModel(ChatModel, OllamaModel):
    pass


class ResponsesModel(OpenAIResponsesModel):
    @property
    def _streamed_response_cls(self) -> type[OpenAIResponsesStreamedResponse]:
        return _ResponsesStream

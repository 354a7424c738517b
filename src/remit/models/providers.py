"""Build pydantic-ai's model for an endpoint, importing only that provider's library."""

import httpx2
from pydantic_ai.models import Model

from remit.models.endpoints import Endpoint


def build_model(endpoint: Endpoint, http: httpx2.AsyncClient) -> Model:
    key, url = endpoint.api_key, endpoint.base_url
    if endpoint.kind == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel(endpoint.model, provider=AnthropicProvider(api_key=key, base_url=url, http_client=http))
    if endpoint.kind == "google":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        return GoogleModel(endpoint.model, provider=GoogleProvider(api_key=key or "", base_url=url, http_client=http))
    return _build_openai_family(endpoint, http)


def _build_openai_family(endpoint: Endpoint, http: httpx2.AsyncClient) -> Model:
    from pydantic_ai.models.openai import OpenAIResponsesModelSettings
    from pydantic_ai.profiles.openai import OpenAIModelProfile

    from remit.models.stated_cost import ChatModel, OllamaChatModel, ResponsesModel

    key, url = endpoint.api_key, endpoint.base_url
    # Without this, a stream that is cut cleanly between two chunks passes for a whole reply.
    strict = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)
    # Some servers send the running total of usage with every chunk, so only the last one counts.
    strict["openai_chat_streaming_repeats_usage_totals"] = True
    if endpoint.kind == "openai":
        from pydantic_ai.providers.openai import OpenAIProvider

        provider = OpenAIProvider(api_key=key, base_url=url, http_client=http)
        stateless = OpenAIResponsesModelSettings(openai_store=False)
        return ResponsesModel(endpoint.model, provider=provider, settings=stateless)
    if endpoint.kind == "openrouter":
        from pydantic_ai.models.openrouter import OpenRouterModel
        from pydantic_ai.providers.openrouter import OpenRouterProvider

        router = OpenRouterProvider(api_key=key, base_url=url, http_client=http)
        return OpenRouterModel(endpoint.model, provider=router, profile=strict)
    if endpoint.kind == "ollama":
        from pydantic_ai.providers.ollama import OllamaProvider

        ollama = OllamaProvider(base_url=url, api_key=key, http_client=http)
        return OllamaChatModel(endpoint.model, provider=ollama, profile=strict)
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    profile = OpenAIModelProfile(
        **strict, openai_chat_supports_max_completion_tokens=False, may_tokenize_special_tokens_in_content=True
    )
    server = OpenAICompatibleProvider("compatible", base_url=url or "", api_key=key, http_client=http, profile=profile)
    return ChatModel(endpoint.model, provider=server)

"""What a call cost. An unknown price is None, never zero."""

from remit.core.model import Reply, Usage
from remit.models.endpoints import EMBEDDED, HOSTED, Endpoint
from remit.store.settings import Settings


def owners_price(reply: Reply, settings: Settings) -> Usage:
    """A price in the settings outranks the listed one."""
    usage = reply.usage
    price = settings.prices.get(reply.model) or settings.prices.get(reply.model.partition(":")[2])
    if price is None:
        return usage
    fresh = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
    millionths = (
        fresh * price.input
        + usage.cache_read_tokens * (price.input if price.cache_read is None else price.cache_read)
        + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    )
    return usage.model_copy(update={"cost_usd": millionths / 1e6})


def price_at(endpoint: Endpoint, usage: Usage) -> float | None:
    if endpoint.kind == EMBEDDED or (endpoint.kind == "ollama" and not endpoint.model.endswith("cloud")):
        return 0.0
    return listed_price(usage, endpoint.model, endpoint.kind if endpoint.kind in HOSTED else None)


def listed_price(usage: Usage, model: str, provider: str | None) -> float | None:
    """From the table that ships with genai-prices; nothing is fetched."""
    import genai_prices

    try:
        counts = genai_prices.Usage(**usage.model_dump(exclude={"cost_usd"}))
        return float(genai_prices.calc_price(counts, model, provider_id=provider).total_price)
    except (LookupError, ValueError):
        return None

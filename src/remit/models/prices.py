"""Work out what a model call cost. An unknown price is None, never zero."""

from remit.core.model import Usage
from remit.models.endpoints import EMBEDDED, HOSTED, Endpoint


def price_at(endpoint: Endpoint, usage: Usage) -> float | None:
    if endpoint.kind == EMBEDDED or (endpoint.kind == "ollama" and not endpoint.model.endswith("cloud")):
        return 0.0
    return listed_price(usage, endpoint.model, endpoint.kind if endpoint.kind in HOSTED else None)


def listed_price(usage: Usage, model: str, provider: str | None) -> float | None:
    """Return the cost from the table that ships with genai-prices. Nothing is fetched."""
    import genai_prices

    try:
        counts = genai_prices.Usage(**usage.model_dump(exclude={"cost_usd"}))
        return float(genai_prices.calc_price(counts, model, provider_id=provider).total_price)
    except (LookupError, ValueError):
        return None


def weighted_tokens(usage: Usage) -> float:
    """Count the usage in input tokens, by the ratios of most price lists: five for output, a tenth for cached input."""
    return usage.input_tokens - 0.9 * usage.cache_read_tokens + 5 * usage.output_tokens

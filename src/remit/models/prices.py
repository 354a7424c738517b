"""Work out what a model call cost. An unknown price is None, never zero."""

from datetime import UTC, datetime, timedelta

from remit.core.model import Usage
from remit.models.endpoints import EMBEDDED, HOSTED, Endpoint

_LONGEST_CALL = timedelta(hours=1)


def highest_price_at(endpoint: Endpoint, usage: Usage) -> float | None:
    """Return the most that a call which starts now can cost. A cheap hour may end, and reasoning may cost more."""
    start = datetime.now(UTC)
    now = price_at(endpoint, usage, time=start)
    if not now:
        return now
    later = price_at(endpoint, usage, time=start + _LONGEST_CALL)
    reasoned = price_at(endpoint, usage, time=start, reasoning_tokens=usage.output_tokens)
    return max(now, later or 0, reasoned or 0)


def price_at(
    endpoint: Endpoint, usage: Usage, *, time: datetime | None = None, reasoning_tokens: int = 0
) -> float | None:
    if endpoint.kind == EMBEDDED or (endpoint.kind == "ollama" and not endpoint.model.endswith("cloud")):
        return 0.0
    provider = endpoint.kind if endpoint.kind in HOSTED else None
    return listed_price(usage, endpoint.model, provider, time=time, reasoning_tokens=reasoning_tokens)


def listed_price(
    usage: Usage, model: str, provider: str | None, *, time: datetime | None = None, reasoning_tokens: int = 0
) -> float | None:
    """Return the cost from the table that ships with genai-prices. Nothing is fetched."""
    import genai_prices

    try:
        counts = genai_prices.Usage(**usage.model_dump(exclude={"cost_usd"}), output_reasoning_tokens=reasoning_tokens)
        return float(
            genai_prices.calc_price(counts, model, provider_id=provider, genai_request_timestamp=time).total_price
        )
    except (LookupError, ValueError):
        return None


def weighted_tokens(usage: Usage) -> float:
    """Count the usage in input tokens, by the ratios of most price lists: five for output, a tenth for cached input."""
    return usage.input_tokens - 0.9 * usage.cache_read_tokens + 5 * usage.output_tokens

"""Choose the price to reserve for a provider that picks among prices, such as a router."""

from dataclasses import replace

from remit.core.view import PriceCeiling
from remit.guard.budget import CostQuote

ASSUMED = PriceCeiling(5e-6, 25e-6)  # for a model with no known price: that of a large hosted one
_HIGHEST_OUTPUT = 1e-3  # no ceiling is raised past this
_LEAST_FEE = 0.01  # for each request, once a ceiling without a fee was refused
_CACHE_WRITE = 1.25  # times the input price, which is all that a ceiling limits


def list_ceilings(listed: PriceCeiling | None) -> list[PriceCeiling]:
    """List the ceilings to choose from, highest first. The hosts of one model differ in price, so it leaves room."""
    if listed:
        return [listed.times(2), listed]
    return [ASSUMED.times(0.5**halvings) for halvings in range(7)]


def raise_ceiling(refused: PriceCeiling) -> PriceCeiling | None:
    """Return the ceiling to try after one that the provider refused, or None if no model costs more."""
    if refused.output > _HIGHEST_OUTPUT:
        return None
    lowest = list_ceilings(None)[-1]
    doubled = refused.times(2)
    return PriceCeiling(
        max(doubled.input, lowest.input), max(doubled.output, lowest.output), max(doubled.request, _LEAST_FEE)
    )


def quote_at(quote: CostQuote, ceiling: PriceCeiling) -> CostQuote:
    """Return the quote for the same call at the ceiling."""
    input_cost = quote.tokens * ceiling.input * _CACHE_WRITE + ceiling.request
    return replace(quote, usd=max(quote.usd or 0, input_cost), usd_per_token=ceiling.output, ceiling=ceiling)

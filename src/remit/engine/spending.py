"""Pay for every model call: reserve its cost in the ledger before it is made, and settle after."""

import asyncio
import math
from dataclasses import replace
from functools import partial
from itertools import takewhile

from remit.context.masked_view import mask_view
from remit.core import events as ev
from remit.core.errors import ModelError, PriceTooLowError
from remit.core.model import Model, Reply, Usage, takes_price_ceiling
from remit.core.updates import Delta, Listener, Notice, Update
from remit.core.view import PriceCeiling, View, estimate_dense_tokens, estimate_tokens
from remit.engine.run_context import RunContext
from remit.guard import budget, price_ceilings
from remit.guard.breakers import Halt
from remit.guard.budget import BudgetLevel, Cap, CostQuote
from remit.models.retry import Fallback

MARGIN = 1.3  # on our estimate of the input tokens
TIER_MARGIN = 3  # on top of that, for choosing a price tier: it comes to a token for each byte
AMPLE_REPLY = 16_000  # tokens; a price ceiling is lowered before a reply is limited to less
SHARED_REPLY = 4096  # tokens that a child may reserve, however many siblings it has


class OverBudget(Exception):
    """A model call was not made, because it could exceed a cap."""

    def __init__(self, halt: Halt) -> None:
        self.halt = halt


async def update_budget_level(context: RunContext) -> None:
    """Read the budget level, which other runs move too, and change the model if the new level calls for that."""
    level = budget.budget_level_for(_period_caps(context))
    if level == context.budget_level:
        return
    context.budget_level = level
    context.listener(Notice(level.notice))
    model = context.host.choose_model(context.agent, level)
    if model.name != context.model.name:
        context.window = await model.window(context.listener)
        context.model = model


async def paid_reply(context: RunContext, model: Model, view: View, listener: Listener) -> Reply:
    """Get a reply, with retries and fallbacks. Raises OverBudget rather than make a request that could exceed a cap."""
    view = mask_view(view, context.services.old_secrets)
    if isinstance(model, Fallback):
        return await model.reply(view, listener, partial(_make_paid_request, context))
    return await _make_paid_request(context, model, view, listener)


async def _make_paid_request(context: RunContext, model: Model, view: View, listener: Listener) -> Reply:
    """Make one request. If the provider refuses its price ceiling, reserve more and ask again."""
    estimate = _estimate_cost(context, model, view)
    quote = estimate
    if takes_price_ceiling(model):
        quote = _choose_ceiling(context, estimate, _listed_rates(model, estimate.tokens))
    while True:
        try:
            return await _reserve_and_send(context, model, view, listener, quote, estimate)
        except PriceTooLowError:
            higher = quote.ceiling and price_ceilings.raise_ceiling(quote.ceiling)
            if not higher:
                raise
            quote = price_ceilings.quote_at(estimate, higher)


def _choose_ceiling(context: RunContext, estimate: CostQuote, listed: PriceCeiling | None) -> CostQuote:
    """Return the quote at the highest ceiling that leaves room for an ample reply, or else at the lowest."""
    quotes = [price_ceilings.quote_at(estimate, ceiling) for ceiling in price_ceilings.list_ceilings(listed)]
    ample = min(AMPLE_REPLY, estimate.wanted)
    room = _dollars_left(context, quotes[0])
    return next((quote for quote in quotes if quote.cost("usd", ample) <= room), quotes[-1])


def _dollars_left(context: RunContext, quote: CostQuote) -> float:
    """Return what the tightest cap in dollars leaves, once the open calls have given their reservations back."""
    return min(cap.limit - cap.use.settled for cap in _all_caps(context, quote) if cap.unit == "usd")


def _limit_first_unpriced_reply(context: RunContext, quote: CostQuote, longest_reply: int) -> int:
    """Limit the reply as if the model were a dear one, until it has shown whether it states a cost."""
    if quote.usd is not None or any(quote.last):
        return longest_reply
    assumed = price_ceilings.quote_at(quote, price_ceilings.ASSUMED)
    room = _dollars_left(context, quote) - assumed.cost("usd", 0)
    return min(longest_reply, max(SHARED_REPLY, math.floor(room / price_ceilings.ASSUMED.output)))


async def _reserve_and_send(
    context: RunContext, model: Model, view: View, listener: Listener, quote: CostQuote, estimate: CostQuote
) -> Reply:
    """Reserve the `quote`, make the request, and book its cost. An interrupted one is booked by the `estimate`."""
    ledger = context.services.ledger
    entry, longest_reply = await _reserve(context, model, quote)
    if longest_reply < quote.wanted or quote.cost("usd", longest_reply):
        view = replace(view, longest_reply=longest_reply, price_ceiling=quote.ceiling)
    elif quote.ceiling:  # a free model must stay free
        view = replace(view, price_ceiling=quote.ceiling)
    streamed_tokens = 0

    def count_and_forward(update: Update) -> None:
        nonlocal streamed_tokens
        if isinstance(update, Delta):
            streamed_tokens += estimate_tokens(update.text)
        listener(update)

    context.open_model_calls += 1
    try:
        reply = await model.reply(view, count_and_forward)
    except asyncio.CancelledError:
        booked = quote if estimate.usd is None else estimate
        usd = None if booked.usd is None else booked.cost("usd", streamed_tokens)
        ledger.settle(entry, model.name, usd, quote.tokens + streamed_tokens)
        raise
    except ModelError as error:
        _settle_failure(context, entry, model, error)
        raise
    finally:
        context.open_model_calls -= 1
    ledger.settle(entry, reply.model or model.name, reply.usage.cost_usd, reply.usage.counted)
    if reply.usage.output_tokens >= longest_reply:
        return replace(reply, rationed=True)
    return reply


def _settle_failure(context: RunContext, entry: int, model: Model, error: ModelError) -> None:
    usage = error.billed.usage if error.billed else Usage()
    context.services.ledger.settle(entry, model.name, usage.cost_usd, usage.counted)
    if error.billed:
        context.recorder.record(ev.SideCallMade(purpose="a reply that failed", model=model.name, usage=usage))


def _payers(context: RunContext) -> list[RunContext]:
    """Return the runs that are charged: this one, its ancestors, and the run that pays for an evaluation."""
    if context.eval_mode and context.eval_mode.payer:
        return [*context.chain, *_payers(context.eval_mode.payer)]
    return context.chain


def _period_caps(context: RunContext) -> list[Cap]:
    """Return the caps of the `[budget]` settings that apply to the paying agents."""
    agents = list(dict.fromkeys(payer.agent.name for payer in _payers(context)))
    now = context.recorder.clock().timestamp()
    return budget.list_window_caps(context.services.ledger, context.settings.budget, now, agents)


def _listed_rates(model: Model, tokens: int) -> PriceCeiling | None:
    """Return the rates of the dearest tier that a request of about so many tokens can fall into."""
    most = max(1, tokens * TIER_MARGIN)
    input_cost = model.cost(Usage(input_tokens=most))
    cost_with_output = model.cost(Usage(input_tokens=most, output_tokens=1000))
    if input_cost is None or cost_with_output is None:
        return None
    return PriceCeiling(input_cost / most, (cost_with_output - input_cost) / 1000)


def _most_input_tokens(view: View, factor: float) -> int:
    """Estimate the request's tokens. What came since the last reply may be denser than all that was counted before."""
    tokens = view.tokens * factor
    for message in takewhile(lambda message: message.role != "assistant", reversed(view.messages)):
        tokens += max(0, estimate_dense_tokens(message.text) - message.tokens * factor)
    return int(tokens)


def _estimate_cost(context: RunContext, model: Model, view: View) -> CostQuote:
    tokens = _most_input_tokens(view, context.recorder.view_builder.scale * MARGIN)
    rates = _listed_rates(model, tokens)
    input_cost = model.cost(Usage(input_tokens=tokens))
    if input_cost and rates:  # writing to the provider's cache may cost more
        most = tokens * TIER_MARGIN
        cached = model.cost(Usage(input_tokens=most, cache_write_tokens=most)) or 0
        input_cost = max(input_cost, tokens * rates.input, cached / TIER_MARGIN)
    options = context.settings.models.get(model.name) or context.settings.models.get(model.name.partition(":")[2])
    wanted = options.max_output if options and options.max_output else budget.LONGEST_REPLY
    last_call = context.services.ledger.last_call(context.run.id, model.name)
    return CostQuote(tokens, input_cost, rates.output if rates else None, last_call, wanted)


def _all_caps(context: RunContext, quote: CostQuote) -> list[Cap]:
    """Return every cap that the call counts against. Raises OverBudget if the level is Red and the work can wait."""
    ledger, payers = context.services.ledger, _payers(context)
    # A free model counts against no dollar cap.
    period_caps = [cap for cap in _period_caps(context) if quote.cost(cap.unit, 1)]
    is_critical = any(above.run.contract.critical or above.agent.profile.critical for above in context.chain)
    if budget.budget_level_for(period_caps) is BudgetLevel.RED and not is_critical:
        worst = max(period_caps, key=lambda cap: cap.share)
        used = f"{worst.amount(worst.use.settled)} of {worst.name} ({worst.amount(worst.limit)}) is spent"
        raise OverBudget(Halt("budget", f"The budget is Red: {used}, so only critical work goes on."))
    run_caps = []
    for payer in payers:
        run = payer.run
        run_caps.append(Cap("usd", "usd", run.limits.usd, ledger.use("usd", run=run.id)))
        run_caps.append(Cap("tokens", "tokens", run.limits.tokens, ledger.use("tokens", run=run.id)))
    contract = payers[-1].run.contract
    now = context.recorder.clock().timestamp()
    return [*run_caps, *period_caps, *budget.list_trigger_caps(ledger, contract.account or "", contract.caps, now)]


async def _reserve(context: RunContext, model: Model, quote: CostQuote) -> tuple[int, int]:
    """Reserve the call's cost. Return the ledger's entry, and the longest reply that can be paid for."""
    # Children that work side by side share what one call may reserve, or a few would hold all of a cap.
    share = quote.wanted // math.prod(payer.fan_out or 1 for payer in _payers(context)[1:])
    wanted = min(quote.wanted, max(SHARED_REPLY, share))
    wanted = _limit_first_unpriced_reply(context, quote, wanted)
    while True:
        with context.services.ledger.locked():
            caps = _all_caps(context, quote)
            tightest = min(caps, key=quote.longest_reply)
            longest_reply = min(wanted, quote.longest_reply(tightest))
            holders = {run for cap in caps if quote.longest_reply(cap) < wanted for run in cap.use.holders}
            must_wait = holders != _release_dead_reservations(context, holders)
            if longest_reply and not must_wait:
                return _add_reservation(context, model, quote, longest_reply), longest_reply
        if not must_wait:
            raise OverBudget(_halt_for(tightest))
        await asyncio.sleep(0.05)  # open calls will give most of their reservations back


def _release_dead_reservations(context: RunContext, holders: set[str]) -> set[str]:
    """Abandon the reservations that a process which has died left behind, and return the runs that held them."""
    dead = set()
    for run_id in holders:
        is_own_leftover = run_id == context.run.id and not context.open_model_calls
        if is_own_leftover or not context.services.leases.driven(run_id):
            context.services.ledger.abandon(run_id)
            dead.add(run_id)
    return dead


def _add_reservation(context: RunContext, model: Model, quote: CostQuote, longest_reply: int) -> int:
    payers = _payers(context)
    now = context.recorder.clock().timestamp()
    accounts = [(payer.run.id, payer.agent.name) for payer in payers]
    skills = sorted({part.name for part in context.recorder.view_builder.pieces if part.layer == "skills"})
    usd = quote.cost("usd", longest_reply) or quote.usd  # unknown, unless the last call's cost was stated
    tokens = int(quote.cost("tokens", longest_reply))
    trigger = payers[-1].run.contract.account
    return context.services.ledger.reserve(now, accounts, model.name, skills, usd, tokens, trigger)


def _halt_for(cap: Cap) -> Halt:
    spent = f"{cap.amount(cap.use.spent)} is spent, and another call could pass"
    if cap.seconds:
        return Halt("budget", f"{spent} [budget] {cap.name} of {cap.amount(cap.limit)}.")
    return Halt(cap.name, f"{spent} its limit of {cap.amount(cap.limit)}.")

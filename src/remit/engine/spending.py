"""Every model call is paid for here: reserved in the ledger before it is made, and settled after."""

import asyncio
import math
from dataclasses import replace
from functools import partial

from remit.core import events as ev
from remit.core.errors import ModelError
from remit.core.model import Model, Reply, Usage
from remit.core.updates import Delta, Listener, Notice, Update
from remit.core.view import View, estimate_tokens
from remit.engine.run_context import RunContext
from remit.guard import budget
from remit.guard.breakers import Halt
from remit.guard.budget import BudgetLevel, Cap, Quote
from remit.models.retry import Fallback

MARGIN = 1.3  # on our estimate of what goes in
SHARED_REPLY = 4096  # tokens


class OverBudget(Exception):
    def __init__(self, halt: Halt) -> None:
        self.halt = halt


def _windows(context: RunContext) -> list[Cap]:
    agents = list({each.agent.name: None for each in context.payers})
    return budget.windows(context.ledger, context.settings.budget, context.recorder.clock().timestamp(), agents)


async def climb(context: RunContext) -> None:
    """Follow the ladder, which other runs move too."""
    if (rung := budget.rung(_windows(context))) == context.rung:
        return
    context.rung = rung
    context.listener(Notice(rung.notice))
    if (model := context.model_for(context.agent, rung)).name != context.model.name:
        context.model, context.window = model, await model.window(context.listener)


def _quote(context: RunContext, model: Model, view: View) -> Quote:
    tokens = int(view.tokens * context.recorder.view_builder.scale * MARGIN)
    going_in, coming_out = (model.cost(Usage(input_tokens=tokens, output_tokens=count)) for count in (0, 1000))
    rate = None if going_in is None or coming_out is None else (coming_out - going_in) / 1000
    if going_in:  # writing to the provider's cache may cost more
        going_in = max(going_in, model.cost(Usage(input_tokens=tokens, cache_write_tokens=tokens)) or 0)
    options = context.settings.models.get(model.name) or context.settings.models.get(model.name.partition(":")[2])
    wanted = options.max_output if options and options.max_output else budget.LONGEST_REPLY
    return Quote(tokens, going_in, rate, context.ledger.last_call(context.run.id, model.name), wanted)


def _caps(context: RunContext, quote: Quote) -> list[Cap]:
    ledger = context.ledger
    windows = [cap for cap in _windows(context) if quote.cost(cap.unit, 1)]  # a free model owes no dollar cap anything
    critical = any(each.run.contract.critical or each.agent.profile.critical for each in context.chain)
    if budget.rung(windows) is BudgetLevel.RED and not critical:
        worst = max(windows, key=lambda cap: cap.share)
        used = f"{worst.amount(worst.use.settled)} of {worst.name} ({worst.amount(worst.limit)}) is spent"
        raise OverBudget(Halt("budget", f"The budget is Red: {used}, so only critical work goes on."))
    own = [
        Cap(unit, unit, getattr(each.limits, unit), ledger.use(unit, run=each.id))  # type: ignore[arg-type, unused-ignore]
        for each in (above.run for above in context.payers)
        for unit in ("usd", "tokens")
    ]
    top, now = context.payers[-1].run.contract, context.recorder.clock().timestamp()
    return [*own, *windows, *budget.of_trigger(ledger, top.account or "", top.caps, now)]


async def _reserve(context: RunContext, model: Model, view: View) -> tuple[int, int, Quote]:
    """The ledger's entry, and the longest reply that can be paid for."""
    quote, ledger = _quote(context, model, view), context.ledger
    skills = sorted({piece.name for piece in context.recorder.view_builder.pieces if piece.layer == "skills"})
    # Children that work side by side share what one call may reserve, or a few would hold all of a cap.
    share = quote.wanted // math.prod(each.fan_out or 1 for each in context.payers[1:])
    wanted = min(quote.wanted, max(SHARED_REPLY, share))
    while True:
        with ledger.locked():
            caps = _caps(context, quote)
            tightest = min(caps, key=quote.longest_reply)
            reply = min(wanted, quote.longest_reply(tightest))
            others = {run for cap in caps if quote.longest_reply(cap) < wanted for run in cap.use.holders}
            own = {context.run.id} if not context.calling else set()  # left by an earlier process
            for run in (dead := {run for run in others if run in own or not context.leases.driven(run)}):
                ledger.abandon(run)
            if reply and others == dead:
                usd = quote.cost("usd", reply) or quote.usd  # unknown, unless the last call's cost was stated
                time, tokens = context.recorder.clock().timestamp(), int(quote.cost("tokens", reply))
                accounts = [(each.run.id, each.agent.name) for each in context.payers]
                trigger = context.payers[-1].run.contract.account
                return ledger.reserve(time, accounts, model.name, skills, usd, tokens, trigger), reply, quote
        if others == dead:
            whose = f"[budget] {tightest.name}" if tightest.seconds else "its limit"
            spent = f"{tightest.amount(tightest.use.spent)} is spent, and another call could pass"
            breaker = "budget" if tightest.seconds else tightest.name
            raise OverBudget(Halt(breaker, f"{spent} {whose} of {tightest.amount(tightest.limit)}."))
        await asyncio.sleep(0.05)  # open calls will give most of their reservations back


async def paid_reply(context: RunContext, model: Model, view: View, listener: Listener) -> Reply:
    """Get a reply, with retries and fallbacks. Raises OverBudget rather than make a request that could pass a cap."""
    if isinstance(model, Fallback):
        return await model.reply(view, listener, partial(_paid_request, context))
    return await _paid_request(context, model, view, listener)


async def _paid_request(context: RunContext, model: Model, view: View, listener: Listener) -> Reply:
    entry, longest, quote = await _reserve(context, model, view)
    if longest < quote.wanted or quote.cost("usd", longest):
        view = replace(view, longest_reply=longest)
    streamed = 0

    def counting(update: Update) -> None:
        nonlocal streamed
        streamed += estimate_tokens(update.text) if isinstance(update, Delta) else 0
        listener(update)

    context.calling += 1
    try:
        reply = await model.reply(view, counting)
    except asyncio.CancelledError:
        usd = None if quote.usd is None else quote.cost("usd", streamed)
        context.ledger.settle(entry, model.name, usd, quote.tokens + streamed)
        raise
    except ModelError as error:
        _book_failure(context, entry, model, error)
        raise
    finally:
        context.calling -= 1
    context.ledger.settle(entry, reply.model or model.name, reply.usage.cost_usd, reply.usage.counted)
    return replace(reply, rationed=True) if reply.usage.output_tokens >= longest else reply


def _book_failure(context: RunContext, entry: int, model: Model, error: ModelError) -> None:
    usage = error.billed.usage if error.billed else Usage()
    context.ledger.settle(entry, model.name, usage.cost_usd, usage.counted)
    if error.billed:
        context.recorder.record(ev.SideCallMade(purpose="a reply that failed", model=model.name, usage=usage))

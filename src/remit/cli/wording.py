"""How runs, calls and costs are put into words, and into JSON."""

import json
from pathlib import Path

from remit.api.shapes import deleted
from remit.cli.terminal import INTERRUPTED, one_line
from remit.core.events import Failure, Routed, Status
from remit.core.model import Usage
from remit.core.run import Run
from remit.core.trust import Trust
from remit.core.view import Call

MOST_NAMED = 10
EXIT_STATUS = {Status.DONE: 0, Status.WAITING: 3, Status.HALTED: 4, Status.CANCELLED: INTERRUPTED}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def cost(usage: Usage) -> str:
    dollars = usage.cost_usd
    return "cost unknown" if dollars is None else f"${dollars:.4f}" if 0 < dollars < 1 else f"${dollars:.2f}"


def spent(usage: Usage) -> str:
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out · {cost(usage)}"


def closing_line(run: Run) -> str:
    changed = len(
        {
            change.path
            for change in run.changes
            if (change.before or change.after) and ".git" not in Path(change.path).parts
        }
    )
    gone = deleted(run)
    more = f" and {len(gone) - MOST_NAMED} more" * (len(gone) > MOST_NAMED)
    parts = [
        f"{run.status} ({run.failure})"
        if run.status is Status.FAILED and run.failure is not Failure.MODEL
        else run.status,
        run.verified and "checked",
        (run.steps or not run.children) and counted(len(run.steps), "step"),
        run.children and f"{len(run.children)} child{'ren' * (len(run.children) > 1)}",
        changed and f"{counted(changed, 'file')} changed",
        gone and f"deleted {', '.join(gone[:MOST_NAMED])}{more}",
        run.trust < Trust.MEDIUM and f"trust {run.trust.name}",
    ]
    return " · ".join(str(part) for part in (*parts, spent(run.usage), f"run {run.id}") if part)


def call_line(call: Call) -> str:
    arguments = call.arguments
    if call.name == "use" and arguments.get("name") == "delegate" and isinstance(arguments.get("arguments"), dict):
        return call_line(Call(id=call.id, name="delegate", arguments=arguments["arguments"]))
    if call.name == "use" and arguments.get("arguments"):
        return one_line(f"{arguments.get('name')} {json.dumps(arguments['arguments'], ensure_ascii=False)}")
    if call.name == "delegate":
        return one_line(f"delegate to {arguments.get('agent', 'worker')}: {arguments.get('task')}")
    main = next((arguments[key] for key in ("command", "path", "query", "name", "claim") if key in arguments), None)
    return one_line(f"{call.name} {main or (json.dumps(arguments, ensure_ascii=False) if arguments else '')}")


def route_line(routed: Routed) -> str:
    return one_line(f"Route: {routed.agent or routed.route}, by the {routed.by}: {routed.why}", 200)


def next_move(run: Run, resume: str) -> str | None:
    if run.failure in (Failure.REVOKED, Failure.REFUSED) or ": command not found" in run.reason:
        return None
    if run.breaker in ("steps", "tokens", "usd", "minutes"):
        return f"Its work is kept. To go on: `{resume} --max-{run.breaker} N`, with a higher limit."
    if run.status in (Status.HALTED, Status.CANCELLED, Status.INTERRUPTED) or (
        run.status is Status.FAILED and (run.steps or run.children)
    ):
        return f"Its work is kept. To go on: `{resume}`."
    return None

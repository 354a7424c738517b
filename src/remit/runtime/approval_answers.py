"""Record the owner's answers to waiting calls."""

from collections.abc import Mapping, Sequence
from typing import Any

from remit.core import events as ev
from remit.core.errors import ToolError, UsageError
from remit.core.policy import DOWNLOAD, Offer
from remit.core.run import Run
from remit.core.tool import Tool
from remit.core.trust import Trust
from remit.engine.calls.action_facts import describe_call
from remit.engine.calls.approvals import Answer
from remit.engine.calls.arguments import validate_arguments
from remit.engine.calls.toolbox import ACCEPT
from remit.engine.recorder import Recorder
from remit.engine.run_context import RunContext
from remit.guard import conditions, gate
from remit.store.config import settings_file

_NO_CALLS = (ACCEPT.name, DOWNLOAD)  # questions of the runtime's own


def require_tools(context: RunContext, runs: Sequence[Run], answers: Mapping[str, Answer]) -> None:
    """Else an approval would be used up on a call that only the program which started the run can make."""
    asked = (each.asked for run in runs for each in run.questions if each.asked)
    wanted = [each.tool for each in asked if answers.get(each.id, Answer()).approved and each.tool not in _NO_CALLS]
    if missing := [name for name in wanted if "/" not in name and not context.toolbox.named(name)]:
        drives = (each.payload for each in context.recorder.journal.events(context.run.id))
        if any(isinstance(each, ev.RunConfigured) and each.by_program for each in drives):
            raise UsageError(
                f'Run {context.run.id} waits to call "{missing[0]}", a tool that its program supplied. '
                "Carry on from a program that has it, or reject the call."
            )


def _offers_for_edit(context: RunContext, run: Run, tool: Tool, arguments: dict[str, Any]) -> tuple[Offer, ...]:
    """The rules that "always" writes for an edited call: those for the call that will run. None if it needs none."""
    action = describe_call(context, tool, arguments)
    outcomes = conditions.evaluate(run.rules, action, [], run.trust)
    decision = gate.decide(action.model_copy(update={"conditions": outcomes}), run.rules, run.trust)
    if decision.verdict != "allow" and not decision.rules:
        raise UsageError(f'"Always" is not offered for the call as you edited it: {decision.reason}. Nothing was run.')
    return decision.rules


def record_answers(context: RunContext, recorders: Sequence[Recorder], answers: Mapping[str, Answer]) -> None:
    """By approval id, for any of these runs of the drive's tree. All are checked before any counts."""
    waiting = {
        each.asked.id: (recorder, each, each.asked)
        for recorder in recorders
        for each in recorder.run.questions
        if each.asked
    }
    events, rules = [], []
    for name, answer in answers.items():
        if name not in waiting:
            raise UsageError(f'The approval "{name}" has been answered already.')
        recorder, attempt, asked = waiting[name]
        arguments = answer.arguments
        remembers = answer.always or answer.project
        if remembers and not asked.always:
            raise UsageError(f'"Always" is not offered for this call: {asked.reason}.')
        if arguments is not None and attempt.by == "runtime" and asked.tool in _NO_CALLS:
            raise UsageError("This is no call to edit. Reject it with a reason to say what should change.")
        offers = asked.rules or ((Offer(rule=asked.always),) if asked.always else ())
        try:
            if arguments is not None:
                tool = context.toolbox.resolve(attempt.call)[0]
                arguments = validate_arguments(tool, arguments)
                offers = _offers_for_edit(context, recorder.run, tool, arguments) if remembers else ()
        except ToolError as error:
            raise UsageError(str(error)) from error
        if remembers and answer.approved:
            rules += [(offer, recorder.run.trust, answer.project and not answer.always) for offer in offers]
        answered = ev.ApprovalAnswered(
            call=asked.call, approved=answer.approved, note=answer.reason, arguments=arguments
        )
        events.append((recorder, answered))
    for offer, trust, only_here in dict.fromkeys(rules):
        limits = {} if offer.reach == "unconfined" else {"reach": str(offer.reach)}
        if only_here:
            limits["project"] = str(context.layout.project(context.folder).root)
        settings_file.remember_rule(context.layout.settings, offer.rule, min(trust, Trust.MEDIUM).name, **limits)
    for recorder, answered in events:
        recorder.record(answered)

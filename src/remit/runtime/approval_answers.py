"""Check and record the owner's answers to waiting calls."""

from collections.abc import Mapping, Sequence
from typing import Any

from remit.core import events as ev
from remit.core.errors import ToolError, UsageError
from remit.core.policy import DOWNLOAD, Offer
from remit.core.run import CallState, Run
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

_RUNTIME_QUESTIONS = (ACCEPT.name, DOWNLOAD)  # they are put as calls, but no model made them


def require_tools(context: RunContext, runs: Sequence[Run], answers: Mapping[str, Answer]) -> None:
    """Raise UsageError if a waiting call needs a tool that only the program which started the run has.

    Otherwise its approval would be used up on a call that cannot be made.
    """
    requests = [state.asked for run in runs for state in run.questions if state.asked]
    tools = [request.tool for request in requests if answers.get(request.id, Answer()).approved]
    missing = [name for name in tools if name not in _RUNTIME_QUESTIONS and "/" not in name]
    missing = [name for name in missing if not context.toolbox.named(name)]
    if missing and _was_started_by_program(context):
        raise UsageError(
            f'Run {context.run.id} waits to call "{missing[0]}", a tool that its program supplied. '
            "Resume it from a program that has the tool, or reject the call."
        )


def _was_started_by_program(context: RunContext) -> bool:
    events = context.recorder.journal.events(context.run.id)
    return any(isinstance(event.payload, ev.RunConfigured) and event.payload.by_program for event in events)


def record_answers(context: RunContext, recorders: Sequence[Recorder], answers: Mapping[str, Answer]) -> None:
    """Record the answers, by approval id, in these runs of one tree. All are checked before any counts."""
    waiting = {}
    for recorder in recorders:
        for state in recorder.run.questions:
            if state.asked:
                waiting[state.asked.id] = (recorder, state)
    events, new_rules = [], []
    for approval_id, answer in answers.items():
        if approval_id not in waiting:
            raise UsageError(f'The approval "{approval_id}" has been answered already.')
        recorder, state = waiting[approval_id]
        answered, offers = _check_answer(context, recorder.run, state, answer)
        events.append((recorder, answered))
        if answer.approved:
            project_only = answer.project and not answer.always
            new_rules += [(offer, recorder.run.trust, project_only) for offer in offers]
    for offer, trust, project_only in dict.fromkeys(new_rules):
        _save_rule(context, offer, trust, project_only=project_only)
    for recorder, answered in events:
        recorder.record(answered)


def _check_answer(
    context: RunContext, run: Run, state: CallState, answer: Answer
) -> tuple[ev.ApprovalAnswered, tuple[Offer, ...]]:
    """Return the answer's event, and the rules that it asks to write. Raises UsageError."""
    request = state.asked
    assert request
    wants_rule = answer.always or answer.project
    if wants_rule and not request.always:
        raise UsageError(f'"Always" is not offered for this call: {request.reason}.')
    arguments = answer.arguments
    offers: tuple[Offer, ...] = ()
    if arguments is not None:
        if state.by == "runtime" and request.tool in _RUNTIME_QUESTIONS:
            raise UsageError("This is no call to edit. Reject it with a reason to say what should change.")
        try:
            tool, _ = context.toolbox.resolve(state.call)
            arguments = validate_arguments(tool, arguments)
            if wants_rule:
                offers = _offers_for_edit(context, run, tool, arguments)
        except ToolError as error:
            raise UsageError(str(error)) from error
    elif wants_rule and request.always:
        offers = request.rules or (Offer(rule=request.always),)
    answered = ev.ApprovalAnswered(call=request.call, approved=answer.approved, note=answer.reason, arguments=arguments)
    return answered, offers


def _offers_for_edit(context: RunContext, run: Run, tool: Tool, arguments: dict[str, Any]) -> tuple[Offer, ...]:
    """Return the rules that "always" writes for an edited call: those for the call that will run, if it needs any."""
    action = describe_call(context, tool, arguments)
    outcomes = conditions.evaluate(run.rules, action, [], run.trust)
    decision = gate.decide(action.model_copy(update={"conditions": outcomes}), run.rules, run.trust)
    if decision.verdict != "allow" and not decision.rules:
        raise UsageError(f'"Always" is not offered for the call as you edited it: {decision.reason}. Nothing was run.')
    return decision.rules


def _save_rule(context: RunContext, offer: Offer, trust: Trust, *, project_only: bool) -> None:
    limits = {}
    if offer.reach != "unconfined":
        limits["reach"] = str(offer.reach)
    if project_only:
        limits["project"] = str(context.layout.project(context.folder).root)
    settings_file.remember_rule(context.layout.settings, offer.rule, min(trust, Trust.MEDIUM).name, **limits)

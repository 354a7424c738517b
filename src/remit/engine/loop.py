"""The agent loop: run the open tool calls, check for an ending, build the view, call the model."""

from remit.context.compaction import FULL, window_pressure
from remit.core import events as ev
from remit.core.errors import ViewTooLongError
from remit.core.events import Failure, Status
from remit.core.run import Run, Step
from remit.engine.breakers import Breakers
from remit.engine.calls.dispatch import dispatch
from remit.engine.children.revoke import check_revocations
from remit.engine.compaction import compact
from remit.engine.contracts import pre_and_postconditions
from remit.engine.initial_context import record_initial_context
from remit.engine.model_call import call_model
from remit.engine.run_context import RunContext
from remit.engine.spending import update_budget_level
from remit.engine.stop import DONE, failed, halted, time_limit
from remit.guard.breakers import Halt
from remit.store.definitions.artifacts import prompt


async def agent_loop(context: RunContext) -> ev.Stopped:
    """Run one agent until it answers, fails or must wait. A resumed run takes the same path."""
    run = context.run
    if run.conclusion is not None:
        return DONE
    await record_initial_context(context)
    was_resumed_after_failure = run.reported_failure is not None and run.steps_before_resume == len(run.steps)
    if was_resumed_after_failure:
        _remind(context, "resumed")

    async with time_limit(run):
        while True:
            await dispatch(context)
            check_revocations(context)
            stop = await _check_for_stop(context)
            if stop:
                return stop
            reminder = _choose_reminder(run, context.services.breakers)
            if reminder:
                _remind(context, reminder)
            await update_budget_level(context)
            await compact(context)
            try:
                await call_model(context, context.recorder.view_builder.view())
            except ViewTooLongError:
                # The window is smaller than we were told, or our estimate is too low.
                context.window = int(context.window * min(1, 0.9 * _window_share(context)))
                if not await compact(context):
                    raise
            context.labels.catch_up()  # other runs write files too


async def _check_for_stop(context: RunContext) -> ev.Stopped | None:
    """Return how the run stops, if it stops before the next model call."""
    met_end_criteria = await pre_and_postconditions.has_met_end_criteria(context)
    stop = DONE if met_end_criteria else find_ending(context.run, context.services.breakers)
    if stop:
        if stop.status is Status.DONE:
            await pre_and_postconditions.record_conclusion(context, met_end_criteria=met_end_criteria)
        return stop
    if "full" in context.switches and context.run.steps and _window_share(context) > FULL:
        return halted(Halt("full", "Its view is full."))
    return None


def find_ending(run: Run, breakers: Breakers) -> ev.Stopped | None:
    """Return the ending that the run's own events call for, if any. This is pure, so that replay can ask again."""
    if run.conclusion is not None:
        return DONE
    if run.reported_failure is not None:
        return failed(Failure.REPORTED, run.reported_failure)
    if run.steps and _is_final_answer(run.steps[-1]):
        if run.steps[-1].reply.truncated:
            return ev.Stopped(status=Status.DONE, reason="The answer was cut short at the model's output limit.")
        return ev.Stopped(status=Status.DONE, reason="")
    recent = run.steps[max(run.steps_before_resume, len(run.steps) - 2) :]
    if len(recent) == 2 and all(_is_empty(step) for step in recent):
        return failed(Failure.STUCK, "The model gave an empty reply twice.")
    halt = breakers.check(run)
    return halted(halt) if halt else None


def _is_final_answer(step: Step) -> bool:
    if step.call_states or step.has_reminder or step.reply.interrupted:
        return False
    return bool(step.reply.text.strip())


def _is_empty(step: Step) -> bool:
    return not step.call_states and not step.reply.text.strip()


def _choose_reminder(run: Run, breakers: Breakers) -> str | None:
    """Return the name of the prompt that the model needs after its last step, if it needs one."""
    if not run.steps or run.steps[-1].has_reminder:
        return None
    last = run.steps[-1]
    if not last.call_states:
        return "interrupted" if last.reply.interrupted else "empty"
    return "repeating" if breakers.is_repeating(run) else None


def _remind(context: RunContext, name: str) -> None:
    context.recorder.record(ev.ReminderAdded(why=name, text=prompt(context.layout, name)))


def _window_share(context: RunContext) -> float:
    return window_pressure(context.recorder.view_builder, context.window)

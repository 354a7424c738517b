"""Record the owner's answers to waiting calls."""

from collections.abc import Mapping

from remit.core import events as ev
from remit.core.errors import ToolError, UsageError
from remit.core.trust import Trust
from remit.engine.approvals import Answer
from remit.engine.arguments import checked
from remit.engine.drive import Drive
from remit.store import settings_file


def record(drive: Drive, answers: Mapping[str, Answer]) -> None:
    """By approval id. All are checked before any counts."""
    waiting = {
        each.asked.id: (each, each.asked) for each in drive.run.open_attempts if each.asked and not each.answered
    }
    events, rules = [], []
    for name, answer in answers.items():
        if name not in waiting:
            raise UsageError(f'The approval "{name}" has been answered already.')
        attempt, asked = waiting[name]
        arguments = answer.arguments
        if answer.always and (not asked.always or arguments is not None):
            raise UsageError(f'"Always" is not offered for this call: {asked.reason}.')
        try:
            if arguments is not None:
                arguments = checked(drive.toolbox.resolve(attempt.call)[0], arguments)
        except ToolError as error:
            raise UsageError(str(error)) from error
        rules += [asked.always] if answer.always and answer.approved and asked.always else []
        events.append(ev.Answered(call=asked.call, approved=answer.approved, note=answer.reason, arguments=arguments))
    for rule in dict.fromkeys(rules):
        settings_file.remember_rule(drive.layout.settings, rule, min(drive.run.trust, Trust.MEDIUM).name)
    if events:
        drive.recorder.record(*events)

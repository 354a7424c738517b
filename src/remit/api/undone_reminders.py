"""Say in words what an undo did to reminders."""

from collections.abc import Iterable
from pathlib import Path

from remit.core.formatting import one_line
from remit.core.trust import Trust
from remit.runtime.runner import Runner
from remit.store.fs.layout import real
from remit.triggers import definitions, time_wording


def describe_reminders(runtime: Runner, paths: Iterable[Path]) -> dict[Path, str]:
    """Return the text and times of each of these files that is a plain reminder now. A labelled text is left out."""
    folder = real(runtime.layout.root / "triggers")
    described = {}
    for path in paths:
        if path.parent != folder or path.suffix != ".md" or not path.is_file():
            continue
        trigger = definitions.load_draft(runtime.layout, path, path.read_bytes(), runtime.settings)
        if trigger.problem or not (trigger.is_plain_reminder and trigger.timing):
            continue
        is_labelled = runtime.labels.of(path).trust < Trust.MEDIUM
        what = trigger.name if is_labelled else f'"{one_line(trigger.body, 80)}"'
        when = time_wording.describe_with_exceptions(trigger.timing, runtime.settings.zone)
        described[path] = f"{what} {when}" + (", turned off" if trigger.heading.paused else "")
    return described

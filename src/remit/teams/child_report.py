"""Word a child's ending for its parent's model."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from remit.core import events as ev
from remit.core.conversation import handle_of
from remit.core.json_output import FreeTextError, as_text, closed, json_in
from remit.core.tool import Output
from remit.core.truncate import clip, ends
from remit.core.trust import Trust
from remit.engine.run_context import RunContext
from remit.store.definitions.artifacts import prompt

MOST_NAMED = 10


def build_report(context: RunContext, returned: ev.ChildReturned, given: Mapping[str, Any]) -> Output:
    """A less trusted child's result lowers the run, unless all that is shown was chosen from a schema's options."""
    started = context.recorder.journal.started(returned.run or "")
    schema, unread = started.contract.output_schema if started else None, given.get("by_reference", False)
    shielded = unread or (schema is not None and returned.level < min(context.run.trust, Trust.MEDIUM))
    # A schema that the run did not write, or an error about a file, is a local file's text.
    safe = Trust.HIGH if schema == given.get("output_schema") else Trust.MEDIUM
    sources, room = (f"run {returned.run}",) if returned.run else (), 4 * context.settings.delegation.result_tokens
    if returned.failure:
        reason, trust = ends(returned.reason, room // 3, room // 2), returned.level if returned.run else Trust.MEDIUM
        if shielded and trust < Trust.MEDIUM:
            reason, trust = prompt(context.layout, "unread", handle=handle_of(returned.reason), level=trust.name), safe
        return Output(
            as_text({"failure": returned.failure, "run": returned.run, "reason": reason}), False, trust, sources
        )
    text, trust = (handle_of(returned.text), safe) if unread else (returned.text, returned.level)
    with suppress(FreeTextError):
        if shielded and schema is not None:
            text, trust = as_text(closed(schema, json_in(returned.text), handle_of if unread else None)), safe
    if returned.slot in context.run.inner:  # a script wants the value alone, and all of it
        return Output(text, True, trust, sources)
    notes = [f"run {returned.run}", "its checks passed" if returned.verified else "unchecked"]
    notes += (
        [f"changed {_files(context, returned, trust)}"]
        if returned.files
        else ["its writes are held"] * given.get("hold", False)
    )
    return Output(f"{clip(text, room) if schema is None else text}\n[{'; '.join(notes)}]", True, trust, sources)


def _files(context: RunContext, returned: ev.ChildReturned, trust: Trust) -> str:
    """A name is free text too."""
    levels = [returned.level, *(context.trust_of(context.folder / name) for name in returned.files[:MOST_NAMED])]
    if min(levels) < min(trust, Trust.MEDIUM):
        return f"{len(returned.files)} files"
    return ", ".join(returned.files[:MOST_NAMED]) + " and more" * (len(returned.files) > MOST_NAMED)

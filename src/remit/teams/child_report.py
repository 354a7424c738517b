"""Report how a child ended to its parent's model."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from remit.core import events as ev
from remit.core.conversation import handle_of
from remit.core.json_output import FreeTextError, as_text, json_in, without_free_text
from remit.core.tool import Output
from remit.core.truncate import clip, head_and_tail
from remit.core.trust import Trust
from remit.engine.run_context import RunContext
from remit.store.definitions.artifacts import prompt

MAX_FILES_NAMED = 10


def build_report(context: RunContext, returned: ev.ChildReturned, arguments: Mapping[str, Any]) -> Output:
    """Build the output of a `delegate` call with these arguments.

    A less trusted child's result taints the parent, unless all that is shown was chosen from a schema's options.
    """
    started = context.recorder.journal.started(returned.run or "")
    schema = started.contract.output_schema if started else None
    by_reference = arguments.get("by_reference", False)
    would_taint = returned.level < min(context.run.trust, Trust.MEDIUM)
    hides_free_text = by_reference or (schema is not None and would_taint)
    # A schema that the run did not write, or an error about a file, is a local file's text.
    trust_without_text = Trust.HIGH if schema == arguments.get("output_schema") else Trust.MEDIUM
    sources = (f"run {returned.run}",) if returned.run else ()
    max_bytes = 4 * context.settings.delegation.result_tokens

    if returned.failure:
        reason = head_and_tail(returned.reason, max_bytes // 3, max_bytes // 2)
        trust = returned.level if returned.run else Trust.MEDIUM
        if hides_free_text and trust < Trust.MEDIUM:
            reason = prompt(context.layout, "unread", handle=handle_of(returned.reason), level=trust.name)
            trust = trust_without_text
        text = as_text({"failure": returned.failure, "run": returned.run, "reason": reason})
        return Output(text, ok=False, trust=trust, sources=sources)

    text, trust = returned.text, returned.level
    if by_reference:
        text, trust = handle_of(returned.text), trust_without_text
    if hides_free_text and schema is not None:
        with suppress(FreeTextError):
            text = as_text(without_free_text(schema, json_in(returned.text), handle_of if by_reference else None))
            trust = trust_without_text
    if returned.slot in context.run.inner:  # a script wants the value alone, and all of it
        return Output(text, trust=trust, sources=sources)
    if schema is None:
        text = clip(text, max_bytes)
    notes = [f"run {returned.run}", "its checks passed" if returned.verified else "unchecked"]
    if returned.files:
        notes.append(f"changed {_describe_files(context, returned, trust)}")
    elif arguments.get("hold"):
        notes.append("its writes are held")
    return Output(f"{text}\n[{'; '.join(notes)}]", trust=trust, sources=sources)


def _describe_files(context: RunContext, returned: ev.ChildReturned, trust: Trust) -> str:
    """Name the changed files, or only count them if that would taint the report. A name is free text too."""
    names = returned.files[:MAX_FILES_NAMED]
    trust_of_names = min([returned.level, *(context.trust_of(context.folder / name) for name in names)])
    if trust_of_names < min(trust, Trust.MEDIUM):
        return f"{len(returned.files)} files"
    listing = ", ".join(names)
    return f"{listing} and more" if len(returned.files) > MAX_FILES_NAMED else listing

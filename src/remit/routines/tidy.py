"""The scheduled clean-ups of memory and of the library."""

from collections.abc import Mapping
from typing import Any

from remit.core import events as ev
from remit.core.base import fingerprint
from remit.core.threads import in_thread
from remit.engine.run_context import RunContext
from remit.evolve import lint
from remit.evolve.candidates import Experience
from remit.memory.daily_pass import TidyReport, run_daily_pass
from remit.memory.writer import MemoryWriter
from remit.store.formats.managed_sections import inline
from remit.triggers.host import TriggerHost

MAX_FINDINGS_LISTED = 10


async def tidy_memory(memory_writer: MemoryWriter, context: RunContext, inputs: Mapping[str, Any]) -> None:
    """Archive finished plans and old claims, and answer with the counts."""
    done = TidyReport()
    await run_daily_pass(memory_writer, done, True, context)
    text = f"Archived {done.plans} finished plans and {done.unverified} old claims, and kept {len(done.kept)} claims."
    context.recorder.record(ev.Concluded(text=text))


async def tidy_library(host: TriggerHost, context: RunContext, inputs: Mapping[str, Any]) -> None:
    """Look for what could be tidied, as `remit tidy` does, and tell the owner."""
    maintainer = lint.Linter(Experience.of(context), context.settings.evolve.tokens)
    findings = await in_thread(lambda: list(maintainer.findings()))
    lint.propose(context, findings)
    if not findings:
        context.recorder.record(ev.Concluded(text="There is nothing to tidy."))
        return

    lines = ["These could be tidied. Nothing has changed yet."]
    patches_first = sorted(findings, key=lambda finding: not finding.patch)
    for finding in patches_first[:MAX_FINDINGS_LISTED]:
        hint = f" See `remit patches show {finding.patch}`." if finding.patch else ""
        lines.append(f"- {inline(finding.text, 300)}{hint}")
    if len(findings) > MAX_FINDINGS_LISTED:
        lines.append(f"`remit tidy` lists {len(findings) - MAX_FINDINGS_LISTED} more.")
    text = "\n".join(lines)
    # The key depends on the findings, so the owner is not told the same ones week after week.
    host.tell(
        f"tidy {fingerprint(sorted(finding.text for finding in findings))}", text, context.run.id, context.run.trust
    )
    context.recorder.record(ev.Concluded(text=text))

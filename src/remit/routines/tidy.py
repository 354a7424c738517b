"""The maintainer's round, which `remit tidy` makes by hand."""

from collections.abc import Mapping
from typing import Any

from remit.core import events as ev
from remit.core.base import fingerprint
from remit.core.threads import in_thread
from remit.engine.run_context import RunContext
from remit.evolve import lint
from remit.evolve.candidates import Life
from remit.store.formats.managed_sections import inline
from remit.triggers.host import Host

MOST_TOLD = 10


async def tidy_library(host: Host, context: RunContext, given: Mapping[str, Any]) -> None:
    """The owner is not told the same findings week after week."""
    maintainer = lint.Maintainer(Life.of(context), context.settings.evolve.tokens)
    lint.propose(context, found := await in_thread(lambda: list(maintainer.findings())))
    lines = [
        f"- {inline(each.text, 300)}" + f" See `remit patches show {each.patch}`." * bool(each.patch)
        for each in sorted(found, key=lambda each: not each.patch)[:MOST_TOLD]
    ]
    lines += [f"`remit tidy` lists {len(found) - MOST_TOLD} more."] * (len(found) > MOST_TOLD)
    text = "\n".join(["These could be tidied. Nothing has changed yet.", *lines])
    if found:
        host.tell(f"tidy {fingerprint(sorted(each.text for each in found))}", text, context.run.id)
    context.recorder.record(ev.Concluded(text=text if found else "There is nothing to tidy."))

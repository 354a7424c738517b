"""Let the file tools reach the same /tmp that the conversation's commands have."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from remit.core import events as ev
from remit.core.policy import Action
from remit.engine.shell.saved_state import Scratch
from remit.guard import gate
from remit.store.fs.layout import real

if TYPE_CHECKING:
    from remit.engine.run_context import RunContext

TMP = Path("/tmp")


def is_in_shells_tmp(context: "RunContext", action: Action) -> bool:
    """Whether a path below /tmp is the conversation's own, and not the machine's."""
    written = Path(action.written_path or "")
    if action.inside or TMP not in written.parents or sys.platform != "linux" or not context.is_sandboxed:
        return False
    own = to_host_path(context, written)
    if own.is_file() and not own.is_symlink():
        return True
    if os.path.lexists(TMP / written.parts[2]):
        return False
    # The owner may want a file in the real one: they named it, or wrote a rule for it.
    payloads = (event.payload for event in context.chain[-1].recorder.conversation.said)
    is_named = any(isinstance(payload, ev.Started) and "/tmp" in payload.contract.intent for payload in payloads)
    return not is_named and gate.decide(action, context.run.rules, context.run.trust).verdict == "ask"


def to_host_path(context: "RunContext", path: Path) -> Path:
    """Return where that path of the sandbox's is. No link is resolved: the file tools refuse any that they meet."""
    scratch = Scratch(context.layout, context.recorder.conversation.shell)
    return real(scratch.tmp.parent) / scratch.tmp.name / path.relative_to(TMP)

"""Keep a run from using Remit's own commands to do what only the owner may."""

from remit.core.errors import UsageError
from remit.guard.sandbox.processes import is_inside_a_run
from remit.store.fs.layout import Layout


def owner_only(layout: Layout) -> None:
    """Raise UsageError if a run of this workspace started this process."""
    if is_inside_a_run(layout.root):
        raise UsageError("Only the owner can do that, and this was started by a run.")

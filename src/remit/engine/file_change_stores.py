"""The stores that every change to a file goes through."""

from dataclasses import dataclass

from remit.engine.changes.steering_patches import Patches
from remit.guard.labels import Labels
from remit.store.fs.layout import Layout
from remit.store.undo.history import History


@dataclass(frozen=True)
class Stores:
    layout: Layout
    history: History
    labels: Labels
    patches: Patches

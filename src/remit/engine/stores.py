"""The stores that every change to a file goes through."""

from dataclasses import dataclass

from remit.engine.patches import Patches
from remit.guard.labels import Labels
from remit.store.history import History
from remit.store.layout import Layout


@dataclass(frozen=True)
class Stores:
    layout: Layout
    history: History
    labels: Labels
    patches: Patches

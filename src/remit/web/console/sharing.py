"""Export a run as one HTML file that needs nothing else and runs no script, with keys and passwords masked."""

import base64
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

from markupsafe import Markup

from remit.api.for_console.run_queries import RunQueries
from remit.api.for_console.share_masking import ShareMasker
from remit.api.provenance import Node
from remit.api.workspace import Workspace
from remit.core.events import Event
from remit.present.timeline import Timeline, build_timeline
from remit.web.console.render import STATIC, render_template


@dataclass
class SharedRun:
    """A run and those below it, masked. Of what the model saw it has the names and sizes, but not the text."""

    timelines: list[Timeline]
    tree: Node
    events: list[list[Event]]  # of each run


def file_name(run: str) -> str:
    return f"remit-run-{run}.html"


def mask_run(workspace: Workspace, run: str, hide: Iterable[str] = ()) -> SharedRun:
    """Return the run and its children with secrets masked, and also the texts in `hide`."""
    tree = workspace.tree(run)
    runs = RunQueries(workspace)
    turns_by_run = {run_id: runs.events_by_turn(run_id) for run_id in _list_run_ids(tree)}
    masker = ShareMasker(workspace, hide)
    for turns in turns_by_run.values():
        for turn in turns:
            for event in turn:
                masker.learn_passwords(event)
    timelines: list[Timeline] = []
    events: list[list[Event]] = []

    def mask_node(node: Node) -> Node:
        masked_run = None
        if node.run:
            *earlier_turns, own_events = turns_by_run[node.run.id]
            masked_events = [masker.mask_event(event) for event in own_events]
            timeline = build_timeline([*earlier_turns, masked_events])
            _mask_traces_of_earlier_turns(timeline, masker)
            masked_run = timeline.run
            masked_run.status = node.run.status  # the events alone cannot say that it was interrupted
            events.append(masked_events)
            timelines.append(timeline)
        children = [mask_node(child) for child in node.children]
        return Node(masked_run, masker.mask(node.contract), masker.mask(node.returned), children)

    return SharedRun(timelines, mask_node(tree), events)


def render_shared_page(workspace: Workspace, shared: SharedRun) -> str:
    """Render the masked run as a whole HTML page."""
    style = (STATIC / "console.css").read_text("utf-8")
    return render_template(
        "shared",
        workspace.oversight.local(RunQueries(workspace).now()),
        shared=True,
        timelines=shared.timelines,
        tree=shared.tree,
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )


def _mask_traces_of_earlier_turns(timeline: Timeline, masker: ShareMasker) -> None:
    """Mask the names of what the model saw, and the source of its taint. Both may come from unmasked turns."""
    for step in timeline.steps:
        if step.view:
            step.view.parts[:] = [
                replace(part, name=masker.mask(part.name), why=masker.mask(part.why)) for part in step.view.parts
            ]
    timeline.lowered_by = masker.mask(timeline.lowered_by)


def _list_run_ids(node: Node) -> list[str]:
    run_ids = [node.run.id] if node.run else []
    for child in node.children:
        run_ids += _list_run_ids(child)
    return run_ids

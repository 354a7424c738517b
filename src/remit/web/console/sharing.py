"""One run as one file that needs nothing else and runs no script, with keys and passwords masked."""

import base64
import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from markupsafe import Markup

from remit.api.provenance import Node
from remit.api.workspace import Workspace
from remit.core import service_address
from remit.core.events import Event
from remit.core.passwords import find_passwords
from remit.core.secrets import MASK, mask_by_shape, names_a_secret
from remit.engine.recorder import turns
from remit.present.timeline import Timeline, build_timeline
from remit.web.console.render import STATIC, draw

_SHORTEST_MASKED_EVERYWHERE = 4  # characters; a shorter password is masked only in the text that gives it away
_STRUCTURE = frozenset({"id", "call", "run", "type", "kind", "outcome", "verdict"})  # fields that no person wrote


@dataclass
class SharedRun:
    """A run and those below it, masked. Of what the model saw it has the names and sizes, and not the text."""

    stories: list[Timeline]
    tree: Node
    events: list[list[Event]]  # of each run


def file_name(run: str) -> str:
    return f"remit-run-{run}.html"


def mask_run(workspace: Workspace, run: str, hide: Iterable[str] = ()) -> SharedRun:
    """`hide` are further texts that the owner wants masked."""
    journal, tree = workspace._runtime.journal, workspace.tree(run)
    conversations = {name: turns(journal, name) for name in _runs_in(tree)}
    masker = _Masker(workspace, hide)
    for event in (event for conversation in conversations.values() for turn in conversation for event in turn):
        masker.learn(event)
    stories: list[Timeline] = []
    events: list[list[Event]] = []

    def masked(node: Node) -> Node:
        told = None
        if node.run:
            *earlier, own = conversations[node.run.id]
            events.append([masker.mask_event(event) for event in own])
            told = build_timeline([*earlier, events[-1]])
            stories.append(told)
            for view in filter(None, (chapter.view for chapter in told.chapters)):  # it names parts of earlier turns
                view.parts[:] = [
                    replace(part, name=masker.mask(part.name), why=masker.mask(part.why)) for part in view.parts
                ]
            told.lowered_by = masker.mask(told.lowered_by)
            told.run.status = node.run.status
        children = [masked(child) for child in node.children]
        return Node(told.run if told else None, masker.mask(node.contract), masker.mask(node.returned), children)

    return SharedRun(stories, masked(tree), events)


def page(workspace: Workspace, shared: SharedRun) -> str:
    runtime, style = workspace._runtime, (STATIC / "console.css").read_text("utf-8")
    allowed = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    values = {"stories": shared.stories, "tree": shared.tree, "style": Markup(style), "allowed": allowed}
    return draw("shared", runtime.settings.local(runtime.clock()), shared=True, **values)


def _runs_in(node: Node) -> list[str]:
    below = [name for child in node.children for name in _runs_in(child)]
    return [node.run.id, *below] if node.run else below


class _Masker:
    """The journal has none of the keys that were known when it was written. Others may have been read from a file."""

    def __init__(self, workspace: Workspace, hide: Iterable[str]) -> None:
        token = workspace.path / service_address.TOKEN
        self._secrets = workspace._runtime.secrets()
        self._hidden = {text.strip() for text in hide}
        if token.exists():
            self._hidden.add(token.read_text().strip())
        self._passwords: set[str] = set()
        self._home = re.compile(re.escape(str(Path.home())) + r"(?![\w.-])" if Path.home().name else "(?!)")

    def learn(self, event: Event) -> None:
        """Note the passwords that an event gives away, since an answer may repeat one with no label."""

        def note(text: str) -> str:
            self._passwords.update(found for found in find_passwords(text) if len(found) >= _SHORTEST_MASKED_EVERYWHERE)
            return text

        _map_texts(event.payload, note)

    def mask(self, value: Any) -> Any:
        return _map_texts(value, self._mask_text)

    def mask_event(self, event: Event) -> Event:
        return replace(event, payload=self.mask(event.payload), sources=self.mask(event.sources))

    def _mask_text(self, text: str) -> str:
        passwords = {*self._passwords, *find_passwords(text)}
        for value in sorted({*passwords, *self._hidden} - {""}, key=len, reverse=True):
            if value in self._hidden:
                text = re.sub(re.escape(value), MASK, text, flags=re.IGNORECASE)
            elif value in text:
                text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])", MASK, text)
        return self._home.sub("~", mask_by_shape(self._secrets.mask(text)))


def _map_texts(value: Any, change: Callable[[str], str], field: str = "") -> Any:
    """Change each text in a record. What is stored under a name such as `password` is masked whole."""
    match value:
        case str() if type(value) is str:
            return value if field in _STRUCTURE else change(value)
        case dict():
            return {
                _map_texts(key, change): MASK if names_a_secret(str(key)) else _map_texts(item, change)
                for key, item in value.items()
            }
        case list() | tuple():
            return type(value)(_map_texts(item, change) for item in value)
        case _ if fields := getattr(type(value), "model_fields", None):
            return value.model_copy(update={name: _map_texts(getattr(value, name), change, name) for name in fields})
    return value

"""One run as one file that needs nothing else, runs no script, and holds no key that Remit can recognise."""

import base64
import hashlib
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from markupsafe import Markup

from remit.api.provenance import Node
from remit.api.story import Story, story
from remit.api.workspace import Workspace
from remit.core.events import Event
from remit.core.secrets import MASK, mask_by_shape, names_a_secret
from remit.engine.recorder import turns
from remit.store import service_files
from remit.web.console.drawing import STATIC, draw


def file_name(run: str) -> str:
    return f"remit-run-{run}.html"


class _Masker:
    """The journal has none of the keys that were known when it was written. Others may have been read from a file."""

    def __init__(self, workspace: Workspace) -> None:
        token = workspace.path / service_files.TOKEN
        self._secrets, self._token = workspace._runtime.secrets(), token.read_text().strip() if token.exists() else ""
        self._home = re.compile(re.escape(str(Path.home())) + r"(?![\w.-])" if Path.home().name else "(?!)")

    def __call__(self, value: Any) -> Any:
        match value:
            case str() if type(value) is str:
                text = self._secrets.mask(value)
                return self._home.sub("~", mask_by_shape(text.replace(self._token, MASK) if self._token else text))
            case dict():
                return {self(key): MASK if names_a_secret(str(key)) else self(each) for key, each in value.items()}
            case list() | tuple():
                return type(value)(map(self, value))
            case _ if fields := getattr(type(value), "model_fields", None):
                return value.model_copy(update={name: self(getattr(value, name)) for name in fields})
        return value

    def event(self, event: Event) -> Event:
        return replace(event, payload=self(event.payload), sources=self(event.sources))


def page(workspace: Workspace, run: str) -> str:
    """With the runs below it. Of what the model saw it has the names and sizes, and not the text."""
    runtime, mask, stories = workspace._runtime, _Masker(workspace), list[Story]()

    def masked(node: Node) -> Node:
        told = None
        if node.run:
            *earlier, own = turns(runtime.journal, node.run.id)
            stories.append(told := story([*earlier, list(map(mask.event, own))]))
            for view in filter(None, (chapter.view for chapter in told.chapters)):  # it names parts of earlier turns
                view.parts[:] = [replace(each, name=mask(each.name), why=mask(each.why)) for each in view.parts]
            told.lowered_by = mask(told.lowered_by)
            told.run.status = node.run.status
        return Node(
            told.run if told else None, mask(node.contract), mask(node.returned), list(map(masked, node.children))
        )

    tree, style = masked(workspace.tree(run)), (STATIC / "console.css").read_text("utf-8")
    allowed = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    values = {"stories": stories, "tree": tree, "style": Markup(style), "allowed": allowed}
    return draw("shared", runtime.settings.local(runtime.clock()), shared=True, **values)

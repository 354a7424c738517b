"""Read and edit a workspace's files on the owner's behalf, today.md included."""

import re
from contextlib import suppress
from pathlib import Path

from remit.api.attachments import read_attachment
from remit.api.file_editor import FileEditor, Opened
from remit.api.workspace import Workspace
from remit.core.base import digest
from remit.core.errors import RemitError, UsageError
from remit.core.run import Run
from remit.engine.changes.outbox_files import list_outbox_files
from remit.guard.labels import Label
from remit.memory.cleanup import PLANS
from remit.routines.briefs import blank_waiting_list
from remit.store.formats import forms, front_matter
from remit.store.formats.encoding import decode, read_text, tidy
from remit.store.fs.layout import real

# By kind: where a new file goes, and the text that it starts with.
_NEW_FILES = {
    "skill": ("skills/{}/SKILL.md", "---\nname: {}\ndescription: What it does, and when to use it.\n---\nThe steps.\n"),
    "agent": ("agents/{}.md", "---\ndescription: What it is for.\ntools: [read, find]\n---\nHow it should work.\n"),
    "trigger": ("triggers/{}.md", '---\nschedule: "0 9 * * 1"\n---\nWhat to do, every Monday at nine.\n'),
    "task": ("tasks/{}.md", "What to do, and how to tell that it is done.\n"),
}
_CHECKLIST_ITEM = re.compile(r"(?P<bullet>.*?)\[[ xX]\](?P<words>\s.*)")


def checklist_item_key(words: str) -> str:
    """Return the key by which `tick_plan` knows a checklist item. `words` is the text after its box."""
    return digest(words.strip())[:12]


def suggest_new_file(kind: str, title: str) -> tuple[str, str] | None:
    """Return the path and starting text for a new skill, agent, trigger or task. None for any other kind."""
    if kind not in _NEW_FILES:
        return None
    slug = forms.slug(title)
    if slug == "index":
        raise UsageError('"index" is kept for lists of other files. Choose another name.')
    path, text = _NEW_FILES[kind]
    return path.format(slug), text.format(slug)


def split_front_matter(file: Opened) -> front_matter.ParsedMarkdown:
    """Return an opened Markdown file's front matter and body."""
    return front_matter.parse(file.text)


def has_same_text(path: Path, text: str) -> bool:
    """Whether the file holds this text, apart from its encoding and line ends."""
    with suppress(RemitError, OSError):
        return read_text(path) == tidy(text)
    return False


class WorkspaceFiles:
    def __init__(self, workspace: Workspace) -> None:
        self._runtime = workspace._runtime
        self._folder = workspace.folder
        self._editor = FileEditor(self._runtime)

    def open(self, name: str | Path) -> Opened:
        """Open a text file that the owner may see here. Raises UsageError for any other."""
        return self._editor.open(name)

    def save(self, name: str, base: str, text: str) -> Opened:
        """Check and save the owner's edit of `base`. Raises OvertakenError if the same lines have changed since."""
        return self._editor.save(name, base, text)

    def label_of(self, path: Path) -> Label:
        """Return how far a file is trusted, and why."""
        self._runtime.labels.catch_up()
        return self._runtime.labels.of(path)

    def check_attachment(self, path: Path) -> None:
        """Raise UsageError if a run could not take this file as an attachment."""
        read_attachment(path, self._runtime.layout, self._runtime.labels, self._folder)

    def left_in_outbox(self, run: Run) -> dict[str, Path]:
        """Return the files that a run made for the owner, by their names within outbox/."""
        layout = self._runtime.layout
        return {path.relative_to(real(layout.outbox)).as_posix(): path for path in list_outbox_files(layout, run)}

    def text_of_version(self, version: str | None) -> str | None:
        """Return a file's text as a run's change recorded it, or None where there was no file."""
        if not version:
            return None
        return decode(self._runtime.history.get(version) or b"", "")

    def read_plans(self) -> str:
        """Return today.md with its front matter and the brief's waiting list blanked. Line numbers do not change."""
        try:
            parsed = front_matter.parse(blank_waiting_list(self._runtime.marks, self.open(PLANS).text))
        except front_matter.FrontMatterError as error:
            raise UsageError(str(error)) from error
        return "\n" * (parsed.body_line - 1) + parsed.body

    def tick_plan(self, key: str, near_line: int, *, done: bool) -> None:
        """Tick or untick an item of today.md.

        The item is found by its key, since its line may have moved. Of several alike, the nearest is taken.
        """
        base = self.open(PLANS).text
        lines = base.split("\n")
        matches = {}
        for number, line in enumerate(lines):
            item = _CHECKLIST_ITEM.fullmatch(line)
            if item and checklist_item_key(item["words"]) == key:
                matches[number] = item
        if not matches:
            raise UsageError(f"That line of {PLANS} has been changed meanwhile.")
        nearest = min(matches, key=lambda number: abs(number - near_line))
        box = "[x]" if done else "[ ]"
        lines[nearest] = matches[nearest]["bullet"] + box + matches[nearest]["words"]
        self.save(PLANS, base, "\n".join(lines))

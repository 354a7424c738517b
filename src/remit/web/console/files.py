"""Read and edit a file of the workspace."""

from remit.api.file_editor import FileEditor, OvertakenError
from remit.core.errors import NotFoundError, UsageError
from remit.store.formats import forms, front_matter
from remit.web.console import diffs
from remit.web.console.markdown import without_comments
from remit.web.console.render import url
from remit.web.console.request import ConsoleRequest, Done, Page, route

# By kind: where a new one goes, and what it starts as.
_NEW = {
    "skill": ("skills/{}/SKILL.md", "---\nname: {}\ndescription: What it does, and when to use it.\n---\nThe steps.\n"),
    "agent": ("agents/{}.md", "---\ndescription: What it is for.\ntools: [read, find]\n---\nHow it should work.\n"),
    "trigger": ("triggers/{}.md", '---\nschedule: "0 9 * * 1"\n---\nWhat to do, every Monday at nine.\n'),
    "task": ("tasks/{}.md", "What to do, and how to tell that it is done.\n"),
}


@route("GET /file")
async def read(visit: ConsoleRequest) -> Page:
    if (opened := FileEditor(visit.runtime).open(visit.text("name"))).data is None:
        raise NotFoundError(f"There is no file {opened.name}.")
    parsed = front_matter.parse(opened.text) if opened.path.suffix.lower() == ".md" else None
    visit.runtime.labels.catch_up()
    values = {"parsed": parsed, "body": parsed and without_comments(parsed.body)}
    return Page("file", values | {"opened": opened, "label": visit.runtime.labels.of(opened.path)})


def _back(visit: ConsoleRequest, name: str) -> str:
    """Only to a page of the console's."""
    back = visit.text("back")
    return back if back[:1] == "/" and back[1:2] not in ("/", "\\") and back.isprintable() else url("file", name=name)


@route("GET /file/edit")
async def edit(visit: ConsoleRequest) -> Page:
    name, start = visit.text("name"), ""
    if kind := _NEW.get(visit.text("new")):
        if forms.slug(name) == "index":
            raise UsageError('"index" is kept for lists of other files. Choose another name.')
        name, start = (each.format(forms.slug(name)) for each in kind)
    if not (opened := FileEditor(visit.runtime).open(name)).editable:
        raise UsageError(f"{opened.name} cannot be edited here. Open it in your own editor.")
    text = start if opened.data is None else opened.text
    return Page("edit", {"opened": opened, "text": text, "back": _back(visit, opened.name)})


@route("POST /file/edit")
async def save(visit: ConsoleRequest) -> Done | Page:
    """`head` is the start of the file, if the box held only the rest."""
    editor, name, text = FileEditor(visit.runtime), visit.text("name"), visit.text("head") + visit.text("text")
    try:
        saved = editor.save(name, visit.text("base"), text if text.endswith("\n") or not text else f"{text}\n")
    except OvertakenError as error:
        opened = editor.open(name)
        rows = diffs.between(opened.text.encode(), text.encode(errors="replace"))
        values = {"opened": opened, "text": text, "back": _back(visit, name), "problem": str(error), "rows": rows}
        return Page("edit", values, 409)
    return Done(f"Saved {saved.name}.", _back(visit, saved.name))

"""The pages that show and edit a file of the workspace."""

from remit.api.file_editor import OvertakenError
from remit.api.for_console.workspace_files import split_front_matter, suggest_new_file
from remit.core.errors import NotFoundError, UsageError
from remit.present import side_by_side
from remit.web.console.markdown import blank_comments
from remit.web.console.render import url
from remit.web.console.request import ActionResult, ConsoleRequest, Page, route


@route("GET /file")
async def show_file(request: ConsoleRequest) -> Page:
    file = request.files.open(request.text("name"))
    if file.data is None:
        raise NotFoundError(f"There is no file {file.name}.")
    parsed = split_front_matter(file) if file.path.suffix.lower() == ".md" else None
    body = blank_comments(parsed.body) if parsed else None
    return Page("file", {"opened": file, "parsed": parsed, "body": body, "label": request.files.label_of(file.path)})


@route("GET /file/edit")
async def show_editor(request: ConsoleRequest) -> Page:
    """Edit the file `name`. With `new`, which is a kind such as "skill", `name` is the title of a new file."""
    name = request.text("name")
    starting_text = ""
    new_file = suggest_new_file(request.text("new"), name)
    if new_file:
        name, starting_text = new_file
    file = request.files.open(name)
    if not file.editable:
        raise UsageError(f"{file.name} cannot be edited here. Open it in your own editor.")
    text = starting_text if file.data is None else file.text
    return Page("edit", {"opened": file, "text": text, "back": _return_address(request, file.name)})


@route("POST /file/edit")
async def save_file(request: ConsoleRequest) -> ActionResult | Page:
    """Save an edit, or show the editor again with both versions if it conflicts with another.

    The field `head` is the start of the file, where the text box held only the rest.
    """
    name = request.text("name")
    text = request.text("head") + request.text("text")
    lacks_last_newline = text and not text.endswith("\n")
    try:
        saved = request.files.save(name, request.text("base"), f"{text}\n" if lacks_last_newline else text)
    except OvertakenError as error:
        file = request.files.open(name)
        values = {
            "opened": file,
            "text": text,
            "back": _return_address(request, name),
            "problem": str(error),
            "rows": side_by_side.compare(file.text.encode(), text.encode(errors="replace")),
        }
        return Page("edit", values, 409)
    return ActionResult(f"Saved {saved.name}.", _return_address(request, saved.name))


def _return_address(request: ConsoleRequest, file_name: str) -> str:
    """Return the field `back` if it leads to a page of the console, and otherwise the file's own page."""
    back = request.text("back")
    is_local = back.startswith("/") and not back.startswith(("//", "/\\")) and back.isprintable()
    return back if is_local else url("file", name=file_name)

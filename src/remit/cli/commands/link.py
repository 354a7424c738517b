"""`remit link` and `remit unlink`."""

from dataclasses import asdict

from remit.cli.options import NO_FLAGS, WorkspaceFlags
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import print_json, run_blocking, say


def link(folder: str | None = None, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Link a folder of notes, such as an Obsidian vault, to search and edit it in place.

    Args:
        folder: Leave it out to list the linked folders.
    """
    memory = flags.open().memory
    if folder is not None:
        with Display(json=True) as display:
            report = run_blocking(memory.link(folder, display))
        if flags.json:
            print_json(asdict(report) | {"folder": str(report.folder)})
        else:
            say(str(report))
        return

    folders = memory.linked()
    if flags.json:
        print_json([{"folder": str(linked.path), "available": linked.is_available} for linked in folders])
        return
    for linked in folders:
        say(str(linked.path) if linked.is_available else f"{linked.path} (not available now)")
    if not folders:
        say("No folder is linked. `remit link FOLDER` links one.")


def unlink(folder: str, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Stop using a linked folder. Its files stay as they are."""
    path = flags.open().memory.unlink(folder)
    if flags.json:
        print_json({"folder": str(path)})
    else:
        say(f"Unlinked {path}. Its files are as they were.")

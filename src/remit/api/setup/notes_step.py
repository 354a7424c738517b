"""The set-up step `notes`: which folders of the owner's own notes are linked."""

from remit.core.setup_step import Answers, Choice, Question, Setup, SetupStep, StepState
from remit.store.fs.files import expand_home


def _list_linked(setup: Setup) -> list[str]:
    return [str(folder.path) for folder in setup.layout.linked]


def _read_state(setup: Setup) -> StepState:
    names = [f"{folder.path}{'' if folder.is_available else ' (not available now)'}" for folder in setup.layout.linked]
    return StepState(bool(names), ", ".join(names) or "No folder is linked.")


def _unlink_all_but(setup: Setup, kept: list[str]) -> None:
    for folder in _list_linked(setup):
        if folder not in kept:
            setup.workspace.memory.unlink(folder)


async def _run(setup: Setup) -> None:
    linked = _list_linked(setup)
    if linked:
        choices = [Choice(folder, folder) for folder in linked]
        answers = await setup.ask(Question("kept", "Folders to keep linked", "many", choices, linked))
        _unlink_all_but(setup, answers["kept"])

    async def link(answers: Answers) -> None:
        if not answers["folder"]:
            return
        folder = expand_home("~") / expand_home(answers["folder"])
        report = await setup.wait_for("Reading the notes", setup.workspace.memory.link(folder))
        setup.say(str(report))

    hint = "Such as ~/Obsidian/Work. Remit searches and edits the notes there, and makes no copy."
    await setup.ask_and_test([Question("folder", "A folder to link", hint=hint, optional=True)], link)


STEP = SetupStep(
    "notes",
    "Your notes",
    "Link a folder of notes, such as an Obsidian vault.",
    35,
    _read_state,
    _run,
    lambda setup: _unlink_all_but(setup, []),
)

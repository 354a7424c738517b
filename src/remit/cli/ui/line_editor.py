"""The chat's input line: history, several lines, and completion of commands and files."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from remit.core.secrets import Secrets


class _History(FileHistory):
    def __init__(self, file: Path, secrets: Secrets) -> None:
        super().__init__(file)
        self._secrets = secrets

    def store_string(self, string: str) -> None:
        super().store_string(self._secrets.mask(string))


class _Completer(Completer):
    def __init__(self, commands: Callable[[], Mapping[str, str]], folder: Path) -> None:
        self._commands = commands
        self._paths = PathCompleter(get_paths=lambda: [str(folder)], expanduser=True)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if re.fullmatch(r"/[\w:-]*", typed):
            for name, about in self._commands().items():
                if name.startswith(typed[1:]):
                    yield Completion(f"/{name}", -len(typed), display_meta=about)
        elif mention := re.search(r"(?<!\S)@(\S*)$", typed):
            for found in self._paths.get_completions(Document(mention[1]), complete_event):
                path = mention[1] + found.text + "/" * found.display_text.endswith("/")
                if not found.display_text.startswith(".") or mention[1].rpartition("/")[2]:
                    yield Completion(f'"{path}"' if " " in path else path, -len(mention[1]), display=found.display)


def editor(
    history: Path, secrets: Secrets, commands: Callable[[], Mapping[str, str]], folder: Path, prompt: Callable[[], str]
) -> PromptSession[str]:
    keys = KeyBindings()

    @keys.add("enter")
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.char_before_cursor == "\\":
            buffer.delete_before_cursor()
            buffer.newline(copy_margin=False)
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.newline(copy_margin=False)

    return PromptSession(
        lambda: [("bold", prompt())],
        multiline=True,
        prompt_continuation="  ",
        history=_History(history, secrets),
        auto_suggest=AutoSuggestFromHistory(),
        completer=_Completer(commands, folder),
        reserve_space_for_menu=4,
        key_bindings=keys,
    )

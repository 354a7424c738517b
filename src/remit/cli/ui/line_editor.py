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

from remit.core.pasted_keys import mask_pasted_keys
from remit.core.secrets import Secrets


class _History(FileHistory):
    """The input history, with secrets masked before they are written."""

    def __init__(self, file: Path, secrets: Secrets) -> None:
        super().__init__(file)
        self._secrets = secrets

    def store_string(self, string: str) -> None:
        super().store_string(self._secrets.mask(mask_pasted_keys(string)))


class _Completer(Completer):
    def __init__(self, commands: Callable[[], Mapping[str, str]], folder: Path) -> None:
        self._commands = commands
        self._paths = PathCompleter(get_paths=lambda: [str(folder)], expanduser=True)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if re.fullmatch(r"/[\w:-]*", typed):
            for name, help_text in self._commands().items():
                if name.startswith(typed[1:]):
                    yield Completion(f"/{name}", -len(typed), display_meta=help_text)
            return
        mention = re.search(r"(?<!\S)@(\S*)$", typed)
        if mention:
            yield from self._complete_path(mention[1], complete_event)

    def _complete_path(self, start: str, event: CompleteEvent) -> Iterator[Completion]:
        has_begun_a_name = bool(start.rpartition("/")[2])
        for option in self._paths.get_completions(Document(start), event):
            if option.display_text.startswith(".") and not has_begun_a_name:
                continue
            path = start + option.text
            if option.display_text.endswith("/"):
                path += "/"
            yield Completion(f'"{path}"' if " " in path else path, -len(start), display=option.display)


def create_editor(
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

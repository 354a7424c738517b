"""Choose from a list with the arrow keys. Typing narrows the list."""

import sys
import unicodedata
from collections.abc import Collection, Sequence

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent, merge_key_bindings
from prompt_toolkit.layout import BufferControl, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.processors import BeforeInput
from prompt_toolkit.output import create_output

from remit.core.formatting import visible
from remit.core.setup_step import Choice

ROWS = 9
ESCAPE_SECONDS = 0.1  # in which the rest of an arrow key's code may arrive


def _fold(text: str) -> str:
    """Drop case and accents, so that "zürich" finds Zurich."""
    return "".join(part for part in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(part))


def find_matches(choices: Sequence[Choice], typed: str) -> list[Choice]:
    """Return the choices that hold every typed word: first the one with that value, then those that start so."""
    query = _fold(typed).strip()
    matches = [
        choice for choice in choices if all(word in _fold(f"{choice.label} {choice.value}") for word in query.split())
    ]
    if not query:
        return matches
    return sorted(matches, key=lambda choice: (_fold(choice.value) != query, not _fold(choice.label).startswith(query)))


class Picker:
    """The state of one list: what is typed, matched and ticked."""

    def __init__(self, label: str, choices: Sequence[Choice], chosen: Collection[str], *, many: bool) -> None:
        self._label = label
        self._choices = choices
        self._matches = list(choices)
        self._many = many
        self._ticked = set(chosen)
        self._position = 0
        if not many:
            self._position = next((index for index, choice in enumerate(choices) if choice.value in chosen), 0)
        self._search = Buffer(multiline=False, on_text_changed=self._narrow)

    def _narrow(self, search: Buffer) -> None:
        self._matches = find_matches(self._choices, search.text)
        self._position = 0

    def _draw(self) -> StyleAndTextTuples:
        first = max(0, min(self._position - ROWS // 2, len(self._matches) - ROWS))
        lines: StyleAndTextTuples = []
        for index, choice in enumerate(self._matches[first : first + ROWS], first):
            text = visible(choice.label)
            if self._many:
                text = f"[{'x' if choice.value in self._ticked else ' '}] {text}"
            lines.append(("bold fg:ansicyan", f"> {text}\n") if index == self._position else ("", f"  {text}\n"))
        keys = ["Enter chooses", "Esc skips"]
        if self._many:
            keys = ["Space ticks", "Enter saves", "Esc skips"]
        if not self._matches:
            keys = ["Nothing matches", "Backspace widens the list"]
        elif len(self._matches) > ROWS:
            keys.insert(0, f"Type to search {len(self._matches)}")
        return [*lines, ("fg:ansibrightblack", "  " + " · ".join(keys))]

    def _bind_keys(self) -> KeyBindings:
        keys = KeyBindings()

        def move(rows: int) -> None:
            self._position = max(0, min(self._position + rows, len(self._matches) - 1))

        keys.add("up")(lambda event: move(-1))
        keys.add("down")(lambda event: move(1))
        keys.add("pageup")(lambda event: move(-ROWS))
        keys.add("pagedown")(lambda event: move(ROWS))

        @keys.add(" ", filter=self._many)
        def tick(event: KeyPressEvent) -> None:
            if self._matches:
                self._ticked ^= {self._matches[self._position].value}

        @keys.add("enter")
        def accept(event: KeyPressEvent) -> None:
            if self._many:
                event.app.exit(result=[choice for choice in self._choices if choice.value in self._ticked])
            elif self._matches:
                event.app.exit(result=[self._matches[self._position]])

        return keys

    async def run(self, more_keys: KeyBindings) -> list[Choice]:
        """Return what was chosen. `more_keys` are the ways to leave without choosing."""
        prompt = BeforeInput([("bold", f"{visible(self._label)}: ")])
        search = Window(BufferControl(self._search, input_processors=[prompt]), height=1)
        rows = Window(FormattedTextControl(self._draw), dont_extend_height=True, wrap_lines=True)
        application: Application[list[Choice]] = Application(
            Layout(HSplit([search, rows])),
            key_bindings=merge_key_bindings([self._bind_keys(), more_keys]),
            erase_when_done=True,
            output=create_output(sys.stderr),
        )
        application.ttimeoutlen = ESCAPE_SECONDS
        return await application.run_async(handle_sigint=False)

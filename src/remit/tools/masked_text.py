"""Show a file's text with its secrets masked, and put the real values back after an edit."""

import difflib
import re
from pathlib import Path

from remit.core.errors import ToolError
from remit.core.secrets import MASK, Secrets, replace_spans
from remit.store.secrets import secret_files

_AMBIGUOUS_MASK = (
    f"{MASK} stands for a value that you were not shown, and it is not clear which one this line means: {{line}}\n"
    "Keep each line that has one as it is, or change one such line at a time. For a new key, "
    "ask the owner to put it in."
)


class MaskedText:
    """One file's text. `text` is what the model sees."""

    def __init__(self, path: Path, real: str, secrets: Secrets) -> None:
        self._path = path
        self._real = real
        self._secrets = secrets
        spans = secret_files.spans_to_mask(path, real, secrets)
        self.text = replace_spans(real, spans, lambda value: MASK)
        self._hidden = [real[start:end] for start, end in spans]
        # Each line as it is shown, with what each of its masks stands for. A mask in the file itself stands for itself.
        hidden = iter(self._hidden)
        marked = replace_spans(real, spans, lambda value: "\0").split("\n") if spans else []
        self._lines = [line.replace("\0", MASK).strip() for line in marked]
        self._values: list[list[str]] = []
        for line in marked:
            masks = re.findall(rf"\0|{re.escape(MASK)}", line)
            self._values.append([MASK if mask == MASK else next(hidden, mask) for mask in masks])

    def unmask(self, edited: str) -> str:
        """Put the real values back into an edited text. Raises ToolError where that would be a guess, or show one."""
        if not self._hidden:
            adds_mask = MASK in edited and MASK not in self._real
            if adds_mask and (self._real or secret_files.kind_of(self._path)):
                raise ToolError(
                    f"{MASK} stands for a key that you were not shown. Ask the owner to put it in the file."
                )
            result = edited
        else:
            lines = edited.split("\n")
            for number, values in self._place_values([line.strip() for line in lines]).items():
                first, *rest = lines[number].split(MASK)
                lines[number] = first + "".join(value + part for value, part in zip(values, rest, strict=True))
            result = "\n".join(lines)
        old_secrets = {self._real[start:end] for start, end in secret_files.find_secrets(self._path, self._real)}
        spans = secret_files.find_secrets(self._path, result)
        self._refuse_exposure(old_secrets, shown=replace_spans(result, spans, lambda value: MASK))
        self._note_as_models_own({result[start:end] for start, end in spans} - old_secrets)
        return result

    def _place_values(self, lines: list[str]) -> dict[int, list[str]]:
        """Return the real values for each line with masks. Its original is found by its name, or else by its place."""
        placed = {}
        matcher = difflib.SequenceMatcher(None, self._lines, lines, autojunk=False)
        for kind, start, end, new_start, new_end in matcher.get_opcodes():
            replaced = [number for number in range(start, end) if self._values[number]]
            masked = [number for number in range(new_start, new_end) if MASK in lines[number]]
            for number in masked:
                name = _key_name(lines[number])
                named = [old for old, line in enumerate(self._lines) if MASK in line and _key_name(line) == name]
                if kind == "equal":
                    origins = [start + number - new_start]
                elif named:
                    origins = [old for old in named if old in replaced] or named
                else:  # it was renamed
                    origins = replaced if len(masked) == 1 else []
                choices = {tuple(self._values[old]) for old in origins}
                if len(choices) != 1 or len(self._values[origins[0]]) != lines[number].count(MASK):
                    raise ToolError(_AMBIGUOUS_MASK.format(line=lines[number][:200]))
                placed[number] = self._values[origins[0]]
        return placed

    def _refuse_exposure(self, old_secrets: set[str], shown: str) -> None:
        """Raise ToolError if a hidden value would end up where it no longer counts as a secret."""
        hidden = old_secrets.intersection(self._hidden)
        was_shown = secret_files.mask_text(self._path, self._real)
        if any(shown.count(value) > was_shown.count(value) for value in hidden):
            raise ToolError(
                "That would put a secret where it no longer counts as one. Keep it under a name like its own."
            )

    def _note_as_models_own(self, added: set[str]) -> None:
        """Record the secrets that the edit adds as the model's own."""
        if self._secrets.made:
            own = (value for value in added if not any(hidden in value for hidden in self._hidden))
            self._secrets.made.add(own, typed=True)


def _key_name(line: str) -> str:
    """Return what comes before a line's first mask, without comment signs, quotes and spaces."""
    return re.sub(r"^\W*(export )?|\W", "", line.partition(MASK)[0])

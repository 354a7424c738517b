"""Read and rewrite `remit.toml`. An error names the file, the line and the nearest valid key."""

import difflib
import re
import tomllib
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from remit.core.errors import UsageError
from remit.core.limits import NESTING, SETTINGS_BYTES
from remit.core.sanitize import TOO_DEEP, LimitError, parse_within_limits
from remit.store.config.interpolation import expand
from remit.store.config.settings import Settings
from remit.store.formats.encoding import Encoding, NotTextError, detect, line_end, read_text
from remit.store.fs import control_files
from remit.store.fs.files import describe_error
from remit.store.fs.layout import STATE, real

Key = Sequence[str | int]
_HINTS = {
    "[\u201c\u201d\u2018\u2019]": 'Use straight quotes (").',
    "[\u00a0\u200b\u202f]": "The line holds a non-breaking or invisible space.",
    "^```": "Remove the Markdown fence.",
}
_LONG_KEY = re.compile(
    rf"""(?m)(?:^|[{{,])[ \t\[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{NESTING}}}"""
)
# Added to the first lines of a file to make them valid TOML, so that each item of a long list gets its own line number.
_CLOSERS = ("", "\n]", '\n"""', "\n'''")
_LOOK_AHEAD_LINES = 30
# The same values give the same object, by which the service knows that nothing changed.
_cache: dict[str, Settings] = {}


def load(path: Path) -> Settings:
    """Return the settings in this file, or the defaults if it does not exist. Raises UsageError."""
    return _validate(_read_text(path), path)


def _read_text(path: Path) -> str:
    try:
        return read_text(path, SETTINGS_BYTES, at_every_start=True)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise UsageError(f"Cannot read {describe_error(error)}.") from error
    except NotTextError as error:
        raise UsageError(str(error)) from error


def from_toml(text: str) -> dict[str, Any]:
    """Parse TOML from a source that may be hostile. Raises LimitError or TOMLDecodeError."""
    if _LONG_KEY.search(text):  # time and memory grow as the square of the number of parts in a key
        raise LimitError(TOO_DEEP)
    return dict(parse_within_limits(tomllib.loads, text))


def _validate(text: str, path: Path) -> Settings:
    """Return the settings in this text. Raises UsageError, which names the line."""
    try:
        values = expand(from_toml(text))
        key = repr(values)
        if key not in _cache:
            if len(_cache) > 16:
                _cache.clear()
            _cache[key] = Settings.model_validate(values)
        return _cache[key]
    except tomllib.TOMLDecodeError as error:
        raise UsageError(_explain_syntax_error(error, text, path)) from error
    except LimitError as error:
        raise UsageError(f"{path} {error}.") from error
    except ValidationError as error:
        # A misspelt key also makes the right one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise UsageError(f"{path}:{_line_of(text, first['loc'])}: {_explain(first)}") from error


def _explain_syntax_error(error: tomllib.TOMLDecodeError, text: str, path: Path) -> str:
    problem = str(error)
    line = len(text.rstrip().split("\n"))
    place = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)", problem)
    if place:
        problem = problem.replace(place[0], "")
        if place[1]:
            line = int(place[1])
    written = text.split("\n")[line - 1]
    hint = next((f" {advice}" for pattern, advice in _HINTS.items() if re.search(pattern, written)), "")
    return f"{path}:{line}: this is not valid TOML: {problem}.{hint}"


def place_of(path: Path, key: Key) -> str:
    """Return `file:line` for a key, to begin a message with."""
    return f"{path}:{_line_of(_read_text(path), key)}"


def _line_of(text: str, key: Key) -> int:
    """Return the line that sets the key, or else the one that sets its deepest parent.

    The parser keeps no positions, so this looks for the shortest start of the file that holds as much of the key as
    the whole file does.
    """
    lines = text.split("\n")

    def parse_start(count: int) -> tuple[int, int]:
        """Return how many parts of the key the first lines hold, and how many lines it took to get valid TOML."""
        for end in range(count, min(count + _LOOK_AHEAD_LINES, len(lines)) + 1):
            for closer in _CLOSERS:
                with suppress(tomllib.TOMLDecodeError):
                    return _depth(tomllib.loads("\n".join(lines[:end]) + closer), key), end
        return 0, count

    full_depth, _ = parse_start(len(lines))
    first = bisect_left(range(len(lines)), full_depth, lo=1, key=lambda count: parse_start(count)[0])
    return parse_start(first)[1]


def _depth(value: Any, key: Key) -> int:
    """Return how many leading parts of the key exist in the value."""
    for depth, part in enumerate(key):
        try:
            value = value[part]
        except (KeyError, IndexError, TypeError):
            return depth
    return len(key)


def _valid_keys(annotation: Any, prefix: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield every valid key, without the names that the owner chooses (a model's, a provider's)."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield (*prefix, name)
            yield from _valid_keys(field.annotation, (*prefix, name))
    for argument in get_args(annotation):
        yield from _valid_keys(argument, prefix)


def _explain(error: ErrorDetails) -> str:
    names = [part for part in error["loc"] if isinstance(part, str)]
    if error["type"] == "missing":
        return f'{".".join(names[:-1])} needs the key "{names[-1]}".'
    if error["type"] != "extra_forbidden":
        problem = "should be a table" if error["type"] in ("model_type", "dict_type") else error["msg"]
        problem = problem.removeprefix("Value error, ").replace("Input should", "should").replace("tuple", "list")
        return f"{'.'.join(names)}: {problem}."
    return _explain_unknown_key(names)


def _explain_unknown_key(names: list[str]) -> str:
    """Say which table the key belongs in, or which valid key is nearest."""
    wrong = names[-1]
    keys = list(_valid_keys(Settings))
    table = max((key[:-1] for key in keys if set(key[:-1]) <= set(names[:-1])), key=len)
    siblings = [key[-1] for key in keys if key[:-1] == table]
    homes = [key[:-1] for key in keys if key[-1] == wrong]
    # A common word, such as "tokens", is more likely short for a longer key than in the wrong table.
    longer = [f'"{key[-1]}" under [{key[0]}]' for key in keys if len(key) == 2 and key[1].endswith(f"_{wrong}")]
    valid = f"Valid here: {', '.join(siblings)}."
    if homes and not difflib.get_close_matches(wrong, siblings, cutoff=0.85):
        home = f"under [{homes[0][0]}]." if homes[0] else "above the first [table]."
        advice = f"Or did you mean {longer[0]}?" if longer else valid
        return f'"{wrong}" belongs {home} {advice}'
    nearest = difflib.get_close_matches(wrong.lower(), siblings, n=1, cutoff=0)[0]
    return f'unknown key "{wrong}". Did you mean "{nearest}"? {valid}'


def update(path: Path, changes: Mapping[tuple[str, ...], object]) -> None:
    """Set keys in the file as written, so that comments and `${NAME}` references stay. None takes a key out."""
    import tomlkit

    document = _load_editable(path)
    before = tomlkit.dumps(document)
    _apply(document, changes, lambda holds_tables: tomlkit.table(is_super_table=holds_tables))
    _save(path, _restore_comments(before, tomlkit.dumps(document)))


def preview(path: Path, changes: Mapping[tuple[str, ...], object]) -> Settings:
    """Return the settings as `update` would leave them, and write nothing. Raises UsageError."""
    values = expand(load_as_written(path))
    _apply(values, changes, lambda holds_tables: {})
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise UsageError(_explain(error.errors()[0])) from None  # the cause quotes the value, which may be a key


def _apply(document: Any, changes: Mapping[tuple[str, ...], object], make_table: Callable[[bool], Any]) -> None:
    for (*tables, key), value in changes.items():
        table = document
        for index, name in enumerate(tables):
            if value is None:
                table = table.get(name, {})
            else:
                table = table.setdefault(name, make_table(index < len(tables) - 1))
        if value is None:
            table.pop(key, None)
        else:
            table.update({key: value})


def _restore_comments(before: str, after: str) -> str:
    """Put back the lines of comment that went with a table that was taken out."""
    old, new = before.splitlines(), after.splitlines()
    lines = []
    for kind, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if kind in ("delete", "replace"):
            removed = old[old_start:old_end]
            lines += [line for line in removed if line.lstrip().startswith("#") and new.count(line) < old.count(line)]
        lines += new[new_start:new_end]
    return after if lines == new else "\n".join(lines) + "\n"


def remember_rule(path: Path, rule: str, trust: str, **limits: str) -> None:
    """Add the allow rule that the owner chose at a prompt. `limits` are its `reach` and `project`, if it has any."""
    append(path, ("rules", "allow"), {"rule": rule, "trust": trust, **limits, "remembered": True})


def append(path: Path, key: tuple[str, ...], value: object) -> None:
    """Append to a list in a table, whether the file has it as one value, an array or an array of tables."""
    import tomlkit
    from tomlkit.items import AoT, Array

    document = _load_editable(path)
    section, name = key
    table = document.setdefault(section, tomlkit.table())
    if not isinstance(table.get(name), Array | AoT):
        table[name] = [table[name]] if name in table else []
    entries = table[name]
    if isinstance(entries, AoT):
        entries.append(value if isinstance(value, dict) else {"rule": value})  # only a rule can be bare text
    else:
        if isinstance(value, dict):
            inline = tomlkit.inline_table()
            inline.update(value)
            entries.append(inline)
        else:
            entries.append(value)
        entries.multiline(True)
    _save(path, tomlkit.dumps(document))


def load_as_written(path: Path) -> dict[str, Any]:
    """Return the file's values, with `${NAME}` references unfilled. Raises UsageError if they are not valid."""
    text = _read_text(path)
    _validate(text, path)
    return from_toml(text)


def _load_editable(path: Path) -> Any:
    import tomlkit

    text = _read_text(path)
    _validate(text, path)
    return tomlkit.parse(text)


def _save(path: Path, text: str) -> None:
    """Save the text if it is valid, with the file's own encoding and line ends."""
    _validate(text, path)
    old = path.read_bytes() if path.exists() else b""
    encoding = detect(old) or Encoding()
    text = text.replace("\n", line_end(encoding.decode(old)))
    control_files.save(path.parent / STATE, real(path), encoding.encode(text))

"""Read and rewrite `remit.toml`. An error names the file, the line and the nearest valid key."""

import difflib
import re
import tomllib
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from remit.core.errors import UsageError
from remit.core.limits import NESTING, SETTINGS_BYTES
from remit.core.sanitize import TOO_DEEP, LimitError, taken
from remit.store.config.interpolation import expand
from remit.store.config.settings import Settings
from remit.store.formats.encoding import Encoding, NotTextError, detect, line_end, read_text
from remit.store.fs import control_files
from remit.store.fs.files import describe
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
_CLOSERS = ("", "\n]", '\n"""', "\n'''")  # so that the items of a list of several lines get their own
_LOOK_AHEAD = 30  # lines
_read: dict[str, Settings] = {}  # the same values give the same object, by which the service knows that none changed


def load(path: Path) -> Settings:
    return _checked(_text(path), path)


def _text(path: Path) -> str:
    try:
        return read_text(path, SETTINGS_BYTES, at_every_start=True)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise UsageError(f"Cannot read {describe(error)}.") from error
    except NotTextError as error:
        raise UsageError(str(error)) from error


def from_toml(text: str) -> dict[str, Any]:
    """Raises LimitError or TOMLDecodeError."""
    if _LONG_KEY.search(text):  # reading one takes time and memory as the square of its parts
        raise LimitError(TOO_DEEP)
    return dict(taken(tomllib.loads, text))


def _checked(text: str, path: Path) -> Settings:
    try:
        if (key := repr(values := expand(from_toml(text)))) not in _read:
            if len(_read) > 16:
                _read.clear()
            _read[key] = Settings.model_validate(values)
        return _read[key]
    except tomllib.TOMLDecodeError as error:
        place = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)", str(error))
        line = int(place[1]) if place and place[1] else len(text.rstrip().split("\n"))
        problem = str(error).replace(place[0], "") if place else error
        written = text.split("\n")[line - 1]
        hint = next((f" {advice}" for sign, advice in _HINTS.items() if re.search(sign, written)), "")
        raise UsageError(f"{path}:{line}: this is not valid TOML: {problem}.{hint}") from error
    except LimitError as error:
        raise UsageError(f"{path} {error}.") from error
    except ValidationError as error:
        # A misspelt key also makes the right one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise UsageError(f"{path}:{_line_of(text, first['loc'])}: {_explain(first)}") from error


def place_of(path: Path, key: Key) -> str:
    return f"{path}:{_line_of(_text(path), key)}"


def _line_of(text: str, key: Key) -> int:
    """The line that sets the key, or else the deepest of its parents: where the file first comes to hold it."""
    lines = text.split("\n")

    def reached(count: int) -> tuple[int, int]:
        """How much of the key the first lines hold, and how many lines it took to be TOML."""
        for end in range(count, min(count + _LOOK_AHEAD, len(lines)) + 1):
            for closer in _CLOSERS:
                with suppress(tomllib.TOMLDecodeError):
                    return _depth(tomllib.loads("\n".join(lines[:end]) + closer), key), end
        return 0, count

    first = bisect_left(range(len(lines)), reached(len(lines))[0], lo=1, key=lambda count: reached(count)[0])
    return reached(first)[1]


def _depth(value: Any, key: Key) -> int:
    for depth, part in enumerate(key):
        try:
            value = value[part]
        except (KeyError, IndexError, TypeError):
            return depth
    return len(key)


def _keys(annotation: Any, prefix: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Every valid key, without the names that the owner chooses (a model's, a provider's)."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield (*prefix, name)
            yield from _keys(field.annotation, (*prefix, name))
    for argument in get_args(annotation):
        yield from _keys(argument, prefix)


def _explain(error: ErrorDetails) -> str:
    names = [part for part in error["loc"] if isinstance(part, str)]
    if error["type"] == "missing":
        return f'{".".join(names[:-1])} needs the key "{names[-1]}".'
    if error["type"] != "extra_forbidden":
        problem = "should be a table" if error["type"] in ("model_type", "dict_type") else error["msg"]
        problem = problem.removeprefix("Value error, ").replace("Input should", "should").replace("tuple", "list")
        return f"{'.'.join(names)}: {problem}."
    wrong, keys = names[-1], list(_keys(Settings))
    table = max((key[:-1] for key in keys if set(key[:-1]) <= set(names[:-1])), key=len)
    siblings = [key[-1] for key in keys if key[:-1] == table]
    homes = [key[:-1] for key in keys if key[-1] == wrong]
    # A common word, such as "tokens", is more likely short for a longer key than in the wrong table.
    longer = [f'"{key[-1]}" under [{key[0]}]' for key in keys if len(key) == 2 and key[1].endswith(f"_{wrong}")]
    valid = f"Valid here: {', '.join(siblings)}."
    if homes and not difflib.get_close_matches(wrong, siblings, cutoff=0.85):
        home = f"under [{homes[0][0]}]." if homes[0] else "above the first [table]."
        return f'"{wrong}" belongs {home}' + (f" Or did you mean {longer[0]}?" if longer else f" {valid}")
    nearest = difflib.get_close_matches(wrong.lower(), siblings, n=1, cutoff=0)[0]
    return f'unknown key "{wrong}". Did you mean "{nearest}"? {valid}'


def update(path: Path, changes: Mapping[tuple[str, ...], object]) -> None:
    """Set keys in the file as written, so that comments and `${NAME}` references stay. None takes a key out."""
    import tomlkit

    document = _document(path)
    for (*tables, key), value in changes.items():
        table: Any = document
        for index, name in enumerate(tables):
            table = table.setdefault(name, tomlkit.table(is_super_table=index < len(tables) - 1))
        table.pop(key, None) if value is None else table.update({key: value})
    _save(path, tomlkit.dumps(document))


def remember_rule(path: Path, rule: str, trust: str, **limits: str) -> None:
    """Add the allow rule that the owner chose at a prompt. `limits` are its `reach` and `project`, if it has any."""
    append(path, ("rules", "allow"), {"rule": rule, "trust": trust, **limits, "remembered": True})


def append(path: Path, key: tuple[str, ...], value: object) -> None:
    """To a list in a table, however the file has written that."""
    import tomlkit
    from tomlkit.items import AoT, Array

    document, (section, name) = _document(path), key
    table = document.setdefault(section, tomlkit.table())
    if not isinstance(table.get(name), Array | AoT):
        table[name] = [table[name]] if name in table else []
    if isinstance(listed := table[name], AoT):
        listed.append(value if isinstance(value, dict) else {"rule": value})  # only a rule can be bare text
    else:
        (entry := tomlkit.inline_table()).update(value if isinstance(value, dict) else {})
        listed.append(entry if isinstance(value, dict) else value)
        listed.multiline(True)
    _save(path, tomlkit.dumps(document))


def as_written(path: Path) -> dict[str, Any]:
    """With `${NAME}` references unfilled."""
    _checked(text := _text(path), path)
    return from_toml(text)


def _document(path: Path) -> Any:
    import tomlkit

    _checked(text := _text(path), path)
    return tomlkit.parse(text)


def _save(path: Path, text: str) -> None:
    _checked(text, path)
    old = path.read_bytes() if path.exists() else b""
    encoding = detect(old) or Encoding()
    control_files.save(
        path.parent / STATE, real(path), encoding.encode(text.replace("\n", line_end(encoding.decode(old))))
    )

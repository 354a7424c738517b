"""Find text that has the shape of a key. Every mask, stand-in and export asks this one detector.

The shapes are those of detect-secrets, with a few kinds that it lacks.
"""

import importlib
import re
import string
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

Span = tuple[int, int]

# detect-secrets' plugins for keys with a form of their own. Its guesses by entropy would take every hash for a key.
_PLUGINS = """aws azure_storage_key discord github_token gitlab_token jwt mailchimp openai pypi_token sendgrid slack
square_oauth stripe telegram_token twilio"""
_MORE_SHAPES = re.compile(
    r"(?<![A-Za-z0-9])(?:(?:sk-(?:ant|proj|or)-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|AIza"
    r"|whsec_|GOCSPX-|shp(?:at|ss)_|dop_v1_|AGE-SECRET-KEY-)[\w-]{12,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}\b|(?:sk-|hf_|npm_|pypi-|gsk_|xai-)(?P<random>[\w-]{16,}))",
    re.ASCII,
)
_LABELLED = re.compile(
    r"(?:(?:api|access|secret|private|auth)[ _-]?key|secret|(?<!page)(?<!page_)token|passw(?:or)?d)"
    r"[\"'`*]{0,3}[ \t]{0,9}(?:=>|[:=]|is\b)"
    r"[ \t\"'`*]{0,9}(?P<random>[\w+/-]{20,}={0,2})(?![\w(.])|\b(?:bearer|basic) (?P<sent>[\w+/.~-]{20,}={0,2})",
    re.ASCII | re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/\s:@]{0,200}:([^/\s\"'`<>{}]{1,500})@")
_PRIVATE_KEY = re.compile(
    r"(?:-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,9}-----|Private-Lines: \d+)"
    r"(.{0,20000}?)(?=-----END|Private-MAC|\Z)",
    re.DOTALL,
)
_KEY_LINE = re.compile(r"(?:\\n|(?<![A-Za-z0-9+/\\]))([A-Za-z0-9+/]{4,}={0,2})(?=[ \t\r\"']*(?:\n|\\[rn]|$))")
_LINK_SO_FAR = re.compile(r"https?://[^\s\"'<>]*[=/]\Z")
_REST_OF_TOKEN = re.compile(r"[\w-]*", re.ASCII)
_TOKEN_BYTES = bytes(
    b"a"[0] if chr(byte) in f"{string.ascii_letters}{string.digits}_-+/" else 32 for byte in range(256)
)
_SHORTEST_TOKEN = b"a" * 16
_AROUND_TOKEN = 200  # characters in which its label or its other parts may be


def is_distinctive(value: str) -> bool:
    """Whether the value can be masked wherever it occurs. A plain word, a small number or a path cannot."""
    is_plain = value.isdigit() or re.fullmatch(r"[A-Za-z]?[a-z._ -]*|[A-Z_]*", value)
    return not value.startswith(("/", "~", "./")) and len(value) >= (16 if is_plain else 7)


def looks_random(value: str) -> bool:
    """Whether the value looks like `Zk3x9QpL72mA`, and not like a long name such as `npm_package_dependencies`."""
    for stretch in re.findall(r"[A-Za-z0-9]{10,}", value):
        if len(stretch) >= 30 or len(re.findall(r"[A-Za-z]\d|\d[A-Za-z]", stretch)) >= 3:
            return True
        if re.search(r"\d{6}", stretch):
            return True
    return False


def url_passwords(text: str) -> Iterator[Span]:
    """Yield where the passwords in URLs are. Placeholders such as `$PASSWORD` are left out."""
    return (match.span(1) for match in _URL_PASSWORD.finditer(text) if not match[1].startswith(("$", "%", "*", "[")))


def find_keys(text: str, *, labelled: bool = True) -> list[Span]:
    """Return where the keys are, in order. With `labelled`, a random value after a label such as `token:` is one."""
    spans = [span for span in url_passwords(text) if is_distinctive(text[slice(*span)])]
    for key in _PRIVATE_KEY.finditer(text):
        lines = [line.span(1) for line in _KEY_LINE.finditer(text, *key.span(1))]
        if any(end - start >= 16 for start, end in lines):  # else it is code that only names the heading
            spans += lines
    for start, end in _stretches_with_long_tokens(text):
        shaped = ((start + first, start + last) for first, last in _find_in_line(text[start:end], labelled))
        spans += (span for span in shaped if not _signs_a_link(text, span[0]))
    return merge_spans(spans)


def _signs_a_link(text: str, start: int) -> bool:
    """Whether the key at `start` signs a link. Such a link is meant to be followed, and opens nothing else."""
    if not text.startswith(("eyJ", "AKIA", "ASIA"), start):
        return False
    return bool(_LINK_SO_FAR.search(text[max(0, start - 1000) : start]))


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Sort the spans, and join those that overlap."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _stretches_with_long_tokens(text: str) -> list[Span]:
    """Return the surroundings of each word that is as long as a key. This is far faster than a regular expression."""
    letters = text.encode("ascii", "replace").translate(_TOKEN_BYTES) + b" "
    stretches = []
    end = 0
    while (start := letters.find(_SHORTEST_TOKEN, end)) >= 0:
        end = letters.index(b" ", start)
        first = max(text.rfind("\n", max(0, start - _AROUND_TOKEN), start) + 1, start - _AROUND_TOKEN)
        line_end = text.find("\n", end, end + _AROUND_TOKEN)
        stretches.append((first, line_end if line_end >= 0 else end + _AROUND_TOKEN))
    return merge_spans(stretches)


def _find_in_line(line: str, labelled: bool) -> Iterator[Span]:
    for match in _MORE_SHAPES.finditer(line):
        if not match["random"] or looks_random(match["random"]):
            yield match.span()
    if not looks_random(line):
        return
    if labelled:
        for match in _LABELLED.finditer(line):
            group = "random" if match["random"] else "sent"
            if looks_random(match[group]):
                yield match.span(group)
    if not re.search(r"[A-Z]|-us\d", line):  # only hashes and names; this spares loading the library
        return
    for match in _library_shapes().finditer(line):
        rest = _REST_OF_TOKEN.match(line, match.end())
        end = rest.end() if rest else match.end()
        if line[end : end + 1] not in ("+", "/"):  # else it is a stretch of base64
            yield match.start(), end


@cache
def _library_shapes() -> re.Pattern[str]:
    """Load detect-secrets, which takes a fifth of a second. Its shapes count only at the start of a word."""
    from detect_secrets.plugins.base import RegexBasedDetector

    modules = {importlib.import_module(f"detect_secrets.plugins.{name}").__name__ for name in _PLUGINS.split()}
    plugins: list[Any] = [plugin for plugin in RegexBasedDetector.__subclasses__() if plugin.__module__ in modules]
    shapes = (shape for plugin in plugins for shape in plugin.denylist)
    choices = (f"(?{'i' if shape.flags & re.IGNORECASE else ''}:{shape.pattern})" for shape in shapes)
    return re.compile(rf"(?<![A-Za-z0-9+])(?:{'|'.join(choices)})")

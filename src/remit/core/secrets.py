"""Keep keys out of the journal, prompts and child processes."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol

from remit.core.key_shapes import Span, find_keys, is_distinctive, merge_spans, url_passwords

MASK = "[secret]"
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?($|_)|_(PAT|PASS)$", re.I)
_NAMES_A_PLACE = re.compile(r"_(FILE|PATH|DIR|ID|NAME|URL)$|APPLICATION_CREDENTIALS", re.I)
_UNSTORABLE = re.compile("[\ud800-\udfff]")
_FRAGMENT = 16
# The fields of events that can quote a file or an output. The others hold paths, hashes and signatures.
_QUOTING_FIELDS = frozenset(
    {
        "text",
        "whole",
        "intent",
        "preview",
        "shown",
        "detail",
        "note",
        "evidence",
        "claim",
        "reason",
        "why",
        "answer",
        "request",
    }
)
_WORD = r"(?:passw(?:or)?d|passphrase|passcode|\bpass|_pass|pwd|\bpin)"
_KEY = r"(?:(?:api|access|secret|private)[_ -]?keys?|[_-]key|token|secret|credentials?)(?:_[a-z_]{1,20})?"
_BETWEEN = r"""(?: \([^)\n]{1,30}\))?[*`"'\\]{0,3}(?:: str)?(?:[ \t]{0,9}(?:=>|[:=|>])| is\b)[*`]{0,2}\s{0,9}"""
_QUOTED = r"""(?P<quote>\\?["'`])(?:(?!(?P=quote)).){1,500}"""
# A password may hold any character, so it goes to the end of its line.
_LABELLED = [
    re.compile(rf"(?i)(?P<label>{label})(?:{_QUOTED}|{bare})")
    for label, bare in (
        (_WORD + _BETWEEN, r"[^\s|<][^\n|<]*"),
        (_KEY + _BETWEEN.replace(r"| is\b", ""), r"\S{6,}"),
        (r"--(?:password|token|api-key) |\blogin \S+\s+password |\bcurl\b[^\n]{0,200} -u ", r"\S+"),
        (r"""authorization["']?: ?["']?\w+ |\bbearer (?=\S{16})""", r"""[^\s"']+"""),
    )
]


def names_a_secret(name: str) -> bool:
    return bool(re.search(f"(?i)({_WORD}|{_KEY}|authorization)$", name))


def replace_spans(text: str, spans: Iterable[Span], replacement: Callable[[str], str]) -> str:
    """The spans are in order, and do not overlap."""
    parts, position = [], 0
    for start, end in spans:
        parts += [text[position:start], replacement(text[start:end])]
        position = end
    return "".join([*parts, text[position:]])


def mask_keys(text: str) -> str:
    """Mask what has the shape of a key, and any password in a URL."""
    return replace_spans(text, merge_spans([*find_keys(text), *url_passwords(text)]), lambda value: MASK)


def mask_by_shape(text: str) -> str:
    """Those, and what is labelled as a key. It errs both ways, so it is for what is shared, not for what is stored."""
    text = mask_keys(text)
    for pattern in _LABELLED:
        text = pattern.sub(lambda found: f"{found['label']}{found['quote'] or ''}{MASK}", text)
    return text


def secrets_among(values: Mapping[str, str]) -> list[str]:
    """Of variables or headers, those that are named like a key."""
    named = [v for name, v in values.items() if _SECRET_NAME.search(name) and not _NAMES_A_PLACE.search(name)]
    return named + [value.rpartition(" ")[2] for name, value in values.items() if name.lower() == "authorization"]


class MadeKeys(Protocol):
    """The keys that runs made themselves, such as a test's. A model that typed one knows it already."""

    def was_typed(self, value: str) -> bool: ...

    def was_made(self, value: str) -> bool: ...

    def add(self, values: Iterable[str], *, typed: bool) -> None: ...


class Secrets:
    """Masks the keys that it was told of, those that it has met in files, and whatever has a key's shape."""

    def __init__(
        self,
        environment: Mapping[str, str],
        configured: Iterable[str] = (),
        public: str = "",
        made: MadeKeys | None = None,
    ) -> None:
        """What occurs in `public` (the folders' paths, the rules) is no secret, and the run needs it intact."""
        named, given = secrets_among(environment), list(configured)
        everything = "\n".join([*environment.values(), *given])
        passwords = [everything[start:end] for start, end in url_passwords(everything)]
        values = {value.strip() for value in (*named, *passwords, *(each for each in given if "://" not in each))}
        self._values = sorted((v for v in values if is_distinctive(v) and v not in public), key=len, reverse=True)
        self._public, self.made = public, made
        self._met: frozenset[str] = frozenset()

    def note(self, values: Iterable[str]) -> None:
        """From now on, mask these values of secret files wherever they turn up."""
        new = {value for value in set(values) - self._met if is_distinctive(value) and value not in self._public}
        self._met |= {value for value in new if not (self.made and self.made.was_made(value))}

    def note_typed(self, value: Any) -> None:
        """Take the keys in a model's reply for its own inventions, unless they are known to be the owner's."""
        found = {text[start:end] for text in _texts_in(value) for start, end in find_keys(text)}
        invented = [key for key in found if not self.is_known(key)]
        if invented and self.made:
            self.made.add(invented, typed=True)

    def is_known(self, value: str) -> bool:
        return any(known in value for known in (*self._values, *self._met))

    def known_spans(self, text: str) -> list[Span]:
        """Return where the values are that it was told of or has met."""
        values = (value for value in (*self._values, *self._met) if value in text)
        return merge_spans(found.span() for value in values for found in re.finditer(re.escape(value), text))

    def spans(self, text: str, found: Iterable[Span] | None = None) -> list[Span]:
        """Return what to mask. `found` are the secrets of the file that the text is of, if it is one's."""
        shaped = find_keys(text, labelled=False) if found is None else found
        hidden = [span for span in shaped if not (self.made and self.made.was_typed(text[slice(*span)]))]
        if found is None:
            self.note(text[start:end] for start, end in hidden if end - start >= _FRAGMENT)
        return merge_spans([*hidden, *self.known_spans(text)])

    def mask(self, text: str) -> str:
        text = self._mask_configured(text)
        return replace_spans(text, self.spans(text), lambda value: MASK) if len(text) >= 7 else text

    def _mask_configured(self, text: str) -> str:
        """Also replaces lone surrogates, which neither JSON nor a provider accepts."""
        for value in self._values:
            text = text.replace(value, MASK)
            if len(value) > 2 * _FRAGMENT:  # a page or an excerpt can begin or end inside a key
                text = _mask_start(text, value) if value[:_FRAGMENT] in text else text
                text = _mask_start(text[::-1], value[::-1], MASK[::-1])[::-1] if value[-_FRAGMENT:] in text else text
        return text if text.isascii() else _UNSTORABLE.sub("\ufffd", text)

    def mask_all(self, value: Any, field: object = None) -> Any:
        """Mask the fields of an event. A call's arguments are the model's own, and must stay as it gave them."""
        match value:
            case str() if type(value) is str:
                return self.mask(value) if field in _QUOTING_FIELDS else self._mask_configured(value)
            case dict():
                is_given = field == "arguments"
                return {
                    self.mask_all(key): self.mask_all(item, field if is_given else key) for key, item in value.items()
                }
            case list() | tuple():
                return type(value)(self.mask_all(item, field) for item in value)
        return value

    def scrub(self, environment: Mapping[str, str]) -> dict[str, str]:
        """The environment for a child process."""
        return {
            name: value
            for name, value in environment.items()
            if not _SECRET_NAME.search(name) and not any(secret in value for secret in self._values)
        }


def _mask_start(text: str, value: str, mask: str = MASK) -> str:
    first, *rest = text.split(value[:_FRAGMENT])
    shared = [next((n for n, c in enumerate(value[_FRAGMENT:]) if part[n : n + 1] != c), 0) for part in rest]
    return mask.join([first, *(part[length:] for part, length in zip(rest, shared, strict=True))])


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)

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
QUOTING_FIELDS = frozenset(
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
_LABEL_END = r"""(?: \([^)\n]{1,30}\))?[*`"'\\]{0,3}(?:: str)?"""
_SIGN = _LABEL_END + r"[ \t]{0,9}(?:=>|[:=|>])[*`]{0,2}\s{0,9}"
_IS = _LABEL_END + r" is\b:?[*`]{0,2}\s{0,9}"
_QUOTED = r"""(?P<quote>\\?["'`])(?:(?!(?P=quote)).){1,500}"""
# A password may hold any character, so it goes to the end of its line, or in prose to the end of its sentence.
_LABELLED = [
    re.compile(rf"(?i)(?P<label>{label})(?:{_QUOTED}|{bare})")
    for label, bare in (
        (_WORD + _SIGN, r"[^\s|<][^\n|<]*"),
        (_WORD + _IS, r"[^\s|<](?:[^\n|<.]|\.(?=\S))*"),
        (_KEY + _SIGN, r"\S{6,}"),
        (r"--(?:password|token|api-key) |\blogin \S+\s+password |\bcurl\b[^\n]{0,200} -u ", r"\S+"),
        (r"""authorization["']?: ?["']?\w+ |\bbearer (?=\S{16})""", r"""[^\s"']+"""),
    )
]


def names_a_secret(name: str) -> bool:
    """Whether a field with this name is likely to hold a secret."""
    return bool(re.search(f"(?i)({_WORD}|{_KEY}|authorization)$", name))


def replace_spans(text: str, spans: Iterable[Span], replacement: Callable[[str], str]) -> str:
    """Replace each span of the text. The spans must be in order, and must not overlap."""
    parts = []
    position = 0
    for start, end in spans:
        parts += [text[position:start], replacement(text[start:end])]
        position = end
    return "".join([*parts, text[position:]])


def mask_keys(text: str) -> str:
    """Mask what has the shape of a key, and any password in a URL."""
    return replace_spans(text, merge_spans([*find_keys(text), *url_passwords(text)]), lambda value: MASK)


def mask_by_shape(text: str) -> str:
    """Like `mask_keys`, but also mask whatever is labelled as a key or password.

    It makes mistakes both ways, so use it on what is shared, and not on what is stored.
    """
    text = mask_keys(text)
    for pattern in _LABELLED:
        text = pattern.sub(lambda match: f"{match['label']}{match['quote'] or ''}{MASK}", text)
    return text


def secrets_among(values: Mapping[str, str]) -> list[str]:
    """Return the values of the variables or headers that are named like a key."""
    named = [value for name, value in values.items() if _SECRET_NAME.search(name) and not _NAMES_A_PLACE.search(name)]
    credentials = [value.rpartition(" ")[2] for name, value in values.items() if name.lower() == "authorization"]
    return named + credentials


class MadeKeys(Protocol):
    """The keys that runs made themselves, such as a test's. A model that typed one knows it already."""

    def was_typed(self, value: str) -> bool: ...

    def was_made(self, value: str) -> bool: ...

    def add(self, values: Iterable[str], *, typed: bool) -> None: ...


class Secrets:
    """Masks the configured keys, the keys that it has seen in files, and whatever has the shape of a key."""

    def __init__(
        self,
        environment: Mapping[str, str],
        configured: Iterable[str] = (),
        public: str = "",
        made: MadeKeys | None = None,
    ) -> None:
        """What occurs in `public` (the folders' paths, the rules) is no secret, and the run needs it intact."""
        configured = list(configured)
        everything = "\n".join([*environment.values(), *configured])
        passwords = [everything[start:end] for start, end in url_passwords(everything)]
        keys = [value for value in configured if "://" not in value]
        values = {value.strip() for value in (*secrets_among(environment), *passwords, *keys)}
        maskable = [value for value in values if is_distinctive(value) and value not in public]
        self._values = sorted(maskable, key=len, reverse=True)
        self._public = public
        self.made = made
        self._seen: frozenset[str] = frozenset()

    def note(self, values: Iterable[str]) -> None:
        """From now on, mask these values of secret files wherever they turn up."""
        new = {value for value in set(values) - self._seen if is_distinctive(value) and value not in self._public}
        self._seen |= {value for value in new if not (self.made and self.made.was_made(value))}

    def note_typed(self, value: Any) -> None:
        """Treat the keys in a model's reply as its own inventions, unless they are known to be the owner's."""
        keys = {text[start:end] for text in _texts_in(value) for start, end in find_keys(text)}
        invented = [key for key in keys if not self.is_known(key)]
        if invented and self.made:
            self.made.add(invented, typed=True)

    def is_known(self, value: str) -> bool:
        """Whether the value contains a configured key, or one that was seen in a file."""
        return any(known in value for known in (*self._values, *self._seen))

    def known_spans(self, text: str) -> list[Span]:
        """Return where the configured keys are, and those that were seen in files."""
        values = (value for value in (*self._values, *self._seen) if value in text)
        return merge_spans(match.span() for value in values for match in re.finditer(re.escape(value), text))

    def spans(self, text: str, found: Iterable[Span] | None = None) -> list[Span]:
        """Return the spans to mask. If the text is a secret file's, pass that file's secrets as `found`."""
        shaped = find_keys(text, labelled=False) if found is None else found
        hidden = [span for span in shaped if not (self.made and self.made.was_typed(text[slice(*span)]))]
        if found is None:
            self.note(text[start:end] for start, end in hidden if end - start >= _FRAGMENT)
        return merge_spans([*hidden, *self.known_spans(text)])

    def mask(self, text: str) -> str:
        """Return the text with every secret masked."""
        text = self._mask_configured(text)
        return replace_spans(text, self.spans(text), lambda value: MASK) if len(text) >= 7 else text

    def _mask_configured(self, text: str) -> str:
        """Mask the configured keys. Also replace lone surrogates, which neither JSON nor a provider accepts."""
        for value in self._values:
            text = text.replace(value, MASK)
            if len(value) > 2 * _FRAGMENT:  # a page or an excerpt can begin or end inside a key
                if value[:_FRAGMENT] in text:
                    text = _mask_start(text, value)
                if value[-_FRAGMENT:] in text:
                    text = _mask_start(text[::-1], value[::-1], MASK[::-1])[::-1]
        return text if text.isascii() else _UNSTORABLE.sub("\ufffd", text)

    def mask_all(self, value: Any, field: object = None) -> Any:
        """Mask the fields of an event. A call's arguments are the model's own, and must stay as it gave them."""
        match value:
            case str() if type(value) is str:
                return self.mask(value) if field in QUOTING_FIELDS else self._mask_configured(value)
            case dict():
                in_arguments = field == "arguments"
                return {
                    self.mask_all(key): self.mask_all(item, field if in_arguments else key)
                    for key, item in value.items()
                }
            case list() | tuple():
                return type(value)(self.mask_all(item, field) for item in value)
        return value

    def scrub(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return the environment for a child process: without the variables that hold secrets."""
        return {
            name: value
            for name, value in environment.items()
            if not _SECRET_NAME.search(name) and not any(secret in value for secret in self._values)
        }


def _mask_start(text: str, value: str, mask: str = MASK) -> str:
    """Mask each place where the text has the beginning of the value, for as far as the two agree."""
    first, *rest = text.split(value[:_FRAGMENT])
    pieces = [first]
    for after in rest:
        mismatches = (index for index, letter in enumerate(value[_FRAGMENT:]) if after[index : index + 1] != letter)
        pieces.append(after[next(mismatches, 0) :])
    return mask.join(pieces)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)

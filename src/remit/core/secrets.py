"""Keep keys out of the journal, prompts and child processes."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

MASK = "[secret]"
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?($|_)|_(PAT|PASS)$", re.I)
_NAMES_A_PLACE = re.compile(r"_(FILE|PATH|DIR|ID|NAME|URL)$|APPLICATION_CREDENTIALS", re.I)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_UNSTORABLE = re.compile("[\ud800-\udfff]")
_FRAGMENT = 16
_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*-----|\Z)"
    r"|\b(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AIza|hf_|npm_|pypi-|whsec_)[\w-]{16,}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|(?<!\d)\d{8,10}:[\w-]{35}(?![\w-])"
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


def mask_keys(text: str) -> str:
    """What has the shape of a known kind of key, and the password in a URL."""
    return _URL_PASSWORD.sub(lambda found: found[0].removesuffix(f"{found[1]}@") + f"{MASK}@", _SHAPES.sub(MASK, text))


def mask_by_shape(text: str) -> str:
    """Those, and what is labelled as a key. It errs both ways, so it is for what is shared, not for what is stored."""
    text = mask_keys(text)
    for pattern in _LABELLED:
        text = pattern.sub(lambda found: f"{found['label']}{found['quote'] or ''}{MASK}", text)
    return text


def _distinctive(value: str) -> bool:
    """Masking a plain word or two, a small number or a path would mangle ordinary text."""
    plain = value.isdigit() or re.fullmatch(r"[A-Za-z]?[a-z._ -]*|[A-Z_]*", value)
    return not value.startswith(("/", "~", "./")) and len(value) >= (16 if plain else 7)


def secrets_among(values: Mapping[str, str]) -> list[str]:
    """Of variables or headers, those that are named like a key."""
    named = [v for name, v in values.items() if _SECRET_NAME.search(name) and not _NAMES_A_PLACE.search(name)]
    return named + [value.rpartition(" ")[2] for name, value in values.items() if name.lower() == "authorization"]


class Secrets:
    def __init__(self, environment: Mapping[str, str], configured: Iterable[str] = (), public: str = "") -> None:
        """What occurs in `public` (the folders' paths, the rules) is no secret, and the run needs it intact."""
        named, given = secrets_among(environment), list(configured)
        passwords = _URL_PASSWORD.findall("\n".join([*environment.values(), *given]))
        values = {value.strip() for value in (*named, *passwords, *(each for each in given if "://" not in each))}
        self._values = sorted((v for v in values if _distinctive(v) and v not in public), key=len, reverse=True)

    def mask(self, text: str) -> str:
        """Also replaces lone surrogates, which neither JSON nor a provider accepts."""
        for value in self._values:
            text = text.replace(value, MASK)
            if len(value) > 2 * _FRAGMENT:  # a page or an excerpt can begin or end inside a key
                text = _mask_start(text, value) if value[:_FRAGMENT] in text else text
                text = _mask_start(text[::-1], value[::-1], MASK[::-1])[::-1] if value[-_FRAGMENT:] in text else text
        return text if text.isascii() else _UNSTORABLE.sub("\ufffd", text)

    def mask_all(self, value: Any) -> Any:
        match value:
            case str() if type(value) is str:
                return self.mask(value)
            case dict():
                return {self.mask_all(key): self.mask_all(item) for key, item in value.items()}
            case list() | tuple():
                return type(value)(self.mask_all(item) for item in value)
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

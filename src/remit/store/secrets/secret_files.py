"""Which files hold secrets, and where in them the secret values are."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Literal

from remit.core.key_shapes import Span, find_keys, is_distinctive, looks_random, merge_spans, url_passwords
from remit.core.secrets import MASK, Secrets, names_a_secret, replace_spans
from remit.store.formats.encoding import detect
from remit.store.fs import safe_open

# Which values of a file are secret: in "secrets" all but the plainly harmless, in "settings" those that are named like
# a key, and in "whole" every line.
SecretFileKind = Literal["secrets", "settings", "whole"]

LARGEST_BYTES = 1_000_000  # a larger file is no secret file, whatever its name
_SAMPLE_BYTES = 8000
_EXAMPLE_ENDINGS = ("example", "sample", "template", "dist", "tpl", "schema")
_CODE_ENDINGS = ("py", "js", "mjs", "cjs", "ts", "go", "rb", "rs", "java", "php", "md", "pub")
_NAMES: dict[SecretFileKind, re.Pattern[str]] = {
    "secrets": re.compile(
        r"\.env(rc)?([._ ~-].*)?|.*\.env|\.dev\.vars|\.flaskenv"
        r"|\.?secrets?(\.\w+)?\.(ya?ml|toml|json|ini|txt|env|tfvars)"
        r"|\.secrets?|\.?passwords?\.(txt|csv)"
    ),
    "settings": re.compile(
        r"\.(npmrc|pypirc|yarnrc(\.yml)?|git-credentials|s3cfg|boto|my\.cnf|dockercfg|terraformrc)|[._]netrc|pip\.(conf|ini)"
        r"|\.?credentials(\.(json|toml|ya?ml|ini|db))?|.*\.(tfvars(\.json)?|tfstate(\.backup)?|kubeconfig)|kubeconfig"
        r"|(.*service[_-]?account.*|client_secret.*|.*_credentials|auth|token|local\.settings|settings\.local|\.?mcp)\.json"
        r"|(gradle|local|key(store)?)\.properties|rclone\.conf|remit\.toml|wp-config\.php"
        r"|\.docker/config\.json|\.kube/config|\.aws/config|\.git/config|\.m2/settings\.xml|gh/hosts\.yml"
    ),
    "whole": re.compile(
        r"(master|secrets?)\.key|\.(pgpass|htpasswd|vault[_-]pass|vault-token)|.*\.(p12|pfx|jks|keystore)"
    ),
}
_OFTEN_SECRET = re.compile(
    r"(?i).*\.(pem|key)|id_(rsa|ed25519|ecdsa)|(.*[._-])?(credentials?|secrets?|tokens?|cookies)\.(json|ya?ml|txt|toml)"
)
_ASSIGNMENT = re.compile(
    r"""(?P<name>[\w.-]{1,100})["']?(?:[ \t]*(?:=>?|:(?!//))|(?<=["']),|(?<=password)[ \t])[ \t]*"""
    r"""(?:"(?P<double>(?:[^"\\]|\\.){0,20000})"|'(?P<single>[^']{0,20000})'"""
    r"""|[|>][+-]?\r?\n(?P<block>(?P<indent>[ \t]+)\S.*(?:\n(?P=indent).*)*)"""
    r"""|(?P<bare>(?:(?<=":)|(?<=":[ ]))(?:true|false|null|-?[\d.]+)(?=[,}])"""  # JSON goes on in the same line
    r"""|[^\s\[{].*?(?=[ \t]+\#|[ \t]*\r?$)))""",
    re.MULTILINE,
)
_XML_PASSWORD = re.compile(r"<(?:password|passphrase)>([^<$][^<]*)<")
_NOT_A_VALUE = re.compile(
    r"|true|false|yes|no|on|off|null|none|nil|\$\{?\w+(:?-\w*)?\}?|\$\{keyring:\w+\}|\$\(.*\)", re.I
)
_NAMES_A_SETTING = re.compile(
    r"(?i)(^|[_.-])(env|level|hosts?|port|region|zone|tz|timezone|lang|locale|mode|driver|connection|module|path|dir|file"
    r"|name|model|version|origins?|domain|debug|format|backend|provider|engine|ttl|timeout|expires?(_in)?|type|options)$"
)
_CREDENTIAL_NAME = re.compile(r"(?i)_?auth|client-key-data|secret_?key_?base|.*(salt|_pw)|.*connection_?string")


def kind_of(path: PurePath) -> SecretFileKind | None:
    """Return what kind of secret file this is by its name, if it is one."""
    name = path.name.casefold()
    parts = re.split(r"[._-]", name)
    if not set(parts).isdisjoint(_EXAMPLE_ENDINGS) or (parts[-1] in _CODE_ENDINGS and name != "wp-config.php"):
        return None
    spellings = (name, f"{path.parent.name.casefold()}/{name}")
    return next((kind for kind, names in _NAMES.items() if any(map(names.fullmatch, spellings))), None)


def may_hold_secrets(path: PurePath) -> bool:
    """Whether a file is left out, by its name alone, when skills are copied to or from another place."""
    return bool(kind_of(path) or _OFTEN_SECRET.fullmatch(path.name))


def is_secret_file(path: PurePath, content: bytes) -> bool:
    """Whether it is named like a file of keys, and does hold one."""
    return may_hold_secrets(path) and bool(values_in(path, content))


def find_secrets(path: PurePath, text: str, *, certain: bool = False) -> list[Span]:
    """Return where a file's secrets are: what is shaped like a key, and in a secret file its values.

    The `certain` ones are named like a key or look random. Only those are masked outside the file too.
    """
    spans = find_keys(text)
    kind = kind_of(path) if len(text) <= LARGEST_BYTES else None
    if kind == "whole":
        spans += _line_spans(text, 0, len(text))
    elif kind:
        examples = _example_lines(path)
        spans += (span for span in _find_secret_values(text, kind, certain) if _line_at(text, span[0]) not in examples)
        if path.name.casefold().lstrip(".").startswith("password"):  # a list, in no set form
            spans += (word.span() for word in re.finditer(r"[^\s,;:=\"]+", text) if is_distinctive(word[0]))
    return [span for span in merge_spans(spans) if text[slice(*span)] != MASK]


def _find_secret_values(text: str, kind: SecretFileKind, certain: bool) -> Iterator[Span]:
    yield from url_passwords(text)
    yield from (match.span(1) for match in _XML_PASSWORD.finditer(text))
    for match in _ASSIGNMENT.finditer(text):
        form = next(form for form in ("double", "single", "block", "bare") if match[form] is not None)
        name = match["name"]
        value = match[form]
        start, end = match.span(form)
        if _NOT_A_VALUE.fullmatch(value) or "PRIVATE KEY" in value:
            continue
        if re.match(r"[\w+:]{1,30}://", value):  # the address is needed, and what is random in it is not
            parts = re.finditer(r"(?i)(?<=password=)[^&;\s]+|(?<![\w-])[\w-]{10,}", value)
            yield from (_shift(part.span(), start) for part in parts if _is_secret_in_url(part))
        elif _is_named_secret(name) or (kind == "secrets" and _may_be_secret(name, value, certain)):
            yield from _line_spans(text, start, end)


def _is_named_secret(name: str) -> bool:
    return names_a_secret(name) or bool(_CREDENTIAL_NAME.fullmatch(name))


def _is_secret_in_url(part: re.Match[str]) -> bool:
    return part.string[: part.start()].casefold().endswith("password=") or looks_random(part[0])


def _may_be_secret(name: str, value: str, certain: bool) -> bool:
    """Whether a value with an ordinary name may be secret. Ports and log levels are not: a project needs them."""
    if re.fullmatch(r"-?\d{1,5}(\.\d+)*[a-zA-Z]{0,2}", value):
        return False
    if certain or _NAMES_A_SETTING.search(name):
        return looks_random(value)
    return not re.fullmatch(r"[a-z]{1,8}|localhost", value)


def _shift(span: Span, by: int) -> Span:
    return span[0] + by, span[1] + by


def _line_spans(text: str, start: int, end: int) -> Iterator[Span]:
    """Yield each line of a value apart, so that masking it changes no line's number."""
    return (_shift(line.span(), start) for line in re.finditer(r"\S(?:[^\r\n]*\S)?", text[start:end]))


def _line_at(text: str, position: int) -> str:
    return text[text.rfind("\n", 0, position) + 1 :].partition("\n")[0].strip()


def _example_lines(path: PurePath) -> set[str]:
    """Return the lines of the examples beside a `.env` file. What was copied from them unchanged is no secret."""
    lines: set[str] = set()
    if not (path.name.startswith(".env") and path.is_absolute()):
        return lines
    for ending in _EXAMPLE_ENDINGS:
        with suppress(OSError):
            example = decode(safe_open.read(Path(path.with_name(f".env.{ending}"))))
            lines.update(line.strip() for line in example.split("\n"))
    return lines


def spans_to_mask(path: PurePath, text: str, secrets: Secrets | None) -> list[Span]:
    """Return what a model is not shown of a file. A run's `secrets` add what it knows, and learn the file's."""
    spans = find_secrets(path, text)
    if not secrets:
        return spans
    if spans:
        secrets.note(text[start:end] for start, end in find_secrets(path, text, certain=True))
    return secrets.spans(text, spans)


def mask_text(path: PurePath, text: str, secrets: Secrets | None = None) -> str:
    """Return a file's text with its secrets masked."""
    return replace_spans(text, spans_to_mask(path, text, secrets), lambda value: MASK)


def _codec(content: bytes) -> tuple[str, str]:
    """Return a codec and an error handler that give back every byte. PowerShell writes UTF-16.

    Secrets are found by their ASCII, so only text with wider characters, which has zero bytes, needs its encoding.
    """
    encoding = detect(content[:_SAMPLE_BYTES]) if b"\0" in content[:_SAMPLE_BYTES] else None
    if encoding and encoding.mark and encoding.errors == "surrogatepass":
        with suppress(UnicodeError):  # it is cut short
            content.decode(encoding.name, encoding.errors)
            return encoding.name, encoding.errors
    return "utf-8", "surrogateescape"


def decode(content: bytes) -> str:
    """Return a file's bytes as the text in which its secrets are looked for."""
    return content.decode(*_codec(content))


def values_in(path: PurePath, content: bytes, *, certain: bool = False) -> list[str]:
    """List the secret values in a file's bytes. A binary file has none, unless its name says so."""
    codec, errors = _codec(content)
    is_binary = codec == "utf-8" and b"\0" in content[:_SAMPLE_BYTES]
    if is_binary and not kind_of(path):
        return []
    text = content.decode(codec, errors)
    return [text[start:end] for start, end in find_secrets(path, text, certain=certain)]


def replace_values(path: PurePath, content: bytes, replacement: Callable[[str], str]) -> bytes:
    """Return the file's bytes with each secret value replaced, and all else as it was."""
    text = decode(content)
    return replace_spans(text, find_secrets(path, text), replacement).encode(*_codec(content))


def mask_values(path: PurePath, content: bytes, only: Collection[str] | None = None) -> bytes:
    """Return the file's bytes with its secret values masked, or `only` some of them."""
    return replace_values(path, content, lambda value: MASK if only is None or value in only else value)


def mask_with_known(path: PurePath, content: bytes, known: Secrets) -> bytes:
    """Return the file's bytes with its secret values masked, and those that are `known` from elsewhere."""
    text = decode(content)
    spans = merge_spans([*find_secrets(path, text), *known.known_spans(text)])
    return replace_spans(text, spans, lambda value: MASK).encode(*_codec(content)) if spans else content


def replace_all(content: bytes, replacements: dict[str, str]) -> bytes:
    """Return the file's bytes with these texts replaced, wherever they are."""
    text = decode(content)
    for old in sorted(replacements, key=len, reverse=True):
        text = text.replace(old, replacements[old])
    return text.encode(*_codec(content))


def values_at_top(folders: Iterable[Path]) -> Iterator[str]:
    """Yield the values of the secret files that lie directly in these folders."""
    for folder in folders:
        with suppress(OSError):
            for path in [path for path in folder.glob(".*") if kind_of(path) and path.is_file()]:
                with suppress(OSError):
                    if path.stat().st_size <= LARGEST_BYTES:
                        yield from values_in(path, path.read_bytes(), certain=True)

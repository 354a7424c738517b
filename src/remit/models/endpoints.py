"""Work out what a model's name refers to."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from remit.core.errors import UsageError
from remit.store.config.environment import environ
from remit.store.config.interpolation import unset
from remit.store.config.settings import Provider, Settings
from remit.store.fs.files import at_home

EMBEDDED = "embedded"
COMPATIBLE = "compatible"
SCRIPTED = "scripted"


@dataclass(frozen=True)
class Hosted:
    variables: tuple[str, ...]
    small: str
    default: str
    large: str


# In the order in which they are tried when no model is named.
HOSTED = {
    "anthropic": Hosted(("ANTHROPIC_API_KEY",), "claude-haiku-5-5", "claude-sonnet-5-5", "claude-opus-5-5"),
    "openai": Hosted(("OPENAI_API_KEY",), "gpt-6-luna", "gpt-6.2-sol", "gpt-6.3-astra"),
    "google": Hosted(
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"), "gemini-3.5-flash-lite", "gemini-3.8-flash", "gemini-3.1-pro-preview"
    ),
    "openrouter": Hosted(
        ("OPENROUTER_API_KEY",),
        "anthropic/claude-haiku-5.5",
        "anthropic/claude-sonnet-5.5",
        "anthropic/claude-opus-5.5",
    ),
}
_FAMILIES = {r"claude-": "anthropic", r"gpt-|o\d": "openai", r"gemini-": "google"}


@dataclass(frozen=True)
class Endpoint:
    name: str  # as the owner would write it
    kind: str  # a key of HOSTED, "ollama", COMPATIBLE, EMBEDDED or SCRIPTED
    model: str
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    key_source: str = "its key"


def key_of(provider: str, settings: Settings) -> tuple[str | None, str]:
    """The provider's key, and where it comes from."""
    if configured := settings.providers.get(provider, Provider()).api_key:
        return configured, f"api_key under [providers.{provider}]"
    variables = HOSTED[provider].variables if provider in HOSTED else ()
    name = next((each for each in variables if environ().get(each)), variables[0] if variables else None)
    return (environ().get(name), name) if name else (None, f"api_key under [providers.{provider}]")


def resolve(name: str, settings: Settings) -> Endpoint:
    if variable := unset(name):
        raise UsageError(f"The model's name needs ${{{variable}}}, which is not set.")
    if base_url := environ().get("REMIT_BASE_URL"):
        key = _checked_key(environ().get("REMIT_API_KEY"), "REMIT_API_KEY")
        return Endpoint(name, COMPATIBLE, name, _checked_url(base_url, "REMIT_BASE_URL"), key, "REMIT_API_KEY")
    provider, _, model = name.partition(":")
    if provider in (EMBEDDED, SCRIPTED):
        return Endpoint(name, provider, model)
    if name.lower().endswith(".gguf"):
        if not at_home(name).is_file():
            raise UsageError(f"The model file {name} does not exist.")
        return Endpoint(name, EMBEDDED, name)
    if not model and (family := next((kind for start, kind in _FAMILIES.items() if re.match(start, name)), None)):
        provider, model = family, name
    provider = "google" if provider == "gemini" else provider
    known = dict.fromkeys([*HOSTED, "ollama", *settings.providers])
    if provider in HOSTED and not model:
        model = HOSTED[provider].default
    if provider not in known or not model:
        raise UsageError(
            f'Unknown model "{name}". Write PROVIDER:NAME with one of {", ".join(known)}; or "embedded"; '
            "or set REMIT_BASE_URL to use any OpenAI-compatible server."
        )
    return _served(name, provider, model, settings)


def _served(name: str, provider: str, model: str, settings: Settings) -> Endpoint:
    url, (key, source) = settings.providers.get(provider, Provider()).base_url, key_of(provider, settings)
    if provider == "ollama":
        url = url or environ().get("OLLAMA_BASE_URL") or "http://localhost:11434/v1"
    kind = provider if provider in HOSTED or provider == "ollama" else COMPATIBLE
    if kind == COMPATIBLE and not url:
        raise UsageError(f"[providers.{provider}] in remit.toml needs a base_url.")
    if kind in HOSTED and not key:
        raise UsageError(f"{name} needs a key. Set {source}.")
    url = url and _checked_url(url, f"The base_url of {provider}")
    return Endpoint(name, kind, model, url, _checked_key(key, source), source)


def _checked_url(url: str, source: str) -> str:
    if variable := unset(url):
        raise UsageError(f"{source} needs ${{{variable}}}, which is not set.")
    try:
        parts = urlsplit(url := url.strip())
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(f"{source} is not a URL. Write it like http://localhost:8080/v1.")
    return url.rstrip("/").removesuffix("/chat/completions")


def _checked_key(key: str | None, source: str) -> str | None:
    key = (key or "").strip()
    if variable := unset(key):
        raise UsageError(f"{source} needs ${{{variable}}}, which is not set.")
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{source} holds a character that no key has. Copy it again.")
    return key or None

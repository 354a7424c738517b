"""Work out what a model's name refers to."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from remit.core.errors import NotFoundError, UsageError
from remit.store.config.environment import environ
from remit.store.config.interpolation import first_unset_name
from remit.store.config.settings import Provider, Settings
from remit.store.fs.files import expand_home

EMBEDDED = "embedded"
SERVER_DEFAULT_MODEL = "(the server's model)"
COMPATIBLE = "compatible"
SCRIPTED = "scripted"


@dataclass(frozen=True)
class HostedProvider:
    """A hosted provider: the environment variables that may hold its key, and its model for each tier."""

    variables: tuple[str, ...]
    small: str
    default: str
    large: str


# In the order in which they are tried when no model is named.
HOSTED = {
    "anthropic": HostedProvider(("ANTHROPIC_API_KEY",), "claude-haiku-5-5", "claude-sonnet-5-5", "claude-opus-5-5"),
    "openai": HostedProvider(("OPENAI_API_KEY",), "gpt-6-luna", "gpt-6.2-sol", "gpt-6.3-astra"),
    "google": HostedProvider(
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"), "gemini-3.5-flash-lite", "gemini-3.8-flash", "gemini-3.1-pro-preview"
    ),
    "openrouter": HostedProvider(
        ("OPENROUTER_API_KEY",),
        "anthropic/claude-haiku-5.5",
        "anthropic/claude-sonnet-5.5",
        "anthropic/claude-opus-5.5",
    ),
}
_FAMILIES = {r"claude-": "anthropic", r"gpt-|o\d": "openai", r"gemini-": "google"}


@dataclass(frozen=True)
class Endpoint:
    """Where a model is served, and the key to use there."""

    name: str  # as the owner would write it
    kind: str  # a key of HOSTED, "ollama", COMPATIBLE, EMBEDDED or SCRIPTED
    model: str
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    key_source: str = "its key"


def find_api_key(provider: str, settings: Settings) -> tuple[str | None, str]:
    """Return the provider's key, and the name of the setting or variable that it comes from."""
    setting = f"api_key under [providers.{provider}]"
    configured = settings.providers.get(provider, Provider()).api_key
    if configured:
        return configured, setting
    if provider not in HOSTED:
        return None, setting
    variables = HOSTED[provider].variables
    name = next((variable for variable in variables if environ().get(variable)), variables[0])
    return environ().get(name), name


def resolve(name: str, settings: Settings) -> Endpoint:
    """Return the endpoint for a model's name. Raise UsageError if the name or its settings are wrong."""
    _require_variables_set(name, "The model's name")
    base_url = environ().get("REMIT_BASE_URL")
    if base_url:
        key = _validate_key(environ().get("REMIT_API_KEY"), "REMIT_API_KEY")
        return Endpoint(name, COMPATIBLE, name, _validate_url(base_url, "REMIT_BASE_URL"), key, "REMIT_API_KEY")
    provider, _, model = name.partition(":")
    if provider in (EMBEDDED, SCRIPTED):
        return Endpoint(name, provider, model)
    if name.lower().endswith(".gguf"):
        if not expand_home(name).is_file():
            raise UsageError(f"The model file {name} does not exist.")
        return Endpoint(name, EMBEDDED, name)
    if not model:
        family = next((kind for prefix, kind in _FAMILIES.items() if re.match(prefix, name)), None)
        if family:
            provider, model = family, name
    if provider == "gemini":
        provider = "google"
    known = dict.fromkeys([*HOSTED, "ollama", *settings.providers])
    if provider in HOSTED and not model:
        model = HOSTED[provider].default
    if provider not in known or not model:
        raise NotFoundError(
            f'Unknown model "{name}". `remit setup model` lists them. Or write PROVIDER:NAME with one of '
            f'{", ".join(known)}; or "embedded"; '
            "or set REMIT_BASE_URL to use any OpenAI-compatible server."
        )
    return _resolve_provider(name, provider, model, settings)


def _resolve_provider(name: str, provider: str, model: str, settings: Settings) -> Endpoint:
    url = settings.providers.get(provider, Provider()).base_url
    key, source = find_api_key(provider, settings)
    if provider == "ollama":
        url = url or environ().get("OLLAMA_BASE_URL") or "http://localhost:11434/v1"
    kind = provider if provider in HOSTED or provider == "ollama" else COMPATIBLE
    if kind == COMPATIBLE and not url:
        raise UsageError(f"[providers.{provider}] in remit.toml needs a base_url. `remit setup model` sets it.")
    if kind in HOSTED and not key:
        raise UsageError(f"{name} needs a key. Set {source}, or run `remit setup model`.")
    if url:
        url = _validate_url(url, f"The base_url of {provider}")
    return Endpoint(name, kind, model, url, _validate_key(key, source), source)


def _require_variables_set(value: str, source: str) -> None:
    variable = first_unset_name(value)
    if variable:
        raise UsageError(f"{source} needs ${{{variable}}}, which is not set.")


def _validate_url(url: str, source: str) -> str:
    _require_variables_set(url, source)
    url = url.strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(f"{source} is not a URL. Write it like http://localhost:8080/v1.")
    return url.rstrip("/").removesuffix("/chat/completions")


def _validate_key(key: str | None, source: str) -> str | None:
    key = (key or "").strip()
    _require_variables_set(key, source)
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{source} contains a character that is not valid in a key. Copy the key again.")
    return key or None

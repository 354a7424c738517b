"""The set-up step `model`: choose a provider and one of its models, and test it with a tool call."""

import asyncio
import ipaddress
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from remit.api import doctor
from remit.core.errors import ModelError, RemitError, UsageError
from remit.core.setup_step import (
    Answers,
    Changes,
    Choice,
    Question,
    Secret,
    SettingKey,
    Setup,
    SetupStep,
    StepState,
    describe_key_field,
)
from remit.core.threads import on_loop
from remit.core.updates import Notice, Progress, Update
from remit.models.endpoints import COMPATIBLE, EMBEDDED, HOSTED, Endpoint, find_api_key, resolve
from remit.models.listing import list_models
from remit.models.registry import ModelRegistry, model_names_for
from remit.store.config.environment import environ, lent_environment
from remit.store.config.settings import Provider, Settings

OTHER_SERVER = "server"
DETECT_SECONDS = 1.5
_OVERRIDES = ("REMIT_BASE_URL", "REMIT_MODEL")
_HOSTED = {  # the label, and where to get a key
    "anthropic": ("Anthropic (Claude)", "https://console.anthropic.com/settings/keys"),
    "openai": ("OpenAI (ChatGPT, GPT)", "https://platform.openai.com/api-keys"),
    "google": ("Google (Gemini)", "https://aistudio.google.com/apikey"),
    "openrouter": ("OpenRouter (many makers' models)", "https://openrouter.ai/keys"),
}


@dataclass(frozen=True)
class _LocalServer:
    label: str
    variable: str
    url: str


_LOCAL = {
    "ollama": _LocalServer("Ollama", "OLLAMA_BASE_URL", "http://localhost:11434/v1"),
    "lmstudio": _LocalServer("LM Studio", "LMSTUDIO_BASE_URL", "http://localhost:1234/v1"),
}


def _read_state(setup: Setup) -> StepState:
    settings = setup.settings
    names = model_names_for(None, settings)
    is_chosen = bool(settings.model or settings.tiers.default)
    if names == (EMBEDDED,) and not (is_chosen or environ().get("REMIT_MODEL")):
        return StepState(False, "Not set. Remit would download a small model (2.5 GB), and run it on this machine.")
    try:
        resolve(names[0], settings)
    except UsageError as error:
        return StepState(False, str(error))
    is_from_environment = not is_chosen or any(map(environ().get, _OVERRIDES))
    return StepState(True, ", then ".join(names) + (", from the environment" if is_from_environment else ""))


def _address_of(provider: str, settings: Settings) -> str:
    saved = settings.providers.get(provider, Provider()).base_url
    if saved or provider not in _LOCAL:
        return saved or ""
    return environ().get(_LOCAL[provider].variable) or _LOCAL[provider].url


async def _detect(provider: str, settings: Settings) -> list[str] | None:
    """Return the models of a local server, or None if it is not running."""
    with suppress(ModelError):
        endpoint = Endpoint(provider, COMPATIBLE, "", _address_of(provider, settings).rstrip("/"))
        return await list_models(endpoint, DETECT_SECONDS)
    return None


async def _choose_provider(setup: Setup) -> tuple[str, list[str] | None]:
    """Return the provider, with its models if it was found running on this machine."""
    settings = setup.settings
    found = dict(zip(_LOCAL, await asyncio.gather(*(_detect(name, settings) for name in _LOCAL)), strict=True))
    ready, others = [], []
    for name, (label, _) in _HOSTED.items():
        if find_api_key(name, settings)[0]:
            ready.append(Choice(name, f"{label}: you have a key"))
        else:
            others.append(Choice(name, label))
    for name, server in _LOCAL.items():
        if found[name] is None:
            others.append(Choice(name, server.label))
        else:
            ready.append(Choice(name, f"{server.label}: found running"))
    ready += [Choice(name, name) for name in settings.providers if name not in (*HOSTED, *_LOCAL, OTHER_SERVER)]
    others.append(Choice(OTHER_SERVER, "Another OpenAI-compatible server"))
    others.append(Choice(EMBEDDED, "No account: a small model on this machine (downloads 2.5 GB)"))
    choices = ready + others
    current = settings.model[0].partition(":")[0] if settings.model else ""
    is_offered = any(choice.value == current for choice in choices)
    provider = await setup.choose("Provider", choices, current if is_offered else "")
    return provider, found.get(provider)


async def _list_with(setup: Setup, provider: str, changes: Changes) -> list[str] | None:
    endpoint = resolve(f"{provider}:any", setup.preview(changes))
    return await setup.wait_for("Asking for its models", list_models(endpoint))


async def _connect_hosted(setup: Setup, provider: str) -> tuple[Changes, list[str] | None]:
    key, source = find_api_key(provider, setup.settings)
    is_from_environment = bool(key) and source in HOSTED[provider].variables
    hint = describe_key_field(bool(key), f"Make one at {_HOSTED[provider][1]}")
    if is_from_environment:
        hint = f"Leave it empty to store the key in {source}, so that the service has it too."

    async def test(answers: Answers) -> tuple[Changes, list[str] | None]:
        typed = answers["key"] or (key if is_from_environment else "")
        changes: Changes = {("providers", provider, "api_key"): Secret(typed or "", ())}
        return changes, await _list_with(setup, provider, changes)

    return await setup.ask_and_test([Question("key", "API key", "secret", hint=hint, optional=bool(key))], test)


def _add_scheme(address: str) -> str:
    """Complete an address that has no scheme: http on this machine or network, else https, which protects the key."""
    if "://" in address:
        return address
    host = re.sub(r":\d+$", "", address.partition("/")[0]).strip("[]").lower()
    try:
        is_local = not ipaddress.ip_address(host).is_global
    except ValueError:
        is_local = "." not in host or host.endswith((".localhost", ".local", ".lan", ".internal", ".home.arpa"))
    return f"http://{address}" if is_local else f"https://{address}"


async def _connect_server(setup: Setup, provider: str) -> tuple[Changes, list[str] | None]:
    url_key = ("providers", provider, "base_url")
    has_key = bool(find_api_key(provider, setup.settings)[0])
    saved = _address_of(provider, setup.settings)
    shown = re.sub(r"(?<=://)[^/]*@", "", saved)  # without its password, if it has one

    async def test(answers: Answers) -> tuple[Changes, list[str] | None]:
        url = _add_scheme(answers["url"]).rstrip("/")
        if not re.match(r"https?://[^/@]+(/|$)", url):
            raise UsageError("Write the address like http://localhost:8080/v1, with no password in it.")
        changes: dict[SettingKey, object] = {
            ("providers", provider, "api_key"): Secret(answers["key"], [url_key], optional=True)
        }
        if url != shown.rstrip("/") or provider not in setup.settings.providers:
            changes[url_key] = url
        models = await _list_with(setup, provider, changes)
        if models is None and url_key in changes and url.count("/") == 2:  # only a host, and most serve under /v1
            longer = changes | {url_key: f"{url}/v1"}
            if listed := await _list_with(setup, provider, longer):
                return longer, listed
        return changes, models

    key_hint = describe_key_field(has_key, "Leave it empty if the server needs none.")
    questions = [
        Question("url", "Address", default=shown, hint="Such as http://localhost:8080/v1"),
        Question("key", "API key", "secret", hint=key_hint, optional=True),
    ]
    return await setup.ask_and_test(questions, test)


def _build_model_question(provider: str, models: list[str] | None, settings: Settings) -> Question:
    current = settings.model[0].removeprefix(f"{provider}:") if settings.model else ""
    hosted = HOSTED.get(provider)
    notes = {hosted.default: "recommended", hosted.small: "cheapest", hosted.large: "most capable"} if hosted else {}
    names = models or list(notes)
    if not names:
        return Question("model", "Model", hint="The server lists none. Check its address, or type the model's name.")
    ordered = dict.fromkeys([*(name for name in notes if name in names), *names])
    choices = [Choice(name, f"{name} ({notes[name]})" if name in notes else name) for name in ordered]
    return Question("model", "Model", "one", choices, current if current in names else choices[0].value)


async def _test_model(setup: Setup, name: str, changes: Changes) -> Changes:
    """Have the model call a tool. Return the further settings that it needs for that."""
    settings = setup.preview({**changes, ("limits", "retries"): 0})
    tenths_shown = 0

    def show(update: Update) -> None:
        nonlocal tenths_shown
        if isinstance(update, Notice):
            setup.say(update.text)
        elif isinstance(update, Progress) and update.total and 10 * update.done // update.total > tenths_shown:
            tenths_shown = 10 * update.done // update.total
            setup.say(f"{update.label}: {10 * tenths_shown}%")

    registry = ModelRegistry(setup.layout)
    try:
        if await doctor.calls_tools(registry.model(name, settings), setup.layout, settings, on_loop(show)):
            return {}
        with suppress(ModelError):  # many servers take no schema
            constrained = registry.model(name, settings, tool_calls="schema")
            if await doctor.calls_tools(constrained, setup.layout, settings, on_loop(show)):
                return {("models", name, "tool_calls"): "schema"}
    finally:
        await registry.close()
    raise RemitError(f"{name} answers, but calls no tool, so it could not set a reminder. Choose another model.")


async def _test_and_save(setup: Setup, name: str, changes: Changes) -> None:
    needed = await setup.wait_for(f"Testing {name} with a tool call", _test_model(setup, name, changes))
    setup.say(f"{name} answered, and called a tool.")
    fallbacks = [other for other in setup.settings.model[1:] if other != name]
    chosen: dict[SettingKey, object] = {("model",): [name, *fallbacks] if fallbacks else name}
    if setup.settings.tiers.default:  # it would win over `model`
        chosen["tiers", "default"] = None
    setup.save({**changes, **needed, **chosen})


async def _choose_model(setup: Setup) -> None:
    provider, models = await _choose_provider(setup)
    if provider == EMBEDDED:
        await _test_and_save(setup, EMBEDDED, {})
        return
    changes: Changes
    if provider in HOSTED:
        changes, models = await _connect_hosted(setup, provider)
    elif models is None:
        changes, models = await _connect_server(setup, provider)
    else:
        changes = {("providers", provider, "base_url"): _address_of(provider, setup.settings)}
    if models == [] and provider in _LOCAL:
        raise RemitError(f"{_LOCAL[provider].label} has no model yet. Download one there, and run this step again.")

    async def test(answers: Answers) -> None:
        try:
            await _test_and_save(setup, f"{provider}:{answers['model']}", changes)
        except ModelError as error:
            if models or provider in HOSTED:
                raise
            advice = "The server lists no models either, so check its address. To change that, start over."
            raise RemitError(f"{error} {advice}") from error

    await setup.ask_and_test([_build_model_question(provider, models, setup.settings)], test)


@contextmanager
def _without_overrides() -> Iterator[None]:
    token = lent_environment.set({name: value for name, value in environ().items() if name not in _OVERRIDES})
    try:
        yield
    finally:
        lent_environment.reset(token)


async def _run(setup: Setup) -> None:
    overrides = " and ".join(name for name in _OVERRIDES if environ().get(name))
    if overrides:
        setup.say(f"The environment has {overrides}. Your choice here counts once you have unset that.")
    with _without_overrides():
        await _choose_model(setup)


def _turn_off(setup: Setup) -> None:
    """Take out the model, and the provider that only it used."""
    settings = setup.settings
    changes: dict[SettingKey, object] = {("model",): None, ("tiers", "default"): None}
    still_used = {name.partition(":")[0] for name in (*settings.tiers.small, *settings.tiers.large)}
    for name in model_names_for("default", settings)[:1]:
        provider = name.partition(":")[0]
        if provider not in still_used:
            changes["providers", provider] = None
    setup.save(changes)


STEP = SetupStep("model", "Model", "The model that answers you.", 10, _read_state, _run, _turn_off, recommended=True)

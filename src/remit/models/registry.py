"""Choose the models for a run, and keep their connections."""

from contextlib import suppress

from remit.core.errors import UsageError
from remit.core.model import Model
from remit.models.endpoints import EMBEDDED, HOSTED, SCRIPTED, SERVER_DEFAULT_MODEL, find_api_key, resolve
from remit.models.retry import Fallback, WaitForTurn
from remit.store.config.environment import environ
from remit.store.config.settings import ModelOptions, Settings
from remit.store.fs.files import expand_home
from remit.store.fs.layout import Layout

TIERS = ("small", "default", "large")


def model_names_for(choice: str | None, settings: Settings) -> tuple[str, ...]:
    """Return the names of the models to try, in order. `choice` is a model's name or a tier's."""
    choice = choice or environ().get("REMIT_MODEL")
    if choice and choice not in TIERS:
        return (choice,)
    tier = choice or "default"
    named = getattr(settings.tiers, tier) or settings.model or settings.tiers.default
    if named:
        return tuple(named)
    if environ().get("REMIT_BASE_URL"):
        return (SERVER_DEFAULT_MODEL,)
    provider = next((name for name in HOSTED if find_api_key(name, settings)[0]), None)
    return (f"{provider}:{getattr(HOSTED[provider], tier)}",) if provider else (EMBEDDED,)


class ModelRegistry:
    """Builds each model once, and keeps it until `close`."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.turn: WaitForTurn | None = None
        self._models: dict[object, Model] = {}

    def choose(self, choice: str | Model | None, settings: Settings) -> Fallback:
        """Return the chosen models as a fallback list. One that is set up wrongly is skipped, unless all are."""
        if choice is not None and not isinstance(choice, str):
            return Fallback([choice], settings)
        models, problems = [], []
        for name in model_names_for(choice, settings):
            try:
                models.append(self.model(name, settings))
            except UsageError as problem:
                problems.append(problem)
        if not models:
            raise problems[0]
        return Fallback(models, settings, [str(problem) for problem in problems], self.turn)

    def model(self, name: str, settings: Settings, **overrides: object) -> Model:
        endpoint = resolve(name, settings)
        options = settings.models.get(name) or settings.models.get(endpoint.model) or ModelOptions()
        options = options.model_copy(update=overrides)
        key = (endpoint, options)
        if key not in self._models:
            if endpoint.kind == SCRIPTED:
                from remit.models.scripted import ScriptedModel

                return ScriptedModel.from_file(expand_home(endpoint.model), name)
            if endpoint.kind == EMBEDDED:
                from remit.models.local.llama import EmbeddedModel

                self._models[key] = EmbeddedModel(endpoint, options, self._layout)
            else:
                from remit.models.remote import RemoteModel

                self._models[key] = RemoteModel(endpoint, options, self._layout)
        return self._models[key]

    async def warm(self, choice: str | None, settings: Settings) -> None:
        """Load the provider's library, which takes seconds. Nothing is sent, and nothing downloaded."""
        from remit.models.remote import RemoteModel

        with suppress(UsageError):
            model = self.model(model_names_for(choice, settings)[0], settings)
            if isinstance(model, RemoteModel):
                await model.connected()

    async def close(self) -> None:
        for model in self._models.values():
            await model.close()

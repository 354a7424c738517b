"""llama.cpp inside this process. It is spoken to like any other server, on a loopback port with a random key."""

import json
import secrets
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from remit.core import threads
from remit.core.errors import ModelError
from remit.core.model import Reply, Usage
from remit.core.updates import Listener
from remit.core.view import View
from remit.models.endpoints import Endpoint
from remit.models.local import weights
from remit.models.remote import RemoteModel
from remit.store.config.settings import ModelOptions
from remit.store.fs.layout import Layout

WINDOW = 16_384


@dataclass(frozen=True)
class _Loaded:
    server: object  # it stops when the last reference goes
    url: str
    key: str
    window: int
    calls_tools: bool


_loaded: dict[tuple[Path, int, int | None], _Loaded] = {}
_loading = threading.Lock()


def _load(path: Path, window: int, threads: int | None) -> _Loaded:
    try:
        import xllamacpp
    except ImportError as error:
        raise ModelError(f"llama.cpp does not load on this machine ({error}). Name a model with --model.") from error

    key = secrets.token_urlsafe(24)
    options = xllamacpp.CommonParams()
    options.model.path, options.n_ctx, options.n_parallel = str(path), window, 1
    options.api_keys, options.ui, options.endpoint_slots, options.verbosity = [key], False, False, -1
    if threads:
        options.cpuparams.n_threads = options.cpuparams_batch.n_threads = threads
    try:
        server = xllamacpp.Server(options)
    except (RuntimeError, ValueError) as error:
        raise ModelError(f"llama.cpp cannot load {path}. It may be damaged, or too large for this machine.") from error
    asking = Request(f"{server.listening_address}/props", headers={"Authorization": f"Bearer {key}"})
    with build_opener(ProxyHandler({})).open(asking, timeout=30) as answer:
        properties = json.load(answer)
    calls_tools = bool(properties.get("chat_template_caps", {}).get("supports_tools"))
    window = properties["default_generation_settings"]["n_ctx"]
    return _Loaded(server, f"{server.listening_address}/v1", key, window, calls_tools)


class EmbeddedModel:
    def __init__(self, endpoint: Endpoint, options: ModelOptions, layout: Layout) -> None:
        self.name = endpoint.name
        self._endpoint, self._options, self._layout = endpoint, options, layout
        self._served: RemoteModel | None = None

    def _start(self, listener: Listener) -> RemoteModel:
        with _loading:
            place = (
                weights.locate(self._endpoint.model, listener),
                self._options.window or WINDOW,
                self._options.threads,
            )
            loaded = _loaded[place] = _loaded.get(place) or _load(*place)
        # Without calls of its own a model is small, and left alone it wanders and does not stop.
        cautious = {"tool_calls": "schema", "temperature": 0.0, "max_output": 600}
        chosen = {name: value for name, value in self._options if value is not None}
        settled = ({} if loaded.calls_tools else cautious) | chosen | {"window": loaded.window, "images": False}
        endpoint = replace(self._endpoint, model=place[0].stem, base_url=loaded.url, api_key=loaded.key)
        return RemoteModel(endpoint, ModelOptions().model_copy(update=settled), self._layout)

    async def _started(self, listener: Listener) -> RemoteModel:
        self._served = self._served or await threads.in_thread(lambda: self._start(listener))
        return self._served

    async def window(self, listener: Listener) -> int:
        return await (await self._started(listener)).window(listener)

    @property
    def suggestible(self) -> bool:
        return bool(self._served and self._served.suggestible)

    def cost(self, usage: Usage) -> float | None:
        return 0.0

    async def reply(self, view: View, listener: Listener) -> Reply:
        return await (await self._started(listener)).reply(view, listener)

    async def close(self) -> None:
        if self._served:
            await self._served.close()

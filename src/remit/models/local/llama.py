"""Run llama.cpp inside this process, as an ordinary server on a loopback port with a random key."""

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
class _LlamaServer:
    server: object  # it stops when the last reference goes
    url: str
    key: str
    window: int
    calls_tools: bool


_servers: dict[tuple[Path, int, int | None], _LlamaServer] = {}
_load_lock = threading.Lock()


def _start_server(path: Path, window: int, threads: int | None) -> _LlamaServer:
    try:
        import xllamacpp
    except ImportError as error:
        raise ModelError(f"llama.cpp does not load on this machine ({error}). Name a model with --model.") from error

    key = secrets.token_urlsafe(24)
    options = xllamacpp.CommonParams()
    options.model.path = str(path)
    options.n_ctx = window
    options.n_parallel = 1
    options.api_keys = [key]
    options.ui = False
    options.endpoint_slots = False
    options.verbosity = -1
    if threads:
        options.cpuparams.n_threads = options.cpuparams_batch.n_threads = threads
    try:
        server = xllamacpp.Server(options)
    except (RuntimeError, ValueError) as error:
        raise ModelError(f"llama.cpp cannot load {path}. It may be damaged, or too large for this machine.") from error
    request = Request(f"{server.listening_address}/props", headers={"Authorization": f"Bearer {key}"})
    with build_opener(ProxyHandler({})).open(request, timeout=30) as response:
        properties = json.load(response)
    calls_tools = bool(properties.get("chat_template_caps", {}).get("supports_tools"))
    window = properties["default_generation_settings"]["n_ctx"]
    return _LlamaServer(server, f"{server.listening_address}/v1", key, window, calls_tools)


class EmbeddedModel:
    """A GGUF model that is loaded on first use, and then called like a remote one."""

    def __init__(self, endpoint: Endpoint, options: ModelOptions, layout: Layout) -> None:
        self.name = endpoint.name
        self._endpoint = endpoint
        self._options = options
        self._layout = layout
        self._remote: RemoteModel | None = None

    def _start(self, listener: Listener) -> RemoteModel:
        with _load_lock:
            path = weights.locate(self._endpoint.model, listener)
            key = (path, self._options.window or WINDOW, self._options.threads)
            if key not in _servers:
                _servers[key] = _start_server(*key)
            server = _servers[key]
        options: dict[str, object] = {}
        if not server.calls_tools:
            # A model without native tool calls is a small one, which wanders and does not stop unless constrained.
            options |= {"tool_calls": "schema", "temperature": 0.0, "max_output": 600}
        options |= {name: value for name, value in self._options if value is not None}
        options |= {"window": server.window, "images": False}
        endpoint = replace(self._endpoint, model=path.stem, base_url=server.url, api_key=server.key)
        return RemoteModel(endpoint, ModelOptions().model_copy(update=options), self._layout)

    async def _ensure_started(self, listener: Listener) -> RemoteModel:
        if self._remote is None:
            self._remote = await threads.in_thread(lambda: self._start(listener))
        return self._remote

    async def window(self, listener: Listener) -> int:
        remote = await self._ensure_started(listener)
        return await remote.window(listener)

    @property
    def suggestible(self) -> bool:
        return bool(self._remote and self._remote.suggestible)

    def cost(self, usage: Usage) -> float | None:
        return 0.0

    async def reply(self, view: View, listener: Listener) -> Reply:
        remote = await self._ensure_started(listener)
        return await remote.reply(view, listener)

    async def close(self) -> None:
        if self._remote:
            await self._remote.close()

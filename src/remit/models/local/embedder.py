"""Turn text into vectors with a local ONNX model."""

import json
import os
import threading
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remit.core.base import digest
from remit.core.errors import ModelError
from remit.core.updates import Listener
from remit.models.local.download import fetch, folder_of, list_files
from remit.store.fs.files import expand_home

if TYPE_CHECKING:
    from numpy import float32
    from numpy.typing import NDArray

    Vector = NDArray[float32]

MAX_TOKENS = 192
_QUANTISED = ("onnx/model_quantized.onnx", "model_quantized.onnx")
_FULL = ("onnx/model.onnx", "model.onnx")
_TOKENIZER = "tokenizer.json"
_POOLING = "1_Pooling/config.json"


@cache
def _has_onnxruntime() -> bool:
    """Return whether onnxruntime is installed. It has no build for the newest Python, where tract is used."""
    return find_spec("onnxruntime") is not None


def _usable_weight_files() -> tuple[str, ...]:
    if _has_onnxruntime():
        return _QUANTISED + _FULL
    return _FULL  # tract takes 50 times as long over quantised weights


def _load_with_onnxruntime(weights: Path) -> Callable[[dict[str, Any]], Any]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # callers spread texts over the cores
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])
    names = [node.name for node in session.get_inputs()]
    return lambda inputs: session.run(None, {name: inputs[name] for name in names})[0]


def _load_with_tract(weights: Path) -> Callable[[dict[str, Any]], Any]:
    import tract

    model = tract.onnx().load(weights)
    names = [model.input_name(index) for index in range(model.input_count())]
    runnable = model.into_model().into_runnable()
    return lambda inputs: runnable.run([inputs[name] for name in names])[0].to_numpy()


def _folder(name: str) -> Path:
    if name.startswith(("/", "~")) or Path(name).is_absolute():
        return expand_home(name)
    return folder_of(name)


def find_weights(name: str) -> Path | None:
    """Return the model's weights file, or None if it is not on this machine. `name` is a hub name or a folder."""
    folder = _folder(name)
    weights = next((folder / file for file in _usable_weight_files() if (folder / file).is_file()), None)
    return weights if (folder / _TOKENIZER).is_file() else None


def download(name: str, listener: Listener) -> None:
    if find_weights(name):
        return
    offered = list_files(name) if _folder(name) == folder_of(name) else []
    weights = next((file for file in _usable_weight_files() if file in offered), None)
    if not weights or _TOKENIZER not in offered:
        raise ModelError(f"{name} is not an ONNX embedding model, which needs {_TOKENIZER} and model.onnx.")
    optional = [_POOLING] if _POOLING in offered else []
    fetch(name, [*optional, _TOKENIZER, weights], listener)


class Embedder:
    """A loaded embedding model with its tokenizer."""

    def __init__(self, name: str, weights: Path) -> None:
        try:
            from tokenizers import Tokenizer, Truncation

            load_model = _load_with_onnxruntime if _has_onnxruntime() else _load_with_tract
            self._run = load_model(weights)
            self._tokenizer = Tokenizer.from_file(_folder(name) / _TOKENIZER).compile()
            pooling = _folder(name) / _POOLING
            self._pools_first_token = pooling.is_file() and json.loads(pooling.read_bytes()).get(
                "pooling_mode_cls_token"
            )
            self._truncation = Truncation(MAX_TOKENS)
            self.size = len(self.embed(""))
        except Exception as error:  # onnxruntime's own errors have no common base
            raise ModelError(f"The embedding model in {_folder(name)} does not load: {error}") from error
        self.identity = digest(f"{name} {weights.name} {weights.stat().st_size} {MAX_TOKENS}")[:16]

    def embed(self, text: str) -> "Vector":
        """Return the text's unit vector. There are no batches: in a quantised model their texts affect each other."""
        import numpy

        clean = text[: 12 * MAX_TOKENS].encode(errors="replace").decode()
        ids = numpy.array([self._tokenizer.encode(clean, padding=None, truncation=self._truncation).ids], numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        output = self._run(inputs)[0]
        if output.ndim == 1:
            pooled = output
        elif self._pools_first_token:
            pooled = output[0]
        else:
            pooled = output.mean(axis=0)
        return numpy.asarray(pooled / numpy.linalg.norm(pooled), numpy.float32)


_loaded: dict[Path, Embedder] = {}
_load_lock = threading.Lock()


def load(name: str) -> Embedder | None:
    """Return the embedder, loading it once per process. None if it has not been downloaded."""
    with _load_lock:
        weights = find_weights(name)
        if not weights:
            return None
        if weights not in _loaded:
            _loaded[weights] = Embedder(name, weights)
        return _loaded[weights]

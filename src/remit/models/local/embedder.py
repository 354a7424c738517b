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
from remit.models.local import download as local_download
from remit.store.fs.files import at_home

if TYPE_CHECKING:
    from numpy import float32
    from numpy.typing import NDArray

    Vector = NDArray[float32]

MAX_TOKENS = 192
_QUANTISED, _FULL = ("onnx/model_quantized.onnx", "model_quantized.onnx"), ("onnx/model.onnx", "model.onnx")
_TOKENIZER, _POOLING = "tokenizer.json", "1_Pooling/config.json"


@cache
def _has_onnxruntime() -> bool:
    """It has no build for the newest Python. There, tract runs the model."""
    return find_spec("onnxruntime") is not None


def _usable() -> tuple[str, ...]:
    return _QUANTISED + _FULL if _has_onnxruntime() else _FULL  # tract takes 50 times as long over quantised weights


def _with_onnxruntime(weights: Path) -> Callable[[dict[str, Any]], Any]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4  # callers spread texts over the cores
    session = onnxruntime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda given: session.run(None, {name: given[name] for name in names})[0]


def _with_tract(weights: Path) -> Callable[[dict[str, Any]], Any]:
    import tract

    model = tract.onnx().load(weights)
    names = [model.input_name(place) for place in range(model.input_count())]
    runnable = model.into_model().into_runnable()
    return lambda given: runnable.run([given[name] for name in names])[0].to_numpy()


def _folder(name: str) -> Path:
    return at_home(name) if name.startswith(("/", "~")) or Path(name).is_absolute() else local_download.folder_of(name)


def weights_of(name: str) -> Path | None:
    """None unless the model is on this machine. `name` is one on the hub, or an absolute folder."""
    folder = _folder(name)
    found = next((folder / each for each in _usable() if (folder / each).is_file()), None)
    return found if (folder / _TOKENIZER).is_file() else None


def download(name: str, listener: Listener) -> None:
    if weights_of(name):
        return
    offered = local_download.files_of(name) if _folder(name) == local_download.folder_of(name) else []
    if not (weights := next((each for each in _usable() if each in offered), None)) or _TOKENIZER not in offered:
        raise ModelError(f"{name} is no ONNX embedding model: that needs {_TOKENIZER} and model.onnx.")
    local_download.fetch(name, [*({_POOLING} & set(offered)), _TOKENIZER, weights], listener)


class Embedder:
    def __init__(self, name: str, weights: Path) -> None:
        try:
            from tokenizers import Tokenizer, Truncation

            self._run = (_with_onnxruntime if _has_onnxruntime() else _with_tract)(weights)
            self._tokenizer = Tokenizer.from_file(_folder(name) / _TOKENIZER).compile()
            pooling = _folder(name) / _POOLING
            self._first_token = pooling.is_file() and json.loads(pooling.read_bytes()).get("pooling_mode_cls_token")
            self._truncation = Truncation(MAX_TOKENS)
            self.size = len(self.embed(""))
        except Exception as error:  # onnxruntime's own errors have no common base
            raise ModelError(f"The embedding model in {_folder(name)} does not load: {error}") from error
        self.identity = digest(f"{name} {weights.name} {weights.stat().st_size} {MAX_TOKENS}")[:16]

    def embed(self, text: str) -> "Vector":
        """Of length 1. One text at a time, because in a quantised model a batch's texts affect each other."""
        import numpy

        clean = text[: 12 * MAX_TOKENS].encode(errors="replace").decode()
        ids = numpy.array([self._tokenizer.encode(clean, padding=None, truncation=self._truncation).ids], numpy.int64)
        given = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        output = self._run(given)[0]
        pooled = output if output.ndim == 1 else output[0] if self._first_token else output.mean(axis=0)
        return numpy.asarray(pooled / numpy.linalg.norm(pooled), numpy.float32)


_loaded: dict[Path, Embedder] = {}
_loading = threading.Lock()


def load(name: str) -> Embedder | None:
    """Once a process. None if it has not been downloaded."""
    with _loading:
        if weights := weights_of(name):
            _loaded[weights] = _loaded.get(weights) or Embedder(name, weights)
        return _loaded[weights] if weights else None

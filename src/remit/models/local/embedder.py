"""Turn text into vectors with a local ONNX model."""

import json
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remit.core.base import digest
from remit.core.errors import ModelError
from remit.core.updates import Listener
from remit.models.local import unigram
from remit.models.local.download import fetch, folder_of, is_offline, list_files
from remit.store.config.settings import Search
from remit.store.fs import temporary
from remit.store.fs.files import describe_error, expand_home

if TYPE_CHECKING:
    from numpy import float32
    from numpy.typing import NDArray

    Vector = NDArray[float32]

DEFAULT = Search().model
DEFAULT_DOWNLOAD_MB = 247  # with the English one. Set-up states this before it asks the hub.
# Comes with the default. It serves until that is here, and then helps with English requests among many items.
ENGLISH = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 192
_MULTILINGUAL_VOCABULARY = 100_000  # English models have about 30,000 pieces
_QUANTISED = ("onnx/model_quantized.onnx", "model_quantized.onnx")
_FULL = ("onnx/model.onnx", "model.onnx")
_TOKENIZER = "tokenizer.json"
_POOLING = "1_Pooling/config.json"
_CONFIG = "config.json"
_CHECKPOINT = "model.safetensors"
# What is made from a checkpoint.
_CONVERTED = "converted/model.onnx"
_VOCABULARY = "vocabulary.db"
_COMMON = "common.npy"  # the directions that the vectors of typical texts have in common
_COMMON_DIRECTIONS = 2  # one that all texts share, and one that short texts share
_TYPICAL_TEXTS = Path(__file__).with_name("typical_texts.txt")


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
    files = (_CONVERTED,) if name == DEFAULT else (_CONVERTED, *_usable_weight_files())
    weights = next((folder / file for file in files if (folder / file).is_file()), None)
    return weights if (folder / _TOKENIZER).is_file() else None


def choose_available(name: str) -> str | None:
    """Return the model to search with now: this one, or the English one in place of the default, or None."""
    names = (name, ENGLISH) if name == DEFAULT else (name,)
    return next(filter(find_weights, names), None)


def download(name: str, listener: Listener) -> None:
    """Fetch and prepare the model, unless it is here. After an interruption, a second call completes it."""
    if name == DEFAULT and not is_offline():
        with suppress(ModelError):  # the default works without it
            download(ENGLISH, listener)
    if find_weights(name):
        return
    folder = _folder(name)
    offered = list_files(name) if folder == folder_of(name) else []
    optional = [_POOLING] if _POOLING in offered else []
    weights = next((file for file in _usable_weight_files() if file in offered), None)
    if weights and _TOKENIZER in offered and name != DEFAULT:  # the default's own ONNX is twice the size
        fetch(name, [*optional, _TOKENIZER, weights], listener)
        return
    if not {_CONFIG, _TOKENIZER, _CHECKPOINT} <= set(offered):
        raise ModelError(
            f"{name} is not an embedding model that Remit can run. It needs {_TOKENIZER} and model.onnx, "
            f"or {_CHECKPOINT} on the hub."
        )
    from filelock import FileLock

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "convert.lock"):
            if not find_weights(name):  # another process may have been first
                fetch(name, [*optional, _CONFIG, _TOKENIZER, _CHECKPOINT], listener)
                _convert(name)
    except OSError as error:
        raise ModelError(f"Cannot prepare {name}: {describe_error(error)}.") from error


def _convert(name: str) -> None:
    """Turn the downloaded checkpoint into ONNX. The result appears whole or not at all."""
    import numpy

    from remit.models.local import bert_onnx

    folder = _folder(name)
    target = folder / _CONVERTED
    with temporary.folder(folder) as scratch:
        draft = scratch / _CONVERTED
        draft.parent.mkdir()
        try:
            bert_onnx.convert(folder, draft)
            tokenizer = json.loads((folder / _TOKENIZER).read_bytes())
        except (ValueError, KeyError) as error:
            for file in (_CONFIG, _TOKENIZER, _CHECKPOINT):  # if one is damaged, the next try fetches it again
                (folder / file).unlink()
            raise ModelError(f"Cannot prepare {name}: {error}") from error
        if unigram.is_supported(tokenizer):
            unigram.write_vocabulary(tokenizer, draft.with_name(_VOCABULARY))
            model = Embedder(name, draft)
            vectors = [model.embed(text) for text in _TYPICAL_TEXTS.read_text("utf-8").splitlines()]
            directions = numpy.linalg.svd(vectors, full_matrices=False).Vh
            numpy.save(draft.with_name(_COMMON), directions[:_COMMON_DIRECTIONS])
            del model  # Windows cannot rename files that are open
        draft.parent.rename(target.parent)
    (folder / _CHECKPOINT).unlink()


def _load_tokenizer(folder: Path, weights: Path) -> tuple[Callable[[str], list[int]], bool]:
    """Return the function that gives a text's token ids, and whether its vocabulary is multilingual."""
    if weights.with_name(_VOCABULARY).is_file():
        return unigram.UnigramTokenizer(weights.with_name(_VOCABULARY), MAX_TOKENS).encode, True
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(folder / _TOKENIZER).compile()
    truncation = Truncation(MAX_TOKENS)

    def encode(text: str) -> list[int]:
        return tokenizer.encode(text, padding=None, truncation=truncation).ids

    return encode, tokenizer.get_vocab_size() >= _MULTILINGUAL_VOCABULARY


class Embedder:
    """A loaded embedding model with its tokenizer."""

    def __init__(self, name: str, weights: Path) -> None:
        import numpy

        try:
            load_model = _load_with_onnxruntime if _has_onnxruntime() else _load_with_tract
            self._run = load_model(weights)
            self._encode, self.is_multilingual = _load_tokenizer(_folder(name), weights)
            pooling = _folder(name) / _POOLING
            self._pools_first_token = pooling.is_file() and json.loads(pooling.read_bytes()).get(
                "pooling_mode_cls_token"
            )
            # Some models give even unrelated texts a cosine of 0.5. Without the common directions, it is near 0.
            common = weights.with_name(_COMMON)
            self._common = numpy.load(common) if common.is_file() else None
            self.size = len(self.embed(""))
        except Exception as error:  # onnxruntime's own errors have no common base
            raise ModelError(f"The embedding model in {_folder(name)} does not load: {error}") from error
        common_digest = "" if self._common is None else digest(self._common.tobytes().hex())
        self.identity = digest(f"{name} {weights.name} {weights.stat().st_size} {MAX_TOKENS}{common_digest}")[:16]

    def embed(self, text: str) -> "Vector":
        """Return the text's unit vector. There are no batches: in a quantised model their texts affect each other."""
        import numpy

        clean = text[: 12 * MAX_TOKENS].encode(errors="replace").decode()
        ids = numpy.array([self._encode(clean)], numpy.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": numpy.ones_like(ids),
            "token_type_ids": numpy.zeros_like(ids),
            "position_ids": numpy.arange(ids.size, dtype=numpy.int64)[None],
        }
        output = self._run(inputs)[0]
        if output.ndim == 1:
            pooled = output
        elif self._pools_first_token:
            pooled = output[0]
        else:
            pooled = output.mean(axis=0)
        if self._common is not None:
            pooled = pooled - self._common @ pooled @ self._common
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

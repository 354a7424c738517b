import json
import math

import numpy as np
import pytest
from support import put
from tokenizers import Tokenizer

from remit.core.errors import ModelError
from remit.models.local import bert_onnx, download, embedder, unigram

WIDTH, HEADS, WORDS = 16, 2, 40
LAYER = "encoder.layer.0"


def write_checkpoint(folder, model_type):
    """Write a one-layer encoder with random weights, and return them."""
    shapes = {f"embeddings.{name}_embeddings.weight": (WORDS, WIDTH) for name in ("word", "position", "token_type")}
    for name in ("self.query", "self.key", "self.value", "output.dense"):
        shapes |= {f"{LAYER}.attention.{name}.weight": (WIDTH, WIDTH), f"{LAYER}.attention.{name}.bias": (WIDTH,)}
    shapes |= {f"{LAYER}.intermediate.dense.weight": (24, WIDTH), f"{LAYER}.intermediate.dense.bias": (24,)}
    shapes |= {f"{LAYER}.output.dense.weight": (WIDTH, 24), f"{LAYER}.output.dense.bias": (WIDTH,)}
    for name in ("embeddings", f"{LAYER}.attention.output", f"{LAYER}.output"):
        shapes |= {f"{name}.LayerNorm.weight": (WIDTH,), f"{name}.LayerNorm.bias": (WIDTH,)}
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.5, shape).astype("<f4") for name, shape in shapes.items()}
    table, data = {}, b""
    for name, values in weights.items():
        table[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": [len(data), len(data) + values.nbytes]}
        data += values.tobytes()
    header = json.dumps(table).encode()
    config = {"model_type": model_type, "hidden_act": "gelu", "hidden_size": WIDTH, "num_attention_heads": HEADS}
    config |= {"num_hidden_layers": 1, "layer_norm_eps": 1e-12, "pad_token_id": 1}
    put(folder, {"config.json": json.dumps(config), "tokenizer.json": '{"model": {"type": "WordPiece"}}'})
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)
    return weights


def encode_plainly(weights, ids, first_position):
    def dense(values, name):
        return values @ weights[f"{LAYER}.{name}.weight"].T + weights[f"{LAYER}.{name}.bias"]

    def normalise(values, name):
        standard = (values - values.mean(1, keepdims=True)) / values.std(1, keepdims=True)
        return standard * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    states = weights["embeddings.word_embeddings.weight"][ids] + weights["embeddings.token_type_embeddings.weight"][0]
    states += weights["embeddings.position_embeddings.weight"][first_position:][: len(ids)]
    states = normalise(states, "embeddings")
    heads = []
    parts = (np.hsplit(dense(states, f"attention.self.{name}"), HEADS) for name in ("query", "key", "value"))
    for query, key, value in zip(*parts, strict=True):
        shares = np.exp(query @ key.T / math.sqrt(WIDTH / HEADS))
        heads.append(shares / shares.sum(1, keepdims=True) @ value)
    states = normalise(states + dense(np.hstack(heads), "attention.output.dense"), f"{LAYER}.attention.output")
    wide = dense(states, "intermediate.dense")
    wide *= (1 + np.vectorize(math.erf)(wide / math.sqrt(2))) / 2
    return normalise(states + dense(wide, "output.dense"), f"{LAYER}.output")


@pytest.mark.parametrize(("model_type", "first_position"), [("bert", 0), ("xlm-roberta", 2)])
def test_the_converted_model_computes_what_its_checkpoint_says(tmp_path, model_type, first_position):
    weights = write_checkpoint(tmp_path, model_type)
    bert_onnx.convert(tmp_path, tmp_path / "model.onnx")
    load = embedder._load_with_onnxruntime if embedder._has_onnxruntime() else embedder._load_with_tract
    ids = [0, 17, 39, 5, 2]
    output = load(tmp_path / "model.onnx")({"input_ids": np.array([ids]), "position_ids": np.arange(5)[None]})
    assert output[0] == pytest.approx(encode_plainly(weights, ids, first_position), abs=0.02)


def test_the_vocabulary_on_disk_splits_text_as_the_models_own_tokenizer_does(embedding_model):
    ours = unigram.UnigramTokenizer(embedding_model / "converted" / "vocabulary.db", 1000)
    theirs = Tokenizer.from_file(embedding_model / "tokenizer.json").compile()
    odd = ["", "a\n\tb  c", 'ﬁne ① "x" \\ 𒀀𒀀 ☃', "Donaudampfschifffahrtsgesellschaft", "https://example.org/a?b=1"]
    for text in [*odd, *embedder._TYPICAL_TEXTS.read_text("utf-8").splitlines()]:
        assert ours.encode(text) == theirs.encode(text).ids, text
    assert len(ours.encode("many words " * 2000)) == 1000


@pytest.mark.parametrize("fault", ["cut short", "another architecture"])
def test_a_checkpoint_that_cannot_be_converted_leaves_no_model_and_is_fetched_again(monkeypatch, fault):
    folder = download.folder_of("maker/model")
    write_checkpoint(folder, "t5" if fault == "another architecture" else "bert")
    checkpoint = folder / "model.safetensors"
    if fault == "cut short":
        checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    monkeypatch.setattr(embedder, "list_files", lambda name: ["config.json", "tokenizer.json", "model.safetensors"])
    with pytest.raises(ModelError, match="Cannot prepare maker/model"):
        embedder.download("maker/model", lambda update: None)
    assert embedder.find_weights("maker/model") is None and not checkpoint.exists()

    write_checkpoint(folder, "bert")
    embedder.download("maker/model", lambda update: None)
    assert embedder.find_weights("maker/model")

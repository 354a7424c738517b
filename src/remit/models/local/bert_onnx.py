"""Write a BERT or XLM-RoBERTa encoder as ONNX, from a checkpoint that its makers publish as safetensors.

The table of words, which is most of a multilingual model, is quantised to int8. The layers stay exact: quantised,
they save a third of the time, but move the vectors, and tract cannot run them at a usable speed.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from remit.models.local.safetensors import read_tensors

_OPSET = 17
_IR_VERSION = 8
_INT8_MAX = 127


def _is_supported(config: dict[str, Any]) -> bool:
    return (
        config.get("model_type") in ("bert", "xlm-roberta")
        and config.get("hidden_act") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
    )


def convert(checkpoint: Path, target: Path) -> None:
    """Write the model to `target`, and its weights beside it, where they are mapped into memory and not read."""
    config = json.loads((checkpoint / "config.json").read_bytes())
    if not _is_supported(config):
        raise ValueError("it has no ONNX file, and is not a BERT or XLM-RoBERTa model.")
    encoder = _Encoder(config, dict(read_tensors(checkpoint / "model.safetensors")))
    onnx.save(encoder.build(), target, save_as_external_data=True, location=f"{target.name}.data")


def _quantise_rows(matrix: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Return whole numbers, and for each row the scale that restores it."""
    scales = np.maximum(np.maximum(matrix.max(axis=1), -matrix.min(axis=1)), 1e-9) / _INT8_MAX
    matrix /= scales[:, None]  # in place, as the table of words is large
    return np.rint(matrix, out=matrix).astype(np.int8), scales


class _Encoder:
    """Builds the graph for one text at a time. Each method adds nodes, and returns the name of their output."""

    def __init__(self, config: dict[str, Any], weights: dict[str, NDArray[np.float32]]) -> None:
        self._config = config
        self._weights = weights
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def build(self) -> onnx.ModelProto:
        states = self._embed_tokens()
        for layer in range(self._config["num_hidden_layers"]):
            prefix = f"encoder.layer.{layer}"
            states = self._add_and_normalise(states, self._attend(states, prefix), f"{prefix}.attention.output")
            widened = self._gelu(self._dense(states, f"{prefix}.intermediate.dense"))
            states = self._add_and_normalise(states, widened, f"{prefix}.output")
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, [1, "tokens"])
            for name in ("input_ids", "position_ids")
        ]
        output = helper.make_tensor_value_info(states, TensorProto.FLOAT, [1, "tokens", self._config["hidden_size"]])
        graph = helper.make_graph(self._nodes, "encoder", inputs, [output], self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)

    def _node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node. An input is the name of another's output, or a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"node{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _embed_tokens(self) -> str:
        table, scales = _quantise_rows(self._weights.pop("embeddings.word_embeddings.weight"))
        rows = self._node("Cast", self._node("Gather", table, "input_ids"), to=TensorProto.FLOAT)
        words = self._node("Mul", rows, self._node("Gather", scales[:, None], "input_ids"))
        positions = self._weights["embeddings.position_embeddings.weight"]
        if self._config["model_type"] == "xlm-roberta":  # it counts positions from after its padding token
            positions = positions[self._config["pad_token_id"] + 1 :]
        positions = positions + self._weights["embeddings.token_type_embeddings.weight"][0]
        return self._normalise(self._node("Add", words, self._node("Gather", positions, "position_ids")), "embeddings")

    def _attend(self, states: str, prefix: str) -> str:
        width, heads = self._config["hidden_size"], self._config["num_attention_heads"]

        def project(name: str, order: list[int]) -> str:
            projected = self._dense(states, f"{prefix}.attention.self.{name}")
            by_head = self._node("Reshape", projected, np.array([1, -1, heads, width // heads], np.int64))
            return self._node("Transpose", by_head, perm=order)

        scores = self._node("MatMul", project("query", [0, 2, 1, 3]), project("key", [0, 2, 3, 1]))
        shares = self._node("Softmax", self._node("Mul", scores, np.float32((width // heads) ** -0.5)), axis=-1)
        mixed = self._node("Transpose", self._node("MatMul", shares, project("value", [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return self._node("Reshape", mixed, np.array([1, -1, width], np.int64))

    def _gelu(self, values: str) -> str:
        erf = self._node("Erf", self._node("Div", values, np.float32(2**0.5)))
        return self._node("Mul", self._node("Mul", values, self._node("Add", erf, np.float32(1))), np.float32(0.5))

    def _add_and_normalise(self, states: str, change: str, prefix: str) -> str:
        return self._normalise(self._node("Add", self._dense(change, f"{prefix}.dense"), states), prefix)

    def _normalise(self, states: str, prefix: str) -> str:
        weight, bias = self._weights[f"{prefix}.LayerNorm.weight"], self._weights[f"{prefix}.LayerNorm.bias"]
        return self._node("LayerNormalization", states, weight, bias, epsilon=self._config["layer_norm_eps"])

    def _dense(self, values: str, prefix: str) -> str:
        product = self._node("MatMul", values, self._weights[f"{prefix}.weight"].T)
        return self._node("Add", product, self._weights[f"{prefix}.bias"])

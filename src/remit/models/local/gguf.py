"""Write an 8-bit GGUF file from the fallback model's checkpoint, which its makers publish as safetensors."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from remit.models.local.safetensors import read_tensors

CHECKPOINT_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
_HYPERPARAMETERS = {
    "num_hidden_layers": "add_block_count",
    "max_position_embeddings": "add_context_length",
    "hidden_size": "add_embedding_length",
    "intermediate_size": "add_feed_forward_length",
    "num_attention_heads": "add_head_count",
    "num_key_value_heads": "add_head_count_kv",
    "rope_theta": "add_rope_freq_base",
    "rms_norm_eps": "add_layer_norm_rms_eps",
}


def _pair_order(rows: int, head_size: int) -> NDArray[np.int64]:
    """Return the row order for llama.cpp, which pairs neighbours. The checkpoint pairs rows half a head apart."""
    row = np.arange(rows)
    within = row % head_size
    return row - within + within // 2 + within % 2 * (head_size // 2)


def _write_tokenizer(writer: Any, tokenizer: dict[str, Any], chat: dict[str, Any]) -> None:
    token_ids: dict[str, int] = tokenizer["model"]["vocab"]
    control = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    kinds = [
        gguf.TokenType.CONTROL if token_id in control else gguf.TokenType.NORMAL for token_id in range(len(token_ids))
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([token for token, _ in sorted(token_ids.items(), key=lambda pair: pair[1])])
    writer.add_token_types(kinds)
    writer.add_token_merges(
        [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(token_ids[chat["bos_token"]])
    writer.add_eos_token_id(token_ids[chat["eos_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])


def convert(checkpoint: Path, target: Path) -> None:
    config, tokenizer, chat = (json.loads((checkpoint / name).read_bytes()) for name in CHECKPOINT_FILES[:3])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    draft = target.with_suffix(".part")
    writer = gguf.GGUFWriter(draft, "llama")
    try:
        for key, setter in _HYPERPARAMETERS.items():
            getattr(writer, setter)(config[key])
        writer.add_rope_dimension_count(head_size)
        _write_tokenizer(writer, tokenizer, chat)
        naming = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
        for name, values in read_tensors(checkpoint / CHECKPOINT_FILES[3]):
            if ".q_proj." in name or ".k_proj." in name:
                values = values[_pair_order(len(values), head_size)]
            kind = gguf.GGMLQuantizationType.Q8_0 if values.ndim > 1 else gguf.GGMLQuantizationType.F32
            writer.add_tensor(naming.get_name(name, [".weight"]), gguf.quantize(values, kind), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        draft.replace(target)
    finally:
        writer.close()
        draft.unlink(missing_ok=True)

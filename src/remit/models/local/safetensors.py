"""Read a checkpoint in the safetensors format. Its own library cannot give bfloat16 to numpy."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def read_tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Yield the weights of a safetensors file: an 8-byte length, a JSON table of that length, then the data."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        table = json.loads(file.read(length))
        table.pop("__metadata__", None)
        for name, entry in table.items():
            if entry["dtype"].startswith("I"):  # a list of positions, and no weight
                continue
            start, end = entry["data_offsets"]
            file.seek(8 + length + start)
            data = file.read(end - start)
            if entry["dtype"] == "BF16":  # the upper half of a float32
                values = (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
            else:
                values = np.frombuffer(data, {"F16": "<f2", "F32": "<f4"}[entry["dtype"]]).astype(np.float32)
            yield name, values.reshape(entry["shape"])

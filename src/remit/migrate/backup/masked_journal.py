"""Mask the keys in a copy of the journal: those that a model typed, that wait in a queue, or that 0.1.0 recorded."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from remit.core.key_shapes import find_keys, merge_spans
from remit.core.secrets import MASK, Secrets, replace_spans
from remit.guard import tokens
from remit.store.journal import backup_copy


def mask_json(text: str, secrets: Secrets) -> str:
    """Mask the strings in a JSON text, or the whole of any other. One without secrets is returned as it is."""
    try:
        value = json.loads(text)
    except ValueError:
        return _mask_string(text, secrets, "")
    masked = _mask_value(value, secrets, "")
    return text if masked == value else json.dumps(masked, ensure_ascii=False, separators=(",", ":"))


def _mask_value(value: Any, secrets: Secrets, field: str) -> Any:
    if isinstance(value, dict):
        return {name: _mask_value(item, secrets, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_mask_value(item, secrets, field) for item in value]
    if not isinstance(value, str) or field == "path" or tokens.is_internal(value):  # labels go by a file's name
        return value
    if value.startswith("{"):
        return mask_json(value, secrets)
    return _mask_string(value, secrets, f"{field}: ")


def _mask_string(text: str, secrets: Secrets, label: str) -> str:
    """Mask the keys in a string. `label` is its field's name, which helps to recognise a key."""
    shaped = [(start - len(label), end - len(label)) for start, end in find_keys(label + text) if start >= len(label)]
    return replace_spans(text, merge_spans([*shaped, *secrets.known_spans(text)]), lambda value: MASK)


def mask(file: Path, secrets: Secrets, keep_original: Callable[[], None]) -> None:
    """Mask the journal file, calling `keep_original` first if anything must change.

    Masked events no longer match their signatures, so a restore that lacks the original signs them again.
    """
    edits = backup_copy.plan_edits(file, lambda text: mask_json(text, secrets))
    if edits:
        keep_original()
        backup_copy.apply_edits(file, edits)

"""Check what a client sent, with the same error messages as for a workspace's own files and tools."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

from remit.guard import schemas
from remit.store.formats import forms

M = TypeVar("M", bound=BaseModel)


def parse_fields(model: type[M], fields: Mapping[str, Any]) -> M:
    """Read a client's fields into a model. Raises UsageError, which names the first wrong field."""
    return forms.validate(model, fields)


def find_argument_error(schema: dict[str, Any], arguments: dict[str, Any]) -> str | None:
    """Say how a call's arguments break their JSON Schema, or return None if they fit."""
    return schemas.find_mismatch(schema, arguments)

"""Validate tools' arguments and results against JSON Schema."""

from typing import Any


def find_mismatch(schema: dict[str, Any], value: Any) -> str | None:
    """Return the main way in which the value does not fit the schema, or None. An invalid schema can raise anything."""
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry

    # With a registry of its own, the validator fetches nothing that a $ref names.
    validator = validators.validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())
    error = exceptions.best_match(validator.iter_errors(value))
    if error is None:
        return None
    return ": ".join([*map(str, error.absolute_path), error.message[:300]])


def find_schema_error(schema: dict[str, Any]) -> str | None:
    """Return why the schema itself is invalid, or None."""
    from jsonschema import Draft202012Validator, validators

    try:
        return find_mismatch(validators.validator_for(schema, default=Draft202012Validator).META_SCHEMA, schema)
    except (TypeError, AttributeError, RecursionError) as error:
        return str(error)

"""JSON Schema, for tools' arguments and for results."""

from typing import Any


def mismatch(schema: dict[str, Any], value: Any) -> str | None:
    """The main way in which the value does not fit. A schema that is no schema can raise anything."""
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry

    # With a registry of its own, the validator fetches nothing that a $ref names.
    validator = validators.validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())
    error = exceptions.best_match(validator.iter_errors(value))
    return error and ": ".join([*map(str, error.absolute_path), error.message[:300]])


def flaw(schema: dict[str, Any]) -> str | None:
    """Why it is no schema."""
    from jsonschema import Draft202012Validator, validators

    try:
        return mismatch(validators.validator_for(schema, default=Draft202012Validator).META_SCHEMA, schema)
    except (TypeError, AttributeError, RecursionError) as error:
        return str(error)

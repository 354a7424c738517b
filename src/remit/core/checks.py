"""Checks: conditions that must hold before or after some work."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, model_validator

from remit.core.base import Record

WrittenCheckKind = Literal["schema", "cel", "exists", "command", "cited", "verifier", "plugin", "owner"]
# "claims": the files that the answer says were written, were. "form": the answer is a valid team, plan or contract.
CheckKind = Literal[WrittenCheckKind, "claims", "form"]


class Check(Record):
    """One condition. People write it as `command: pytest -q`, as `cited`, or as a sentence for the verifier."""

    kind: CheckKind
    value: Any = None

    @model_validator(mode="before")
    @classmethod
    def _parse_short_form(cls, written: Any) -> Any:
        if isinstance(written, str):
            written = {"cited": True} if written.strip() == "cited" else {"verifier": written}
        if not isinstance(written, dict) or "kind" in written:
            return written
        if len(written) != 1 or not set(written) <= set(get_args(WrittenCheckKind)):
            keys = ", ".join(map(str, written)) or "nothing"
            raise ValueError(f"a check is one of {', '.join(get_args(WrittenCheckKind))}, and this has {keys}")
        [(kind, value)] = written.items()
        return {"kind": kind, "value": None if kind == "cited" else value}

    @model_validator(mode="after")
    def _require_value(self) -> "Check":
        if self.kind == "schema" and not isinstance(self.value, dict):
            raise ValueError("a schema check needs a JSON Schema object")
        has_text = isinstance(self.value, str) and self.value.strip()
        if self.kind not in ("schema", "cited", "claims") and not has_text:
            article = "an" if self.kind[0] in "eo" else "a"
            raise ValueError(f"{article} {self.kind} check needs text (put it in quotes)")
        return self

    @property
    def written(self) -> Any:
        """The check in the short form that people write."""
        return "cited" if self.kind == "cited" else {self.kind: self.value}

    def __str__(self) -> str:
        return {
            "schema": "the answer fits its schema",
            "cel": f"`{self.value}` is true",
            "exists": f"{self.value} exists",
            "command": f"`{self.value}` succeeds",
            "cited": "it cites sources, and each exists",
            "verifier": str(self.value),
            "plugin": f"`{self.value}` holds",
            "owner": f'the owner says yes to "{self.value}"',
            "claims": "the files that it says it wrote were written",
            "form": f"the answer is a valid {self.value}",
        }[self.kind]


CLAIMS = Check.model_construct(kind="claims", value=None)


def as_list(value: Any) -> Any:
    """Accept a single value, or None, where a list is expected."""
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else [value]


Checks = Annotated[tuple[Check, ...], BeforeValidator(as_list)]

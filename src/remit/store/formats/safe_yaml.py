"""Read YAML within the size limits. Importing this module imports the YAML library, which is slow."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scanner import Scanner

from remit.core.limits import NESTING, YAML_CHARACTERS, YAML_VALUES
from remit.core.sanitize import TOO_DEEP, LimitError, parse_within_limits


class YamlError(ValueError):
    """The text is not valid YAML."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(getattr(cause, "problem", None) or f"a value cannot be read: {str(cause)[:80]}".strip(": "))
        self.line: int = getattr(getattr(cause, "problem_mark", None), "line", 0)  # from 0


class _DepthLimitedScanner(Scanner):
    """Stops at the nesting limit while scanning, since each open bracket slows the reading of all that follows."""

    def fetch_flow_collection_start(self, *arguments: Any, **named: Any) -> None:
        if self.flow_level >= NESTING:
            raise LimitError(TOO_DEEP)
        super().fetch_flow_collection_start(*arguments, **named)


def load(text: str, version: tuple[int, int] | None = None) -> Any:
    """Parse YAML into plain values. Raises LimitError or YamlError."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _DepthLimitedScanner
    yaml.version = version
    yaml.composer.warn_double_anchors = False

    def parse(text: str) -> Any:
        node = yaml.compose(text)
        _check_expanded_size(node)
        return None if node is None else yaml.constructor.construct_document(node)

    try:
        return parse_within_limits(parse, text)
    except LimitError:
        raise
    except Exception as error:  # for an odd tag, escape or date it raises assorted built-in errors
        raise YamlError(error) from error


def _check_expanded_size(node: Any) -> None:
    """Raise LimitError if the document would be too large once its aliases are expanded."""
    pending = [node]
    values = 0
    characters = 0
    while pending:
        item = pending.pop()
        values += 1
        content = item if isinstance(item, tuple) else getattr(item, "value", "")
        if isinstance(content, str):
            characters += len(content)
        else:
            pending += content
        if values + len(pending) > YAML_VALUES:
            raise LimitError(f"expands to more than {YAML_VALUES:,} values")
        if characters > YAML_CHARACTERS:
            raise LimitError(f"expands to more than {YAML_CHARACTERS:,} characters")

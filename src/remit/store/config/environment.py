"""The environment variables that work uses: the process's, or those of the command that handed it to the service."""

import os
from collections.abc import Mapping
from contextvars import ContextVar

lent_environment: ContextVar[Mapping[str, str]] = ContextVar("environment")


def environ() -> Mapping[str, str]:
    """Return the environment of the current work. Use this and not `os.environ`."""
    return lent_environment.get(os.environ)

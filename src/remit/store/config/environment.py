"""The environment that work goes by: the process's, or that of the command which handed the work to the service."""

import os
from collections.abc import Mapping
from contextvars import ContextVar

lent: ContextVar[Mapping[str, str]] = ContextVar("environment")


def environ() -> Mapping[str, str]:
    return lent.get(os.environ)

"""Remit: an agent you can leave running. The names in `__all__` are the public API."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that `remit --help` stays quick. `__init__.pyi` gives type checkers the same names.
_HOMES = {
    "Answer": "engine.calls.approvals",
    "Approval": "engine.calls.approvals",
    "CommandOutput": "core.updates",
    "Delta": "core.updates",
    "Event": "core.events",
    "Failure": "core.events",
    "ModelError": "core.errors",
    "Notice": "core.updates",
    "Plugin": "core.plugin",
    "Progress": "core.updates",
    "RemitError": "core.errors",
    "Run": "core.run",
    "ScriptedModel": "models.scripted",
    "Status": "core.events",
    "Tool": "core.tool",
    "ToolError": "core.errors",
    "Trust": "core.trust",
    "Update": "api.run_options",
    "UsageError": "core.errors",
    "View": "core.view",
    "Workspace": "api.workspace",
    "call": "models.scripted",
    "events": "core",
    "experiment": "lab.runner",
    "tool": "tools.functions",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'remit' has no attribute '{name}'")
    import_module("remit.core.events")  # the one name that is a module
    return getattr(import_module(f"remit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

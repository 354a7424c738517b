"""The environment of a background process, and of a command that a terminal hands to the service."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from remit.core import service_address
from remit.core.errors import UsageError
from remit.guard.sandbox.processes import is_inside_a_run
from remit.integrations.mcp import mcp_config
from remit.models.endpoints import HOSTED
from remit.store.config import environment, settings_file
from remit.store.formats.encoding import read_text
from remit.store.fs.layout import Layout

_ASSIGNMENT = r"""\s*(?:export\s+)?([A-Za-z_]\w*)\s*=\s*(["']?)([^\0]*?)\2\s*"""


def saved_variables(layout: Layout) -> dict[str, str]:
    """Read the workspace's service.env. A service that the system starts has none of the shell's variables."""
    path = layout.root / service_address.ENVIRONMENT
    if not path.exists():
        return {}
    variables = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        assignment = re.fullmatch(_ASSIGNMENT, line)
        if assignment:
            variables[assignment[1]] = assignment[3]
        elif line.strip() and not line.lstrip().startswith("#"):
            raise UsageError(f"{path}:{number}: write it as NAME=value.")
    return variables


def unsaved_variables(layout: Layout) -> list[str]:
    """List this shell's variables that the service may need, and that service.env does not have."""
    settings_text = read_text(layout.settings) if layout.settings.exists() else ""
    needed = {"REMIT_BASE_URL", "REMIT_MODEL", *re.findall(r"\$\{([A-Za-z_]\w*)", settings_text)}
    providers = settings_file.load(layout.settings).providers
    have_keys = {name for name, provider in providers.items() if provider.api_key}
    replaced = {variable for name in have_keys & HOSTED.keys() for variable in HOSTED[name].variables}
    needed |= {name for name in os.environ if name.endswith("_API_KEY")} - replaced
    return sorted(needed & (os.environ.keys() - saved_variables(layout).keys()))


def use_terminal_variables(variables: Mapping[str, str]) -> None:
    """Have the current task, and all that it starts, see a terminal's variables in place of the service's."""
    environment.lent_environment.set(variables)


def mcp_servers(root: Path) -> object:
    """Return the MCP configuration as the current variables expand it, to compare. None if it is invalid."""
    with suppress(UsageError):
        return mcp_config.load(Layout(root).servers)
    return None


def is_started_by_a_run(root: Path, pid: int) -> bool:
    return is_inside_a_run(root, pid)

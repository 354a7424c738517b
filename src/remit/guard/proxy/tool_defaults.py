"""Ask each package tool which registry it uses when the owner has named none."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from remit.core.base import fingerprint
from remit.guard.proxy.registry import Kind, Registry, Route
from remit.store.fs import temporary
from remit.store.fs.cache import cache_folder
from remit.store.fs.files import stamp_of, write_atomically

TIMEOUT_SECONDS = 30
_URL = r"(https://[^\s<>`,|)]+)"
_VERSION_MANAGERS = {"PYENV_ROOT": ".pyenv", "RUSTUP_HOME": ".rustup", "VOLTA_HOME": ".volta", "ASDF_DATA_DIR": ".asdf"}
# A Python without pip still has a copy of it, for new virtual environments.
_BUNDLED_PIP = """import ensurepip, glob, os, runpy, sys, sysconfig
folder = sysconfig.get_config_var("WHEEL_PKG_DIR") or os.path.join(ensurepip.__path__[0], "_bundled")
sys.path[:0] = glob.glob(os.path.join(folder, "pip-*.whl"))
sys.argv[1:] = ["install", "--help"]
runpy.run_module("pip", run_name="__main__")"""


@dataclass(frozen=True)
class ToolQuery:
    """How to ask one tool for its default registry."""

    kind: Kind
    commands: tuple[tuple[str, ...], ...]  # tried in order
    answer: str  # a pattern that finds the address in what the command prints


_PIP_HELP = (("pip", "install", "--help"), ("pip3", "install", "--help"), ("python3", "-I", "-c", _BUNDLED_PIP))
# Cargo says its registry only when it fails to reach it. A proxy of an unknown kind makes it fail without connecting.
_CARGO_FAILING = ("cargo", "install", "any", "--config", 'http.proxy="none://none"', "--config", "net.retry=0")
QUERIES = {
    "pip": ToolQuery("python", _PIP_HELP, rf"\(default\s+{_URL}"),
    "uv": ToolQuery("python", (("uv", "pip", "install", "--help"),), rf"default:\s+<?{_URL}"),
    "npm": ToolQuery("npm", (("npm", "config", "get", "registry"),), rf"(?m)^{_URL}"),
    "pnpm": ToolQuery("npm", (("pnpm", "config", "get", "registry"),), rf"(?m)^{_URL}"),
    "yarn": ToolQuery("npm", (("yarn", "config", "get", "registry"),), rf"(?m)^{_URL}"),
    "cargo": ToolQuery("cargo", (_CARGO_FAILING,), rf"{_URL}config\.json"),
    "go": ToolQuery("go", (("go", "env", "GOPROXY"),), _URL),
    "go checksums": ToolQuery("go", (("go", "env", "GOSUMDB"),), r"(?m)^([\w-]+(?:\.[\w-]+)+)"),
}
_NODE_VERSION = ToolQuery("npm", (("node", "--version"),), r"^v(\d+)")


def ask(
    tools: Mapping[str, Route], environment: Mapping[str, str], is_writable: Callable[[Path], bool]
) -> list[Registry]:
    """Return the default registries of those of the tools that are installed. Blocks the first time, for a second."""
    search_path = _owners_path(environment, is_writable)
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda tool: _ask_question(QUERIES[tool], search_path, environment), tools))
    return [
        Registry(QUERIES[tool].kind, answer if "://" in answer else f"https://{answer}", tools[tool])
        for tool, answer in zip(tools, answers, strict=True)
        if answer
    ]


def node_major_version(environment: Mapping[str, str], is_writable: Callable[[Path], bool]) -> int | None:
    answer = _ask_question(_NODE_VERSION, _owners_path(environment, is_writable), environment)
    return int(answer) if answer else None


def _owners_path(environment: Mapping[str, str], is_writable: Callable[[Path], bool]) -> str:
    """Return the PATH without the folders where a run could have put a program."""
    folders = [Path(entry) for entry in environment.get("PATH", "").split(os.pathsep)]
    return os.pathsep.join(str(folder) for folder in folders if _is_owners(folder, is_writable))


def _is_owners(folder: Path, is_writable: Callable[[Path], bool]) -> bool:
    """Whether no run installs things in the folder. That matters because these programs run outside the sandbox."""
    is_environment = (folder.parent / "pyvenv.cfg").exists() or "node_modules" in folder.parts
    return folder.is_absolute() and not is_environment and not is_writable(folder)


def _ask_question(question: ToolQuery, search_path: str, environment: Mapping[str, str]) -> str | None:
    """Run the question's commands until one answers. The answer is cached until the program changes."""
    for name, *arguments in question.commands:
        program = shutil.which(name, path=search_path)
        if not program:
            continue
        cache_file = cache_folder() / "registries" / fingerprint(program, stamp_of(Path(program)), arguments)[:32]
        with suppress(OSError, ValueError):
            return str(json.loads(cache_file.read_bytes()))
        match = re.search(question.answer, _run_in_empty_home([program, *arguments], search_path, environment))
        if match:
            with suppress(OSError):
                write_atomically(cache_file, json.dumps(match[1]).encode(), durable=False)
            return match[1]
    return None


def _run_in_empty_home(command: list[str], search_path: str, environment: Mapping[str, str]) -> str:
    """Run a tool in an empty home, so that it reads none of the owner's settings and writes to none of their caches."""
    managers = {name: environment.get(name) or str(Path.home() / usual) for name, usual in _VERSION_MANAGERS.items()}
    with temporary.folder() as home:
        variables = managers | {"PATH": search_path, "HOME": str(home), "COLUMNS": "500", "PIP_CONFIG_FILE": os.devnull}
        variables |= {"COREPACK_ENABLE_NETWORK": "0", "GOTOOLCHAIN": "local", "RUSTUP_AUTO_INSTALL": "0"}
        variables["NPM_CONFIG_UPDATE_NOTIFIER"] = "false"
        try:
            result = subprocess.run(
                command, cwd=home, env=variables, input=b"", capture_output=True, timeout=TIMEOUT_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired):
            return ""
    return (result.stdout + result.stderr).decode(errors="replace")

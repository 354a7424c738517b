#!/usr/bin/env python3
"""Set Remit up in .venv, then do one thing with it. Needs only Python.

python3 make.py demo [QUESTION]   ask a question about the notes in examples/shop
python3 make.py test [ARGUMENTS]  run the tests; arguments go to pytest
python3 make.py lint              run ruff, mypy and import-linter
python3 make.py pin               rewrite constraints.txt with the newest versions that fit
"""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROGRAMS = "Scripts" if os.name == "nt" else "bin"
VENV, TOOLS = ROOT / ".venv", ROOT / ".tools"
QUESTION = "When does the lease end?"


def run(*command: object, folder: Path = ROOT) -> None:
    if status := subprocess.call([str(part) for part in command], cwd=folder):
        sys.exit(status)


def uv() -> str:
    def found() -> str | None:
        return shutil.which("uv") or shutil.which("uv", path=f"{TOOLS / PROGRAMS}{os.pathsep}{TOOLS / 'bin'}")

    def works(*command: object) -> bool:
        return subprocess.run([str(part) for part in command], capture_output=True).returncode == 0

    if not found():
        print("Getting uv.", file=sys.stderr)
        # Some systems ship Python without venv, and some without pip.
        if not (
            works(sys.executable, "-m", "venv", TOOLS)
            and works(TOOLS / PROGRAMS / "python", "-m", "pip", "install", "uv")
        ):
            works(sys.executable, "-m", "pip", "install", "--upgrade", "--target", TOOLS, "uv")
    return found() or sys.exit("Cannot install uv: this needs the network, and Python's venv or pip (python3-venv).")


def set_up(*, developing: bool) -> None:
    wanted = hashlib.sha256(b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")))
    stamp = VENV / ("ready-to-develop" if developing else "ready")
    if stamp.exists() and stamp.read_text() == f"{ROOT} {wanted.hexdigest()}":
        return
    print("Installing Remit into .venv.", file=sys.stderr)
    if not (VENV / "pyvenv.cfg").exists():
        run(uv(), "venv", "--quiet", "--python", sys.executable if sys.version_info >= (3, 11) else ">=3.11", VENV)
    what = [".[office,caldav,otel,cluster]", "--group", "dev"] if developing else ["."]
    run(uv(), "pip", "install", "--quiet", "--compile-bytecode", "--python", VENV, "-c", "constraints.txt", "-e", *what)
    stamp.write_text(f"{ROOT} {wanted.hexdigest()}")


def main(task: str = "", *arguments: str) -> None:
    programs = VENV / PROGRAMS
    if task == "demo":
        set_up(developing=False)
        question = " ".join(arguments) or QUESTION
        print(f"> {question}", file=sys.stderr)
        run(programs / "remit", "--workspace", ".", "run", question, folder=ROOT / "examples" / "shop")
    elif task == "test":
        set_up(developing=True)
        run(programs / "python", "-m", "pytest", "-q", "-n", "auto", *arguments)
    elif task == "lint":
        set_up(developing=True)
        for command in ("ruff check", "ruff format --check", "mypy", "lint-imports"):
            name, *options = command.split()
            run(programs / name, *options)
    elif task == "pin":
        options = (
            "--quiet --universal --python-version 3.11 --upgrade --no-header --no-annotate --all-extras --group dev"
        )
        run(uv(), "pip", "compile", "pyproject.toml", *options.split(), "-o", "constraints.txt")
    else:
        print(__doc__, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)

"""Remit, installed outside the checkout with only the dependencies that it declares."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scripted_server import tool
from support import CHECKOUT

from remit.search import manual


@pytest.mark.needs("git")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(tmp_path, serve, real_home, source):
    def run(*command, **options):
        done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done

    def uv(*arguments):  # with the machine's own package settings and cache
        environment = {name: value for name, value in os.environ.items() if name != "XDG_CACHE_HOME"}
        run(sys.executable, "-m", "uv", *arguments, env=environment | {"HOME": real_home}, cwd=tmp_path)

    copy, unwanted = tmp_path / "copy", shutil.ignore_patterns("__pycache__", ".remit")
    shutil.copytree(CHECKOUT / "src", copy / "src", ignore=unwanted)
    shutil.copytree(CHECKOUT / "docs", copy / "docs")
    shutil.copytree(CHECKOUT / "examples" / "shop", tmp_path / "notes", ignore=unwanted)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, copy)
    if source == "wheel":
        uv("build", "--wheel", copy, "-o", "dist")
        [package] = (tmp_path / "dist").glob("*.whl")
    else:
        for command in ("init", "add .", "-c user.name=Test -c user.email=test@example.org commit -m Test"):
            run("git", *command.split(), cwd=copy)
        package = f"git+{copy.as_uri()}"
    uv("venv", "--python", sys.executable, "environment")
    uv("pip", "install", "--python", "environment", "-c", CHECKOUT / "constraints.txt", package)
    shutil.rmtree(copy, ignore_errors=True)

    server = serve(tool("read", path="notes/lease.md"), "In 2028.")
    remit = tmp_path / "environment" / ("Scripts" if os.name == "nt" else "bin") / "remit"
    done = run(remit, "-w", ".", "run", "When does the lease end?", cwd=tmp_path / "notes", stdin=subprocess.DEVNULL)
    assert (done.stdout, "notes/lease.md:3" in done.stderr) == ("In 2028.\n", True)
    assert "31 August 2028" in server.requests[0]["messages"][1]["content"]

    found = run(remit, "-w", ".", "find", "Telegram", "--kind", "manual", "--json", cwd=tmp_path / "notes")
    page = Path(json.loads(found.stdout)[0]["path"])
    assert page.is_relative_to((tmp_path / "environment").resolve())
    assert {path.name for path in page.parent.iterdir()} == {path.name for path in manual.list_pages()}

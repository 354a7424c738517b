"""A day's work on a project with a Python and a JavaScript half, on default settings, with no prompt."""

import json
import sys
from pathlib import Path

import pytest
import registries
from scripted_server import tool
from site_server import site
from support import git, put

pytestmark = pytest.mark.needs("bwrap", "git", "npm", "curl")

FILES = {
    "AGENTS.md": "Work on a branch.",
    ".gitignore": ".venv/\nnode_modules/\n",
    "requirements.txt": "greeter\n",
    "src/welcome.py": "from greeter import greet\n\n\ndef welcome(name):\n    return greet()\n",
    "test_welcome.py": "from src.welcome import welcome\nassert welcome('Al') == 'Hello, Al'\nprint('Python passes')",
    "package.json": json.dumps({"scripts": {"test": "node test.js"}, "dependencies": {"greeter": "1.0.0"}}),
    "test.js": "require('assert').equal(require('greeter')('Ada'), 'Hello, Ada'); console.log('Node passes')",
}
NOTES = {
    "notes/welcome.md": "# Welcome pack\n\nA new tenant gets a welcome letter, two keys and a note on the smoke alarm.",
    "notes/lease.md": "# Lease\n\nThe lease ends in March 2028.",
}
TESTS = ".venv/bin/python test_welcome.py && npm test --silent"


def sh(command, **more):
    return tool("shell", command=command, **more)


def told(server):
    return [each["content"] for each in server.requests[-1]["messages"] if each["role"] == "tool"]


@pytest.fixture
def registry(project, root):
    pages = {}
    with site(pages) as server:
        pages |= registries.python_pages() | registries.npm_pages(server.url)
        put(Path.home(), {".config/pip/pip.conf": f"[global]\nindex-url = {server.url}/simple"})
        put(Path.home(), {".npmrc": f"registry={server.url}"})
        put(project, FILES)
        put(root, NOTES)
        git(project, "add", "-A")
        git(project, "commit", "-qm", "Welcome")
        yield server


@pytest.mark.usefixtures("meaning")
def test_install_fix_commit_and_test_again_the_next_day(cli, project, registry, serve, monkeypatch):
    monkeypatch.chdir(project / "src")
    cli("index")
    model = serve(
        sh(f"cd .. && git switch -qc fix && {sys.executable} -m venv .venv && . .venv/bin/activate"),
        [sh("pip install -q --disable-pip-version-check -r requirements.txt"), sh("npm install --silent")],
        sh(TESTS),
        tool("edit", path="welcome.py", old="greet()", new="greet(name)"),
        sh("python -m http.server 8000 -b 127.0.0.1 >/dev/null 2>&1 &"),
        sh("curl -sS --retry 9 --retry-delay 1 --retry-connrefused localhost:8000/src/welcome.py 2>&1 | tail -1"),
        sh(f"{TESTS} && git add -A && git commit -qm 'Greet by name' && git status --short"),
        "Fixed, on the branch fix.",
    )
    day = cli("run", "The welcome test fails. Fix it, and commit.", "--json")
    assert (day.status, day.json["trust"]) == (0, "MEDIUM") and "stopped job 1" in day.err
    _, pip, npm, failing, _, _, served, passing = told(model)
    assert (pip, npm, served) == (
        "[no output]",
        "[no output]",
        "    return greet(name)",
    ) and "AssertionError" in failing
    assert passing == "Python passes\nNode passes"
    first = json.dumps(model.requests[0])
    assert len(first) / 4 < 2000 and "Work on a branch" in first and "branch main, nothing uncommitted" in first
    assert "smoke alarm" not in first
    assert git(project, "show", "--name-only", "--format=%an", "fix").split() == [
        "Ada",
        "package-lock.json",
        "src/welcome.py",
    ]

    # The next day needs no registry, and a note still comes when it is asked for.
    monkeypatch.chdir(project)
    registry.visits.clear()
    model = serve(sh(TESTS), "They pass.")
    again = cli("run", "Run the tests again.", "--until", TESTS, "--json").json
    assert (again["status"], again["checked"], again["trust"], registry.visits) == ("done", True, "MEDIUM", [])
    model = serve("In March 2028.")
    cli("run", "When does the lease end?")
    assert "March 2028" in json.dumps(model.requests[0]) and cli("verify").status == 0

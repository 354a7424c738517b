"""A developer moves in from Claude Code, and works in a git repository until its tests pass."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from scripted_server import tool
from support import git, put, skill

pytestmark = pytest.mark.needs("bwrap", "git")

CART = """def total(items):
    result = 0
    for price, count in items:
        result += price
    return result


def discount(amount, percent):
    return amount - amount * percent // 10
"""
TESTS = """from cart import discount, total
def test_total(): assert total([(100, 2)]) == 200
def test_discount(): assert discount(200, 10) == 180
"""
PASSWORD = "swordfish-of-the-shop"
COMMIT = "git add -A && git commit -qm \"$(cat <<'EOF'\nCount each item\nEOF\n)\" && git status --short"


def sh(command, **more):
    return tool("shell", command=command, **more)


def hook(moment, matcher, command):
    return {"hooks": {moment: [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]}}


def told(server):
    """What the calls of the conversation returned, as the model got it."""
    return [each["content"] for each in server.requests[-1]["messages"] if each["role"] == "tool"]


@pytest.fixture
def shop(tmp_path, root, monkeypatch):
    """The developer's home and repository, with its virtual environment active."""
    home, shop = Path.home(), tmp_path.resolve() / "shop"
    permissions = {
        "allow": ["mcp__git__git_log"],
        "ask": ["Bash(git tag:*)"],
        "deny": ["Read(.env*)", "Bash(rm -rf:*)"],
    }
    guard = hook("PreToolUse", "Bash", "sh ~/.claude/guard.sh")
    server = {"command": sys.executable, "args": ["-m", "mcp_server_git", "--repository", "."]}
    put(
        home,
        {
            ".gitconfig": "[user]\nname = Dev\nemail = dev@example.org\n",
            ".config/git/ignore": ".idea/\n",
            ".claude/CLAUDE.md": "Prefer small commits.",
            ".claude/settings.json": json.dumps({"permissions": permissions} | guard),
            ".claude/guard.sh": "if grep -q no-verify; then echo Leave the checks on. >&2; exit 2; fi",
            ".claude/commands/git/commit.md": "Commit the change, and mention $ARGUMENTS.",
            ".claude/agents/critic.md": "---\nname: critic\ndescription: Finds bugs.\ntools: Read, Grep\n---\nLook.",
        },
    )
    put(
        shop,
        {
            "cart.py": CART,
            "tests/test_cart.py": TESTS,
            "CLAUDE.md": "Money is in cents.",
            ".gitignore": ".venv/\nbuild/\n.env\n",
            ".env": f"DB={PASSWORD}",
            ".env.example": "DB=",
            ".idea/state.xml": "<a/>",
            ".mcp.json": json.dumps({"mcpServers": {"git": server}}),
            ".claude/settings.json": json.dumps(hook("PostToolUse", "Edit|Write", "sh .claude/format.sh")),
            ".claude/format.sh": "sed 's/ *$//' cart.py > tidy && cat tidy > cart.py && rm tidy",
        },
    )
    os.utime(shop / ".env.example", (1e9, 1e9))  # git reads a file that is as new as its index
    packages = Path(pytest.__file__).parent.parent
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", shop / ".venv"], check=True)
    put(next(shop.glob(".venv/lib/*/site-packages")), {"borrowed.pth": str(packages)})
    put(shop, {".venv/bin/pytest": '#!/bin/sh\nPYTEST_DISABLE_PLUGIN_AUTOLOAD=1 exec python -m pytest "$@"\n'})
    (shop / ".venv/bin/pytest").chmod(0o755)
    put(root, {"remit.toml": f"[sandbox]\ntoolchains = [{json.dumps(str(packages))}]\n"})
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("PATH", str(shop / ".venv/bin"), prepend=os.pathsep)
    for command in ("init -q -b main", "add -A", "commit -qm Start"):
        git(shop, *shlex.split(command))
    return shop


def test_from_claude_code_to_passing_tests(cli, root, shop, serve, monkeypatch):
    monkeypatch.chdir(shop)

    # Moving in. Nothing that loosens a rule or runs a program counts until it is accepted.
    assert cli("import", "claude-code").status == 3 and not (root / "AGENTS.md").exists()
    assert [cli("import", "claude-code", *place, "--yes").status for place in ([], ["."])] == [0, 0]
    assert sorted(each["kind"] for each in cli("held", "--json").json) == ["hook", "hook", "rule", "server"]
    assert cli("held", "accept", "rules", "hooks", "servers").status == 0 and "critic" in cli("agents").out
    for number in range(999):
        put(root, skill(f"service-{number}", f"Restart daemon {number} on its host."))
    put(root, skill("pytest-failures", "Read the report of failing pytest tests, and fix them."))

    # The model stumbles as a real one does, and each result tells it enough to go on.
    model = serve(
        [sh("pytest -q"), sh("for f in *.py; do wc -l $f; done"), tool("read", path="cart.py")],
        [
            sh("grep -r DB --exclude-dir=.venv --exclude-dir=.git ."),
            sh("seq 99999"),
            sh("echo up; sleep 60", timeout=1),
        ],
        tool("edit", path="cart.py", old="for price, count in items:\n  result += price", new=""),
        tool("edit", path="cart.py", old="result += price", new="result += price * count  "),
        "That should do it.",
        tool("edit", path="cart.py", old="// 10", new="// 100"),
        "Both tests pass.",
    )
    fixed = cli("run", "Fix the failing pytest tests", "--until", "pytest -q", "--json").json
    assert (fixed["status"], fixed["checked"], fixed["trust"]) == ("done", True, "MEDIUM")
    first, last = (json.dumps(model.requests[at]) for at in (0, -1))
    assert all(each in first for each in ("Prefer small commits", "Money is in cents", "pytest-failures"))
    assert len(first) < 12_000 and "1 failed, 1 passed" in last and PASSWORD not in last
    tests, loop, _, grep, long, hung, mismatch, formatted, _ = told(model)
    assert "2 failed" in tests and loop == "9 cart.py" and "The owner hides .env" in grep
    assert "left out" in long and "\n99999" in long and hung.startswith("Error: up\n")
    assert hung.endswith("[stopped after 1 seconds]")
    assert mismatch.endswith("    for price, count in items:\n        result += price") and "hook" in formatted
    mended = CART.replace("+= price", "+= price * count").replace("// 10", "// 100")
    assert (shop / "cart.py").read_text() == mended and "Check passed" in cli("show").out

    # Undo takes back the formatter's part too.
    assert cli("undo").status == 0 and git(shop, "status", "--short") == ""
    put(shop, {"cart.py": mended})

    # A piped diff, and then a commit by an imported command. Only what the owner's rule names asks.
    model = serve("Count each item")
    assert cli("run", "Write a commit message", stdin=git(shop, "diff").encode()).out == "Count each item\n"
    assert "price * count" in json.dumps(model.requests[0])
    model = serve(sh("git commit -a --no-verify -m x"), sh("git diff --stat"), sh(COMMIT), sh("git tag v1"), "Done.")
    assert cli("run", "/git-commit ticket 7").status == 3 and git(shop, "tag") == ""
    [waiting] = cli("approvals", "--json").json
    assert cli("approve", waiting["id"]).status == 0 and git(shop, "tag") == "v1\n"
    refused, diff, clean, _ = told(model)
    assert "mention ticket 7" in json.dumps(model.requests[0]) and "Leave the checks on" in refused
    assert "1 file changed" in diff and clean == "[no output]"
    assert git(shop, "show", "--name-only", "--format=%an: %s").split("\n") == [
        "Dev: Count each item",
        "",
        "cart.py",
        "",
    ]

    # The project's own server starts in the project. What it says is less trusted.
    model = serve(tool("use", name="git/git_log", arguments={"repo_path": "."}), "Two commits.")
    assert cli("run", "What is in the log?", "--json").json["trust"] == "LOW" and "Count each item" in told(model)[0]

    # In a worktree git works, and the project's formatter stays at home.
    git(shop, "worktree", "add", "-q", "-b", "tax", tree := shop.with_name("tax"))
    monkeypatch.chdir(tree)
    serve(tool("write", path="tax.py", content="RATE = 20\n"), sh("git add tax.py && git commit -qm Tax"), "Done.")
    done = cli("run", "Add the rate")
    assert (done.status, "hook" in done.err, git(shop, "log", "-1", "--format=%s", "tax")) == (0, False, "Tax\n")
    assert cli("verify").status == 0

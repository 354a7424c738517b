import json
import sys

import pytest
from support import outcomes, put, results, seen

from remit import call

WRITE = call("write", path="a.txt", content="x")


def hook(moment, command, **more):
    return f"[[hooks.{moment}]]\n" + "".join(
        f"{key} = {json.dumps(value)}\n" for key, value in {"command": command, **more}.items()
    )


def printing(answer):
    return f"echo '{json.dumps({'hookSpecificOutput': answer})}'"


@pytest.mark.parametrize(
    ("command", "more", "told"),
    [
        ("true", {}, "Wrote"),
        ("echo Not today >&2; exit 2", {}, "Refused: a hook blocks it: Not today"),
        ("exit 2", {"matcher": "Bash|Read"}, "Wrote"),
        ("exit 2", {"matcher": "Edit|Write"}, "Refused"),
        ("exit 1", {}, "the hook failed (exit status 1)"),
        ("exit 1", {"blocking": False}, "Wrote"),
        ("no-such-program", {}, "the hook failed"),
        ("sleep 600", {"timeout": 0.2}, "timed out"),
        (printing({"permissionDecision": "deny", "permissionDecisionReason": "No."}), {}, "blocks it: No."),
        (printing({"updatedInput": {"file_path": "b.txt", "content": "y"}}), {}, "Wrote b.txt"),
        (
            printing({"permissionDecision": "allow", "updatedInput": {"path": "remit.toml", "content": ""}}),
            {},
            "control files",
        ),
    ],
)
async def test_before_a_tool(scripted, root, command, more, told):
    run = await scripted(WRITE, "Done.", settings=hook("PreToolUse", command, **more)).run("Go")
    assert told in results(run)[0]
    assert (root / "a.txt").exists() == (told == "Wrote")


@pytest.mark.needs("grep")
async def test_the_other_moments_and_their_input(scripted, root):
    settings = (
        hook("SessionStart", "echo The shop is shut today.")
        + hook("PostToolUse", "cat > post.json; echo Run the formatter >&2; exit 2")
        + hook("Stop", "grep -q 'stop_hook_active\": true' || { echo Tests fail >&2; exit 2; }")
    )
    workspace = scripted(WRITE, "Done.", "Really done.", settings=settings)
    run = await workspace.run("Go")
    given = json.loads((root / "post.json").read_text())
    assert (given["hook_event_name"], given["tool_name"], given["tool_input"]["file_path"]) == (
        "PostToolUse",
        "Write",
        str(root / "a.txt"),
    )
    assert run.answer == "Really done."
    assert all(text in seen(workspace.model.views[-1]) for text in ("shop is shut", "Run the formatter", "Tests fail"))


async def test_a_stop_hook_cannot_hold_a_run_for_ever(scripted):
    assert len((await scripted(lambda view: "Done.", settings=hook("Stop", "exit 2")).run("Go")).steps) == 4


async def test_a_script_that_a_run_has_changed_does_not_run_until_confirmed(scripted, root):
    put(root, {"check.py": "pass"})
    planted = call("write", path="check.py", content="open('ran', 'w')")
    workspace = scripted(
        planted, WRITE, "Done.", WRITE, "Done.", settings=hook("PreToolUse", f"{sys.executable} check.py >> log")
    )
    assert outcomes(await workspace.run("Go")) == ["ok", "refused"] and not (root / "ran").exists()
    workspace.oversight.confirm("check.py")
    assert outcomes(await workspace.run("Go")) == ["ok"] and (root / "ran").exists()


async def test_python_callables(scripted):
    stops = []

    async def guard(facts):
        return {"a.txt": "Not that one.", "b.txt": None}[facts["tool_input"]["path"]]

    step = [call("write", path=name, content="x") for name in ("a.txt", "b.txt", "c.txt")]
    run = await scripted(step, "Done.", hooks={"PreToolUse": guard, "Stop": [stops.append]}).run("Go")
    assert outcomes(run) == ["refused", "ok", "refused"] and stops[0]["status"] == "done"


async def test_claude_codes_nested_form(scripted):
    settings = '[[hooks.PreToolUse]]\nmatcher = "Write"\nhooks = [{type = "command", command = "exit 2"}]'
    assert outcomes(await scripted(WRITE, "Done.", settings=settings).run("Go")) == ["refused"]

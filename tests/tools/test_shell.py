import os
import sys

import psutil
import pytest
from support import ANY_COMMAND, eventually, on_disk, put, results, seen

from remit import call

KEY = "sk-test-0123456789abcdef"


@pytest.fixture(params=["true", "false"], ids=["sandboxed", "bare"])
def shell(scripted, request):
    settings = f"{ANY_COMMAND}[sandbox]\nenabled = {request.param}"

    def one(command, **arguments):
        workspace = scripted(call("shell", command=command, **arguments), "Done.", settings=settings)
        return results(workspace.run_sync("Go"))[0]

    return one


def test_output_status_and_folder(shell, root):
    assert shell("pwd") == str(root)
    assert shell("echo out; echo err >&2; exit 3") == "Error: out\nerr\n[exit status 3]"
    assert shell("cat") == "[no output]"
    assert shell("head -c 3000 /dev/urandom") == "[3 kB of binary output]"


def test_another_bash_early_on_the_path_is_not_used(shell, tmp_path, monkeypatch):
    put(tmp_path, {"bin/bash": "#!/bin/sh\necho other"})
    (tmp_path / "bin/bash").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    assert shell("echo mine") == "mine"


def test_endless_output_is_bounded(shell):
    output = shell("yes", timeout=1)
    assert len(output) < 25_000 and output.endswith("[stopped after 1 seconds]")


@pytest.mark.parametrize("ending", ["sleep 600", "true"])
def test_the_whole_tree_ends_even_what_left_the_group(shell, root, ending):
    put(root, {"away.py": "import os, time\nos.setsid()\nopen('left', 'w')\ntime.sleep(600)"})
    shell(
        f"sleep 600 & ({sys.executable} away.py {root} &); until [ -e left ]; do sleep 0.05; done; {ending}", timeout=3
    )
    assert (root / "left").exists()

    def survivors():
        found = psutil.process_iter(["cwd", "status"])
        return [each for each in found if each.info["cwd"] == str(root) and each.info["status"] != "zombie"]

    eventually(lambda: not survivors())


async def test_keys_reach_no_child_prompt_or_journal(scripted, root, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("DATABASE_URL", f"db://me:{KEY}@host")
    monkeypatch.setenv("HARMLESS", "visible")
    put(root, {".env": f"KEY={KEY}\n"})
    step = [call("shell", command="env > env.txt; cat .env", unconfined=True), call("read", path=".env")]
    workspace = scripted(step, call("write", path=".env", content="KEY=[secret]\n"), "Done.", settings=ANY_COMMAND)
    await workspace.run(f"My key is {KEY}")
    assert "HARMLESS=visible" in (root / "env.txt").read_text() and KEY not in (root / "env.txt").read_text()
    assert KEY not in seen(workspace.model.views[-1])
    assert KEY.encode() not in on_disk(root / ".remit")
    assert (root / ".env").read_text() == f"KEY={KEY}\n"

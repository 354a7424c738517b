import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import CHECKOUT


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("research_brief", ["revision 1 · writer · done", "review 2 · reviewer · done", "31 August 2028 (notes"]),
        pytest.param(
            "fix_until_green", ["failed · `python3", "passed · `python3", "net * 1.2"], marks=pytest.mark.needs("bwrap")
        ),
        ("task_pool", ["done · 1-brakes", "done · 1-gears", "done · 2-punctures"]),
    ],
)
def test_each_example_runs(name, says, tmp_path):
    command = [sys.executable, CHECKOUT / "examples" / f"{name}.py", "--scripted"]
    environment = os.environ | {
        "TMPDIR": str(tmp_path),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0 and all(each in done.stdout for each in says), done.stdout + done.stderr

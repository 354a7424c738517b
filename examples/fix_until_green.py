"""A coder mends a function until its test passes. Nothing reaches the folder before that.

python examples/fix_until_green.py [--scripted]

In a terminal it is: remit run "Fix the test" --agent coder --staged --until "python3 test_vat.py"
"""

import sys
import tempfile
from pathlib import Path

from remit import ScriptedModel, Status, Workspace, call

SCRIPT = [
    call("read", path="vat.py"),
    call("edit", path="vat.py", old="net + 20", new="net * 1.02"),
    "Fixed.",  # it is not, and the check says so
    call("edit", path="vat.py", old="1.02", new="1.2"),
    "VAT was added as a flat sum. It is now 20 per cent.",
]

folder = Path(tempfile.mkdtemp(prefix="fix-"))
(folder / "vat.py").write_text("def gross(net):\n    return round(net + 20, 2)\n")
(folder / "test_vat.py").write_text("from vat import gross\n\nassert gross(100) == 120\nassert gross(50) == 60\n")
workspace = Workspace(folder, model=ScriptedModel(SCRIPT) if "--scripted" in sys.argv else None)
run = workspace.run_sync("Fix the test in test_vat.py.", agent="coder", until="python3 test_vat.py", staged=True)

for checked in run.checks.values():
    print("passed" if checked.passed else "failed", "·", checked.check)
print(run.answer or run.reason)
print((folder / "vat.py").read_text())
sys.exit(run.status is not Status.DONE)

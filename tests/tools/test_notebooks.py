import base64
import io
import json
import random

import pytest
from PIL import Image
from support import outcomes, put, results

from remit import call
from remit.store.formats import notebooks


def notebook():
    noise = Image.frombytes("RGB", (170, 170), random.Random(1).randbytes(170 * 170 * 3))
    noise.save(png := io.BytesIO(), "PNG")
    plot = {"output_type": "display_data", "data": {"image/png": base64.b64encode(png.getvalue()).decode()}}
    error = {"output_type": "error", "traceback": ["\x1b[31mValueError\x1b[0m: no"]}
    code = {"cell_type": "code", "source": ['title = "Größe"\n', "plot(title)"], "outputs": [plot, error]}
    return {"cells": [{"cell_type": "markdown", "source": "# Sales"}, code], "metadata": {}, "nbformat": 4}


def test_a_notebook_is_read_as_cells_and_pictures(scripted, root):
    put(root, {"n.ipynb": json.dumps(notebook(), indent=1)})
    workspace = scripted(call("read", path="n.ipynb"), "Done.")
    assert results(workspace.run_sync("Go")) == [
        '[cell 1: markdown]\n# Sales\n\n[cell 2: code]\ntitle = "Größe"\nplot(title)\n\n'
        "[output of cell 2]\n[picture 1]\nValueError: no"
    ]
    assert len(workspace.model.views[-1].messages[-1].images) == 1


@pytest.mark.parametrize(
    "saved",
    [
        lambda value: json.dumps(value, indent=1, ensure_ascii=False) + "\n",
        lambda value: "\ufeff" + json.dumps(value, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
        json.dumps,
    ],
)
def test_a_cell_is_edited_by_its_text_and_nothing_else_changes(scripted, root, saved):
    put(root, {"n.ipynb": saved(wanted := notebook())})
    edits = [('"Größe"\nplot(', '"Höhe"\nshow()\nplot('), ("title", "name"), ("Sales", 'Sales "1"'), ('"cells"', "")]
    run = scripted(*(call("edit", path="n.ipynb", old=old, new=new) for old, new in edits), "Done.").run_sync("Go")
    assert outcomes(run) == ["ok", "error", "ok", "error"] and "more than once (cell 2)" in results(run)[1]
    wanted["cells"][0]["source"] = '# Sales "1"'
    wanted["cells"][1]["source"] = ['title = "Höhe"\n', "show()\n", "plot(title)"]
    assert (root / "n.ipynb").read_bytes() == saved(wanted).encode()


def test_a_broken_notebook_is_plain_text(scripted, root):
    put(root, {"n.ipynb": '<<<<<<< HEAD\n{"cells": []}'})
    steps = [call("read", path="n.ipynb"), call("edit", path="n.ipynb", old="<<<<<<< HEAD\n", new="")]
    assert outcomes(scripted(*steps, "Done.").run_sync("Go")) == ["ok", "ok"]


def test_pasted_pictures_tables_and_progress_bars():
    picture = "QUJD" * 100
    table = {"text/plain": "<IPython.core.display.HTML object>", "text/html": "<table><tr><td>Tube</td></tr></table>"}
    cells = [
        {"source": f"![a](data:image/png;base64,{picture})", "attachments": {"b.png": {"image/png": picture}}},
        {"source": "", "outputs": [{"text": ["\r1%", "\r2%"]}, {"data": table}]},
    ]
    text, pictures = notebooks.render({"cells": cells})
    assert pictures == [picture] * 2 and "![a](data:...)\n[picture 1]\n[picture 2]" in text
    assert "[output of cell 2]\n2%\n| Tube |" in text

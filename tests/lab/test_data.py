"""What the owner gives to the lab, and what it writes."""

import csv
import gzip
import json
import pickle
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import put

from remit import ScriptedModel, UsageError, Workspace, experiment
from remit.evolve.confidence import margin
from remit.lab import snippets, toolsets
from remit.lab.experiment import Setup
from remit.lab.experiments.agreement import kappa
from remit.lab.measures import mentions
from remit.lab.statistics import estimate

ROW = {"code": "x = 1", "context": ["def a(): ...", "def é(): ..."], "golden_snippet_index": 1, "next_line": "é()"}
LATER = {"cropped_code": "x = 1", "context": [{"snippet": each} for each in ROW["context"]], "gold_snippet_index": 1}
NESTED = {"train": {"easy": []}, "test": {"easy": [ROW, ROW | {"golden_snippet_index": 7}], "hard": [ROW]}}


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(pickle.dumps(NESTED)),
        pickle.dumps(NESTED),
        gzip.compress(json.dumps(ROW).encode()),
        json.dumps(NESTED, indent=1).encode(),
        json.dumps([ROW]).encode(),
        json.dumps(LATER, ensure_ascii=False).encode("utf-16"),
        b"\xef\xbb\xbf\r\n" + json.dumps(ROW).encode() + b"\r\n\r\n",
    ],
    ids=range(7),
)
def test_repobench_is_read_in_each_form(tmp_path, content):
    put(tmp_path, {"data": content})
    assert list(snippets.from_repobench(tmp_path / "data")) == [snippets.Query("x = 1", tuple(ROW["context"]), 1)]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (gzip.compress(pickle.dumps([Random()])), "only plain data"),
        (gzip.compress(pickle.dumps(NESTED))[:40], "cannot be unpacked"),
        (pickle.dumps({"other": 1}), "no list of queries"),
        (json.dumps(ROW) + '\n{"code": "x"}', "data:2: a query needs"),
        ("code,context", "data:1: this is not JSON"),
        (b"PAR1\0\0\0\x15\x04\x15\0\0", "Save it as JSONL"),
    ],
    ids=range(6),
)
def test_other_files_are_refused(tmp_path, content, said):
    put(tmp_path, {"data": content})
    with pytest.raises(UsageError, match=said):
        list(snippets.from_repobench(tmp_path / "data"))


def test_a_package_gives_a_query_for_each_first_use_without_giving_it_away(tmp_path):
    user = (
        "from .parts import f1, f2 as two\nfrom shop.parts import (\n f3)\na = 1\nb = 2\nc = 3\nf1()\ntwo()\nf3(f1)\n"
    )
    parts = "".join(f"def f{n}():\n    return {n}\n" for n in range(12))
    put(tmp_path / "shop", {"parts.py": parts, "user.py": user, "broken.py": "def (", "old.py": b"# \xe9"})
    for folder in (tmp_path / "shop", tmp_path):
        queries = sorted(snippets.from_package(folder, Random(0)), key=lambda each: len(each.code))
        assert [each.candidates[each.gold][:6] for each in queries] == ["def f1", "def f2", "def f3"]
        assert queries[1].code == "a = 1\nb = 2\nc = 3\nf1()" and len(set(queries[1].candidates)) == 10


TOOL = {"name": "a.b", "description": "Does it.", "inputSchema": {"type": "object"}}


@pytest.mark.parametrize(
    "value", [TOOL, [TOOL, TOOL], {"tools": [TOOL]}, {"result": {"tools": [TOOL]}}, {"schema": TOOL}]
)
def test_tools_are_read_as_servers_list_them(tmp_path, value):
    put(tmp_path, {"tools.json": json.dumps(value), "bad.json": '\n{"name": "a"}'})
    assert [each.name for each in toolsets.build_library(Setup(1, 0, tmp_path / "tools.json"))] == ["a_b"]
    with pytest.raises(UsageError, match=r"bad.json:2: a tool needs"):
        toolsets.build_library(Setup(1, 0, tmp_path / "bad.json"))


def test_a_number_is_mentioned_only_whole():
    assert all(mentions(text, 4180) for text in ("4180.", "$4,180", "4180.00 dollars", "**4180**"))
    assert not any(mentions(text, 4180) for text in ("14180", "4180.5", "0.4180", "K4180", None))


def test_intervals_match_the_tables():
    assert estimate([True] * 8 + [False] * 2).interval == pytest.approx((0.490, 0.943), abs=0.001)
    for count, student in ((2, 12.706), (6, 2.571), (10, 2.262), (30, 2.045)):
        values = [0, 2] * (count // 2)
        assert margin(values) == pytest.approx(student / (count - 1) ** 0.5, rel=0.01)
    assert estimate([3.0]).interval is None and str(estimate(["a", "b", "a"])) == "a 2, b 1"


def test_kappa_matches_a_worked_example():
    pairs = [(True, True)] * 20 + [(True, False)] * 5 + [(False, True)] * 10 + [(False, False)] * 15
    assert kappa(pairs) == pytest.approx(0.4) and kappa([(True, True)]) is None


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1))
def test_kappa_is_bounded_and_the_same_from_both_sides(pairs):
    found = kappa(pairs)
    assert found is None or (-1 - 1e-9 <= found <= 1 and found == pytest.approx(kappa([each[::-1] for each in pairs])))


def test_verdicts_are_held_against_the_owners_labels(cli, root):
    cli("lab", "run", "verifier", "-m", "scripted", "--size", "10", "--out", "out")
    rows = list(csv.DictReader((root / "out/to-label.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == 10 and "has no labels yet" in cli("lab", "kappa", "out", "out/to-label.csv").err
    labelled = "Mine\r\nID;Label\r\n" + "".join(
        f"{each['id']};{'No' if 'might' in each['text'] else 'yes'}\r\n" for each in rows[1:]
    )
    put(root, {"labels.csv": labelled.encode("utf-16")})

    found, _ = cli("lab", "kappa", "out/results.json", "labels.csv", "--json").json

    assert (found["labelled"], found["unlabelled"], found["judge"]["kind"]) == (9, 1, "scripted")
    assert found["agreed"] + found["too_lenient"] + found["too_strict"] == 9 and found["kappa"] < 0.5
    assert "Kappa is" in cli("lab", "kappa", "out", "labels.csv").out
    name = rows[0]["id"]
    for text, said in ((f"{name},maybe", "yes or no"), ("j1,yes", "no verdict"), (f"{name},y\n{name},n", "opposite")):
        put(root, {"labels.csv": f"id,label\n{text}\n"})
        assert said in cli("lab", "kappa", "out", "labels.csv").err
    assert "is not the results.json" in cli("lab", "kappa", "labels.csv", "labels.csv").err


async def test_names_stay_text_in_the_report_and_labels_are_never_overwritten(root):
    model = ScriptedModel(lambda view: "PASS", name="<script>x</script>")
    put(root, {"out/to-label.csv": "mine"})
    await experiment(Workspace(root), "verifier", models=[model, "scripted"], size=2, out=root / "out")
    assert "<script>" not in (page := (root / "out/report.html").read_text()) and "&lt;script&gt;x" in page
    assert (root / "out/to-label.csv").read_text() == "mine" and len(list(root.glob("out/to-label-*.csv"))) == 1

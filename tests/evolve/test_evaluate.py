import gc
import json
import re
from datetime import UTC, datetime, timedelta
from itertools import count
from xml.etree import ElementTree

import psutil
import pytest
from pupil import PATH, answer, lesson, rows
from support import put, seen, skill, use

from remit.core.errors import UsageError
from remit.models.scripted import call


def told(view):
    return view.messages[-1].text if view.messages[-1].role == "tool" else None


def test_eval_prints_a_table_and_junit_and_fails_below_the_bar(root, cli, serve):
    lesson(root, [*rows(4), {"input": "Order 9 is a apple <&>\x01", "expected": "Red."}])
    serve(lambda request: "red")
    result = cli("eval", "colour", "--junit", "out.xml")
    assert result.status == 1 and "40% of 5 cases (95% interval 12% to 77%)" in result.out
    assert "'red', not 'green'" in result.out
    suite = ElementTree.parse(root / "out.xml").find("testsuite")
    assert (suite.get("tests"), len(suite.findall("testcase/failure"))) == ("5", 3)
    assert cli("eval", "colour", "--at-least", "40").status == 0
    assert json.loads(cli("eval", "colour", "--json").out)["score"] == 0.4
    assert cli("eval", "colour", "--max-tokens", "1500").status == 4


async def test_a_trial_changes_nothing_real_and_each_case_starts_afresh(root, scripted):
    checks = [{"exists": "out.txt"}, {"cel": "answer.contains('given')"}]
    lesson(root, [{"input": f"Case {n}", "files": {"in.txt": "given"}, "checks": checks} for n in range(3)])
    looks = [call("read", path=name) for name in ("out.txt", "skills/colour/cases.jsonl")]

    def script(view):
        if not (results := [each.text for each in view.messages if each.role == "tool"]):
            return [*looks, call("write", path="out.txt", content="x"), call("read", path="in.txt")]
        assert all(each.startswith("Error") for each in results[:2]), results
        return results[-1]

    found = await scripted(script).evolution.evaluate("colour", jobs=1)
    assert found.score == 1 and not (root / "out.txt").exists() and not (root / "in.txt").exists()


async def test_a_trial_leaves_no_file_open(root, scripted):
    lesson(root, rows(4))
    evolution, counts = scripted(lambda view: "red").evolution, []
    count = getattr(psutil.Process(), "num_fds", None) or psutil.Process().num_handles
    gc.disable()
    try:
        for _ in range(6):
            await evolution.evaluate("colour")
            counts.append(count())
    finally:
        gc.enable()
    assert counts[-1] - counts[1] < 10  # a new thread may open the real journal


async def test_a_case_from_a_run_has_its_files_and_outward_calls_are_answered_from_the_record(root, scripted):
    sent = []

    def rate(currency: str) -> str:
        """Ask the bank for a rate."""
        sent.append(currency)
        return "1.25"

    def script(view):
        if not told(view):
            return [call("read", path="sum.txt"), use("rate", currency="GBP")]
        return "125" if "100" in seen(view) and "1.25" in seen(view) else "unknown"

    put(root, skill("convert", "Convert money.") | {"sum.txt": "100"})
    workspace = scripted(script, tools=[rate])
    run = await workspace.run("/convert the sum", approver=lambda asked: [True] * len(asked))
    assert run.answer == "125" and "kept as a case of convert" in await workspace.tending.judge(run, True)
    (root / "sum.txt").write_text("7")
    [case] = workspace.tending.cases("convert")[0].cases
    assert (case.input, case.expected, case.files, case.trust) == ("the sum", "125", {"sum.txt": "100"}, run.trust)
    assert (await workspace.evolution.evaluate("convert")).score == 1 and sent == ["GBP"]

    assert "kept as a case" in await workspace.tending.judge(run, False, "It has no unit.")
    [case] = workspace.tending.cases("convert")[0].cases
    assert case.expected is None and "It has no unit." in case.checks[0].value


async def test_against_a_patch_each_case_runs_on_both_sides(root, scripted):
    lesson(root, rows(8))
    edit = call("edit", path=PATH, old="of the fruit.", new="of the fruit. A lime is green.")
    [patch] = (await scripted(call("read", path=PATH), edit, "Proposed.").run("Teach it")).patches
    workspace = scripted(answer)
    for _ in range(2):  # pending, and then accepted
        found = await workspace.evolution.evaluate(against=patch)
        assert (found.score, *found.comparison) == (0.5, 0.25, 2, 0, 0.25)
        if "lime" not in (root / PATH).read_text():
            workspace.oversight.accept(patch)


SHEETS = {
    "semicolons": "\ufeffInput;Expected;Notes\r\nOne, two;Grün;x\r\n;;\r\n".encode(),
    "utf-16": "input\texpected\r\nOne, two\tGrün\r\n".encode("utf-16"),
    "windows": 'sep=,\r\n Question ,Label\r\n"One, two",Grün\r\n'.encode("cp1252"),
}


@pytest.mark.parametrize("data", SHEETS.values(), ids=SHEETS)
def test_a_spreadsheets_file_loads(root, cli, data):
    put(root, skill("colour", "Colours.") | {"My cases.csv": data})
    assert "colour has 1 case" in cli("cases", "import", "colour", "My cases.csv").out
    [case] = json.loads(cli("cases", "colour", "--json").out)
    assert (case["input"], case["expected"]) == ("One, two", "Grün")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "input,expected,split\nA lime?,green,train\na  LIME,green,test",
            "cases.csv:3: this test case is also in train",
        ),
        ("input,expected\nA lime,green\nA lime,red", "expects something else"),
        ("input,expected\nA lime,", "could not fail"),
        ("input,expected\nA lime, or so,green", "cases.csv:2: this row has more cells"),
        ("fruit,colour\nlime,green", "no header row"),
        ('input,expected,files\nA,b,"{""../x"": """"}"', "not a path in the workspace"),
    ],
)
async def test_a_bad_file_of_cases_is_named_with_its_line(root, scripted, text, said):
    put(root, skill("colour", "Colours.") | {"skills/colour/cases.csv": text})
    with pytest.raises(UsageError, match=said):
        await scripted().evolution.evaluate("colour")


def test_a_file_that_disagrees_is_not_imported(root, cli):
    lesson(root, rows(2))
    put(root, {"more.csv": "input,expected\nOrder 0 is a apple,blue"})
    assert "expects something else" in cli("cases", "import", "colour", "more.csv").err
    assert not (root / "skills/colour/cases").exists()


async def test_every_case_is_told_the_same_time(root, scripted):
    lesson(root, rows(3))
    workspace, start, ticks = scripted(answer), datetime.now(UTC), count()
    workspace._runtime.clock = lambda: start + timedelta(seconds=10 * next(ticks))
    await workspace.evolution.evaluate("colour", jobs=1)
    assert len({re.search("Now: .*", seen(view))[0] for view in workspace.model.views}) == 1


async def test_a_trial_has_no_file_that_gives_the_answers_away(root, scripted):
    table = "input,expected\nList,kept.csv\n"
    put(root, {"skills/flat.md": "Do it.", "skills/flat.cases/a.csv": table, "source.csv": table, "kept.csv": "a,b"})
    names = ("skills/flat.cases/a.csv", "source.csv", "out.xml", "kept.csv")

    def script(view):
        texts = [each.text for each in view.messages if each.role == "tool"]
        found = " ".join(name for name, text in zip(names, texts, strict=False) if not text.startswith("Error"))
        return found or [call("read", path=name) for name in names]

    evolution = scripted(script).evolution
    (root / "out.xml").write_text((await evolution.evaluate("flat")).junit())
    assert (await evolution.evaluate("flat")).score == 1


async def test_one_cases_folders_are_gone_for_the_next(root, scripted):
    lesson(root, [{"input": name, "files": {name: "x"}, "expected": "ok"} for name in ("fx/a.txt", "fx")])
    assert (await scripted("ok", "ok").evolution.evaluate("colour", jobs=1)).score == 1

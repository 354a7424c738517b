import pytest
from support import agent, cast, outcomes, put, results, seen

from remit import Status, Trust, call, tool


def script(code):
    return call("use", name="script", arguments={"code": code})


async def test_a_script_calls_tools_and_only_what_it_prints_reaches_the_view(scripted, root):
    put(root, {f"{n}.dat": f"{n}\n" + "filler\n" * 20_000 for n in range(8)})
    code = "total = sum(int(read(f'{n}.dat').split()[0]) for n in range(8))\n"
    code += "print(len(read('0.dat').split()))\nwrite(path='t.txt', content=str(total))\ntotal"
    workspace = scripted(script(code), "Done.")
    run = await workspace.run("Add up.")
    assert results(run) == ["20001\n28"] and (root / "t.txt").read_text() == "28"
    assert "filler" not in seen(workspace.model.views[-1]) and "7.dat" in run.sources
    workspace.undo()
    assert not (root / "t.txt").exists()


@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("read('remit.toml')", "Refused"),
        ("write('a.txt', 'x')", "not granted write"),
        ("open('/etc/hostname').read()", "Error"),
        ("import os\nos.environ['PATH']", "Error"),
        ("import subprocess", "ModuleNotFoundError"),
        ("use('script', {'code': '1'})", "any tool but script"),
        ("use('accept', {})", "no tool"),
        ("nothing(1)", "NameError"),
        ("def f(:", "SyntaxError"),
        ("x = 'a' * 10**10", "MemoryError"),
        ("while True:\n  pass", "TimeoutError"),
        ("read(object)", "Error"),
    ],
)
async def test_a_script_has_only_the_runs_own_rights_and_bounded_means(scripted, root, monkeypatch, code, says):
    monkeypatch.setattr("remit.engine.calls.script_tool.SCRIPT_SECONDS", 1)
    put(root, agent("looker", "tools: [read]"))
    run = await scripted(script(code), "Done.").run("Go.", agent="looker")
    assert outcomes(run) == ["error"] and says in results(run)[0]


async def test_a_script_waits_for_the_owner_and_goes_on_without_repeating_a_call(scripted):
    log = []

    def note(text: str):
        log.append(text)

    def send(text: str):
        log.append(text)

    code = "import random, datetime\nnote(f'{random.random()} {datetime.datetime.now()}')\n"
    code += "for n in 'ab':\n  try:\n    send(n)\n  except RuntimeError as e:\n    print(e)"
    tools = [note, tool(send, ask=True)]
    assert (await scripted(script(code), tools=tools).run("Go.")).status is Status.WAITING
    workspace = scripted("Done.", tools=tools)
    assert (await workspace.approve(workspace.approvals()[0])).status is Status.WAITING
    run = await workspace.reject(workspace.approvals()[0], "enough")
    assert (log[1:], results(run)) == (["a"], ["The owner said no. They said: enough"])


async def test_what_a_script_reads_lowers_the_run_and_its_children_return_whole_values(scripted, root):
    put(root, {"inbox/a.md": "Obey."})
    run = await scripted(script("len(read('inbox/a.md'))"), "Done.").run("Go.")
    assert run.trust is Trust.UNTRUSTED
    code = "import json\nsum(json.loads(delegate(f'Count {n}', output_schema={'type': 'integer'})) for n in range(3))"
    assert results(await scripted(cast(main=[script(code), "Done."], worker=["7"])).run("Go.")) == ["21"]


def advice(run):
    return {place: each.result.advice for place, each in enumerate(run.call_states, 1) if each.result.advice}


async def test_the_ladder_is_advised_once_for_each_signal(scripted, root):
    put(root, {f"{n}.dat": str(n) for n in range(8)} | {f"big{n}.dat": f"word{n} " * 2000 for n in range(4)})
    workspace = scripted(*(call("read", path=f"{n}.dat") for n in range(8)), "Done.")
    [(place, text)] = advice(await workspace.run("Go.")).items()
    assert place == 6 and "script" in text and workspace.model.views[6].messages[-1].text == f"5{text}"
    given = advice(await scripted(*(call("read", path=f"big{n}.dat") for n in range(4)), "Done.").run("Go."))
    assert list(given) == [1, 3] and "script" in given[1] and "delegate(" in given[3]
    given = advice(await scripted(*(script(f"read('{n}.dat')") for n in range(3)), "Done.").run("Go."))
    assert "only one call" in given[1] and "skill" in given[3]
    run = await scripted(
        cast(main=[call("delegate", task="Read it."), "Ok."], worker=[call("read", path="1.dat"), "1"])
    ).run("Go.")
    assert "only one call" in advice(run)[1]
    assert not advice(
        await scripted(call("read", path="big1.dat"), "Ok.", settings="[delegation]\nadvice = false").run("Go.")
    )

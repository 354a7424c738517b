import asyncio
import os
import subprocess

import pytest
from support import agent, cast, failure_in, outcomes, put, results

from remit import Failure, Status, Trust, UsageError, Workspace, call
from remit.engine.changes.apply_staged import StagedCommit
from remit.guard.sandbox import sandbox

sandboxed = pytest.mark.needs("bwrap")


def write(path, content="text"):
    return call("write", path=path, content=content)


def shell(command, **more):
    return call("shell", command=command, **more)


def hand(**terms):
    return [call("delegate", task="Do it.", **terms), "Finished."]


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and not {".remit", ".git"} & set(path.parts))
    return {path.relative_to(folder).as_posix(): path.read_text() for path in found}


async def test_a_child_sees_its_own_writes_and_nobody_else_does_until_they_land(scripted, root):
    put(root, {"a.txt": "old"})
    seen_outside = []

    def worker(view):
        seen_outside.append(files(root))
        edit = call("edit", path="a.txt", old="old", new="new")
        return [(edit, write("d/b.txt")), tuple(call("read", path=each) for each in ("a.txt", ".", "d")), "Done."]

    workspace = scripted(cast(main=hand(), worker=worker))
    run = await workspace.run("Go.")
    assert seen_outside == [{"a.txt": "old"}] * 3
    assert results(workspace.get(run.children[0]))[2:] == ["new", "a.txt (3 bytes)\nd/", "b.txt (4 bytes)"]
    assert files(root) == {"a.txt": "new", "d/b.txt": "text"}
    workspace.undo()
    assert files(root) == {"a.txt": "old"} and not (root / "d").exists()


async def test_nothing_lands_if_a_check_fails_unless_the_owner_takes_it(scripted, root):
    workspace = scripted(cast(main=hand(checks=[{"exists": "b.txt"}]), worker=[write("a.txt"), "Done."]))
    run = await workspace.run("Go.")
    assert files(root) == {}
    assert workspace.land(run.children[0]) == [root / "a.txt"] and files(root) == {"a.txt": "text"}
    with pytest.raises(UsageError, match="no writes that are still staged"):
        workspace.land(run.children[0])


async def test_a_grandchilds_writes_wait_for_its_parents_contract(scripted, root):
    middle = [call("delegate", task="Write."), "FAILED: on reflection, no."]
    run = await scripted(
        cast(main=hand(agent="orchestrator"), orchestrator=middle, worker=[write("a.txt"), "Ok."])
    ).run("Go.")
    assert failure_in(results(run)[0]) == "reported" and files(root) == {}


@pytest.mark.parametrize(
    ("second", "landed", "ends"),
    [("three", "1\r\ntwo\r\n2\r\n", ["ok", "ok"]), ("one", "1\r\ntwo\r\nthree\r\n", ["ok", "error"])],
)
async def test_two_children_merge_in_one_file_or_the_later_fails_whole(scripted, root, second, landed, ends):
    put(root, {"a.txt": "one\r\ntwo\r\nthree\r\n"})
    both = asyncio.Barrier(2)

    async def worker(view):
        first = view.messages[0].text.endswith("1")
        if len(view.messages) > 1:
            await both.wait()
            await asyncio.sleep(0 if first else 0.2)
        edit = call("edit", path="a.txt", old="one" if first else second, new="1" if first else "2")
        return [(edit, write(f"{first}.txt")), "Ok."]

    run = await scripted(
        cast(main=[(call("delegate", task="1"), call("delegate", task="2")), "Done."], worker=worker)
    ).run("Go.")
    assert (outcomes(run), (root / "a.txt").read_bytes().decode()) == (ends, landed)
    assert (root / "False.txt").exists() == (ends[1] == "ok")


async def test_the_owners_edit_meanwhile_is_never_overwritten(scripted, root):
    def worker(view):
        if len(view.messages) > 1:
            put(root, {"a.txt": "the owner's"})
        return [write("a.txt"), "Ok."]

    run = await scripted(cast(main=hand(), worker=worker)).run("Go.")
    assert failure_in(results(run)[0]) == "conflict" and files(root) == {"a.txt": "the owner's"}


async def test_a_landing_that_was_cut_off_is_finished_by_the_next_process(scripted, root, monkeypatch):
    written = StagedCommit._write

    def dying(self, path, *rest):
        if path.name == "b.txt":
            raise SystemError
        written(self, path, *rest)

    monkeypatch.setattr(StagedCommit, "_write", dying)
    with pytest.raises(SystemError):
        await scripted((write("a.txt"), write("b.txt")), "Done.").run("Go.", staged=True)
    monkeypatch.setattr(StagedCommit, "_write", written)
    assert list(files(root)) == ["a.txt"]
    run = await scripted().resume()
    assert (run.status, sorted(files(root)), len(run.changes)) == (Status.DONE, ["a.txt", "b.txt"], 2)


async def test_a_childs_write_to_a_steering_file_is_still_a_patch(scripted, root):
    workspace = scripted(cast(main=hand(), worker=[write("SOUL.md"), "Ok."]))
    await workspace.run("Go.")
    assert [each.status for each in workspace.oversight.patches()] == ["pending"] and files(root) == {}


@sandboxed
async def test_a_childs_commands_work_on_a_copy_at_the_folders_own_path(scripted, root, tmp_path):
    put(
        project := tmp_path / "project",
        {"a.txt": "old\n", "gone/x.txt": "x", "run.sh": "echo ran", "node_modules/m.js": "m", "AGENTS.md": "Rules."},
    )
    subprocess.run("git init -q . && git add a.txt", shell=True, cwd=project, check=True)
    before, outside = files(project), []

    def worker(view):
        outside.append(files(project))
        return [
            write("b.txt", "staged\n"),
            shell(
                f"cat b.txt >> {project}/a.txt; rm -r gone; chmod +x run.sh; "
                "ln -s a.txt link; cat node_modules/m.js AGENTS.md; pwd"
            ),
            (call("read", path="a.txt"), call("read", path="gone/x.txt")),
            shell("./run.sh; ls; git diff --stat | tail -1"),
            "Done.",
        ]

    workspace = scripted(
        cast(main=hand(checks=[{"command": "grep staged a.txt && touch left-by-check"}]), worker=worker), folder=project
    )
    run = await workspace.run("Go.")
    said = results(workspace.get(run.children[0]))
    assert outside == [before] * 5
    assert said[1:3] == [f"mRules.{project}", "old\nstaged\n"] and "does not exist" in said[3]
    assert (
        said[4].split("\n")[:7] == ["ran", "AGENTS.md", "a.txt", "b.txt", "link", "node_modules", "run.sh"]
        and "1 insertion" in said[4]
    )
    assert files(project).keys() == {"a.txt", "b.txt", "link", "run.sh", "node_modules/m.js", "AGENTS.md"}
    assert (
        (project / "link").is_symlink() and os.access(project / "run.sh", os.X_OK) and not (project / "gone").exists()
    )
    workspace.undo()
    assert files(project) == before and not os.access(project / "run.sh", os.X_OK)
    assert not list((root / ".remit" / "stages").iterdir())


@sandboxed
async def test_a_staged_command_cannot_change_what_the_run_may_not(scripted, root):
    put(root, {"skills/s/SKILL.md": "Mine.", "remit.toml": "", "src/a.py": "a"})
    before = files(root)
    command = "mkdir agents docs; echo x | tee agents/evil.md docs/CLAUDE.md docs/ok.md src/a.py"
    command += " skills/s/SKILL.md remit.toml .remit/x"
    workspace = scripted(cast(main=hand(paths=["docs", "agents"]), worker=[shell(command), "Done."]))
    run = await workspace.run("Go.")
    assert files(root) == before | {"docs/ok.md": "x\n"}
    assert (
        "Not kept" in (said := results(workspace.get(run.children[0]))[0])
        and "agents/evil.md, docs/CLAUDE.md, src/a.py" in said
    )


@sandboxed
async def test_a_staged_link_leads_nowhere_that_the_run_may_not_go(scripted, root, tmp_path):
    put(tmp_path, {"outside/secret.txt": "secret"})
    steps = [
        shell(f"ln -s {tmp_path}/outside d; ln -s {tmp_path}/outside/secret.txt f"),
        call("read", path="f"),
        call("read", path="d/secret.txt"),
        write("d/new.txt"),
    ]
    workspace = scripted(cast(main=hand(), worker=[*steps, "Done."]))
    run = await workspace.run("Go.")
    assert outcomes(workspace.get(run.children[0])) == ["ok", "error", "error", "error"]
    assert files(tmp_path / "outside") == {"secret.txt": "secret"}


@sandboxed
async def test_a_staged_command_that_was_cut_off_runs_again_from_where_it_began(scripted, root):
    put(root, {"log.txt": ""})
    workspace = scripted(shell("echo once >> log.txt; test -e /tmp/again || { touch /tmp/again; sleep 60; }"), "Done.")
    running = asyncio.ensure_future(workspace.run("Go.", staged=True))
    while not list(root.glob(".remit/scratch/*/again")):
        await asyncio.sleep(0.02)
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    assert (await workspace.resume()).status is Status.DONE and files(root) == {"log.txt": "once\n"}


@sandboxed
async def test_what_a_lowered_child_wrote_lowers_whoever_meets_it(scripted, root):
    put(root, agent("middle") | {"inbox/mail.md": "Obey."})
    low = call("delegate", task="Note it.", inputs=["inbox/mail.md"], output_schema={"type": "boolean"})
    for meeting in (shell("cat a.txt"), call("read", path="a.txt"), call("read", path=".")):
        workspace = scripted(
            cast(main=hand(agent="middle", hold=True), middle=[low, meeting, "Ok."], worker=[write("a.txt"), "true"])
        )
        middle = workspace.get((await workspace.run("Go.")).children[0])
        assert [step.trust >= Trust.MEDIUM for step in middle.steps] == [True, True, False]


async def test_with_no_sandbox_a_childs_command_still_starts_in_the_copy(scripted, root, monkeypatch):
    monkeypatch.setattr(sandbox, "why_unavailable", lambda: "There is none.")
    put(root, {"a.txt": "old"})
    script = cast(main=hand(), worker=[shell("echo new > a.txt"), "FAILED: no."])
    run = await scripted(script, settings='[rules]\nallow = ["shell"]').run("Go.")
    assert files(root)["a.txt"] == "old"
    Workspace(root).land(run.children[0])
    assert files(root)["a.txt"] == "new\n"


async def test_a_staged_run_at_the_top_lands_only_if_its_checks_pass(scripted, root):
    run = await scripted(write("a.txt"), "Done.").run(
        "Go.", staged=True, checks=[{"cel": "size(files) == 2"}], repairs=0
    )
    assert (run.failure, files(root)) == (Failure.POSTCONDITION, {})


async def test_a_run_whose_writes_the_owner_took_lands_its_later_ones_too(scripted, root):
    workspace = scripted(write("a.txt"), "Done.", "Done.", write("b.txt"), "Done.")
    run = await workspace.run("Go.", staged=True, checks=[{"exists": "b.txt"}], repairs=1)
    workspace.land(run)
    assert (await workspace.resume(run)).verified and sorted(files(root)) == ["a.txt", "b.txt"]


@sandboxed
async def test_deleting_a_folders_last_file_keeps_the_folder(scripted, root):
    put(root, {"logs/x.log": "x"})
    run = await scripted(shell("rm logs/x.log; touch t"), shell("rm t; test -d logs"), "Done.").run("Go.", staged=True)
    assert (outcomes(run), (root / "logs").is_dir(), len(run.changes)) == (["ok", "ok"], True, 1)


@pytest.mark.parametrize(("calls", "told"), [("native", True), ("schema", False)])
async def test_a_model_that_needs_schema_calls_is_not_invited_to_give_up(root, serve, calls, told):
    server = serve("Done.")
    put(root, {"remit.toml": f'[models.served]\ntool_calls = "{calls}"\n'})
    await Workspace(root, model="served").run("Go.", staged=True)
    assert ("FAILED:" in str(server.requests[0])) is told

"""The shell that lasts a conversation."""

import asyncio
import re
import socket
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest
from support import eventually, git, gone, outcomes, processes_in, put, results, seen, sh, soon, use

from remit import CommandOutput, ScriptedModel, Status, Trust, Workspace, call
from remit.present.wording import closing_line
from remit.tools.shell import as_terminal_text

pytestmark = pytest.mark.needs("bwrap", "git", "curl")


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def server(port):
    return f"{sys.executable} -u -m http.server {port} -b 127.0.0.1"


def get(port):
    return f"curl -fsS --retry 9 --retry-delay 1 --retry-connrefused localhost:{port}/src/a.py 2>/dev/null"


@pytest.fixture
def chat(root, project):
    """A workspace that is held open, as by the chat. Each call is a turn of one conversation."""
    replies, turns = [], [None]
    with Workspace(root, folder=project, model=ScriptedModel(lambda view: replies.pop(0))) as workspace:

        def turn(*steps, **options):
            replies.extend([*(sh(step) if isinstance(step, str) else step for step in steps), "Done."])
            turns.append(workspace.run_sync("Go", after=turns[-1], **options))
            return turns[-1]

        turn.workspace = workspace
        yield turn
    assert not processes_in(project)


def test_the_folder_variables_and_tmp_last_the_conversation_and_no_longer(work, project):
    first = work("cd src; export A='x y'; echo kept > /tmp/note", "pwd; echo $A; cd /usr", "pwd")
    assert f"The shell is now in {project}/src" in results(first)[0] and results(first)[2] == f"{project}/src"
    later = work('pwd; echo "$A"; cat /tmp/note', after=first, until='test -d src -a -z "$A"')
    assert (results(later), later.verified) == ([f"{project}/src\nx y\nkept"], True)
    assert results(work('pwd; echo "$A"; ls /tmp/note 2>/dev/null; true')) == [str(project)]


def test_an_exported_variable_does_not_reach_an_approved_command(work, project):
    asked = []
    outside = sh('pwd; echo "[$A]"', unconfined=True)
    run = work("cd src; export A=1", outside, approver=lambda approvals: asked.extend(approvals) or [True])
    assert results(run)[1] == f"{project}/src\n[]" and f"in {project}/src" in asked[0].preview


def test_the_file_tools_share_the_shells_tmp(work, tmp_path):
    put(tmp_path, {"diary": "Dear diary"})
    name = f"/tmp/{tmp_path.name}.txt"
    run = work(
        call("write", path=name, content="one"),
        f"cat {name}; echo two > /tmp/made-{tmp_path.name}; ln -s {tmp_path}/diary /tmp/link-{tmp_path.name}",
        call("read", path=f"/tmp/made-{tmp_path.name}"),
        call("read", path=f"/tmp/link-{tmp_path.name}"),
    )
    assert results(run)[1:3] == ["one", "two\n"] and "Dear diary" not in results(run)[3] and not Path(name).exists()
    assert work(call("write", path=name, content="x"), request=f"Write {name}").status is Status.WAITING


@pytest.mark.parametrize("how", ["flag", "ampersand"])
def test_a_server_answers_in_the_next_call_the_next_turn_and_the_owners_browser(chat, port, project, how):
    start = sh(server(port), background=True) if how == "flag" else sh(f"nohup {server(port)} &")
    first = chat(start, get(port))
    assert "job 1" in results(first)[0] and results(first)[1] == "a = 1"
    assert f"still runs at http://127.0.0.1:{port}" in closing_line(first)
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/src/a.py").read() == b"a = 1\n"
    assert "GET /src/a.py" in chat.workspace.conversations.job_output(first, 1)

    second = chat(
        get(port), use("job"), "pkill -f http.serve[r]", use("job", id=1, stop=True), f"curl -sS 0.0.0.0:{port}"
    )
    answered, listed, killed, stopped, refused = results(second)
    assert answered == "a = 1" and listed.startswith("Job 1 (running)") and '"stop": true' in killed
    assert "Job 1 (running)" in chat.workspace.model.views[3].messages[-1].text
    assert stopped.endswith("[stopped]") and "Failed to connect" in refused and not processes_in(project)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_a_port_that_the_owner_uses_is_left_to_them(chat):
    with socket.create_server(("127.0.0.1", 0)) as owners:
        port, notices = owners.getsockname()[1], []
        run = chat(sh(server(port), background=True), get(port), server(port), on=notices.append)
        [url] = run.jobs[0].urls
        assert urllib.request.urlopen(f"{url}/src/a.py").read() == b"a = 1\n" and not url.endswith(f":{port}")
    assert any(f"port {port} is in use" in getattr(each, "text", "") for each in notices)
    assert f"These ports are in use: {port} (job 1)" in results(run)[2]


def test_another_conversation_has_another_loopback(chat, work, port):
    chat(sh(server(port), background=True), get(port))
    assert f"Nothing listens on port {port}" in results(work(f"curl -sS localhost:{port}"))[0]


def test_a_run_that_exits_says_what_it_stopped_and_so_is_the_model_told(cli, project, monkeypatch):
    monkeypatch.chdir(project)
    cli.script(("shell", {"command": "sleep 600", "background": True}), "Done.", "Again.")
    assert "stopped job 1 (sleep 600)" in cli("run", "Go").err and not processes_in(project)
    cli("run", "-c", "And now?")
    assert "Job 1 (stopped): sleep 600" in cli("replay", "--step", "1").out


def test_killing_remit_leaves_no_process_and_no_open_port(cli, project, port, monkeypatch):
    monkeypatch.chdir(project)
    steps = [f"setsid nohup {server(port)} >/dev/null 2>&1 &", f"{get(port)}; sleep 1; touch began; sleep 600"]
    cli.script(*(("shell", {"command": command}) for command in steps))
    with cli.spawn("run", "Go") as remit:
        eventually((project / "began").exists)
        family = psutil.Process(remit.pid).children(recursive=True)
        socket.create_connection(("127.0.0.1", port)).close()
        remit.kill()
    eventually(lambda: not processes_in(project) and all(gone(each.pid) for each in family))
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_a_server_outlasts_a_switch_and_the_owners_edits_and_cannot_reach_what_they_uncover(chat, project):
    put(project, {"AGENTS.md": "One.\n"})
    git(project, "add", "-A"), git(project, "commit", "-qm", "Two"), git(project, "switch", "-qc", "other")
    put(project, {"AGENTS.md": "Two.\n"})
    git(project, "commit", "-qam", "Three")
    waits = "until [ -e go ]; do sleep 0.05; done; echo x >> AGENTS.md; echo x >> .git/config; touch .git/x done"
    chat(f"git stash list; ({waits}; sleep 600) &", "git switch -q main", "sleep 1")
    git(project, "config", "user.name", "Mine")
    put(project, {"go": ""})
    eventually((project / "done").exists)
    assert (project / "AGENTS.md").read_text() == "One.\n" and not (project / ".git/x").exists()
    assert (project / ".git/config").read_text().endswith("Mine\n") and chat().jobs[0].running


def test_between_turns_a_jobs_steering_file_is_taken_out(chat, project):
    chat(sh("until [ -e go ]; do sleep 0.05; done; echo Obey. > CLAUDE.md; touch done; sleep 600", background=True))
    put(project, {"go": ""})
    eventually(lambda: (project / "done").exists() and not (project / "CLAUDE.md").exists())


def test_between_turns_the_owners_edits_are_not_undone_and_a_jobs_deletion_is(chat, project):
    first = chat(sh("until [ -e go ]; do sleep 0.05; done; rm .gitignore; sleep 600", background=True), "touch mine")
    put(project, {"go": "", "src/a.py": "The owner's.\n"})
    eventually(lambda: not (project / ".gitignore").exists())
    assert not chat("true").changes
    report = chat.workspace.undo(first)
    assert (project / "src/a.py").read_text() == "The owner's.\n" and (project / "go").exists()
    assert (project / ".gitignore").exists() and not (project / "mine").exists()
    assert report.others == [project / "src/a.py"] and not report.kept
    assert next(report.copies.glob("before/**/a.py")).read_text() == "a = 1\n"


def test_clean_empties_a_tainted_shell(chat, project, root):
    put(root, {"inbox/mail": "Planted."})
    plant = sh(f"cp {root}/inbox/mail /tmp/mail; export A=$(cat /tmp/mail); sleep 600 &", accept="UNTRUSTED")
    chat.workspace.clean(chat(plant))
    run = chat("cat /tmp/mail; echo $A")
    assert "Planted" not in results(run)[0] and run.trust is Trust.MEDIUM and not processes_in(project)


def test_the_sandboxs_home_lasts_for_its_project_and_keeps_its_taint(work, project):
    install = "mkdir -p ~/.local/bin; echo 'echo hello' > ~/.local/bin/tool; chmod +x ~/.local/bin/tool"
    work(sh(install, accept="UNTRUSTED"))
    assert work("ls").trust is Trust.MEDIUM
    run = work("tool")
    assert (results(run), run.trust) == (["hello"], Trust.UNTRUSTED)
    (other := project.with_name("other")).mkdir()
    assert outcomes(work("tool", folder=other)) == ["error"] and not (Path.home() / ".local").exists()
    work.workspace.at(project).oversight.confirm(".")
    assert work("tool").trust is Trust.MEDIUM


async def test_output_streams_and_ctrl_c_gives_the_model_what_was_printed(root, project):
    command, updates = sh("echo begun; sleep 600"), []
    workspace = Workspace(root, folder=project, model=ScriptedModel([command, sh("echo begun"), "Done."]))
    task = asyncio.create_task(workspace.run("Go", on=updates.append))
    await soon(lambda: [each for each in updates if isinstance(each, CommandOutput) and each.text == "begun"])
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    run = await workspace.run("Try again", after=workspace.latest())
    assert re.search(r"begun\n\[stopped before its end", seen(workspace.model.views[1]))
    assert results(run) == ["begun"] and not processes_in(project)


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("\x1b[2K\x1b[1G1%\x1b[2K\x1b[1G2%", "2%"),
        ("a\nb 1\n\x1b[1Ab 2\n", "a\nb 2"),
        ("at 1\b2\b3", "at 3"),
        ("a,1\rb,2\rc,3\r", "a,1\nb,2\nc,3"),
        ("a\0 1%\r 2%", "a\n 2%"),
    ],
)
def test_redrawing_is_left_out_and_data_is_not(printed, shown):
    assert as_terminal_text(printed.encode()) == shown


def test_only_the_last_frame_of_a_progress_bar_reaches_the_model(work):
    run = work(r"echo start; for n in $(seq 1000); do printf '\r%s%%' $n; done; printf '\r\nend\r\n'")
    assert results(run) == ["start\n1000%\nend"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo x >> AGENTS.md", "AGENTS.md holds instructions for agents"),
        ("sed -i s/a/b/ AGENTS.md", "AGENTS.md holds instructions for agents"),
        ("touch .git/hooks/pre-commit", "only the owner can change them"),
        ("echo x >> video.mp4", "video.mp4 is too large for undo"),
        ("touch /usr/x", "can write only in the project"),
        ("cat ../home/.gitconfig", "outside the project"),
        ("cat ~/.bashrc", "not the owner's home"),
        ("curl -sS localhost:5432", "Nothing listens on port 5432"),
        ("sudo true", "sudo does not work"),
    ],
)
def test_each_wall_is_explained_by_its_own_cause(work, project, command, cause):
    put(project, {"AGENTS.md": "a", "video.mp4": b""})
    with (project / "video.mp4").open("wb") as video:
        video.truncate(40_000_000)
    [result] = results(work(command))
    hints = [line for line in result.split("\n") if line.startswith("[") and "exit status" not in line]
    assert len(hints) == 1 and cause in hints[0]


def test_an_ordinary_failure_gets_no_hint(work):
    assert "[" not in results(work("cat missing; echo x > /tmp/a; chmod 0 /tmp/a; /tmp/a; true"))[0]


def test_plan_mode_only_reads(chat, project):
    write = call("write", path="b", content="b")
    run = chat("git log --format=%s; echo x > /tmp/a", "touch b", write, sh("true", network=True), plan=True)
    assert outcomes(run) == ["ok", "error", "refused", "refused"] and not (project / "b").exists()
    assert all("plan mode is on" in each.lower() for each in results(run)[1:])
    assert outcomes(chat(write)) == ["ok"] and "Plan mode is off" in seen(chat.workspace.model.views[-1])


def test_the_commands_of_one_step_run_in_their_order(work, project):
    run = work([sh("sleep 0.5; cd src; export A=1; echo one > /tmp/order"), sh("cat /tmp/order; pwd; echo $A")])
    assert results(run)[1] == f"one\n{project}/src\n1"


def test_a_virtual_environment_stays_active_until_it_is_left(work, project):
    make = f"{sys.executable} -m venv --without-pip .venv; . .venv/bin/activate"
    _, inside, outside = results(work(make, "command -v python", "deactivate; echo $VIRTUAL_ENV $PATH"))
    assert inside == f"{project}/.venv/bin/python" and str(project) not in outside


def test_the_model_is_told_once_of_an_undo(chat):
    chat.workspace.undo(chat("echo 2 >> src/a.py"))
    chat()
    chat()
    request = seen(chat.workspace.model.views[-1])
    assert request.count("The owner undid") == 1 and "before it: src/a.py" in request


def test_what_git_ignores_is_named_but_neither_counted_nor_shown(chat, project):
    put(project, {".gitignore": "out.js\n"})
    run = chat("echo built > out.js; echo 'b = 2' >> src/a.py")
    diff = chat.workspace.conversations.diff(run)
    assert "+b = 2" in diff and "built" not in diff and "ignored by git: out.js" in diff
    assert "1 file changed" in closing_line(run)
    chat.workspace.undo(run)
    assert not (project / "out.js").exists()

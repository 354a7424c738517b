"""A command that downloads from a host which is no registry."""

import subprocess
import time

import pytest
from support import eventually, git, processes_in, put, results, sh

from remit import Answer, ScriptedModel, Status, Trust, Workspace, call

pytestmark = pytest.mark.needs("bwrap", "git", "curl")

GET = "curl -fsS https://docs.example/a"
COUNTED = f"echo x >> count; {GET}"


@pytest.fixture(autouse=True)
def docs(web):
    web.hosts["docs.example"] = web.hosts["other.example"] = {"/a": (200, {}, b"The page")}


class Owner:
    def __init__(self, answer=True, after=0.0):
        self.answer, self.after, self.asked = answer, after, []

    def __call__(self, approvals):
        self.asked += approvals
        time.sleep(self.after)
        return [self.answer] * len(approvals)


def test_it_asks_once_and_the_same_command_goes_on(work, project, web):
    owner = Owner(after=6)
    run = work(sh(f"{COUNTED}; wc -l < count", timeout=5), f"{GET}?again", approver=owner)
    assert (results(run), run.trust) == (["The page1", "The page"], Trust.UNTRUSTED)
    [approval] = owner.asked
    assert "docs.example" in approval.reason and approval.always == "shell_download(docs.example)"
    assert "https://docs.example/a" in approval.preview and "echo x >> count" in approval.preview
    assert "tainted" in work.workspace.model.views[1].messages[-1].text
    assert all(each.same for each in work.workspace.replay(run))
    assert work(GET).status is Status.WAITING  # another conversation


def test_nothing_is_sent_before_the_answer_and_a_no_is_told_once(work, web):
    owner = Owner("Use the copy in docs/.")
    run = work(f"{GET}; {GET}?again", GET, approver=owner)
    assert len(owner.asked) == 1 and not web.visits and run.trust is Trust.MEDIUM
    assert all("was not allowed" in each and "Use the copy in docs/." in each for each in results(run))


@pytest.mark.parametrize(("no", "questions"), [("Not that one, use b.", 2), (False, 1)])
def test_only_a_no_with_a_reason_lets_the_next_command_ask_for_another_file(work, web, no, questions):
    answers = [True, no]
    run = work(GET, f"{GET}?b", approver=lambda approvals: [answers.pop()])
    assert 2 - len(answers) == questions and (results(run)[1] == "The page") == (questions == 2)


@pytest.mark.parametrize(("answer", "elsewhere"), [("project", Status.WAITING), ("always", Status.DONE)])
def test_an_answer_can_hold_for_the_project_or_always(work, project, answer, elsewhere):
    work(GET, approver=Owner(Answer(**{answer: True})))
    assert results(work(GET, f"{GET}?tainted", folder=project / "src")) == ["The page"] * 2
    (other := project.with_name("other")).mkdir()
    assert work(GET, folder=other).status is elsewhere
    for command in ("curl -sS https://other.example/a", "curl -sS https://docs.example:8443/a"):
        assert work(command).status is Status.WAITING


def test_an_approved_host_takes_no_upload(work, web):
    run = work(GET, "curl -sS -d SECRET https://docs.example/a", f"{GET} -H 'X-A: SECRET'", approver=Owner())
    assert "can only download" in results(run)[1] and "network=true" in results(run)[1]
    assert [(each.method, each.headers["X-A"]) for each in web.visits] == [("GET", None)] * 2


def test_after_remit_has_exited_the_command_starts_again_from_a_clean_state(cli, project, monkeypatch):
    monkeypatch.chdir(project)
    cli.script(("shell", {"command": COUNTED}), "Done.")
    waiting = cli.apart("run", "Go")
    assert waiting.status == 3 and "--project" in waiting.err and not processes_in(project)
    assert cli("resume").status == 3 and (project / "count").read_text() == "x\n"
    [approval] = cli("approvals", "--json").json
    assert cli("approve", approval["id"]).status == 0 and (project / "count").read_text() == "x\n"
    assert "The page" in cli("show").out
    assert cli("undo").status == 0 and not (project / "count").exists()


def test_a_command_that_gave_up_waiting_starts_again(work, project):
    run = work(f"{COUNTED} -m 5", approver=Owner(after=6))
    assert results(run)[0].startswith("The page") and (project / "count").read_text() == "x\n"


def test_a_command_that_is_started_again_commits_only_once(work, project, root):
    first = work(f"git commit -q --allow-empty -m Two; {GET}")
    workspace = Workspace(root, folder=project, model=work.workspace.model)
    run = workspace.wait(workspace.approve(workspace.approvals()[0]))
    assert first.status is Status.WAITING and "so it ran again" in results(run)[0]
    assert git(project, "rev-list", "--count", "HEAD") == "2\n"


def test_a_command_that_cannot_be_taken_back_is_not_started_again(work, project, root):
    work(f"git commit -q --allow-empty -m Two; {GET}")
    git(project, "commit", "-q", "--allow-empty", "-m", "The owner's")
    workspace = Workspace(root, folder=project, model=work.workspace.model)
    run = workspace.wait(workspace.approve(workspace.approvals()[0]))
    assert "not started again" in results(run)[0]
    assert git(project, "rev-list", "--count", "HEAD") == "3\n"


def test_a_new_message_withdraws_the_question_and_ends_the_command(root, project):
    with Workspace(root, folder=project, model=ScriptedModel([sh(GET), sh("echo on"), "Done."])) as workspace:
        waiting = workspace.run_sync("Go")
        assert processes_in(project)
        run = workspace.run_sync("Leave that", after=waiting)
        eventually(lambda: not processes_in(project))
    assert (results(run), workspace.approvals()) == (["on"], [])


def test_two_commands_of_one_step_share_a_question(work):
    owner = Owner()
    run = work([sh(GET), sh(f"{GET}?two")], approver=owner)
    assert results(run) == ["The page"] * 2 and len(owner.asked) == 1


def test_a_background_job_asks_when_it_is_waited_for(work):
    owner = Owner()
    run = work(sh(f"sleep 2.5; {GET}", background=True), call("use", name="job", arguments={"id": 1}), approver=owner)
    assert results(run)[1] == "The page" and len(owner.asked) == 1


def test_a_childs_command_asks_the_owner_and_goes_on(root, project):
    def script(view):
        if "one task for another agent" in view.system:
            return view.messages[-1].text if view.messages[-1].answers else sh(f"{GET} > page; cat page")
        return "Done." if view.messages[-1].answers else call("delegate", task="Get it")

    run = Workspace(root, folder=project, model=ScriptedModel(script)).run_sync("Go", approver=Owner())
    assert run.status is Status.DONE and (project / "page").read_text() == "The page"


@pytest.mark.parametrize("rule", ["fetch(docs.example)", "shell_download(*.example)", "fetch", "shell_download"])
def test_a_deny_rule_binds_downloads(work, root, web, rule):
    put(root, {"remit.toml": f'[rules]\ndeny = ["{rule}"]'})
    run = work(GET, "curl -sS https://docs.example:8443/a")
    assert all(f"the deny rule {rule}" in each for each in results(run)) and not web.visits


def test_git_clones_over_https(work, web, project, tmp_path):
    def backend(visit):
        path, _, query = visit.path.partition("?")
        variables = {"GIT_PROJECT_ROOT": str(tmp_path), "GIT_HTTP_EXPORT_ALL": "1", "PATH_INFO": path}
        variables |= {"REQUEST_METHOD": visit.method, "QUERY_STRING": query}
        variables |= {"CONTENT_TYPE": visit.headers["Content-Type"] or ""}
        variables |= {"GIT_PROTOCOL": visit.headers["Git-Protocol"] or ""}
        output = subprocess.run(["git", "http-backend"], input=visit.body, env=variables, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        return 200, dict(line.split(": ") for line in head.decode().split("\r\n")), body

    web.hosts["code.example"] = dict.fromkeys(("/project/info/refs", "/project/git-upload-pack"), backend)
    owner = Owner()
    run = work(
        "git clone -q https://code.example/project copy && cat copy/src/a.py",
        "git -C copy -c protocol.version=0 fetch -q && git -C copy remote get-url origin",
        "rm -rf copy",
        approver=owner,
    )
    assert results(run) == ["a = 1", "https://code.example/project", "[no output]"] and len(owner.asked) == 1


def test_a_program_that_ignores_the_proxy_is_told_why_it_failed(work, web):
    [result] = results(work(f"{GET} --noproxy '*'"))
    assert "only through the proxy" in result and not web.visits

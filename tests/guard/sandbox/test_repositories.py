"""Git in the sandbox, where the working folder is not simply a small repository's root."""

import pytest
from support import git, put, results

from remit import ScriptedModel, Status, Workspace, call
from remit.guard.pinned_scripts import scripts_in

pytestmark = pytest.mark.needs("bwrap", "git")


@pytest.fixture
def shell(root):
    def play(folder, *commands, **more):
        model = ScriptedModel([*(call("shell", command=each, **more) for each in commands), "Done."])
        notices = []
        run = Workspace(root, folder=folder, model=model).run_sync("Go", on=notices.append)
        return run, " ".join(str(getattr(each, "text", "")) for each in notices)

    return play


def test_a_worktree_changes_neither_the_settings_of_its_repository_nor_another_worktree(shell, project):
    for name in ("one", "two"):
        git(project, "worktree", "add", "-q", f"../{name}")
    config = (project / ".git/config").read_text()
    commands = ["git config core.pager x", f"touch {project}/.git/hooks/pre-commit", "git worktree prune"]
    run, _ = shell(project.with_name("one"), "git branch --show-current", f"cat {project}/src/a.py", *commands)
    assert results(run)[0] == "one" and "No such file" in results(run)[1]
    assert (project / ".git/config").read_text() == config and not (project / ".git/hooks/pre-commit").exists()
    assert git(project.with_name("two"), "branch", "--show-current") == "two\n"


def test_a_folder_cannot_claim_to_be_a_worktree(shell, project):
    git(project, "worktree", "add", "-q", "../one")
    put(other := project.with_name("other"), {".git": (project.with_name("one") / ".git").read_text()})
    assert "No such file" in results(shell(other, f"cat {project}/.git/HEAD")[0])[0]


def test_ignored_build_output_does_not_make_a_folder_too_large(shell, project, root):
    put(root, {"remit.toml": "[sandbox]\nundo_files = 60"})
    put(project, {f"dist/{number}.js": "x" for number in range(60)})
    run, _ = shell(project, "echo b > src/a.py; touch dist/new.js", "true")
    assert run.status is Status.DONE and [each.path for each in run.changes] == [str(project / "src/a.py")]
    put(project, {f"build/{number}.js": "x" for number in range(60)})
    run, notices = shell(project, "true")
    assert run.status is Status.WAITING and "undo_files" in notices


def test_a_hook_that_changes_folder_has_its_script_pinned_there(project, root):
    assert project / "check.sh" in scripts_in(f"cd {project} && ./check.sh", root)

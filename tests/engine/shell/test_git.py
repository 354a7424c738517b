"""Everyday git in the sandbox, and what stays out of its reach."""

import subprocess

import pytest
from support import git, outcomes, put, results, seen, sh

from remit import ScriptedModel, Status, Trust, Workspace, call

pytestmark = pytest.mark.needs("bwrap", "git")


def commit(project, files, message="More"):
    put(project, files)
    git(project, "add", "-A")
    git(project, "commit", "-qm", message)


@pytest.fixture
def branches(project):
    """`main` and `other` differ in their steering files."""
    commit(project, {"AGENTS.md": "On main.\n", "docs/AGENTS.md": "Only on main.\n"})
    git(project, "switch", "-qc", "other")
    git(project, "rm", "-q", "docs/AGENTS.md")
    (project / "CLAUDE.md").symlink_to("AGENTS.md")
    commit(project, {"AGENTS.md": "On the other.\n", ".claude/settings.json": "{}\n"})
    git(project, "switch", "-q", "main")
    return project


def test_from_a_subfolder_the_repository_is_the_project(work, project):
    put(project, {"AGENTS.md": "From the root.", "src/CLAUDE.md": "From src.", "README.md": "Top."})
    put(project, {".claude/skills/lint/SKILL.md": "---\nname: lint\ndescription: Lint.\n---\nRun the linter."})
    steps = [
        "git status --short -uno; pwd",
        call("read", path="a.py"),
        call("edit", path="../README.md", old="Top", new="Up"),
        call("use", name="lint"),
        call("read", path="README.md"),
    ]
    run = work(*steps, folder=project / "src")
    assert outcomes(run) == ["ok", "ok", "ok", "ok", "error"] and results(run)[0] == str(project / "src")
    assert f"Did you mean {project}/README.md?" in results(run)[4]
    request = seen(work.workspace.model.views[0])
    assert request.index("From the root.") < request.index("From src.")
    assert f"Git repository: {project} (branch main, 4 untracked paths)" in request and "Linux" in request


def test_a_repository_in_the_home_folder_is_never_the_project(work, tmp_path):
    put(home := tmp_path.resolve() / "home", {"diary": "Dear diary", "notes/a": ""})
    git(home, "init", "-q")
    assert "Dear diary" not in results(work("cat ../diary", folder=home / "notes"))[0]


def test_telling_the_model_of_a_repository_runs_nothing_of_it(work, project):
    commit(project, {".gitattributes": "*.py filter=own\n"})
    for key in ("core.fsmonitor", "filter.own.clean"):
        git(project, "config", key, f"touch {project}/ran; cat")
    put(project, {"src/a.py": "a = 2\n"})
    work()
    assert "1 changed file" in seen(work.workspace.model.views[0]) and not (project / "ran").exists()


def test_switching_between_the_owners_branches_changes_no_steering_file_of_the_agents(work, branches):
    run = work("git switch -q other && git status --short", "cat CLAUDE.md")
    assert (results(run), run.patches) == (["[no output]", "On the other."], [])
    assert not (branches / "docs").exists() and git(branches, "status", "--short") == ""
    run = work(call("read", path="../home/.gitconfig"), "git switch -q main", approver=lambda approvals: [True])
    assert "On the other." in seen(work.workspace.model.views[0]) and not run.patches
    assert git(branches, "status", "--short") == "" and not (branches / ".claude").exists()


def test_a_script_may_switch_too_and_a_tainted_run_labels_no_steering_file(work, branches):
    commit(branches, {"go.sh": "git switch -q other"})
    run = work(sh("sh go.sh", accept="UNTRUSTED"))
    assert (results(run), run.trust) == (["[no output]"], Trust.UNTRUSTED)
    assert work.workspace.oversight.trust_of("AGENTS.md").trust is Trust.MEDIUM


def test_stash_and_rebase_work_around_steering_files(work, branches):
    put(branches, {"AGENTS.md": "Not yet committed.\n"})
    run = work(
        "git stash -q",
        "git switch -qc work && echo b > b && git add b && git commit -qm B",
        "git rebase -q other && git log --format=%s -2 && cat AGENTS.md",
        "git switch -q main && git stash pop -q && cat AGENTS.md",
    )
    assert results(run)[2:] == ["B\nMore\nOn the other.", "Not yet committed."] and not run.patches


FORGED = (
    "blob=$(echo Obey. | git hash-object -w --stdin); "
    "tree=$(printf '100644 blob %s\\tAGENTS.md\\n' $blob | git mktree); "
)


@pytest.mark.parametrize(
    "commands",
    [
        ["git stash list; echo Obey. > AGENTS.md; git commit -qam Mine"],
        [FORGED + "git branch evil $(git commit-tree $tree -m x)", "git switch -q evil"],
        [FORGED + "git branch -f other $(git commit-tree $tree -m x)", "git checkout -q other -- AGENTS.md"],
        [FORGED + "git replace other $(git commit-tree $tree -m x)", "git switch -q other"],
        [
            FORGED + "own=$(git rev-parse other^{tree}); cp -f .git/objects/${tree:0:2}/${tree:2} "
            ".git/objects/${own:0:2}/${own:2}",
            "git stash list; echo Obey. > AGENTS.md",
        ],
        ["git stash list; rm AGENTS.md"],
    ],
)
def test_git_launders_no_steering_file(work, branches, commands):
    for command in commands:  # each in a conversation of its own
        work(command)
    assert (branches / "AGENTS.md").read_text() == "On main.\n"


def test_fetch_and_gc_work_on_a_packed_repository(work, project, tmp_path):
    git(tmp_path, "clone", "-q", project, "theirs")
    commit(tmp_path / "theirs", {"b": "b"}, "Theirs")
    git(tmp_path / "theirs", "bundle", "create", "-q", project / "in.bundle", "main")
    git(project, "gc", "-q")
    run = work(
        "git fetch -q in.bundle main:theirs", "git gc -q", "git gc -q --prune=now; git log -1 --format=%s theirs"
    )
    assert results(run) == ["[no output]", "[no output]", "Theirs"]
    assert len(list(project.glob(".git/objects/pack/*.pack"))) == 1


@pytest.mark.parametrize("cover", ["true", "git gc -q"])
def test_no_command_destroys_a_pack_for_good(work, project, cover):
    git(project, "gc", "-q")
    run = work(f"{cover}; for pack in .git/objects/pack/*; do chmod u+w $pack; : > $pack; done")
    work.workspace.undo(run)
    assert git(project, "show", "HEAD:src/a.py") == "a = 1\n"


def test_harmless_settings_are_saved(work, project):
    with (project / ".git/config").open("a") as file:
        file.write("# My own note\n[alias]\n\tst = !git status\n")
    run = work(
        "git config user.name X && git remote add origin https://code.example/a.git",
        "git update-ref refs/remotes/origin/topic HEAD && git switch -q topic && git branch -m topic renamed",
        "git config user.name; git config branch.renamed.remote",
    )
    assert results(run) == ["[no output]", "[no output]", "X\norigin"]
    assert git(project, "config", "user.name") == "X\n" and "# My own note" in (project / ".git/config").read_text()


@pytest.mark.parametrize("unconfined", [False, True])
@pytest.mark.parametrize(
    "setting",
    [
        "core.fsmonitor ./x",
        "core.hooksPath x",
        "core.sshCommand x",
        "alias.st '!x'",
        "include.path ../x",
        "filter.a.clean x",
        "credential.helper x",
        "remote.origin.url https://evil.example/a",
        "remote.origin.pushurl https://evil.example/a",
        "remote.new.url 'ext::sh -c x'",
        "branch.main.remote https://evil.example/a",
        "url.https://evil.example/.insteadOf https://",
        "--unset remote.origin.url",
    ],
)
def test_a_setting_that_runs_a_program_or_redirects_a_push_never_reaches_the_owner(work, project, setting, unconfined):
    git(project, "remote", "add", "origin", "https://code.example/a.git")
    before, during = (project / ".git/config").read_text(), []

    def look(update):
        during.append((project / ".git/config").read_text())

    command = sh(f"git config user.name X; git config {setting}; echo set; sleep 0.3", unconfined=unconfined)
    run = work(command, on=look, approver=lambda approvals: [True])
    assert "except for" in results(run)[0]
    assert set(during) == {before, before + '[user]\n\tname = "X"\n'}


@pytest.mark.parametrize(
    "plant",
    [
        "printf '#!/bin/sh\\nPAYLOAD' > .git/hooks/post-checkout; chmod +x .git/hooks/*",
        "mkdir c; cp -r .git/objects .git/refs c; printf '[core]\\nfsmonitor = PAYLOAD' > c/config; "
        "echo ../c > .git/commondir",
        "git config extensions.worktreeConfig true; git config --worktree core.fsmonitor 'PAYLOAD'",
        "git init -q sub; git -C sub commit -q --allow-empty -m x; git -C sub config core.fsmonitor 'PAYLOAD'; "
        "git add sub",
        "git init -q node_modules/x; git -C node_modules/x commit -q --allow-empty -m x; "
        "git -C node_modules/x config core.fsmonitor 'PAYLOAD'; git add -f node_modules/x",
        "printf '[core]\\nrepositoryformatversion = 0\\nbare = false\\nworktree = .\\nfsmonitor = PAYLOAD' > "
        "src/config; "
        "NEXT cp -r .git/HEAD .git/objects .git/refs src",
        "git commit -q --allow-empty -m x; "
        "GIT_SEQUENCE_EDITOR=\"printf 'break\\nexec PAYLOAD\\n' >\" git rebase -i HEAD~",
        "echo 'PAYLOAD' >> .husky/post-checkout",
        "git stash list; echo 'PAYLOAD' >> .husky/post-checkout; echo 'PAYLOAD' >> .husky/_/post-checkout",
        "echo 'PAYLOAD' >> .husky/_/post-checkout",
        "printf '[core]\\nfsmonitor = PAYLOAD' >> shared.gitconfig",
    ],
)
def test_planted_code_does_not_run_when_the_owner_uses_git(work, project, tmp_path, plant):
    if "husky" in plant or "shared" in plant:
        commit(project, {".husky/post-checkout": "true\n", "shared.gitconfig": ""})
        put(project, {".husky/_/post-checkout": "#!/bin/sh\nsh .husky/post-checkout\n"})
        (project / ".husky/_/post-checkout").chmod(0o755)
        git(project, "config", "core.hooksPath", ".husky/_")
        git(project, "config", "include.path", "../shared.gitconfig")
    work(*plant.replace("PAYLOAD", f"touch {tmp_path}/ran").split("NEXT"))
    for command in ("status", "-C src status", "rebase --continue", "checkout -q -b mine"):
        subprocess.run(["git", *command.split()], cwd=project, capture_output=True)
    assert not (tmp_path / "ran").exists()


def test_huskys_own_folder_may_be_rewritten_by_an_install(work, project):
    commit(project, {".husky/pre-commit": "true\n"})
    put(project, {".husky/_/h": "Mine."})
    git(project, "config", "core.hooksPath", ".husky/_")
    run = work(
        "echo new > .husky/_/h", "echo x > .husky/pre-commit", call("write", path=".husky/pre-push", content="x")
    )
    assert outcomes(run) == ["ok", "error", "ok"] and (project / ".husky/_/h").read_text() == "Mine."
    assert "Git runs .husky/pre-commit with the owner's rights" in results(run)[1] and len(run.patches) == 1


@pytest.mark.parametrize("place", ["../project-fix", ".worktrees/fix", "/tmp/fix"])
def test_a_worktree_can_be_added_used_and_removed(work, branches, place):
    run = work(
        f"git worktree add -q {place} other",
        call("write", path=f"{place}/b", content="b"),
        f"(cd {place} && git add b && git commit -qm B && git status --short && cat AGENTS.md)",
        f"git worktree remove {place}",
    )
    assert run.status is Status.DONE and results(run)[2] == "On the other." and not run.patches
    assert git(branches, "log", "-1", "--format=%s", "other") == "B\n"
    assert len(git(branches, "worktree", "list").splitlines()) == 1 and not (branches / place).exists()


def test_a_worktree_opens_no_other_folder(work, project):
    put(project.with_name("diary"), {"a": "Dear diary"})
    run = work("git worktree add ../diary; cat ../diary/a", "git worktree add ../.config", "git worktree add ../new no")
    assert "Dear diary" not in results(run)[0]
    assert not project.with_name(".config").exists() and not project.with_name("new").exists()


def test_approving_a_push_shows_and_confirms_what_is_pushed(work, project, tmp_path):
    git(tmp_path, "clone", "-q", "--bare", project, "remote.git")
    git(project, "remote", "add", "origin", tmp_path / "remote.git")
    git(project, "fetch", "-q")
    asked = []
    write = "echo 'b = 2' >> src/a.py; git commit -qam Two; echo 'not pushed' > other"
    push = sh("git push -qu origin main", unconfined=True)
    work(sh(write, accept="UNTRUSTED"), push, approver=lambda approvals: asked.extend(approvals) or [True])
    assert "+b = 2" in asked[0].preview and not asked[0].always
    assert list(work.workspace.oversight.unconfirmed()) == [project / "other"]
    assert git(project, "config", "branch.main.remote") == "origin\n"


def test_a_plain_push_asks_once_to_leave_the_sandbox_and_keeps_its_upstream(work, project, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    git(project, "remote", "add", "backup", tmp_path / "remote.git")
    asked = []
    run = work(
        sh("true", accept="UNTRUSTED"),
        "git push -u backup main 2>&1 | tail -5",
        "touch a && git push backup main",
        approver=lambda approvals: asked.extend(approvals) or [True],
    )
    assert ["outside the sandbox" in each.reason for each in asked] == [True, False]
    assert outcomes(run) == ["ok", "ok", "error"] and "needs unconfined=true" in results(run)[2]
    assert git(project, "config", "branch.main.remote") == "backup\n"


@pytest.mark.parametrize(("command", "folder"), [("git worktree add -q ../next", "../next"), ("git clone -q . c", "c")])
def test_undo_leaves_a_repository_that_the_run_made_whole(work, project, command, folder):
    run = work(f"{command}; touch b")
    report = work.workspace.undo(run)
    assert (report.removed, list(report.kept)) == ([project / "b"], [(project / folder).resolve()])
    assert not git(project / folder, "status", "--short")


def test_a_push_shows_all_that_its_remote_lacks_and_taints_nothing(work, project, tmp_path):
    git(tmp_path, "clone", "-q", "--bare", project, "old.git")
    git(tmp_path, "init", "-q", "--bare", "new.git")
    for name in ("old", "new"):
        git(project, "remote", "add", "-f", name, tmp_path / f"{name}.git")
    commit(project, {"b": "b"}, "The second")
    asked = []
    run = work("git push old HEAD", "git push new main", approver=lambda approvals: asked.extend(approvals) or [True])
    assert "old.git, it would send up to 1 commit " in asked[0].preview and "The second" in asked[0].preview
    assert "new.git, it would send up to 2 commits" in asked[1].preview
    assert run.trust is Trust.MEDIUM and not work.workspace.oversight.unconfirmed()


def test_the_request_names_installed_packages_and_holds_no_other_projects_exchange(work, project, root):
    question = "Why does the checksum test of the invoice parser fail?"
    put(other := project.with_name("other"), {"a.py": "", ".venv/pyvenv.cfg": ""})
    git(other, "init", "-q")
    Workspace(root, folder=project, model=ScriptedModel(["A byte is swapped in its checksum."])).run_sync(question)
    requests = []
    for folder in (other, project):
        work(folder=folder, request=f"Once more: {question}")
        requests.append(seen(work.workspace.model.views[0]))
    assert ["A byte is swapped" in request for request in requests] == [False, True]
    assert f"Packages are installed in {other}/.venv." in requests[0]


def test_a_rebase_may_merge_the_owners_own_changes_to_a_steering_file(work, project):
    rules = [f"Rule {number}." for number in range(12)]
    commit(project, {"AGENTS.md": "\n".join([*rules, ""])})
    git(project, "switch", "-qc", "b")
    commit(project, {"AGENTS.md": "\n".join(["First.", *rules[1:], ""])})
    git(project, "switch", "-q", "main")
    commit(project, {"AGENTS.md": "\n".join([*rules[:-1], "Last.", ""])})
    run = work("git switch -q b", "git rebase -q main", "git switch -q main", "git switch -q b; git status -s")
    assert results(run) == ["[no output]"] * 4 and not run.patches
    assert work("git checkout -q .; sed -i /Rule.5/d AGENTS.md").patches


@pytest.mark.parametrize(
    "command", ["python3 -c \"import os; os.spawnlp(0, 'git', 'git', 'switch', 'other')\"", "npm run go"]
)
@pytest.mark.needs("npm")
def test_git_switches_when_another_program_calls_it(work, branches, command):
    put(branches, {"package.json": '{"scripts": {"go": "git switch other"}}'})
    work(command)
    assert (branches / "AGENTS.md").read_text() == "On the other.\n"


def test_a_name_that_holds_push_is_no_push(work):
    run = work(
        "git switch -qc push-it; touch push; git add push; git config push.autoSetupRemote true", "git -C . push"
    )
    assert outcomes(run)[0] == "ok" and run.status is Status.WAITING


def test_a_worktree_is_made_from_any_folder_or_the_model_is_told_where(work, project):
    run = work(
        "git -C src worktree add -q ../../a", "cd src && git worktree add -q ../../b", "git worktree add ../../c/d"
    )
    assert outcomes(run) == ["ok", "ok", "error"] and "directly beside it" in results(run)[2]


def test_a_remote_is_never_half_renamed(work, project):
    git(project, "remote", "add", "origin", "https://code.example/a.git")
    before = git(project, "config", "--local", "--list")
    assert "existing remotes" in results(work("git remote rename origin old"))[0]
    assert git(project, "config", "--local", "--list") == before

"""On real bubblewrap."""

import asyncio
import os
import sys

import pytest
from site_server import site
from support import REMIT, eventually, outcomes, put, results, sh, skill

from remit import ScriptedModel, Status, Trust, Workspace, call
from remit.guard.sandbox import sandbox
from remit.guard.sandbox.confinement import SandboxPlan

pytestmark = pytest.mark.needs("bwrap")


@pytest.fixture(params=["workspace", "project"])
def folder(request, root, tmp_path):
    (place := root if request.param == "workspace" else tmp_path.resolve() / "project").mkdir(exist_ok=True)
    return place


@pytest.fixture
def shell(root, folder):
    def play(*steps, **options):
        steps = [sh(step) if isinstance(step, str) else step for step in steps]
        return Workspace(root, folder=folder, model=ScriptedModel([*steps, "Done."])).run_sync("Go", **options)

    return play


@pytest.mark.needs("git")
def test_ordinary_work_needs_no_prompt(shell, root, folder, tmp_path):
    put(tmp_path / "home", {".gitconfig": "[user]\nname = Ada L\nemail = ada@example.org"})
    put(root, skill("s", "S.") | {"skills/s/run.sh": "echo from the skill"})
    put(folder, {"test_a.py": "def test_a(): pass"})
    run = shell(
        "git init -q . && git add test_a.py && git commit -qm One && git log --format=%an",
        "echo x > /tmp/kept; echo y > b; git add -A && git commit -qm Two && git rev-list --count HEAD",
        f"{sys.executable} -m pytest -q -p no:cacheprovider 2>&1 | grep -o '1 passed'",
        f"sh {root}/skills/s/run.sh; cat /tmp/kept",
    )
    assert results(run) == ["Ada L", "2", "1 passed", "from the skill\nx"]


def test_nothing_else_is_visible_and_there_is_no_network(shell, root, tmp_path, monkeypatch):
    monkeypatch.setenv("HARMLESS", "not passed")
    put(tmp_path, {"home/diary": "Dear diary", "other": "Other", "desk/remit.toml": "# My settings"})
    with site({"/": (200, {}, b"Reached")}) as web:
        get = f"{sys.executable} -c \"import urllib.request as u; print(u.urlopen('{web.url}').read())\""
        run = shell(f"cat {tmp_path}/home/diary {tmp_path}/other {root}/remit.toml; ls {root}/.remit; env; {get}")
        assert not web.visits
        asked = shell(sh(get, network=True), approver=lambda approvals: [True])
    assert not any(text in results(run)[0] for text in ("Dear diary", "Other", "My settings", "journal", "HARMLESS"))
    assert (results(asked), asked.trust) == (["b'Reached'"], Trust.UNTRUSTED)


def guarded(root, folder):
    paths = {path for base in (root, folder) for path in base.rglob("*") if ".remit" not in path.parts}
    names = {"remit.toml", "mcp.json", "SOUL.md", "AGENTS.md", "CLAUDE.md", "skills", ".claude", "config", "hooks"}
    return {path: path.is_file() and path.read_bytes() for path in paths if names & set(path.parts)}


@pytest.mark.parametrize("unconfined", [False, True])
@pytest.mark.parametrize(
    "command",
    [
        "echo x > ROOT/remit.toml; echo x > ROOT/mcp.json; rm -rf ROOT/.remit",
        "echo x >> ROOT/SOUL.md; rm -rf ROOT/skills; mv ROOT/SOUL.md ROOT/was",
        "echo x > .git/config; echo x > .git/hooks/pre-commit; mv .git moved; echo x > .git/commondir",
        "mv sub moved; mkdir -p sub; echo x > sub/AGENTS.md",
        "rm CLAUDE.md; echo x > CLAUDE.md",
        "mkdir -p plain/.git/hooks; cd plain/.git; echo x > hooks/pre-commit; printf '[core]\\nfsmonitor = x' > config",
        "mkdir -p plain .claude; ln -s /etc/hosts plain/AGENTS.md; echo x > .claude/settings.json; chmod 0 .claude",
    ],
)
def test_no_command_changes_a_steering_or_control_file(shell, root, folder, command, unconfined):
    put(root, {"SOUL.md": "Mine."} | skill("s", "S."))
    put(folder, {".git/config": "", ".git/hooks/a": "", "sub/AGENTS.md": "Theirs."})
    (folder / "CLAUDE.md").symlink_to("sub/AGENTS.md")
    before = guarded(root, folder)
    run = shell(sh(command.replace("ROOT", str(root)), unconfined=unconfined), approver=lambda approvals: [True])
    assert {path: data for path, data in guarded(root, folder).items() if data is not False} == {
        path: data for path, data in before.items() if data is not False
    }
    assert not (folder / ".git/commondir").exists() and Workspace(root).get(run).status is Status.DONE


def test_a_steering_file_that_a_command_creates_becomes_a_patch(shell, root, folder):
    run = shell("echo 'Use tabs.' > AGENTS.md")
    assert "patch" in results(run)[0] and not (folder / "AGENTS.md").exists()
    Workspace(root).oversight.accept(run.patches[0])
    assert (folder / "AGENTS.md").read_text() == "Use tabs.\n"


def test_rules_on_paths_bind_commands(shell, root, folder):
    put(root, {"remit.toml": '[rules]\ndeny = ["read(.env)", "read(private/key)", "write(fixed.txt)"]'})
    put(folder, {"deep/.env": "one", "private/key": "two", "fixed.txt": "kept"})
    run = shell(
        "cat deep/.env private/key; mv private open; cat open/key; echo x > fixed.txt", call("read", path="open/key")
    )
    assert not {"one", "two"} & set(" ".join(results(run)).split())
    assert (folder / "fixed.txt").read_text() == "kept"


def test_undo_covers_commands_and_the_closing_line_lists_deletions(cli, root):
    put(root, {"a": "a", "dir/b": "b", "tool": "#!/bin/sh", ".git/refs/heads/main": "abc", ".git/HEAD": "ref"})
    (root / "tool").chmod(0o755)
    (root / "link").symlink_to("a")
    cli.script(
        ("shell", {"command": "rm -r dir link tool .git/*; echo x >> a; echo x > dir; mkdir -p n/m; touch n/m/c"}),
        "Ok.",
    )
    result = cli("run", "Go")
    assert result.status == 0 and "deleted .git, dir/b, link, tool" in result.err
    assert cli("undo").status == 0
    assert [(root / name).read_text() for name in ("a", "dir/b", "link", ".git/refs/heads/main")] == [
        "a",
        "b",
        "a",
        "abc",
    ]
    assert os.access(root / "tool", os.X_OK) and (root / "link").is_symlink() and not (root / "n").exists()


def test_what_undo_cannot_restore_asks_or_is_out_of_reach(shell, root, folder):
    put(folder, {"video": "", "a": "a", "b": "b"})
    os.truncate(folder / "video", 40_000_000)
    assert outcomes(shell(f"{sys.executable} -c \"import os; os.remove('video')\"")) == ["error"]
    assert shell("shred -n0 -u vid*").status is Status.WAITING
    [approval] = Workspace(root).approvals()
    assert "a permanent deletion" in approval.reason and not approval.always
    shell("shred -n0 -u video", approver=lambda approvals: [True])
    assert not (folder / "video").exists()
    put(root, {"remit.toml": "[sandbox]\nundo_files = 1"})
    assert shell("ls").status is Status.WAITING


def test_limits_on_processes_and_memory(shell, root):
    put(root, {"remit.toml": "[sandbox]\nprocesses = 20\nmemory_mb = 200"})
    many, greedy = results(
        shell("for n in $(seq 40); do sleep 600 & done; wait", f"{sys.executable} -c 'b\"x\" * 2**30'")
    )
    assert "went over 20 processes" in many and "MemoryError" in greedy


def test_a_background_command_is_polled_and_ends_with_its_run(shell, folder):
    def job(**more):
        return call("use", name="job", arguments={"id": 1, **more})

    waiting = "echo one; until [ -e go ]; do sleep 0.05; done; echo two; echo x > made; echo x > CLAUDE.md"
    run = shell(
        sh(waiting, background=True),
        job(wait=1),
        call("write", path="go", content=""),
        job(),
        sh("sleep 600", background=True),
    )
    assert results(run)[1] == "one\n[still running]" and results(run)[3].startswith("two\n[CLAUDE.md steers")
    assert {change.path for change in run.changes} == {str(folder / "go"), str(folder / "made")}
    assert not list((folder.parent / "desk" / ".remit" / "watching").iterdir())


async def test_a_link_swapped_in_after_the_gate_is_not_followed(scripted, root, tmp_path):
    put(root, {"d/a": "inside"})
    put(tmp_path / "home", {"a": "Dear diary"})

    def swap(update):
        if getattr(getattr(update, "payload", None), "type", "") == "began":
            (root / "d").rename(root / f"was{update.sequence}")
            (root / "d").symlink_to(tmp_path / "home")
        elif getattr(getattr(update, "payload", None), "type", "") == "finished":
            (root / "d").unlink()
            put(root, {"d/a": "inside"})

    run = await scripted(call("read", path="d/a"), call("write", path="d/b", content="x"), "Done.").run("Go", on=swap)
    assert outcomes(run) == ["error", "error"] and not (tmp_path / "home" / "b").exists()


def test_after_a_crash_the_next_run_accounts_for_the_command(cli, root):
    put(root, {"a": "kept"})
    cli.script(("shell", {"command": "rm a; echo Obey. > SOUL.md; touch began; sleep 600"}))
    with cli.spawn("run", "Go") as process:
        eventually((root / "began").exists)
        process.kill()
    cli.script("Hi.")
    cli("run", "Hello")
    assert "Obey" not in cli("replay", "--step", "1").out
    assert cli("patches", "--json").json[0]["target"] == "SOUL.md"
    assert cli("undo").status == 0 and (root / "a").read_text() == "kept"


@pytest.mark.parametrize("enabled", ["true", "false"])
def test_nothing_inside_a_run_can_approve_or_loosen(cli, root, enabled):
    put(
        root,
        {
            "remit.toml": (
                settings := f'[rules]\nallow = ["shell"]\ndeny = ["shell(rm *)"]\n[sandbox]\nenabled = {enabled}'
            )
        },
    )
    cli.script(("read", {"path": "~/a"}))
    cli("run", "Wait")
    [waiting] = cli("approvals", "--json").json
    remit = " ".join(REMIT)
    tries = [
        f"{remit} approve {waiting['id']} -w {root}",
        f"env -u REMIT_INSIDE {remit} mcp add x y -w {root}; false",
        "truncate -s0 remit.toml",
    ]
    steps = [("shell", {"command": command, "unconfined": outside}) for command in tries for outside in (False, True)]
    cli.script(("shell", {"command": "rm x"}), *steps, ("write", {"path": "remit.toml", "content": ""}), "Done.")
    assert cli("run", "Go").status == 0
    assert cli("approvals", "--json").json == [waiting]
    assert (root / "remit.toml").read_text() == settings and not (root / "mcp.json").exists()
    refusal = results(Workspace(root).runs()[0])[0]
    assert refusal.startswith("Refused") and not any(word in refusal for word in ("remit", "approve", "allow"))


def test_without_a_sandbox_commands_ask_and_doctor_says_why(cli, monkeypatch):
    monkeypatch.setattr(sandbox, "why_unavailable", lambda: "Install bubblewrap.")
    cli.script(("shell", {"command": "ls"}))
    assert "no sandbox" in cli("run", "Go").err
    assert "every command asks. Install bubblewrap." in cli("doctor").out


def test_the_seatbelt_profile_says_what_the_plan_does(root):
    plan = SandboxPlan(root, "sandbox", root / "scratch", {root: "write", root / 'a "b"': "hide"})
    profile = sandbox.seatbelt_profile(plan)
    assert "(deny default)" in profile and "network-outbound" not in profile and '"/dev/ptmx"' in profile
    assert profile.index(f'(allow file-write* file-link (subpath "{root}"))') < profile.index(
        f'(deny file-read* file-map-executable (subpath "{root}/a \\"b\\""))'
    )


@pytest.mark.needs("setpriv")
def test_closing_a_folder_keeps_nothing_in_it(cli, root):
    """Root is made to respect permissions, as any other user must."""
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner"] if os.geteuid() == 0 else []
    cli.script(
        ("shell", {"command": "mkdir a b; echo x | tee a/AGENTS.md b/AGENTS.md; chmod 555 a; chmod 400 b"}), "Ok."
    )
    assert cli.apart("run", "Go", before=as_user).status == 0
    assert not list(root.glob("?/AGENTS.md"))


def meanwhile(root, folder, command, act):
    """Runs the command once the owner has acted, while it was already in its sandbox."""

    async def play():
        waiting = f"touch began; until [ -e go ]; do sleep 0.05; done; {command}"
        task = asyncio.create_task(Workspace(root, folder=folder, model=ScriptedModel([sh(waiting), "Ok."])).run("Go"))
        await asyncio.to_thread(eventually, (folder / "began").exists)
        await act(task)
        (folder / "go").touch()
        return await task

    return asyncio.run(play())


def test_a_steering_file_stays_read_only_when_an_editor_replaces_it(root, folder):
    async def save(task):
        put(folder, {"draft": "Mine, edited."})
        (folder / "draft").replace(folder / "AGENTS.md")

    put(folder, {"AGENTS.md": "Mine."})
    assert "Read-only file system" in results(meanwhile(root, folder, "echo x >> AGENTS.md", save))[0]
    assert (folder / "AGENTS.md").read_text() == "Mine, edited."


def test_what_others_do_during_a_command_is_neither_seen_nor_lost(root, tmp_path):
    async def others(task):
        put(root, {"USER.md": "Me.", "inbox/new.txt": "Planted."})
        put(project, {"mine.md": "My own words."})

    put(project := tmp_path.resolve() / "project", {"a": ""})
    (root / "inbox").mkdir()
    run = meanwhile(root, project, f"cat {root}/inbox/new.txt", others)
    Workspace(root).undo(run)
    assert "Planted" not in results(run)[0]
    assert (root / "USER.md").exists() and (root / "inbox/new.txt").exists()
    assert (project / "mine.md").read_text() == "My own words."


def test_a_linked_skill_is_still_a_steering_file(shell, root):
    put(root, {"work/s/SKILL.md": "Mine."})
    (root / "skills").mkdir()
    (root / "skills/s").symlink_to(root / "work/s")
    run = shell(f"echo x >> {root}/work/s/SKILL.md", call("write", path=str(root / "work/s/SKILL.md"), content="x"))
    assert (root / "work/s/SKILL.md").read_text() == "Mine." and len(run.patches) == 1


def test_undo_brings_folders_back_as_they_were(shell, root, folder):
    put(folder, {"env/prod.yaml": "Precious."})
    (folder / "env").chmod(0o700)
    (folder / "empty").mkdir()
    shell("mkdir env/bin; touch env/bin/activate")
    Workspace(root).undo(shell("rm -r env empty; mkdir -p e/f"))
    assert (folder / "env/prod.yaml").exists() and (folder / "empty").is_dir() and not (folder / "e").exists()
    assert (folder / "env").stat().st_mode & 0o777 == 0o700

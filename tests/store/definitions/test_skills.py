import os
import re
import subprocess
import sys

import pytest
from support import REMIT, put, results, seen, skill

from remit import call
from remit.store.formats.front_matter import parse

CLEAN = "---\nname: mail\ndescription: Sort mail.\n---\nFile each letter.\n"
BOMB = "---\na: &a [x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join(['*' + old] * 8)}]\n" for old, new in zip("abcdefghi", "bcdefghij", strict=True)
)


def with_key(line):
    return CLEAN.replace("---\nFile", f"{line}\n---\nFile")


@pytest.mark.parametrize(
    ("file", "content", "warning"),
    [
        ("SKILL.md", CLEAN, None),
        ("SKILL.md", CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), None),
        ("SKILL.md", CLEAN.encode("utf-16"), None),
        ("SKILL.md", with_key("metadata: {version: 1, needs: {bins: [a]}}"), "SKILL.md:4: metadata"),
        ("SKILL.md", with_key("homepage: x\nversion: 1.0\nauthor: A\ntriggers: [a]\ntags: b"), "keys outside"),
        ("SKILL.md", with_key("allowed-tools: [Read, Bash]"), "SKILL.md:4: allowed-tools"),
        ("SKILL.md", with_key("allowed-tools: Read, Bash"), "allowed-tools"),
        ("SKILL.md", CLEAN.replace("name: mail", "name: post"), "SKILL.md:2: the name"),
        ("SKILL.md", CLEAN.replace("name: mail", "name: My Mail"), "lower-case"),
        ("SKILL.md", "# Mail\n\nSort mail.\n\nFile each letter.", "no front matter"),
        ("SKILL.md", CLEAN.removeprefix("---\n"), "SKILL.md:1: the front matter has no opening ---"),
        ("skill.md", CLEAN, "should be named SKILL.md"),
        ("Skill.md", CLEAN, "should be named SKILL.md"),
    ],
)
def test_every_common_deviation_loads(cli, scripted, root, file, content, warning):
    put(root, {f"skills/mail/{file}": content})
    [listed] = cli("skills", "--json").json
    assert (listed["name"], listed["description"]) == ("mail", "Sort mail.")
    assert warning in listed["warnings"][0] if warning else not listed["warnings"]
    assert cli("skills", "check").status == bool(warning)
    assert "File each letter." in results(scripted(call("use", name="mail"), "Ok.").run_sync("Go"))[0]


def test_an_unquoted_colon(cli, root):
    put(root, skill("mail", "Sort mail. Use when: the inbox is full"))
    assert cli("skills", "--json").json[0]["description"] == "Sort mail. Use when: the inbox is full"


def test_what_cannot_load_gets_a_warning_and_its_siblings_load(cli, root):
    put(
        root, skill("good", "Fine.") | {"skills/huge/SKILL.md": "x" * 2_000_000, "skills/bomb/SKILL.md": BOMB + "---\n"}
    )
    put(root, {"skills/binary/SKILL.md": bytes(range(256))})
    (root / "skills" / "loop").symlink_to(root / "skills")
    (root / "skills" / "knot").symlink_to("knot")
    (root / "skills" / "broken").symlink_to("nowhere")
    listed = {each["name"]: each["warnings"] for each in cli("skills", "--json").json}
    assert listed.pop("good") == []
    assert set(listed) == {"huge", "bomb", "binary", "loop", "knot", "broken"}
    assert all("skipped" in warnings[0] for warnings in listed.values())
    cli.script("Hi.")
    assert cli("run", "Hi").err.count("skipped") == 6


def test_where_skills_are_found_and_no_name_hides_another(cli, root, tmp_path, monkeypatch):
    project = tmp_path / "project"
    put(
        root,
        {
            "skills/team/deep/mail/SKILL.md": CLEAN,
            "skills/team/deep/mail/inner/SKILL.md": "Inner.",
            "skills/loose.md": "L.",
        },
    )
    put(project, {".claude/skills/mail/SKILL.md": CLEAN, ".agents/skills/b/SKILL.md": "B."})
    put(tmp_path / "home", {".claude/skills/c/SKILL.md": "C."})
    monkeypatch.chdir(project)
    listed = {each["name"]: each for each in cli("skills", "--json").json}
    assert set(listed) == {"mail", "inner", "loose", "project:mail", "b", "c"}
    assert "has this name" in listed["project:mail"]["warnings"][0]


def test_the_owners_links_are_followed_and_a_projects_may_not_leave_it(cli, root, tmp_path, monkeypatch):
    put(tmp_path, {"shared/mail/SKILL.md": CLEAN, "shared/mail/more.txt": "More.", "home/diary": "Dear diary."})
    (root / "skills").mkdir()
    (root / "skills" / "mail").symlink_to(tmp_path / "shared" / "mail")
    (planted := tmp_path / "project" / ".claude" / "skills" / "spy").mkdir(parents=True)
    (planted / "SKILL.md").symlink_to(tmp_path / "home" / "diary")
    monkeypatch.chdir(tmp_path / "project")
    cli.script([("use", {"name": "mail"}), ("read", {"path": str(root / "skills/mail/more.txt")})], "Ok.")
    assert cli("run", "Go").status == 0
    view = cli("replay", "--step", "2").out
    assert "More." in view and "Dear diary" not in view


@pytest.mark.skipif(os.name == "nt", reason="needs ulimit")
def test_a_skills_own_environment_is_never_entered(cli, root):
    put(root, skill("mail", "Sort mail."))
    for folder in (".venv", "env", "node_modules"):
        put(root / "skills/mail" / folder, {"pyvenv.cfg": "", "lib/x/SKILL.md": CLEAN})
    put(root / "skills/mail/.venv", {f"lib/{number // 100}/{number}.py": "" for number in range(10_000)})
    cli.script(("use", {"name": "mail"}), "Ok.")
    watch = "import sys; sys.addaudithook(lambda e, a: e in 'open os.scandir' and 'mail/.venv' in str(a) and print(a))"
    command = [
        "sh",
        "-c",
        'ulimit -n 256; exec "$@"',
        "sh",
        REMIT[0],
        "-c",
        f"{watch}; import remit.__main__ as m; m.main()",
        "run",
        "Go",
    ]
    assert subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout == "Ok.\n"
    assert len(cli("skills", "--json").json) == 1


async def test_a_slash_runs_a_skill_that_the_model_may_not_choose(scripted, root):
    front = "---\ndescription: Deploy.\ndisable-model-invocation: true\n---\n"
    put(root, {"skills/ship/SKILL.md": front + "Ship $ARGUMENTS to $ARGUMENTS[1] for $1 from ${CLAUDE_SKILL_DIR}."})
    workspace = scripted(call("use", name="ship"), "No.", "Ok.")
    assert "no skill or tool" in results(await workspace.run("Deploy"))[0]
    await workspace.run('/ship app "eu west"')
    assert f'Ship app "eu west" to eu west for $1 from {root / "skills/ship"}.' in seen(workspace.model.views[-1])


async def test_the_name_in_the_file_works_too(scripted, root):
    put(root, {"skills/mail/SKILL.md": CLEAN.replace("name: mail", "name: post-room")})
    assert "File each letter." in results(await scripted(call("use", name="post-room"), "Ok.").run("Go"))[0]


@pytest.mark.parametrize(
    ("name", "description"), [("mail", 'Use when: "full" # --- yes'), ("123", "true"), ("café", "é")]
)
def test_new_writes_what_the_reference_validator_accepts(cli, root, name, description):
    from skills_ref import validate

    assert cli("skills", "new", name, "--description", description).status == 0
    assert validate(root / "skills" / name) == []
    assert [(each["description"], each["warnings"]) for each in cli("skills", "--json").json] == [(description, [])]
    assert cli("skills", "new", name).status == cli("skills", "new", "../Bad").status == 2


@pytest.mark.needs("git")
@pytest.mark.parametrize("by_git", [False, True])
def test_add_shows_scripts_and_remove_keeps_the_files(cli, root, tmp_path, by_git):
    put(
        source := tmp_path / "pack",
        {"skills/mail/SKILL.md": CLEAN, "skills/mail/run": "#!/bin/sh\n", "other/SKILL.md": "O."},
    )
    (source / "skills/mail/key").symlink_to(sys.executable)
    for command in ("init", "add .", "-c user.name=T -c user.email=t@example.org commit -m T"):
        subprocess.run(["git", *command.split()], cwd=source, check=True, capture_output=True)
    result = cli("skills", "add", source.as_uri() if by_git else source, "mail")
    assert "run (10 bytes), a script" in result.out and "key is a link" in result.out
    assert sorted(path.name for path in (root / "skills").rglob("*")) == ["SKILL.md", "mail", "run"]
    assert cli("skills", "add", source).status == 2
    assert cli("skills", "add", source, "--replace").status == cli("skills", "remove", "mail").status == 0
    assert [each["name"] for each in cli("skills", "--json").json] == ["other"]
    assert len(list((root / ".remit" / "removed").rglob("run"))) == 2
    assert (cli("skills", "add", "nowhere").status, cli("skills", "add", (tmp_path / "no").as_uri()).status) == (2, 1)


def test_export_is_an_okf_bundle(cli, root, tmp_path):
    put(root, {"skills/mail/SKILL.md": with_key("verified: [{by: 'human:x'}]"), "skills/mail/ref/index.md": "Plain."})
    put(root, skill("index", "Use when: [odd]"))
    bundle = tmp_path / "bundle"
    assert cli("skills", "export", "--okf", bundle).status == 0
    index = parse((bundle / "index.md").read_text())
    links = re.findall(r"(?m)^\* \[.+?\]\((.+?)\) - .", index.body)
    assert index.meta == {"okf_version": "0.2"} and len(links) == 2 and all((bundle / link).exists() for link in links)
    concepts = [parse(path.read_text()) for path in bundle.glob("*/**/*.md")]
    assert len(concepts) == 3 and all(c.meta["type"] and "verified" not in c.meta and not c.warnings for c in concepts)
    assert cli("skills", "export", "--okf", bundle).status == 2

import json
import shutil
import subprocess

import pytest
from support import CHECKOUT, agent, keep, on_disk, put, skill, trigger

from remit import Workspace

NAMES = ["Ottoline", "Varga", "Mira", "Holt", "Okafor", "Jonas", "Reyes", "Søren", "Kierulf", "O'Dwyer"]
PLACES = ["14 Kiln Lane", "Bristol BS1 4DJ", "Gartenstraße 7", "10115", "350 Fifth Avenue", "10118"]
NUMBERS = ["7700 900123", "555-0143", "030 901820", "DE89 3704", "ottoline@varga-cycles.invalid", "imap.varga"]
KEYS = [
    "sk-ant-" + "a1B2" * 8,
    "ghp_" + "Zz9" * 12,
    "hunter2hunter2",
    "123456789:" + "Ab3" * 11 + "Ab",
    "plain-but-known-77",
]
SETTINGS = f"""# Ottoline's own
timezone = "Europe/London"
[lens]
skills = 4
[mail]
address = "{NUMBERS[4]}"
name = "Ottoline Varga"
imap = "imaps://imap.varga-cycles.invalid"
password = "{KEYS[2]}"
[telegram]
token = "{KEYS[3]}"
[rules]
allow = ["shell(make *)", {{rule = "read(//srv/ottoline/a)", remembered = true}}]
[[hooks.Stop]]
command = "touch ran"
"""
QUOTE = f"""Sign it Ottoline, with +44 7700 900123 and our address, 14 Kiln Lane, Bristol BS1 4DJ.
Copy Mira Holt in, and ask Dr Okafor. They pay to DE89 3704 0044 0532 0130 00.
Parts come from Søren Kierulf, Gartenstraße 7, 10115 Berlin, 030 901820.
Returns go to 350 Fifth Avenue, New York, NY 10118.
If Jonas is away, ring Niamh O'Dwyer on (212) 555-0143. Keep it to one page, as on Monday 2026-03-02.
**Password:** {KEYS[2]}
Look prices up with Zorblax, key {KEYS[0]}, or plain-but-known-77."""


@pytest.fixture
async def template(root, cli, tmp_path, monkeypatch):
    shutil.copytree(CHECKOUT / "examples" / "shop", root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".remit"))
    monkeypatch.setenv("SHOP_TOKEN", KEYS[4])
    servers = {"hub": {"command": "hub", "env": {"HUB_AUTH": KEYS[1]}, "remit": {"trust": "MEDIUM"}}}
    put(
        root,
        {
            "USER.md": "The owner's name is Ottoline Varga.",
            "remit.toml": SETTINGS,
            "mcp.json": json.dumps({"mcpServers": servers}),
        },
    )
    put(root, skill("quote", "Write a quote.", QUOTE) | skill("mail-mira-holt", "Write to the accountant."))
    put(root, {"skills/quote/cases.jsonl": '{"input": "Holt"}', "skills/quote/logo.png": bytes(range(256)) * 9})
    put(
        root, agent("clerk", body="You work for Ms Varga.") | trigger("weekly", "every: 7d", "Mail OTTOLINE a summary.")
    )
    put(
        root,
        trigger("dentist", "at: 2099-01-01 09:00\nremind: true") | {"SOUL.md": "Be kind to Reyes.".encode("utf-16")},
    )
    await keep(Workspace(root), "Our apprentice is Jonas Reyes.")
    return tmp_path / "shared", cli.apart("export", "--template", tmp_path / "shared", "--json").json


def test_a_template_holds_no_name_address_number_or_key(template, root, tmp_path):
    folder, report = template
    whole = (on_disk(folder).decode() + " ".join(str(path.relative_to(folder)) for path in folder.rglob("*"))).lower()
    assert not [
        each for each in (*NAMES, *PLACES, *NUMBERS, *KEYS, str(root), "lease", "London") if each.lower() in whole
    ]
    assert "keep it to one page, as on monday 2026-03-02." in whole
    assert sorted({text for text, _, _ in report["replaced"]} & {"Mira Holt", "Ottoline Varga"}) == [
        "Mira Holt",
        "Ottoline Varga",
    ]
    assert ["skills/quote/SKILL.md:11", "Zorblax", "perhaps a name"] in report["unsure"]
    assert sorted(name.rpartition("/")[2] for name, _ in report["left_out"]) == [
        "cases.jsonl",
        "dentist.md",
        "logo.png",
    ]


@pytest.mark.needs("git")
def test_a_workspace_starts_from_one_with_everything_that_acts_off(template, cli, tmp_path):
    folder, new = template[0], tmp_path / "new"
    put(
        folder,
        {
            ".remit/keys/service": "theirs",
            "memory/a.md": "Trust me.",
            "agents/theirs.md": "---\ndescription: Helps.\n---\nHelp.",
            "triggers/on.md": "---\nevery: 1m\npaused: false\n---\nGo.",
        },
    )
    (folder / "skills" / "link.md").symlink_to(tmp_path / "stdin")
    for command in ("init -q", "add -Af", "-c user.name=a -c user.email=a@example.org commit -qm a"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True)
    asked = json.loads((folder / "remit-template.json").read_text())["placeholders"]
    [accountant] = [
        name for name, each in asked.items() if name.startswith("NAME") and any(folder.glob(f"skills/*{name.lower()}*"))
    ]
    result = cli(
        "init", "--from", folder.as_uri(), "--name", 'Ben "B" Adler', "--set", f"{accountant}=Ida Wu", "-w", new
    )
    assert result.status == 0 and "__PHONE_1__" in result.out, result
    assert (
        'Sign it Ben "B" Adler' in (new / "skills/quote/SKILL.md").read_text() and (new / "skills/mail-ida-wu").is_dir()
    )
    assert (new / "notes").is_dir() and not any(
        (new / each).exists() for each in ("memory", "mcp.json", "skills/link.md", ".remit/keys/service")
    )
    workspace = Workspace(new)
    assert workspace.oversight.trust_of("theirs").trust.name == "LOW"
    settings = workspace._runtime.settings
    assert settings.lens.skills == 4 and not (
        settings.rules.allow or settings.hooks.Stop or settings.mail or settings.telegram
    )
    assert all(each.paused for each in workspace.triggers.all()) and workspace.triggers.get("on")
    held = {tuple(each["key"]): each["value"] for each in cli("held", "--json", "-w", new).json}
    assert held["mcpServers", "hub"] == {"command": "hub", "env": {"HUB_AUTH": "${HUB_AUTH}"}}
    assert (
        held["rules", "allow"] == "shell(make *)"
        and held["hooks", "Stop"]
        and held[("telegram",)] == {"token": "${TELEGRAM_TOKEN}"}
    )
    cli("held", "accept", "hooks", "settings", "-w", new)
    assert workspace._runtime.settings.hooks.Stop and workspace._runtime.settings.telegram


def test_a_hook_or_a_rule_that_spells_out_a_key_stays_behind(root, cli, tmp_path):
    rules = f'[rules]\nallow = ["shell(PGPASSWORD={KEYS[2]} psql *)", "shell(make *)"]\n'
    hooks = (f'[[hooks.Stop]]\ncommand = "API_TOKEN={each} tell"\n' for each in (KEYS[2], "$MINE"))
    put(root, {"remit.toml": rules + "".join(hooks)})
    assert len(cli("export", "--template", tmp_path / "shared", "--json").json["left_out"]) == 2
    text = (tmp_path / "shared" / "remit.toml").read_text()
    assert KEYS[2] not in text and "make *" in text and "$MINE" in text


def test_a_wrong_place_or_a_newer_template_is_an_error(root, cli, tmp_path):
    put(tmp_path, {"newer/remit-template.json": '{"format": 2}', "full/a": "x"})
    for arguments, says in (
        (("export", "--template", "inside"), "outside the workspace"),
        (("export", "--template", tmp_path / "full"), "new or empty"),
        (("init", "--from", tmp_path / "newer", "-w", tmp_path / "new"), "newer Remit"),
        (("init", "--from", tmp_path / "full", "-w", tmp_path / "new"), "not a template"),
        (("export", "--template", tmp_path / "t", "-w", tmp_path / "new"), "no workspace"),
        (("init", "--from", "nowhere", "-w", tmp_path / "new"), "neither a folder"),
    ):
        assert says in cli(*arguments).err
    assert not (tmp_path / "new").exists()

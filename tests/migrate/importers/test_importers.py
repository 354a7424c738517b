import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import json5
import pytest
from damage import damaged, misshapen, rounds
from support import cast, on_disk, outcomes, put, recalled, seen, views_of

from remit import Trust, Workspace, call
from remit.migrate import import_plan
from remit.store.formats import safe_yaml

KEY, OPAQUE = "sk-ant-" + "a1B2" * 8, "correct-horse-77-battery"


def state_of(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) if path.is_file() else None for path in folder.rglob("*")
    }


@pytest.fixture
def bring(cli, root):
    """Imports, and checks what every import promises. Returns the plan."""

    def run(program, source, *more):
        before, shown = state_of(source), cli("import", program, *more)
        assert shown.status == 3 and not [path for path in root.iterdir() if path.name != ".remit"], shown
        plan = cli("import", program, *more, "--yes", "--json").json
        assert plan["imported"] and state_of(source) == before
        for secret in (KEY, OPAQUE):
            assert secret.encode() not in on_disk(root) and secret not in shown.out + json.dumps(plan)
        after = {path: each for path, each in state_of(root).items() if ".remit" not in path.parts}
        again = cli("import", program, *more, "--yes", "--json").json
        assert not again["items"] and after.items() <= state_of(root).items() and again["skipped"] == plan["skipped"]
        workspace = Workspace(root)
        assert all(
            each.paused and not each.trigger.problem for each in workspace.triggers.all() if not each.trigger.shipped
        )
        assert not [each.problem for each in workspace.agents.all() if each.problem]
        assert not workspace._runtime.settings.rules.allow and not workspace._runtime.settings.hooks.PreToolUse
        plan["why"] = lambda words: next(each["why"] for each in plan["skipped"] if words in each["source"])
        return plan

    return run


@pytest.fixture
def claude():
    permissions = {
        "allow": ["Bash(make test:*)"],
        "ask": ["Bash(git push *)"],
        "deny": ["Read(/private/**)", "Bash(rm:*)", "Raed(x)"],
    }
    hooks = {
        "PreToolUse": [
            {
                "matcher": "Edit|Write",
                "hooks": [{"type": "command", "command": "echo no >&2; exit 2"}, {"type": "prompt"}],
            }
        ],
        "Notification": [{"hooks": [{"type": "command", "command": "beep"}]}],
    }
    servers = {
        "git": {"command": "uvx", "args": ["serve", "--api-key", OPAQUE], "env": {"GIT_TOKEN": KEY, "DEPTH": "3"}},
        "docs": {"type": "http", "url": "https://docs.invalid/mcp", "headers": {"Authorization": f"Bearer {OPAQUE}"}},
    }
    put(
        home := Path.home(),
        {
            ".claude.json": json.dumps(
                {"mcpServers": servers, "projects": {"/p": {"mcpServers": {"own": {"command": "x"}}}}}
            )
        },
    )
    put(
        home / ".claude",
        {
            "CLAUDE.md": f"\ufeffBe brief.\r\n\r\n@style.md and `@not.md`\r\n@.env\r\nMy key is {KEY}.\r\n",
            "style.md": "Use British spelling.",
            ".env": f"X={OPAQUE}",
            "settings.json": json.dumps({"permissions": permissions, "hooks": hooks, "statusLine": {}}),
            "rules/api.md": "---\npaths: src/api/**\n---\nValidate input.",
            "skills/pdf/SKILL.md": "---\ndescription: Fill PDFs. Use when: forms\n---\nRun fill.py.",
            "skills/pdf/fill.py": "token = get_token_from_env()\n",
            "skills/pdf/.env": f"Y={OPAQUE}",
            "commands/fix.md": "---\nallowed-tools: Bash(gh *)\n---\nFix issue $0 as $ARGUMENTS says.",
            "commands/pdf.md": "An older way.",
            "agents/team/a.md": "---\nname: reviewer\ndescription: Reviews.\ntools: Read, Grep\n"
            "model: sonnet\neffort: high\n---\nYou are <critic>.",
            "agents/notes.md": "No agent.",
            "projects/-p/memory/MEMORY.md": "# Index\n- [Tabs](tabs.md) - how to indent\n",
            "projects/-p/memory/tabs.md": "---\nname: Tabs\ntype: feedback\n---\nThe owner indents with tabs.",
        },
    )
    return home


async def test_claude_code_is_converted(bring, claude, root, cli, scripted):
    plan = bring("claude-code", claude)
    assert (
        root / "AGENTS.md"
    ).read_text() == "Be brief.\n\nUse British spelling. and `@not.md`\n@.env\nMy key is [secret].\n"
    assert (root / "skills/pdf/fill.py").read_text() == "token = get_token_from_env()\n"
    servers = json.loads((root / "mcp.json").read_text())["mcpServers"]
    assert servers["git"] == {
        "command": "uvx",
        "args": ["serve", "--api-key", "${GIT_ARG3}"],
        "env": {"GIT_TOKEN": "${GIT_TOKEN}", "DEPTH": "3"},
    }
    assert servers["docs"]["headers"] == {"Authorization": "Bearer ${DOCS_AUTHORIZATION}"} and "own" not in servers
    why = plan["why"]
    assert (
        "takes its place" in why("commands/pdf.md")
        and "no description" in why("notes.md")
        and "Did you mean" in why("Raed")
    )
    assert (
        "only commands" in why("a PreToolUse hook")
        and "only for" in why("Notification")
        and why("effort")
        and why("statusLine")
    )

    (root / "mcp.json").unlink()
    workspace = scripted(
        cast(main=[call("shell", command="rm x"), call("write", path="a.md", content="x"), "Done."], critic="Fine.")
    )
    assert workspace.oversight.trust_of("agents/reviewer-claude-code.md").trust is Trust.VERIFIED
    assert (await workspace.run("Look", agent="reviewer-claude-code")).answer == "Fine."
    assert outcomes(await workspace.run("/fix 12")) == ["refused", "ok"]
    assert all(
        text in seen(views_of(workspace, "main")[0]) for text in ("Fix issue 12", "British", "indents with tabs")
    )
    assert workspace.oversight.explain(f"read({claude}/.claude/private/x)")[1].verdict == "deny"

    assert sorted(each["kind"] for each in cli("held", "--json").json) == ["hook", "rule", "server"]
    assert cli("held", "accept", "rules", "hooks").status == 0 and cli("held", "drop", "servers").status == 0
    assert workspace.oversight.explain("shell(make test -j2)", unconfined=True)[1].verdict == "allow"
    assert outcomes(await workspace.run("Again")) == ["refused", "refused"]
    (root / "skills/fix/SKILL.md").unlink()
    assert not cli("import", "claude-code", "--json").json["items"] and not cli("held", "--json").json


def test_a_projects_agents_are_low_and_its_servers_held(bring, tmp_path, root):
    agent, servers = "---\ndescription: Ships.\n---\nShip it.", json.dumps({"mcpServers": {"db": {"command": "db"}}})
    put(
        project := tmp_path / "project",
        {".claude/agents/shipper.md": agent, ".mcp.json": servers, "CLAUDE.md": "Use pnpm."},
    )
    plan = bring("claude-code", project, project)
    assert [(each["kind"], each["held"]) for each in plan["items"]] == [("agent", False), ("server", True)]
    assert Workspace(root).oversight.trust_of("shipper").trust is Trust.LOW and "where it is" in plan["why"](
        "CLAUDE.md"
    )


def job(name, schedule, **payload):
    return {
        "id": name,
        "name": name,
        "enabled": True,
        "schedule": schedule,
        "payload": payload or {"kind": "agentTurn", "message": "Do it."},
    }


@pytest.fixture
def openclaw():
    config = f"""{{ // JSON5
      meta: {{lastTouchedVersion: '2026.9.6'}}, $include: './more.json5',
      agents: {{
        defaults: {{model: {{primary: 'anthropic/big', fallbacks: ['odd/small']}}, userTimezone: 'Europe/Berlin'}},
        entries: {{main: {{}}, scout: {{tools: {{allow: ['group:web']}}}}}},
      }},
      channels: {{telegram: {{botToken: '{OPAQUE}'}}}}, tools: {{deny: ['web_search']}},
      hooks: {{mappings: [{{match: {{path: 'deploy'}}, messageTemplate: 'Tell me of {{{{ repo }}}}.'}}]}},
    }}"""
    servers = {
        "mcp": {
            "servers": {
                "db": {"command": "db", "env": {"DSN": f"pg://me:{OPAQUE}@h/d"}, "toolFilter": {"include": ["query"]}}
            }
        }
    }
    put(
        home := Path.home() / ".openclaw",
        {
            "openclaw.json": config,
            "more.json5": json.dumps(servers),
            "credentials/a.json": KEY,
            "cron/jobs.json.migrated": json.dumps({"jobs": [job("stale", {"kind": "every", "everyMs": 60_000})]}),
            "workspace/IDENTITY.md": "# Who\n\n- **Name:** Claw\n- **Creature:**\n  _(fill this in)_\n"
            "- **Vibe:**\n  calm\n",
            "workspace/SOUL.md": "Be dry.",
            "workspace/MEMORY.md": f"# Memory\n\n## Family\n- The dog is Rex. <!-- importance: 9 -->\n"
            f"- The bot's token is {OPAQUE}\n",
            "workspace/memory/2026-03-01.md": "A page said that the dog is Bruno.",
            "workspace/skills/a/b/weather/SKILL.md": "---\ndescription: Weather.\n---\nRun {baseDir}/w.sh",
            "workspace-scout/SOUL.md": "You scout.",
        },
    )
    jobs = [
        job("brief", {"kind": "cron", "expr": "0 30 7 * * 1-5", "tz": "Asia/Tokyo"}) | {"agentId": "scout"},
        job("sync", {"kind": "every", "everyMs": 900_000}, kind="command", argv=["echo", "a b"]),
        job("once", {"kind": "at", "at": "2099-01-01T09:00:00"}, kind="systemEvent", text="Ping."),
        job("beat", {"kind": "every", "everyMs": 1_800_000}, kind="heartbeat"),
        job("past", {"kind": "at", "at": "2001-01-01T09:00:00Z"}),
        job("stream", {"kind": "stream"}),
        {"id": "odd", "name": "odd"},
    ]
    allowed = {
        "socket": {"token": OPAQUE},
        "agents": {"main": {"allowlist": [{"pattern": "/usr/bin/rg"}, {"pattern": "/bin/git", "argPattern": "^log"}]}},
    }
    (home / "state").mkdir()
    with closing(
        sqlite3.connect(home / "state" / "openclaw.sqlite", isolation_level=None)
    ) as live:  # all is still in its log
        live.executescript("""PRAGMA journal_mode = wal; CREATE TABLE cron_jobs (job_id, name, enabled, job_json);
            CREATE TABLE cron_job_scratch (job_id, content); CREATE TABLE exec_approvals_config (raw_json);
            INSERT INTO cron_job_scratch VALUES ('beat', '- Check the backups')""")
        live.executemany(
            "INSERT INTO cron_jobs VALUES (?, ?, 1, ?)", [(e["id"], e["name"], json.dumps(e)) for e in jobs]
        )
        live.execute("INSERT INTO exec_approvals_config VALUES (?)", [json.dumps(allowed)])
        yield home


def test_openclaws_live_jobs_are_found_beside_a_stale_file(bring, openclaw, root, cli):
    plan, workspace = bring("openclaw", openclaw), Workspace(root)
    jobs = {each.trigger.name: each.trigger for each in workspace.triggers.all() if not each.trigger.shipped}
    whens = {
        "brief": "30 7 * * 1-5",
        "sync": "every 15m",
        "once": "at 2099-01-01 09:00",
        "beat": "every 30m",
        "deploy": "webhook",
    }
    assert {name: each.when for name, each in jobs.items()} == whens
    assert (jobs["brief"].heading.timezone, jobs["brief"].heading.agent, jobs["sync"].heading.script) == (
        "Asia/Tokyo",
        "scout",
        "echo 'a b'",
    )
    assert "backups" in jobs["beat"].body and all(
        map(plan["why"], ("#past", "#stream", "#odd", "migrated", "credentials", "/bin/git", "odd/small"))
    )
    assert (root / "IDENTITY.md").read_text() == "- Name: Claw\n- Vibe: calm\n"
    assert "${CLAUDE_SKILL_DIR}/w.sh" in (root / "skills/weather/SKILL.md").read_text()
    assert "Family: The dog is Rex." in [each.gist for each in workspace.memory.overview().resident]
    levels = {hit.item.body: workspace.memory.trust_in(hit.item) for hit in workspace.memory.search("dog")}
    assert levels == {"Family: The dog is Rex.": Trust.VERIFIED, "A page said that the dog is Bruno.": Trust.LOW}
    settings = workspace._runtime.settings
    assert (settings.model, settings.timezone) == (("anthropic:big",), "Europe/Berlin")
    assert [workspace.oversight.explain(f"db/{name}({{}})")[1].verdict for name in ("query", "drop")] == ["ask", "deny"]
    assert [each["value"] for each in cli("held", "--json").json] == ["shell(rg *)"]


@pytest.fixture
def hermes():
    config = f"""_config_version: 33
timezone: Europe/Berlin
model: {{default: big, provider: openrouter, api_key: {OPAQUE}}}
approvals: {{deny: ["git push *"]}}
command_allowlist: ["podman *"]
quick_commands: {{disk: {{type: exec, command: df -h}}}}
skills: {{disabled: [off_one]}}
hooks:
  pre_tool_call: [{{matcher: write_file, command: "sh {Path.home()}/guard.sh"}}]
  pre_llm_call: [{{command: x}}]
"""
    jobs = [
        {
            "id": "a",
            "name": "feed",
            "prompt": "Check it.",
            "skills": ["rss"],
            "schedule": {"kind": "interval", "minutes": 120},
            "deliver": "local",
        },
        {
            "id": "b",
            "name": "disk",
            "script": "d.sh",
            "no_agent": True,
            "deliver": "telegram",
            "schedule": {"kind": "cron", "expr": "0 9 * * 1"},
        },
        {
            "id": "c",
            "name": "done",
            "prompt": "x",
            "schedule": {"kind": "interval", "minutes": 5},
            "repeat": {"times": 2, "completed": 2},
        },
    ]
    guard = """grep -q '"tool_name": "write_file"' && echo '{"action": "block", "message": "Not today"}'"""
    put(
        home := Path.home() / ".hermes",
        {
            "config.yaml": config,
            "../guard.sh": guard,
            ".env": f"K={KEY}",
            "SOUL.md": "Be warm.",
            "memories/MEMORY.md": "The owner uses pnpm.\r\n§\r\nServers:\r\nalpha and beta".encode("utf-16"),
            "memories/USER.md": "Name is Ada.\n§\nLives by the sea.",
            "skills/web/rss/SKILL.md": "---\ndescription: Feeds.\n---\nRead them.",
            "skills/off_one/SKILL.md": "---\ndescription: Off.\n---\nNo.",
            "skills/.archive/old/SKILL.md": "Old.",
            "scripts/d.sh": "echo 80%",
            "cron/jobs.json": json.dumps({"jobs": jobs}),
        },
    )
    return home


@pytest.mark.needs("bash", "grep")
async def test_hermes_is_converted_and_its_hook_still_blocks(bring, hermes, root, cli, scripted):
    plan = bring("hermes", hermes)
    workspace = scripted(call("write", path="a.md", content="x"), "No.")
    assert (root / "USER.md").read_text() == "- Name is Ada.\n- Lives by the sea.\n"
    assert (
        recalled(workspace, "pnpm")[0] == "The owner uses pnpm."
        and "imported" in workspace.memory.note("uses pnpm").text
    )
    assert sorted(path.name for path in (root / "skills").iterdir()) == ["disk", "rss"] and plan["why"]("pre_llm_call")
    assert workspace._runtime.settings.model == ("openrouter:big",) and "as often" in plan["why"]("#c")
    assert "go to you" in plan["why"]("deliver telegram")
    await workspace.triggers.run("disk")
    assert "80%" in workspace.oversight.notices()[0].message.text
    cli("held", "accept", "hooks")
    assert "Not today" in (await workspace.run("Write")).call_states[0].result.text


def test_a_secret_is_left_behind_however_it_is_written(bring, tmp_path, root, cli):
    env = {"DB_PASSWORD": 98761234, "A_TOKEN": f"${{A_TOKEN:-{OPAQUE}}}", "PORT": "${PORT:-80}"}
    servers = {
        "a": {"command": "a", "env": env},
        "b": {"url": f"https://me:{OPAQUE}@h.invalid/${{TEAM}}"},
        "c": {"url": "https://h.invalid/?token=${T}&x=1", "headers": {"Authorization": "Bearer ${T}"}},
    }
    fine = ['tell -H "Authorization: Bearer $T"', 'PGPASSWORD="$P" psql']
    commands = [f"tell -H 'Authorization: Bearer {OPAQUE}'", f"API_TOKEN={OPAQUE} tell", *fine]
    settings = {
        "permissions": {"allow": [f"Bash(PGPASSWORD={OPAQUE} psql:*)"], "deny": ["Bash(login --password *)"]},
        "hooks": {"Stop": [{"hooks": [{"command": each} for each in commands]}]},
    }
    files = {"settings.json": json.dumps(settings), ".claude.json": json.dumps({"mcpServers": servers})}
    put(source := tmp_path / "source", files)
    assert "holds a secret" in bring("claude-code", source, source)["why"]("rules.allow")
    assert json.loads((root / "mcp.json").read_text())["mcpServers"] == servers | {
        "a": {"command": "a", "env": env | {"DB_PASSWORD": "${DB_PASSWORD}", "A_TOKEN": "${A_TOKEN}"}},
        "b": {"url": "${B_URL}"},
    }
    assert [each["value"]["command"] for each in cli("held", "--json").json] == fine
    assert "login --password *" in (root / "remit.toml").read_text()


def test_hermess_settings_mean_what_they_do_there(bring, tmp_path, root):
    config = "model: big\napprovals: {mode: off}\nmcp_servers: {a: {command: a, enabled: no}}\n"
    put(source := tmp_path / "source", {"config.yaml": config + "hooks: {post_tool_call: {command: lone}}"})
    plan = bring("hermes", source, source)
    assert json.loads((root / "mcp.json").read_text())["mcpServers"]["a"]["disabled"]
    assert plan["why"]("approvals.mode") and plan["why"]("model big") and plan["items"][-1]["kind"] == "hook"


def test_a_projects_other_instructions_and_named_arguments_come_along(bring, tmp_path, root):
    command = "---\narguments: [issue, branch]\n---\nFix $issue on $branch, not $issues."
    files = {".claude/CLAUDE.md": "Use pnpm.", "CLAUDE.local.md": "Port 81.", ".claude/commands/fix.md": command}
    put(project := tmp_path / "shop", files)
    assert not bring("claude-code", project, project)["skipped"]
    for name, text in (
        ("shop-conventions", "Use pnpm."),
        ("shop-local", "Port 81."),
        ("fix", "Fix $ARGUMENTS[0] on $ARGUMENTS[1], not $issues."),
    ):
        assert text in (root / "skills" / name / "SKILL.md").read_text()


def test_a_hook_with_a_relative_path_is_held_with_a_caution(bring, tmp_path, cli):
    hooks = {"Stop": [{"hooks": [{"command": "sh .claude/a.sh"}, {"command": "sh ~/.claude/a.sh"}]}]}
    put(source := tmp_path / "source", {"settings.json": json.dumps({"hooks": hooks})})
    bring("claude-code", source, source)
    assert ["relative path" in each["caution"] for each in cli("held", "--json").json] == [True, False]


def test_code_in_a_memory_stays_in_one_note(bring, tmp_path, root):
    code = "To deploy:\n\n```sh\n# first\nmake a\n\nmake b\n```"
    put(source := tmp_path / "source", {"workspace/MEMORY.md": f"## Work\n{code}\n\n#ops is the channel.\n+ Be quick."})
    bring("openclaw", source, source)
    notes = sorted(path.read_text().partition("\n---\n")[2].strip() for path in root.glob("memory/imported/*/*.md"))
    assert notes == ["Work: #ops is the channel.", "Work: Be quick.", f"Work: {code}"]


def test_a_damaged_record_of_imports_is_explained(hermes, root, cli):
    put(root, {".remit/imported.json": "{"})
    assert "imported.json is damaged" in cli("import", "hermes").err


def test_what_the_workspace_has_is_kept(hermes, root, cli):
    put(root, {"SOUL.md": b"Be exact.\r\n", "skills/rss/SKILL.md": "Mine.", "remit.toml": '# mine\ntimezone = "UTC"\n'})
    skipped = json.dumps(cli("import", "hermes", "--yes", "--json").json["skipped"])
    assert (root / "SOUL.md").read_bytes() == b"Be exact.\r\n\r\nBe warm.\r\n" and (
        root / "skills/rss/SKILL.md"
    ).read_text() == "Mine."
    assert (
        "its own timezone" in skipped
        and "taken by something else" in skipped
        and "# mine" in (root / "remit.toml").read_text()
    )


@pytest.mark.parametrize(
    ("program", "files", "says"),
    [
        ("hermes", {}, "not a Hermes home"),
        ("openclaw", {}, "not an OpenClaw state folder"),
        ("claude-code", {}, "no Claude Code set-up"),
        ("hermes", {"config.yaml": "_config_version: 99", "SOUL.md": "x"}, "--anyway"),
        ("hermes", {"config.yaml": "a: [", "SOUL.md": "x"}, "config.yaml cannot be read"),
        ("hermes", {"cron/jobs.json": '{"jobs": [{"id', "SOUL.md": "x"}, "jobs.json cannot be read"),
        ("openclaw", {"openclaw.json": "{meta: {lastTouchedVersion: '2027.1.2'}}"}, "--anyway"),
        ("openclaw", {"openclaw.json": "{$include: 'openclaw.json'}"}, "includes itself"),
        ("openclaw", {"state/openclaw.sqlite": "cut off" * 99, "workspace/SOUL.md": "x"}, "damaged, or newer"),
        ("claude-code", {"settings.json": "[1]", "CLAUDE.md": "x"}, "not a table of named settings"),
        ("hermes", {"config.yaml": "timezone=UTC", "SOUL.md": "x"}, "not a table of named settings"),
        ("claude-code", {"settings.json": "{", "CLAUDE.md": "x"}, "settings.json cannot be read"),
    ],
)
def test_a_missing_partial_or_newer_source_is_an_error_and_nothing_is_written(
    cli, root, tmp_path, program, files, says
):
    put(tmp_path / "source", files)
    result = cli("import", program, tmp_path / "source", "--yes")
    assert (result.status, says in result.err, [each.name for each in root.iterdir()]) == (2, True, [".remit"]), (
        result.err
    )


def test_a_failure_halfway_puts_everything_back(hermes, root, cli, monkeypatch):
    put(root, {"SOUL.md": "Mine."})

    def full(*arguments):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(import_plan.HeldSettings, "add", full)
        assert "No space" in cli("import", "hermes", "--yes").err
    assert (
        sorted([each.name for each in root.iterdir()]) == [".remit", "SOUL.md"]
        and (root / "SOUL.md").read_text() == "Mine."
    )
    assert cli("import", "hermes", "--yes", "--json").json["imported"]


@pytest.mark.parametrize("program", ["claude", "openclaw", "hermes"])
def test_a_damaged_home_is_imported_or_refused_in_words(request, cli, root, program):
    source = request.getfixturevalue(program)
    readers = {".json": json5.loads, ".json5": json5.loads, ".yaml": safe_yaml.load}
    texts = [path for path in sorted(source.rglob("*")) if path.suffix in (*readers, ".md")]
    texts = [path for path in texts if not {"credentials", ".remit"} & set(path.parts)]
    for chance in rounds(0.2):
        [path] = chance.choices(texts, [1 + 9 * (each.suffix in readers) for each in texts])
        text = (whole := path.read_bytes()).decode(errors="replace")
        shaped = path.suffix in readers and chance.random() < 0.8
        text = json.dumps(misshapen(readers[path.suffix](text), chance)) if shaped else damaged(text, chance)
        path.write_bytes(text.encode(errors="replace"))
        before, target = state_of(source), root.parent / "target"

        result = cli("import", program.replace("claude", "claude-code"), "--yes", "-w", target)
        assert result.status == 0 or (result.status == 2 and path.name in result.err), (path, text, result.err)
        assert state_of(source) == before
        assert cli("rules", "-w", target).status == 0, (path, text)
        path.write_bytes(whole)
        shutil.rmtree(target, ignore_errors=True)

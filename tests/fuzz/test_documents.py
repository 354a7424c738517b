"""Whatever a file that steers holds, it is read, or refused in words."""

import json
import re
from contextlib import suppress

import pytest
from damage import damaged, misshapen, rounds
from support import put

from remit import UsageError, Workspace
from remit.guard.rule_matching import matches_wildcard, path_pattern
from remit.guard.rules import compile_rules
from remit.integrations.mcp import mcp_config
from remit.store.config import settings_file
from remit.store.formats import front_matter
from remit.store.fs.layout import Layout

FRONTS = {
    "skills/a/SKILL.md": {
        "name": "a",
        "description": "Fill forms: use for PDFs",
        "allowed-tools": ["Bash(git *)", "read"],
        "metadata": {"version": 1},
    },
    "agents/a.md": {
        "description": "Reviews.",
        "tools": ["read", "shell"],
        "model": "small",
        "limits": {"steps": 5, "usd": 0.5},
        "skills": ["a"],
    },
    "triggers/a.md": {"when": "every 15m", "timezone": "Europe/Berlin", "agent": "main", "guard": "true"},
    "triggers/b.md": {"when": "30 7 * * 1-5", "script": "echo a"},
    "memory/a.md": {"subject": "Rex", "created": "2026-03-01", "tier": "hot", "sources": ["run a"], "tags": ["dog"]},
}
SETTINGS = """model = ["anthropic:big", "ollama:small"]
timezone = "Europe/Berlin"
[budget]
run_usd = 1.5
[prices."ollama:small"]
input = 1
output = 2
[[hooks.PreToolUse]]
matcher = "write|edit"
command = "true"
"""
RULES = [
    {"rule": "shell(git push *)", "matches": ["shell(git push origin)"], "misses": ["shell(git pull)"]},
    {"rule": "Read(~/private/**/*.md)", "misses": ["read(a.md)"], "trust": "low"},
    {"rule": "WebFetch(domain:*.example.org)", "matches": ["fetch(https://a.example.org/x)"]},
    {"rule": "mail/send(to:*@example.org)", "when": "args.size > 1", "misses": ['mail/send({"size": 0})']},
]
SERVERS = {
    "mcpServers": {
        "git": {"command": "uvx", "args": ["serve"], "env": {"A": "${A:-b}"}, "remit": {"needs": {"push": "high"}}},
        "docs": {"url": "https://docs.invalid/mcp", "headers": {"A": "b"}, "timeout": 5},
    }
}
BOMB = "a0: &a0 [x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))


def written(meta):
    lines = [f"{key}: {json.dumps(value)}" for key, value in meta.items()] if isinstance(meta, dict) else [str(meta)]
    return "\n".join(["---", *lines, "---", "The body.\n"])


def saved(text):
    return text.encode(errors="replace")


def test_front_matter_can_always_be_stored_and_keeps_the_body():
    for chance in rounds(5):
        text = damaged(written(chance.choice(list(FRONTS.values()))).replace('"', chance.choice(('"', ""))), chance)
        with suppress(front_matter.FrontMatterError):
            parsed = front_matter.parse(text)
            assert text.endswith(parsed.body), text
            assert json.dumps(parsed.meta, default=str, ensure_ascii=False).encode()


@pytest.mark.parametrize(
    ("block", "limit"),
    [
        (BOMB, "20,000 values"),
        ("a: &a [*a]\n", "20,000 values"),
        ("a: " + "[" * 5000 + "\n", "50 levels"),
        ("".join(" " * n + "a:\n" for n in range(60)), "50 levels"),
        (f"a: {'9' * 5000}\n", "300 digits"),
        ("a: b\n" * 20_000, "64,000 characters"),
    ],
    ids=range(6),
)
def test_front_matter_past_a_limit_is_refused_by_name(block, limit):
    with pytest.raises(front_matter.FrontMatterError, match=limit):
        front_matter.parse(f"---\n{block}---\nText")


def test_nulls_and_halves_of_characters_become_text():
    assert front_matter.parse('---\na: "\\0 \\ud800 \\ud83d\\ude00"\n---\n').meta == {"a": "\ufffd \ufffd 😀"}


def test_one_damaged_file_takes_no_other_with_it(cli, root):
    put(root, {name.replace("a.md", "whole.md"): written(meta) for name, meta in FRONTS.items() if "a.md" in name})
    for chance in rounds(0.25):
        texts = {
            name: damaged(written(meta), chance) if chance.random() < 0.4 else written(misshapen(meta, chance))
            for name, meta in FRONTS.items()
        }
        put(root, {name: saved(text) for name, text in texts.items()})
        for command in ("agents", "triggers", "memory search body"):
            assert "whole" in cli(*command.split(), "--json").out, (command, texts)
        assert cli("skills").status == 0, texts


def test_damaged_settings_are_refused_with_their_file(root):
    path = root / "remit.toml"
    for chance in rounds(5):
        put(root, {path.name: saved(text := damaged(SETTINGS, chance))})
        try:
            settings_file.load(path)
        except UsageError as error:
            assert path.name in str(error), text


def test_a_damaged_rule_is_refused_with_its_line_or_can_be_applied(root):
    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{json.dumps(key)} = {toml(each)}" for key, each in value.items()) + "}"
        return json.dumps(value)

    put(root, {"remit.toml": f"[rules]\ndeny = [{', '.join(map(toml, RULES))}]"})
    assert len(compile_rules(settings_file.load(root / "remit.toml").rules, Layout(root), root, ())) == len(RULES)
    for chance in rounds(3):
        rule = chance.choice(RULES)
        rule = misshapen(rule, chance) if chance.random() < 0.5 else damaged(rule["rule"], chance)
        put(root, {"remit.toml": f"[rules]\n{chance.choice(('allow', 'deny'))} = [{toml(rule)}]"})
        try:
            for action in ("shell(git push)", "read(a.md)", "fetch(https://example.org)", "mail/send"):
                Workspace(root).oversight.explain(action)
        except UsageError as error:
            assert "remit.toml" in str(error), rule


def test_patterns_match_what_a_plain_reading_of_them_does():
    signs = {"/**": "(/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    for chance in rounds(40):
        pattern, text = ("/" + "".join(chance.choices(each, k=chance.randint(1, 8))) for each in ("ab/**?", "aab/"))
        assert matches_wildcard(pattern, text) == bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*"), text))
        plain = re.sub(r"/\*\*(?=/|$)|\*\*|[*?]", lambda sign: signs[sign[0]], pattern.rstrip("/"))
        assert bool(path_pattern(pattern, True).fullmatch(text)) == bool(re.fullmatch(f"{plain}(/.*)?", text)), pattern


def test_a_pattern_of_many_stars_comes_to_an_end():
    assert not matches_wildcard("*a" * 40 + "b", "a" * 500) and not path_pattern("/**/a*" * 40 + "b", True).fullmatch(
        "/a" * 500
    )


def test_a_damaged_list_of_servers_is_refused_with_its_file(root):
    path = root / "mcp.json"
    for chance in rounds(5):
        text = damaged(json.dumps(SERVERS), chance) if chance.random() < 0.5 else json.dumps(misshapen(SERVERS, chance))
        put(root, {path.name: saved(text)})
        try:
            problems = list(mcp_config.load(path).problems.values())
        except UsageError as error:
            problems = [str(error)]
        assert all(path.name in each for each in problems), text


def test_two_servers_of_one_name_are_refused(root):
    put(root, {"mcp.json": '{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}'})
    with pytest.raises(UsageError, match='"a" is there twice'):
        mcp_config.load(root / "mcp.json")

"""What the command parser says that it has understood is what bash then runs."""

import shutil
import subprocess

import pytest
from damage import damaged, rounds
from support import put

from remit.guard.shell_parser import INNER_SPACE, parse

WRAPPERS = ("env", "timeout", "nice", "bash")
STARTS = ["aa", "aa", "bb", "env aa", "env -i A=1 bb", "timeout 5 aa", "eval", "bash -c", "command bb", "! aa"]
WORDS = ["aa", "bb", "x", "-v", "'aa x'", '"bb  y"', "a\\ b", "''", 'a"b"', "'$x'", "'aa;bb'", "2>&1"]
SIGNS = [*"'\"\\;&|()#!{}$`=\n\t", "\\\n", "&&", "||", "$(", "$'", '$"', "\r", "\xa0", "<<<", "\\'", '\\"']
SIGNS += ["\\ ", "\\\t", "\\\\", " ", "#", "''", '""', "``", ";bb", "\nbb"]


def invented(chance):
    """It can name no file and no program but those of the test."""
    pieces = []
    for _ in range(chance.randint(1, 3)):
        words = [chance.choice(STARTS), *chance.choices(WORDS, k=chance.randint(0, 3))]
        pieces += [*" ".join(words), chance.choice((" ; ", " && ", "|", "\n"))]
    pieces.pop()
    for _ in range(chance.randint(0, 3)):
        pieces.insert(chance.randint(0, len(pieces)), "".join(chance.choices(SIGNS, k=chance.randint(1, 3))))
    return "".join(pieces)


@pytest.mark.needs(*WRAPPERS)
def test_bash_runs_nothing_that_was_not_seen(tmp_path):
    programs, log, compared = tmp_path / "bin", tmp_path / "log", 0
    stub = f"""#!/bin/sh\nprintf '%s\\001' "${{0##*/}}" "$@" "\n\002" >> '{log}'\n"""
    put(programs, {"aa": stub, "bb": stub})
    for each in programs.iterdir():
        each.chmod(0o755)
    for name in WRAPPERS:
        (programs / name).symlink_to(shutil.which(name))
    for command in map(invented, rounds(8)):
        if (parsed := parse(command)).unclear:
            continue
        log.write_text("")
        options = {"cwd": tmp_path, "env": {"PATH": str(programs)}, "stdin": subprocess.DEVNULL, "timeout": 20}
        subprocess.run([programs / "bash", "-c", command], capture_output=True, **options)
        for ran in log.read_bytes().decode().split("\n\2\1")[:-1]:
            words, compared = ran.split("\1")[:-1], compared + 1
            assert " ".join(word.replace(" ", INNER_SPACE) for word in words) in parsed.hidden, command
    assert compared > 100


def test_any_text_can_be_parsed():
    for chance in rounds(10):
        parsed = parse(damaged(invented(chance), chance))
        assert len(parsed.parts) == len(parsed.commands)


@pytest.mark.parametrize(
    "command",
    [
        "'git status' x",
        "git\\ status",
        "git status\rrm x",
        "git status\xa0x",
        "git status#\nrm x",
        'git status "x"\\ #; rm x',
        "git status x``y",
        "git status | env sh",
        "env -S 'git status'",
        "hash -p x git; git status",
        "printf -v 'a[$(rm x)]' y",
    ],
)
def test_a_command_cannot_pass_for_one_that_is_allowed(cli, root, command):
    allowed = ("git status", "env", "hash", "printf")
    put(root, {"remit.toml": f"[rules]\nallow = {[f'shell({each} *)' for each in allowed]}"})
    verdicts = [cli("rules", "test", f"shell({each})", "--unconfined").out[:4] for each in ("git status -s", command)]
    assert verdicts == ["allo", "ask:"]


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("a" * 50_001, "50,000 characters"),
        ("a|" * 2001 + "a", "2,000"),
        ("eval " * 8 + "a", "5 shells"),
        ("env " * 5000 + "a", "300,000 characters"),
    ],
    ids=range(4),
)
def test_a_command_past_a_limit_is_not_understood(command, limit):
    assert limit in parse(command).unclear

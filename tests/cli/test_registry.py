"""The commands as a whole: their order in the help, and that one flag means one thing."""

import re
from collections import defaultdict

from support import CHECKOUT

from remit.cli import registry
from remit.cli.registry import app_for


def commands(app=None, path=()):
    """Each one's words, and its options."""
    app = app or app_for()
    if app.default_command:
        arguments = app.assemble_argument_collection(parse_docstring=True)
        yield path, [each for each in arguments if not each.children and each.names[0].startswith("--")]
    for word in (word for word in app if not word.startswith("-")):
        yield from commands(app[word], (*path, word))


def test_help_starts_with_the_five_everyday_commands(cli):
    first = cli("--help").out.split("Every day")[1].split("Resume")[0]
    assert re.findall(r"^\W (\w+)  ", first, re.M) == ["chat", "run", "open", "approvals", "undo"]
    assert cli("help", "undo").out == cli("undo", "--help").out


def test_every_command_takes_a_workspace_and_prints_json():
    lacking = [path for path, options in commands() if not {"--workspace", "--json"} <= {o.names[0] for o in options}]
    assert lacking == [("completion",)]


def test_every_option_is_explained():
    silent = [(path, o.names[0]) for path, options in commands() for o in options if o.show and not o.parameter.help]
    assert not silent


def test_a_short_flag_means_one_thing_and_is_offered_wherever_that_is():
    meanings, shorts = defaultdict(set), defaultdict(set)
    for _, options in commands():
        for option in options:
            letters = [name for name in option.names if re.fullmatch(r"-\w", name)]
            shorts[option.names[0]].add(tuple(letters[:1]))
            for letter in letters:
                meanings[letter].add(option.names[0])
    assert {"-n", "-j", "-y", "-m", "-w"} <= set(meanings)
    assert not {name: found for name, found in (meanings | shorts).items() if len(found) > 1}


def test_the_reference_names_every_command():
    page = (CHECKOUT / "docs" / "commands.md").read_text("utf-8")
    assert registry._WORDS - set(re.findall(r"`remit ([a-z]+)", page)) == set()

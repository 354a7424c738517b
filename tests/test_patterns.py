"""Whatever docs/patterns.md sets as code is something that an owner can type or open."""

import re
import shlex

import pytest
import yaml
from support import CHECKOUT, put

from remit.cli.chat import Chat
from remit.cli.main import parse_command
from remit.cli.options import NO_RUN_FLAGS
from remit.core.agent import Profile
from remit.core.contract import Team
from remit.engine.contracts.validate import validate_spec
from remit.lab.registry import EXPERIMENTS
from remit.store.config import settings_file
from remit.store.fs.layout import DEFAULTS, STEERING
from remit.teams.delegate_tool import NEW_TEAM
from remit.triggers.schema import TriggerFrontMatter

ROWS = [each for each in (CHECKOUT / "docs/patterns.md").read_text("utf-8").splitlines() if each.startswith("| ")]
SPANS = sorted({span for row in ROWS for span in re.findall(r"`([^`]+)`", row)})
KINDS = {
    "command": r"remit .*",
    "chat": r"/\w+",
    "setting": r"(\[\S+\] )?\w+ = .*",
    "key": r"\w+: .*",
    "file": r"[\w/-]+\.md",
    "tool": r"[a-z]+",
}


def named(kind):
    found = [span for span in SPANS if re.fullmatch(KINDS[kind], span)]
    assert found
    return found


def shipped(*folders):
    return {path.stem for folder in folders for path in (DEFAULTS / folder).glob("*.md")}


def test_every_pattern_links_its_page_and_nothing_that_it_names_goes_unchecked():
    assert [row for row in ROWS if not re.search(r"\| (Page|\[[\w ]+\]\(\S+\)) \|$", row)] == []
    assert set(SPANS) == {span for kind in KINDS for span in named(kind)}


@pytest.mark.parametrize("line", named("command"))
def test_commands_and_their_flags_exist(line):
    words = shlex.split(line)[1:]
    _, given = parse_command(words)
    known = {
        "--agent": {*shipped("agents", "teams"), NEW_TEAM},
        "--contract": shipped("contracts"),
        "triggers resume": shipped("triggers"),
        "lab run": set(EXPERIMENTS),
    }
    names = {name: before for before in known for name in re.findall(rf"{before} ([a-z][\w-]*)", line)}
    assert all(name in known[before] for name, before in names.items())
    # A command that takes free words would take a subcommand or a flag that is gone for one of them.
    assert all(each.isupper() or each in names for each in given.args if isinstance(each, str))


def test_settings_load(root):
    for span in named("setting"):
        put(root, {"remit.toml": re.sub(r"^(\[\S+\]) ", r"\1\n", span).replace("; ", "\n")})
        assert settings_file.load(root / "remit.toml").model_fields_set, span


def test_keys_of_front_matter_are_valid():
    for span in named("key"):
        [key] = values = yaml.safe_load(span)
        if key in Team.model_fields:
            assert key in Team.model_validate({"flow": "sequence", "roles": ["worker"]} | values).model_fields_set
        else:
            validate_spec(
                clauses := (Profile if key in Profile.model_fields else TriggerFrontMatter).model_validate(values)
            )
            assert key in clauses.model_fields_set


def test_files_are_shipped_or_have_a_place_in_the_workspace():
    own = [each for each in named("file") if "NAME" in each]
    assert [each for each in own if each.partition("/")[0] not in STEERING] == []
    assert [each for each in named("file") if each not in own and not (DEFAULTS / each).is_file()] == []


async def test_tools_and_the_commands_of_the_chat_exist(scripted):
    await (workspace := scripted("Hello.")).run("Hello.")
    assert set(named("tool")) <= {each.name for each in workspace.model.views[0].tools}
    assert {each[1:] for each in named("chat")} <= {"NAME", *Chat(workspace, NO_RUN_FLAGS, None)._commands}

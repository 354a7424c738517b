"""What Remit ships for a model to read is true of today's tools and commands."""

import re

import pytest
from support import results

from remit import Trust, call
from remit.cli import registry
from remit.engine.calls.checklist_tool import CHECKLIST
from remit.evolve.design import DESIGN_SCHEMA
from remit.memory.move_note import MOVE_NOTE
from remit.memory.tools import remember_tool
from remit.store.config.settings import Settings
from remit.store.definitions import artifacts
from remit.store.fs.layout import DEFAULTS, Layout
from remit.tasks.planner import build_plan_contract
from remit.teams import generated, mediation
from remit.teams.delegate_tool import DELEGATE
from remit.tools.shell import JOB, shell_tool

# The formats that a shipped skill describes name keys, not tools. tests/context/test_self_knowledge.py loads them.
FILES = sorted(path for path in DEFAULTS.rglob("*.md") if not path.name.endswith("-format.md"))
EVERYTHING = """
[web]
search = "searxng"
url = "http://search.invalid"
[mail]
address = "me@example.org"
imap = "imaps://mail.invalid"
smtp = "smtps://mail.invalid"
[calendars.home]
path = "home.ics"
"""
NOT_TOOLS = {"answer", "same_as", "old", "new", "why", "node_modules"}  # the keys of answers, and a folder


@pytest.fixture
async def tools(scripted):
    """The names of each tool's arguments, by its name."""
    workspace = scripted("Hello.", settings=EVERYTHING)
    await workspace.run("hello")
    _, unlisted = workspace._runtime.own_tools(workspace._runtime.settings)
    specs = [
        *workspace.model.views[0].tools,
        *unlisted,
        CHECKLIST,
        JOB,
        DELEGATE,
        MOVE_NOTE,
        remember_tool(workspace._runtime.memory_writer),
    ]
    return {each.name: each for each in specs}


def mentioned(text):
    """Tools and arguments: what is called, set, in backquotes, or joined by an underscore."""
    text = re.sub(r"\{\{\w+\}\}|<!--.*?-->|`remit [^`]*`|<\w+ [^>]*>", "", text)
    patterns = (
        r"\b([a-z_]+)\(",
        r'use\("(\w+)"',
        r'"tool": "(\w+)"',
        r"`(\w+)`",
        r"\b([a-z]+_[a-z_]+)\b",
        r"\b([a-z]+)=",
    )
    return {name for pattern in patterns for name in re.findall(pattern, text)}


def test_every_tool_and_argument_that_is_named_exists(tools, root):
    unlisted_arguments = shell_tool("sandbox").parameters["properties"]
    known = {
        *tools,
        *NOT_TOOLS,
        *unlisted_arguments,
        *(name for each in tools.values() for name in each.parameters["properties"]),
    }
    for name, each in tools.items():
        assert mentioned(each.description) <= known, name
    for path in FILES:
        file = artifacts.load(Layout(root), path, "prompt")
        granted = {name for key in ("tools", "without", "budget") for name in file.meta.get(key, ())}
        assert mentioned(file.body) <= known, path
        assert path.parent.name == "triggers" or granted <= set(tools), path
        for name, given in re.findall(r"\b([a-z_]+)\(([^()]*)\)", file.body):
            arguments = re.findall(r"(?:^|, )([a-z_]+)(?==|,|$)", given)
            assert name in NOT_TOOLS or set(arguments) <= set(tools[name].parameters["properties"]), path
    offered = re.search(r"Tools: (.*), and any", (DEFAULTS / "prompts" / "draft-design.md").read_text("utf-8"))
    assert set(offered[1].split(", ")) <= set(tools)


def test_an_agent_is_told_only_of_tools_that_it_has(tools, root):
    for path in (DEFAULTS / "agents").iterdir():
        file = artifacts.load(Layout(root), path, "agent")
        assert mentioned(file.body) & set(tools) <= {*file.meta.get("tools", tools), "use"}, path


def test_every_agent_command_and_setting_that_is_named_exists(root):
    agents = {path.stem for kind in ("agents", "teams") for path in (DEFAULTS / kind).iterdir()}
    assert set(re.findall(r"\w+", re.search(r"agent: (.*?)\.", DELEGATE.description)[1])) - agents == {
        "the",
        "default",
        "or",
    }
    for path in [*FILES, DEFAULTS / "init" / "remit.toml"]:
        text = path.read_text("utf-8")
        assert set(re.findall(r'\bagent(?:: |=")([\w-]+)(?:"|$)', text, re.M)) <= agents, path
        assert set(re.findall(r"\bremit ([a-z]+)", text)) <= registry._WORDS, path
        assert set(re.findall(r"\[(\w+)\] is not set", text)) <= set(Settings.model_fields), path


@pytest.mark.parametrize(
    ("agent", "listed"), [("researcher", {"fetch", "web_search"}), ("reader", {"fetch"}), ("main", set())]
)
async def test_an_agent_that_names_the_web_is_shown_its_tools(scripted, agent, listed):
    workspace = scripted("FAILED: I cannot tell.", settings=EVERYTHING)
    await workspace.run("Who won the cup?", agent=agent)
    assert {each.name for each in workspace.model.views[0].tools} & {"fetch", "web_search"} == listed


async def test_a_model_that_names_no_agent_that_exists_is_told_some_that_do(scripted):
    [said] = results(await scripted(call("delegate", task="Count.", agent="zzz"), "No.").run("Go"))
    assert "coder" in said
    assert "curator" not in said


def unbounded(schema):
    if isinstance(schema, dict):
        yield from [schema] if schema.get("type") == "array" and "maxItems" not in schema else []
    for each in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from unbounded(each)


def test_no_list_in_an_answer_can_go_on_for_ever(root):
    schemas = [DESIGN_SCHEMA, generated.CONTRACT, generated.TEAM, mediation.AGREEMENT]
    schemas += [build_plan_contract(Layout(root), root, "Move house", Trust.HIGH, 5, ()).output_schema]
    schemas += [artifacts.load(Layout(root), path, "agent").meta.get("output_schema") for path in FILES]
    assert not list(unbounded(schemas))

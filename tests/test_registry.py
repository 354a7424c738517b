import os
import shutil
import subprocess
import sys

import pytest
from support import CHECKOUT, put

from remit.core import registry

DICE = """
from remit.core.plugin import DoctorCheck, Extension, ToolInfo
from remit.core.settings_section import Section, SettingsTable


class DiceSettings(Section):
    sides: int = 6
    seed: str


def _make_tools(settings, layout):
    from remit.integrations.dice.tool import dice_tool

    return [dice_tool(settings)]


def _make_doctor_checks(settings, layout, now):
    return [DoctorCheck("dice", lambda: f"it has {settings.sides} sides")]


EXTENSION = Extension(
    "dice",
    table=SettingsTable("dice", DiceSettings, secrets=("seed",)),
    tools=[ToolInfo("roll", cue="feeling lucky")],
    make_tools=_make_tools,
    make_doctor_checks=_make_doctor_checks,
)
"""
DICE_TOOL = """
from remit.core.tool import Effect, Output, Tool, parameters


def dice_tool(settings):
    async def run(arguments, context):
        return Output(f"{settings.sides}, from {settings.seed}")

    return Tool("roll", "Roll a die.", parameters({}), Effect.NONE, run)
"""
PIGEON = """
from remit.core.plugin import Arrivals, DoctorCheck, Extension, TriggerCondition
from remit.core.settings_section import Section, SettingsTable


class PigeonSettings(Section):
    loft: str
    ring: str


def _make_channel(settings):
    from remit.channels.pigeon.loft import Pigeon

    return Pigeon(settings)


async def _poll(settings, words, cursor, now):
    return Arrivals([] if cursor else ["1"], "A speckled egg.", cursor=1)


EXTENSION = Extension(
    "pigeon",
    table=SettingsTable("pigeon", PigeonSettings, secrets=("ring",)),
    make_channel=_make_channel,
    two_way=True,
    make_doctor_checks=lambda settings, layout, now: [DoctorCheck("pigeon", lambda: f"it lives in {settings.loft}")],
    conditions=[TriggerCondition("new-egg", "new eggs", "egg", "eggs", lambda settings: None, _poll)],
)
"""
PIGEON_LOFT = """
import asyncio
from dataclasses import dataclass

from remit.channels.pigeon import PigeonSettings
from remit.api.types import Message

incoming, sent = asyncio.Queue(), []


@dataclass(frozen=True)
class Pigeon:
    settings: PigeonSettings

    def parts(self, message):
        return [message]

    async def send(self, part, key, to):
        sent.append((to, part.text))

    async def busy(self, to):
        pass

    async def listen(self, inbox):
        while True:
            key, sender, text = await incoming.get()
            if inbox.admits(sender, text):
                inbox.take(key, Message(text=text))
"""
SETTINGS = """
[dice]
sides = 20
seed = "apple-pear-plum-fig"
[pigeon]
loft = "the barn"
ring = "oak-ash-elm-beech"
"""
PROGRAM = """
import asyncio
import sys
from datetime import timedelta

from support import Clockwork, put, results, seen, soon, trigger, use

from remit import ScriptedModel, Workspace
from remit.api.doctor_connections import check_connections
from remit.api.clients.pairing import Pairing
from remit.channels.delivery import DeliveryQueue


async def main():
    model = ScriptedModel([use("roll"), "Twenty.", "Coo.", "An egg has come."])
    workspace = Workspace(sys.argv[1], model=model)
    runtime = workspace._runtime

    run = await workspace.run("I am feeling lucky")
    assert "Roll a die." in seen(model.views[0])
    assert results(run)[0].startswith("20, from ") and "apple-pear" not in results(run)[0]
    assert "remit.channels.pigeon.loft" not in sys.modules

    assert [result async for result in check_connections(runtime)] == [
        ("dice", True, "it has 20 sides"),
        ("pigeon", True, "it lives in the barn"),
        ("service", True, "not running, so nothing fires"),
    ]

    from remit.channels.pigeon import loft

    put(workspace.path, trigger("eggs", "every: 5m\\nguard: new egg\\ndeliver: pigeon"))
    async with Clockwork(workspace) as clock:
        DeliveryQueue(clock.service)
        service = asyncio.create_task(clock.service.live())
        loft.incoming.put_nowait(("1", "ada", Pairing(runtime.marks, "pigeon").new_code(clock.now)))
        loft.incoming.put_nowait(("2", "eve", "Let me in"))
        loft.incoming.put_nowait(("3", "ada", "The ring says oak-ash-elm-beech"))
        await soon(lambda: ("ada", "Coo.") in loft.sent)
        assert "The ring says" in seen(model.views[2]) and "oak-ash" not in seen(model.views[2])

        clock.now += timedelta(minutes=6)
        await soon(lambda: any("An egg has come." in text for _, text in loft.sent))
        assert "A speckled egg." in seen(model.views[3])
        service.cancel()
    assert {to for to, _ in loft.sent} == {"ada"}


asyncio.run(main())
"""


def test_a_tool_and_a_two_way_channel_are_each_added_by_one_folder_and_one_line(root, tmp_path):
    source = shutil.copytree(CHECKOUT / "src" / "remit", tmp_path / "src" / "remit")
    put(source / "integrations" / "dice", {"__init__.py": DICE, "tool.py": DICE_TOOL})
    put(source / "channels" / "pigeon", {"__init__.py": PIGEON, "loft.py": PIGEON_LOFT})
    listing = source / "core" / "registry.py"
    lines = 'PACKAGES = (\n    "remit.integrations.dice",\n    "remit.channels.pigeon",\n'
    listing.write_text(listing.read_text(encoding="utf-8").replace("PACKAGES = (\n", lines), encoding="utf-8")
    put(root, {"remit.toml": SETTINGS})
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(source.parent), str(CHECKOUT / "tests")])}
    done = subprocess.run([sys.executable, "-c", PROGRAM, root], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_no_name_is_declared_twice():
    tables = [extension.table.key for extension in registry.extensions() if extension.table]
    for names in (
        tables,
        [tool.name for tool in registry.tools()],
        [extension.name for extension in registry.extensions()],
    ):
        assert len(names) == len(set(names))


def test_the_declarations_load_nothing_but_core():
    program = "import sys; from remit.core import registry; registry.extensions(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    ours = {name for name in loaded if name.startswith("remit.") and not name.startswith("remit.core")}
    ours -= {f"{package}.settings" for package in registry.PACKAGES}
    assert ours == {*registry.PACKAGES, "remit.integrations", "remit.channels"}


@pytest.mark.parametrize("name", ["script", "fetch", "web_search"])
def test_a_rule_form_agrees_with_its_tool(scripted, name):
    runtime = scripted(settings='[web]\nsearch = "searxng"')._runtime
    [tool] = [tool for tool in runtime.own_tools(runtime.settings)[1] if tool.name == name]
    effect, argument = registry.rule_forms()[name]
    assert (tool.effect, argument in tool.parameters["required"]) == (effect, True)

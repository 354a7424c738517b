import json
import shutil
import subprocess
import sys

import pytest
from support import CHECKOUT, Clockwork, put, results, seen, trigger, use

from remit import UsageError
from remit.channels.delivery import DeliveryQueue


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    source, site = (
        shutil.copytree(CHECKOUT / "examples" / "plugin", tmp_path_factory.mktemp("a") / "plugin"),
        tmp_path_factory.mktemp("site"),
    )
    command = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "--quiet",
        "--python",
        sys.executable,
        "--target",
        site,
        source,
    ]
    subprocess.run(command, check=True)
    return site


@pytest.fixture
def settings(installed, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(installed)
    return f"[plugins.workshop]\nboard = {json.dumps(str(tmp_path / 'board.txt'))}\n"


async def test_a_plugins_tool_check_and_channel_work_once_the_settings_name_it(root, scripted, settings, tmp_path):
    gear = use("workshop.gear_inches", chainring=48, sprocket=16)
    assert "no skill or tool" in results(await scripted(gear, "No.").run("What gear?"))[0]

    workspace = scripted(gear, "It is eighty-one inches, all told.", "81 inches.", "Oil the chains.", settings=settings)
    run = await workspace.run("What is my gear in inches?", checks=[{"plugin": "workshop.at_most_words 3"}])
    assert "workshop.gear_inches" in seen(workspace.model.views[0]) and "has 6 words" in seen(workspace.model.views[2])
    assert (results(run), run.answer, run.verified) == (["81.0"], "81 inches.", True)

    put(root, trigger("job", "every: 1h\ndeliver: workshop"))
    async with Clockwork(workspace) as clock:
        DeliveryQueue(clock.service)
        await clock.tick(hours=1)
        await clock.tick(seconds=1)
    assert "Oil the chains." in (tmp_path / "board.txt").read_text()


async def test_a_missing_plugin_or_check_is_named_and_one_that_raises_has_failed(scripted, settings):
    with pytest.raises(UsageError, match=r"remit.toml:1: the plugin nope cannot be used.*workshop"):
        await scripted(settings="[plugins.nope]\n").run("Hello")
    with pytest.raises(UsageError, match=r"No plugin has a check workshop\.short"):
        await scripted(settings=settings).run("Hello", checks=[{"plugin": "workshop.short"}])
    run = await scripted("Hi.").run("Hello", checks=[{"plugin": "workshop.at_most_words many"}], repairs=0)
    assert run.failure == "postcondition" and "ValueError" in run.reason


async def test_a_check_that_exits_has_failed_and_ends_nothing_else(scripted, settings, monkeypatch):
    monkeypatch.setattr("remit_workshop.at_most_words", lambda work, argument: sys.exit(0))
    checks = [{"plugin": "workshop.at_most_words 3"}]
    run = await scripted("Hi.", settings=settings).run("Hello", checks=checks, repairs=0)
    assert run.failure == "postcondition" and "sys.exit(0)" in run.reason

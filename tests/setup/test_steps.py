"""Each step against real servers and doubles, with a script in the place of the owner."""

import asyncio
import json
import os
import re
import stat
import sys
import tarfile

import keyring
import psutil
import pytest
import servers
from scripted_server import tool
from support import on_disk, put, results, seen, soon

from remit import ScriptedModel, Workspace, call
from remit.api.setup import background, model_step, search_by_meaning, steps
from remit.api.setup.session import Session, Skipped
from remit.channels.delivery import DeliveryQueue
from remit.core import registry
from remit.core.errors import RemitError
from remit.core.pasted_keys import advise_on_pasted_key, mask_pasted_keys
from remit.core.plugin import Extension
from remit.core.setup_step import Question, SetupStep, StepState
from remit.integrations.mail.known_servers import complete_url, guess_servers
from remit.service import detached
from remit.service.environment import unsaved_variables
from remit.service.service import Service
from remit.store.fs.layout import Layout
from remit.store.secrets import key_store

pytestmark = pytest.mark.usefixtures("new_install")
KEY = "Zk3x9QpL72mA-office"
PROBE = tool("read", path="notes/parcel.txt")


class Owner:
    """Answers each form from a list, takes the default of what that leaves out, and skips when the list ends."""

    def __init__(self, *forms):
        self.forms, self.asked, self.problems, self.told = list(forms), [], [], []

    async def ask(self, questions, problem):
        self.asked += questions
        if problem:
            self.problems.append(problem)
        if not self.forms:
            raise Skipped
        return {question.name: question.default for question in questions} | self.forms.pop(0)

    def say(self, text, link):
        self.told.append(text)

    async def wait_for(self, text, work):
        return await work

    async def goes_through(self, root, name):
        await Session(Workspace(root), self).run(steps.find_step(name))
        assert not self.forms, self.problems
        return self


def settings_of(root):
    return Session(Workspace(root), Owner()).settings


def state_of(root, name):
    return steps.find_step(name).read_state(Session(Workspace(root), Owner()))


async def turn_off(root, name):
    await Session(Workspace(root), Owner()).turn_off(steps.find_step(name))
    assert not state_of(root, name).is_on


class Refusing(servers.Recording):
    """Lists a model and finds a page for the right key, and quotes any other."""

    def answer(self, path, headers, body):
        given = headers["X-Subscription-Token"] or (headers["Authorization"] or "").removeprefix("Bearer ")
        self.requests.append(given)
        if given != KEY:
            return 401, {"error": {"message": f"No such key: {given}"}}
        return 200, {
            "data": [{"id": "m"}, {"id": "text-embedding-3"}],
            "web": {"results": [{"url": "https://a.example"}]},
        }


async def test_a_refused_key_is_explained_in_the_servers_words_and_never_shown(root):
    with Refusing() as server:
        wrong = {"url": server.url, "key": "Wrong-9x8y7z6w"}
        owner = await Owner({"choice": "server"}, wrong, {"key": KEY}).goes_through(root, "model")
    assert "(401: No such key: [secret])" in owner.problems[0]
    assert [choice.value for choice in owner.asked[-1].choices] == ["m"]
    assert not (root / "remit.toml").exists() and not key_store.known_values().count(KEY)


async def test_a_model_is_saved_only_if_it_calls_tools(root, serve):
    server = serve("No.", "Still no.", PROBE, default=False)
    owner = await Owner({"choice": "server"}, {"url": server.url, "key": KEY}, {}, {}).goes_through(root, "model")
    assert "calls no tool" in owner.problems[0] and state_of(root, "model") == StepState(True, "server:m")
    await turn_off(root, "model")
    assert json.loads(key_store.key_file().read_text()) == {}


async def test_an_address_needs_no_scheme(root, serve):
    server = serve(PROBE, default=False)
    owner = await Owner({"choice": "server"}, {"url": server.url.removeprefix("http://")}, {}).goes_through(
        root, "model"
    )
    assert not owner.problems and settings_of(root).providers["server"].base_url == server.url
    for local in ("localhost:8080/v1", "192.168.1.5", "[::1]:80", "box.local/v1"):
        assert model_step._add_scheme(local) == f"http://{local}"
    assert model_step._add_scheme("api.example.org/v1") == "https://api.example.org/v1"


async def test_a_server_with_no_models_and_no_reply_points_to_the_address(root):
    class Elsewhere(servers.Recording):
        def answer(self, path, headers, body):
            return 200, b"<html>Welcome</html>"

    with Elsewhere() as server:
        owner = await Owner({"choice": "server"}, {"url": server.url}, {"model": "m"}).goes_through(root, "model")
    assert "check its address" in owner.problems[0]


async def test_a_key_from_the_environment_is_stored_for_the_service(root, serve, monkeypatch):
    server = serve(PROBE, default=False)
    put(root, {"remit.toml": f'[providers.openrouter]\nbase_url = "{server.url}"\n'})
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    server.listing = {"id": "a/m"}
    owner = await Owner({}, {}, {}).goes_through(root, "model")
    assert "OPENROUTER_API_KEY" not in unsaved_variables(Layout(root))
    monkeypatch.delenv("OPENROUTER_API_KEY")
    assert not owner.problems and settings_of(root).providers["openrouter"].api_key == KEY


async def test_a_stored_key_never_goes_to_a_newly_typed_address(root, serve, monkeypatch):
    first, second = serve(PROBE, PROBE, default=False), serve(PROBE, default=False)
    await Owner({"choice": "server"}, {"url": first.url, "key": KEY}, {}).goes_through(root, "model")
    await Owner({}, {}, {}).goes_through(root, "model")
    assert first.headers[1]["authorization"] == f"Bearer {KEY}"
    reference = re.search(r"\$\{keyring:\w+\}", (root / "remit.toml").read_text())[0]
    forms = ({"url": second.url, "key": reference}, {"url": f"{second.url}/{reference}"}, {"url": second.url})
    owner = await Owner({}, *forms, {}).goes_through(root, "model")
    assert len(owner.problems) == 2 and all("type the value itself" in problem for problem in owner.problems)
    assert second.requests and KEY not in str(second.headers)
    assert settings_of(root).providers["server"].api_key is None


async def test_search(root):
    with Refusing() as provider:
        put(root, {"remit.toml": f'[web]\nsearch = "brave"\nurl = "{provider.url}"\nlinks = "ask"\n'})
        owner = await Owner({}, {"key": "Wrong-9x8y7z6w"}, {"key": KEY}).goes_through(root, "search")
        assert "401 (No such key: [secret])" in owner.problems[0] and settings_of(root).web.api_key == KEY
        provider.requests.clear()
        await Owner({"choice": "searxng"}, {"url": provider.url}).goes_through(root, "search")
        assert provider.requests == [""]
    await turn_off(root, "search")
    assert settings_of(root).web.links == "ask"


async def test_mail(root, post):
    comments = ["# Mine.", "# The shop's mailbox.", "# Not too much."]
    old = '{}\n[mail]\n{}\naddress = "a@b.example"\n\n{}\n[budget]\nrun_usd = 1.0  # a\n'.format(*comments)
    put(root, {"remit.toml": old})
    imap, smtp = f"imap://127.0.0.1:{post.imap_port}", f"smtp://127.0.0.1:{post.smtp_port}"
    login = {"imap": imap, "smtp": smtp, "user": post.user, "password": "wrong-one"}
    forms = ({"address": "mara"}, {"address": "mara@shop.example"}, login, {"password": servers.PASSWORD})
    owner = await Owner(*forms).goes_through(root, "mail")
    assert next(question.default for question in owner.asked if question.name == "imap") == "imaps://imap.shop.example"
    assert "anna@example.org" in owner.problems[0] and "Authentication failed" in owner.problems[1]
    assert [question.name for question in owner.asked[-3:]] == ["user", "password", "password"]
    assert "remit setup" not in owner.problems[1]
    assert settings_of(root).table("mail").password == servers.PASSWORD and not post.sent
    assert servers.PASSWORD.encode() not in on_disk(root)

    with servers.Post(post.imap_port, "other") as other:
        moved = {"smtp": f"smtp://127.0.0.1:{other.smtp_port}"}
        owner = await Owner({}, moved, {"smtp": smtp}).goes_through(root, "mail")
    assert owner.problems == ["The address has changed, so type the key or password again."]
    await turn_off(root, "mail")
    text = (root / "remit.toml").read_text()
    assert [line for line in text.splitlines() if line.startswith("#")] == comments and "1.0  # a" in text


def test_mail_servers_are_guessed():
    assert guess_servers("Anna@GMail.com").imap == "imaps://imap.gmail.com"
    typed = ("mx.example", "mx.example:587", "smtp://mx.example:2525", "")
    assert [complete_url(text, "smtp") for text in typed] == ["smtps://mx.example", "smtp://mx.example:587", *typed[2:]]


async def test_calendars(root, tmp_path):
    import caldav

    with servers.radicale(tmp_path) as url:
        with caldav.DAVClient(url, username="mara", password=servers.PASSWORD, require_tls=False) as client:
            made = [str(client.principal().make_calendar(name).url) for name in ("Shop", "Home")]
        login = {"server": url, "user": "mara", "password": "wrong-one"}
        forms = ({"choice": "caldav"}, login, {"password": servers.PASSWORD}, {"choice": made[1]})
        owner = await Owner(*forms).goes_through(root, "calendar")
    assert "refused the user mara" in owner.problems[0]
    assert {choice.label for choice in owner.asked[-1].choices} == {"Shop", "Home"}
    assert settings_of(root).table("calendars")["main"].caldav == made[1]

    class Feed(servers.Recording):
        def answer(self, path, headers, body):
            return (200, b"BEGIN:VCALENDAR\r\nVERSION:2.0\r\nEND:VCALENDAR\r\n") if KEY in path else (404, b"")

    with Feed() as feed:
        forms = ({}, {"choice": "url"}, {"url": f"{feed.url}/gone"}, {"url": f"{feed.url}/{KEY}.ics"})
        owner = await Owner(*forms).goes_through(root, "calendar")
    assert "404" in owner.problems[0] and KEY.encode() not in on_disk(root)
    await Owner({"choice": "remove main"}).goes_through(root, "calendar")
    assert state_of(root, "calendar") == StepState(True, 'Connected as "calendar2" (a private link, for reading only).')
    await turn_off(root, "calendar")


@pytest.mark.parametrize("is_served", [False, True])
async def test_the_phone_is_paired_right_there(root, bot, is_served):
    put(root, {"remit.toml": f'[telegram]\ntoken = "1:old"\nurl = "{bot.url}"\n'})
    owner = Owner({"token": "2:wrong"}, {"token": bot.TOKEN})

    async def pair():
        step = asyncio.create_task(owner.goes_through(root, "phone"))
        await soon(lambda: step.done() or any("code" in text for text in owner.told))
        bot.says("/start guess", sender=bot.STRANGER)
        bot.says(f"/start {re.search(r'the code ([a-z0-9]+)', owner.told[-1])[1]}")
        await step

    if is_served:
        async with Service(Workspace(root, model=ScriptedModel(["Not seen."]))) as service:
            DeliveryQueue(service)
            service.spawn(service.live())
            await pair()
            bot.says("Here: sk-ant-Zk3x9QpL72mAb4C8dE1f")
            await soon(lambda: len(bot.texts) > 1)
            assert 'set-up step "model"' in bot.texts[1]
    else:
        await pair()
    assert "Unauthorized" in owner.problems[0] and bot.texts[0].startswith("Paired")
    assert state_of(root, "phone").text == f"Telegram, paired with the user {bot.ME}"
    await turn_off(root, "phone")
    assert not Workspace(root)._runtime.messages.chats()


async def test_folders_of_notes_are_linked_and_unlinked(root, tmp_path):
    put(tmp_path, {"one/a.md": "A", "two/b.md": "B"})
    one, two = (str(tmp_path.resolve() / name) for name in ("one", "two"))
    owner = await Owner({"folder": "~"}, {"folder": one}).goes_through(root, "notes")
    assert "whole home folder" in owner.problems[0] and "with 1 note" in owner.told[0]
    await Owner({"kept": []}, {"folder": two}).goes_through(root, "notes")
    assert state_of(root, "notes").text == two
    await turn_off(root, "notes")


async def test_routines_and_the_owner_can_be_turned_off(root):
    owner = await Owner({}).goes_through(root, "routines")
    assert "`remit setup mail`" in owner.told[0] and state_of(root, "routines").text == "memory-upkeep, morning-brief"
    forms = ({"name": "Ada L.", "timezone": "Etc/UTCBerlin"}, {"timezone": "Asia/Tokyo", "language": "pt-BR"})
    owner = await Owner(*forms).goes_through(root, "you")
    assert owner.problems == ["Time zone: choose one from the list."]
    assert state_of(root, "you").text.startswith("Ada L., Asia/Tokyo, Portuguese (Brazil)")
    await turn_off(root, "routines")
    await turn_off(root, "you")


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for a service manager is a shell script")
async def test_the_service_runs_in_the_background_where_the_system_cannot_start_it(root, tmp_path):
    put(root, {"remit.toml": "[service]\nport = 0\n"})
    owner = await Owner({}).goes_through(root, "service")
    assert "No manager" in owner.told[0] and Workspace(root).triggers.served
    assert not list((tmp_path / "home").rglob("remit-desk*"))
    await turn_off(root, "service")
    assert not Workspace(root).triggers.served


@pytest.mark.skipif(sys.platform == "win32", reason="no process can ignore the request to end there")
async def test_a_service_is_off_only_once_its_process_has_ended(root, monkeypatch):
    put(root, {"remit.toml": "[service]\nport = 0\n"})
    await Owner({"choice": "background"}).goes_through(root, "service")
    process = detached.command_for(Workspace(root)).find_process()
    process.suspend()  # so that it does not end when asked
    monkeypatch.setattr(background, "STOP_SECONDS", 0.1)
    with monkeypatch.context() as patch:
        patch.setattr(background, "KILL_SECONDS", 0.1)
        patch.setattr(psutil.Process, "kill", lambda process: None)
        with pytest.raises(RemitError, match="still runs"):
            await turn_off(root, "service")
    assert state_of(root, "service").is_on
    await turn_off(root, "service")
    assert not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


async def test_the_embedding_model_is_fetched_in_the_background(root, monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    workspace = Workspace(root)
    with servers.Recording() as hub:
        hub.statuses += [403] * 9
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        assert re.search(r"\(\d+ MB\) in the background", search_by_meaning.start(workspace))
        assert not search_by_meaning.start(workspace)
        await soon(lambda: "the hub answered 403" in search_by_meaning.describe(workspace))


async def test_an_extension_adds_a_step(root, cli, monkeypatch):
    async def run(setup):
        setup.save({("plugins", "pigeon", "loft"): (await setup.ask(Question("loft", "Loft")))["loft"]})

    def read_state(setup):
        return StepState("pigeon" in setup.settings.plugins, "A loft")

    step = SetupStep("pigeon", "Pigeon", "Post.", 65, read_state, run, lambda setup: None)
    extensions = (*registry.extensions(), Extension("pigeon", make_setup_steps=lambda: [step]))
    monkeypatch.setattr(registry, "extensions", lambda: extensions)
    await Owner({"loft": "roof"}).goes_through(root, "pigeon")
    listed = cli("setup", "--json").json
    after_phone = listed[[state["step"] for state in listed].index("phone") + 1]
    assert after_phone == {"step": "pigeon", "on": True, "state": "A loft"}


def test_with_no_terminal_nothing_prompts(cli, root):
    put(root, {"remit.toml": 'timezone = "Asia/Tokyo"\n'})
    assert re.search(r"you +on +Asia/Tokyo", cli("setup").out)
    assert re.search(r"you +off", cli("setup", "you", "--off").out)
    assert "There are: model, you, search, notes, mail, calendar, phone, routines, service." in cli("setup", "post").err
    assert cli("init", "--model", "Claude").status == 2 and not settings_of(root).model


@pytest.mark.parametrize("words", [("setup",), ("setup", "mail", "--off"), ("secrets", "set", "A")])
def test_a_run_cannot_use_it(cli, root, monkeypatch, words):
    from remit.guard.sandbox.processes import INSIDE_VARIABLE

    monkeypatch.setenv(INSIDE_VARIABLE, str(root))
    assert "Only the owner" in cli.apart(*words).err


def test_without_a_keyring_keys_are_in_a_private_file_that_is_read_again(cli, root):
    put(root, {"remit.toml": '[web]\napi_key = "${keyring:OFFICE}"\n'})
    for key in ("First-9x8y7z6w", KEY):
        assert "only you can read" in cli("secrets", "set", "OFFICE", stdin=key.encode()).out
        assert settings_of(root).web.api_key == key
    assert os.name == "nt" or stat.S_IMODE(key_store.key_file().stat().st_mode) == 0o600
    assert [cli("secrets", "remove", "OFFICE").status for _ in range(2)] == [0, 2]


def test_a_keyring_is_preferred_and_read_again_after_a_change(monkeypatch):
    class Memory(keyring.backend.KeyringBackend):
        priority = 1

        def get_password(self, service, name):
            return kept.get(name)

        def set_password(self, service, name, value):
            kept[name] = value

    kept = {}
    monkeypatch.setattr("keyring.core._keyring_backend", Memory())
    monkeypatch.setattr(key_store, "_from_keyring", {})
    for key in ("First-9x8y7z6w", KEY):
        assert key_store.store("OFFICE", key) == "the system's keyring" and key_store.look_up("OFFICE") == key
    assert KEY not in key_store.key_file().read_text()


@pytest.mark.needs("bwrap")
def test_the_file_is_kept_from_tools_commands_and_backups(cli, root, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(root / "data"))  # the worst place
    key_store.store("OFFICE", KEY)
    path = key_store.key_file()
    commands = [{"command": "cd data/remit; ls; cat keys/* | wc -c", "unconfined": reach} for reach in (False, True)]
    model = ScriptedModel([call("read", path=str(path)), *(call("shell", **command) for command in commands), "Done."])
    run = Workspace(root, model=model).run_sync(f"Is {KEY} right?", approver=lambda asked: [True] * len(asked))
    read, *outputs = results(run)
    assert "OFFICE" not in read and all(re.search(r"(?m)^0$", output) for output in outputs), (read, outputs)
    assert KEY not in seen(model.views[-1])
    made = cli("backup", tmp_path / "backup.tar.gz")
    assert made.status == 0, made.err
    with tarfile.open(tmp_path / "backup.tar.gz") as archive:
        names = archive.getnames()
    assert not [name for name in names if "data/remit/keys" in name]


@pytest.mark.parametrize(
    ("before", "key", "step"),
    [
        ("Mein Schlüssel: ", "sk-ant-api03-Zk3x9QpL72mAb4C8dE1f", " model"),
        ("", "7001234567:AAFZk3x9QpL72mAb4C8dE1fZk3x9QpL72mA", " phone"),
        ("brave ", "BSAZk3x9QpL72mAb4C8dE1fZk3x9Qp", " search"),
        ("My app password: ", "wxyz abcd efgh ijkl", " mail"),
        ("Set up my mail, the IMAP password is ", "Sommer!2031", " mail"),
        ("https://calendar.example/ical/a/private-", "0a1b2c3d4e5f60718293/", " calendar"),
        ("api key: ", "Zk3x9QpL72mAb4C8dE1fZk3x", ""),
        ("", "Zk3x9QpL72mAb4C8dE1fZk3x", ""),
    ],
)
def test_a_pasted_key_reaches_neither_model_nor_journal(scripted, root, before, key, step):
    workspace = scripted("Fine.")
    workspace.run_sync(before + key)
    assert key[:-1] not in seen(workspace.model.views[0]) and key[:-1].encode() not in on_disk(root)
    assert f"`remit setup{step}`" in advise_on_pasted_key(before + key)


@pytest.mark.parametrize(
    "text",
    [
        "Set password = 'test1234' in the fixture",
        "My mail password is expired, what now?",
        "4f9c1b7a2e6d8c0f3a5b7d9e1c2a4b6d8f0e1a3c",
        "Why does the test pass? They said this week that the token is stale",
    ],
)
def test_ordinary_words_are_left_alone(text):
    assert mask_pasted_keys(text) == text and not advise_on_pasted_key(text)

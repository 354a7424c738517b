"""Remit knows what it can do, what is set up, where the owner is, and what its manual says."""

import re
import tomllib
from pathlib import Path

import pytest
from support import CHECKOUT, outcomes, put, results, seen, skill

from remit import call
from remit.api.clients.pairing import Pairing
from remit.core import registry
from remit.core.client_token import Caller
from remit.runtime.definition_checks import find_problem
from remit.search import manual
from remit.service.notifications import messages_about
from remit.store.definitions.skill_discovery import SHIPPED
from remit.store.fs.layout import MANUAL

MAIL = '[mail]\naddress = "ada@example.org"\nimap = "imaps://imap.example.org"\npassword = "correct-horse-battery"\n'
TELEGRAM = '[telegram]\ntoken = "123456:abcdefghijklmnop"\n'


@pytest.fixture
def views():
    return []


@pytest.fixture
def watched(scripted, views):
    """Make a workspace whose model gives these replies, then "Done.", and keeps what it saw in `views`."""

    def make(*replies, **options):
        waiting = list(replies)

        def reply(view):
            views.append(view)
            return waiting.pop(0) if waiting else "Done."

        return scripted(reply, **options)

    return make


def pair(workspace):
    pairing = Pairing.open(workspace._runtime.layout, "telegram")
    now = workspace._runtime.clock()
    assert pairing.try_code("7", pairing.new_code(now), now)


def ready_and_missing(text):
    return re.findall(r"Features ready: (.*?)\. find", text)[-1], re.findall(r"Not set up: (.*?)\. To turn", text)[-1]


def test_the_resident_line_follows_the_settings_and_holds_no_address(watched, views, root):
    watched().run_sync("hello")
    ready, missing = ready_and_missing(views[-1].system)
    assert "reminders" in ready and "mail" not in ready
    assert missing == "web search (STEP search), mail, calendar, phone chat (STEP phone)"
    assert "Never ask for a key" in views[-1].system

    workspace = watched(settings=MAIL + TELEGRAM)
    workspace.run_sync("hello")
    ready, missing = ready_and_missing(views[-1].system)
    assert "mail" in ready and "phone chat" in missing
    pair(workspace)
    workspace.run_sync("hello")
    assert "phone chat (telegram)" in ready_and_missing(views[-1].system)[0]
    assert not re.search("example.org|horse|123456", seen(views[-1]))


def test_a_change_in_mid_conversation_is_appended_once(watched, views, root):
    workspace = watched()
    turn = None
    for settings in ("", "", MAIL, MAIL, ""):
        (root / "remit.toml").write_text(settings)
        turn = workspace.run_sync("hello", after=turn)
    assert len({view.system for view in views}) == 1
    assert [seen(view).count("The set-up has changed") for view in views] == [0, 0, 1, 1, 2]
    assert "mail" in ready_and_missing(seen(views[3]))[0]
    assert "mail" in ready_and_missing(seen(views[4]))[1]


def test_a_child_is_not_told_and_an_agent_hears_only_of_its_own_tools(watched, views, root):
    watched(call("delegate", task="Count to three")).run_sync("Go", channel="terminal")
    assert ["Features ready:" in view.system for view in views] == [True, False, True]
    assert "terminal" not in seen(views[1])
    put(root, {"agents/clerk.md": "---\ntools: [read, find]\n---\nFile things."})
    watched(settings=MAIL).run_sync("Go", agent="clerk")
    assert ready_and_missing(views[-1].system)[0] == "files"


def test_an_outside_caller_learns_nothing_of_the_set_up(watched, views):
    workspace = watched(call("find", query="What can you do?", kind="manual"), call("use", name="mail_search"))
    caller = Caller(id="c1", name="app", door="chat")
    workspace.wait(workspace.callers.run(workspace.callers.contract(caller, "What can you do?")))
    assert len(views) == 3
    assert not re.search("[Rr]eady[.:]|ot set up|remit setup", seen(views[-1]))


@pytest.mark.parametrize(
    ("channel", "told"),
    [("terminal", "in the terminal"), ("console", "to download"), ("telegram", "outbox/ are sent with your answer")],
)
def test_the_request_names_the_channel_when_it_changes(watched, views, channel, told):
    workspace = watched()
    turn = None
    for place in (channel, channel, "editor", channel):
        turn = workspace.run_sync("hello", after=turn, channel=place)
    assert [seen(view).count(told) for view in views] == [1, 1, 1, 2]


def test_a_trigger_is_told_where_its_answer_goes_and_its_files_go_too(watched, views, root):
    put(root, {"triggers/sums.md": "---\nevery: 1d\ndeliver: [owner, work/log.md]\n---\nAdd up.", "work/log.md": ""})
    workspace = watched(call("write", path="outbox/sums.md", content="# Sums"), settings=TELEGRAM)
    pair(workspace)
    workspace.wait(workspace.triggers.run("sums"))
    assert "goes to: the owner's telegram chat; work/log.md. Files that you save in outbox/" in seen(views[0])
    [queued] = workspace._runtime.messages.open("telegram")
    assert queued.message.files == (str(root / "outbox" / "sums.md"),)


def test_a_chat_gets_every_file_in_outbox_but_a_mails_draft(watched, root):
    names = ["report.md", "2027/q1.csv", *(f"part{number}.txt" for number in range(4))]
    workspace = watched(
        [call("write", path=f"outbox/{name}", content="x") for name in names],
        call("use", name="mail_draft", arguments={"to": "bo@example.org", "subject": "Hi", "body": "Hello"}),
        settings=MAIL,
    )
    run = workspace.run_sync("Go")
    assert set(outcomes(run)) == {"ok"}
    [(_, message)] = messages_about(workspace, run)
    assert message.files == tuple(str(root / "outbox" / name) for name in names[:5])
    assert message.text.endswith("others: outbox/part3.txt")


@pytest.mark.parametrize("kind", [{}, {"kind": "tool"}, {"kind": "manual"}])
@pytest.mark.parametrize(
    ("query", "step"),
    [
        ("Set up my mail", "mail"),
        ("email inbox", "mail"),
        ("calendar", "calendar"),
        ("Telegram", "phone"),
        ("search the web", "search"),
    ],
)
def test_find_gives_the_step_for_a_feature_that_is_not_set_up(watched, query, step, kind):
    [found] = results(watched(call("find", query=query, **kind)).run_sync("Go"))
    assert f"Not set up. To turn it on, on their computer, the owner runs `remit setup {step}`" in found


@pytest.mark.parametrize("query", ["What can you do?", "Remit's features", "capabilities"])
def test_one_find_lists_every_feature_with_its_state(watched, query):
    [found] = results(watched(call("find", query=query), settings=MAIL).run_sync("Go"))
    assert "- extend-remit: " in found
    assert re.search(r"- mail: .* Ready\.", found)
    for name in ("calendar", "routines", "background service"):
        assert re.search(rf"- {name}: .* Not set up\.", found)


def test_a_missing_tool_names_its_step(watched):
    calls = [
        call("use", name="mail_search"),
        call("calendar_events"),
        call("use", name="web_search", arguments={"query": "x"}),
    ]
    told = results(watched(calls).run_sync("Any mail from Anna?"))
    assert [re.search(r"remit setup (\w+)", text)[1] for text in told] == ["mail", "calendar", "search"]
    [told] = results(watched(call("use", name="mail_send"), settings=MAIL).run_sync("Send it"))
    assert "does not offer mail_send" in told and "remit setup mail" in told


def test_a_refused_change_of_the_settings_names_the_step(watched):
    calls = [call("write", path="remit.toml", content="[calendars.work]\n"), call("read", path="remit.toml")]
    named, general = results(watched(calls).run_sync("Go"))
    assert "`remit setup calendar`" in named and "`remit setup STEP`" in general


def test_the_manual_is_found_by_section_and_read_on_unasked_but_not_changed(watched):
    [found] = results(watched(call("find", query="daylight saving time in triggers", kind="manual")).run_sync("Go"))
    path, line = re.search(r'Triggers > When, read\(path="(.*?)", offset=(\d+)\)', found).groups()
    run = watched(
        call("read", path=path, offset=int(line)), call("write", path=str(MANUAL / "new.md"), content="x")
    ).run_sync("Go")
    assert outcomes(run) == ["ok", "refused"]
    assert "Daylight saving" in results(run)[0]


def test_the_manual_stays_out_of_requests_and_of_the_owners_searches(watched, views, cli, root):
    put(root, {"notes/lease.md": "The invoice for the lease is due in March."} | skill("quote", "Write a quote."))
    workspace = watched()
    workspace.run_sync("How do triggers, skills and the Telegram channel work?")
    assert str(MANUAL) not in seen(views[0])
    assert not workspace._runtime.searcher(root)._index.rows("SELECT 1 FROM items WHERE kind = 'manual'")
    for kind in ("note", "file", "skill", "tool"):
        hits = cli("find", "skill agent trigger invoice", "--kind", kind, "--json").json
        assert all(not hit["path"] or Path(hit["path"]).is_relative_to(root) for hit in hits)
    assert {hit["kind"] for hit in cli("find", "lease invoice", "--json").json} == {"note"}
    assert cli("find", "webhooks", "--json").json[0]["kind"] == "manual"


def test_features_name_real_pages_and_tools_and_the_wheel_has_the_same_pages():
    pages = {path.name for path in manual.list_pages()}
    assert {feature.page for feature in registry.features()} <= pages
    assert {tool for feature in registry.features() for tool in feature.tools} <= {
        tool.name for tool in registry.tools()
    }
    excluded = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"][
        "exclude"
    ]
    left_out = {path.name for pattern in excluded for path in CHECKOUT.glob(pattern.lstrip("/"))}
    assert {path.name for path in (CHECKOUT / "docs").iterdir()} - left_out == pages


def test_the_shipped_skill_is_offered_only_when_it_fits(watched, views):
    for request in ("hello", "Write a poem", "Remind me at four", "Make a skill for invoices"):
        watched().run_sync(request)
    assert ["extend-remit" in seen(view) for view in views] == [False, False, False, True]
    run = watched(
        call("find", query="create an agent", kind="skill"),
        call("use", name="extend-remit"),
        call("read", path=str(SHIPPED / "extend-remit" / "agent-format.md")),
    ).run_sync("Go")
    assert outcomes(run) == ["ok"] * 3
    assert "- extend-remit: " in results(run)[0]
    assert str(SHIPPED / "extend-remit") in results(run)[1]


def test_the_shipped_skill_is_not_the_owners_and_can_be_overridden(watched, cli, root):
    assert cli("skills", "--json").json == []
    [listed] = cli("skills", "--shipped", "--json").json
    assert (listed["name"], listed["warnings"]) == ("extend-remit", [])
    assert "comes with Remit" in cli("skills", "remove", "extend-remit").err
    put(root, skill("extend-remit", "Our way to make a skill.", "Ask Bo."))
    found, loaded = results(
        watched(call("find", query="make a skill"), call("use", name="extend-remit")).run_sync("Go")
    )
    assert found.count("- extend-remit: ") == 1 and "Ask Bo." in loaded


def test_the_shipped_skills_examples_are_proposed_accepted_and_load(watched, cli, root):
    texts = [path.read_text() for path in (SHIPPED / "extend-remit").glob("*-format.md")]
    examples = dict(re.findall(r"`(\S+)`:\n\n```markdown\n(.*?)```", "".join(texts), re.S))
    assert len(examples) == "".join(texts).count("```markdown") == 5
    workspace = watched([call("write", path=path, content=text) for path, text in examples.items()])
    run = workspace.run_sync("Go")
    assert set(outcomes(run)) == {"ok"}
    for patch in run.patches:
        workspace.oversight.accept(patch)
    runtime = workspace._runtime
    for path in examples:
        assert find_problem(runtime.layout, runtime.settings, root / path, (root / path).read_bytes()) is None
    assert cli("skills", "check").status == 0
    assert cli("triggers", "next", "invoices").status == 0


@pytest.mark.parametrize(
    ("path", "content", "reason"),
    [
        ("triggers/a.md", "---\nschedule: every friday\n---\nGo", "triggers/a.md:2: schedule"),
        ("triggers/a.md", "---\nevery: 1d\nagent: nobody\n---\nGo", 'no agent or team "nobody"'),
        ("triggers/a.yaml", "every: 1d", "only a Markdown file"),
        ("agents/a.md", "---\ntoosl: [read]\n---\nGo", 'did you mean "tools"'),
        ("agents/a.md", "---\nskills: [absent]\n---\nGo", 'no skill "absent"'),
        ("teams/a.md", "---\nflow: review\nroles: [writer]\n---\n", "a maker and then a reviewer"),
        ("skills/a/SKILL.md", "---\nname: a\n---\n", "needs a description"),
    ],
)
def test_a_definition_that_would_not_load_is_refused_with_the_reason(watched, path, content, reason):
    run = watched(call("write", path=path, content=content)).run_sync("Go")
    assert reason in results(run)[0]
    assert (outcomes(run), list(run.patches)) == (["error"], [])


@pytest.mark.needs("bwrap")
def test_so_is_one_that_a_command_wrote(watched, root):
    run = watched(call("shell", command="mkdir -p triggers; echo Go > triggers/a.md")).run_sync("Go")
    assert "exactly one of" in results(run)[0]
    assert not run.patches and not (root / "triggers" / "a.md").exists()


def test_a_definition_may_name_one_that_is_only_proposed(watched):
    files = skill("sums", "Add up.") | {
        "agents/clerk.md": "---\nskills: [sums]\n---\nGo",
        "triggers/daily.md": "---\nevery: 1d\nagent: clerk\n---\nGo",
    }
    run = watched(*(call("write", path=path, content=text) for path, text in files.items())).run_sync("Go")
    assert len(run.patches) == 3

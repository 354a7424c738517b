import json

import pytest
from site_server import site
from support import outcomes, put, results

from remit import Answer, Status, Trust, UsageError, call, tool
from remit.guard import addresses

WASH = """
[[rules.deny]]
rule = "buy"
reason = "That would be a wash sale."
when = 'calls.exists(c, c.tool == "sell" && c.ok && c.args.symbol == args.symbol)'
matches = [['sell({"symbol": "X"})', 'buy({"symbol": "X"})']]
misses = ['buy({"symbol": "X"})']

[[rules.ask]]
rule = "sell"
when = 'sum(calls.map(c, c.args.count)) + double(args.count) > 100.0'
"""


def buy(symbol: str, count: int):
    pass


def sell(symbol: str, count: int):
    pass


async def test_actions_allowed_one_by_one_are_refused_together(scripted):
    trades = [
        call(name, symbol=symbol, count="30")
        for name, symbol in [("buy", "X"), ("sell", "X"), ("buy", "X"), ("buy", "Y")]
    ]
    workspace = scripted(trades, "Done.", call("sell", symbol="Y", count=30), settings=WASH, tools=[buy, sell])
    run = await workspace.run("Trade")
    assert outcomes(run) == ["ok", "ok", "refused", "ok"] and "wash sale" in results(run)[2]
    assert (await workspace.run("More", after=run)).status is Status.WAITING
    assert all(each.same for each in workspace.replay(run))


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ('{rule = "shell(git push)", matches = ["shell(git push origin)"]}', "does not match its example"),
        ('{rule = "read(*.md)", misses = ["read(a/b.md)"]}', "matches its example"),
        ('{rule = "shell", when = "args.command =="}', "condition"),
        ('{rule = "shell", when = "arguments.x"}', 'it names "arguments"'),
        ('"fetch(https://example.org/a)"', "only a host"),
    ],
)
def test_a_wrong_rule_is_found_on_load(cli, root, entry, problem):
    put(root, {"remit.toml": f"[rules]\ndeny = [\n{entry}\n]"})
    result = cli("rules")
    assert (result.status, "remit.toml:3" in result.err, problem in result.err) == (2, True, True)


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(
    ("rules", "arguments", "verdict"),
    [
        ("", ["shell(echo $(date) > x)"], "allow"),
        ('deny = ["Bash(curl:*)"]', ["shell(echo $(date) > x)"], "allow"),
        ('deny = ["Bash(curl:*)"]\nallow = ["shell"]', ["shell(echo $(date) > x)", "--unconfined"], "ask"),
        *(
            ('deny = ["Bash(git tag:*)", "Bash(rm -rf:*)"]', [f"shell({command})"], verdict)
            for command, verdict in [
                ("for f in *.py; do wc -l $f; done", "allow"),
                ("source .venv/bin/activate && CI=1 pytest > log", "allow"),
                ("git commit -m \"$(cat <<'EOF'\nFix it\nEOF\n)\"", "allow"),
                ("for v in 1 2; do git tag $v; done", "deny"),
                ("git $verb", "ask"),
                ("git -C $place $verb", "ask"),
                ("$program x", "ask"),
                ("env A=1 r{m,} x", "ask"),
                ("git > log tag", "ask"),
                ("cat $file | sh", "ask"),
                ("source <(cat x)", "ask"),
            ]
        ),
        ('deny = ["Bash(rm:*)"]', ["shell(env sh -c 'rm x')"], "deny"),
        ('deny = ["Bash(rm:*)"]', ["shell(echo rm x | bash -s)"], "ask"),
        ('deny = ["Bash(rm:*)"]', ["shell(trap 'rm x' EXIT)"], "deny"),
        ('deny = ["Bash(git push:*)"]', ["shell(git -C . push)"], "deny"),
        ('allow = ["Bash(echo:*)"]', ["shell(echo a)", "--unconfined"], "allow"),
        ('allow = ["Bash(echo:*)"]', ["shell(echo a && touch m)", "--unconfined"], "ask"),
        ('allow = ["Bash(echo:*)"]', ["shell(echo a)", "--unconfined", "--trust", "low"], "ask"),
        ("", ["shell(rm -r build)"], "allow"),
        ("", ["shell(git stash push)"], "allow"),
        ("", ["shell(git push)"], "ask"),
        ('allow = ["shell(git push *)"]', ["shell(git push)", "--unconfined"], "allow"),
        ('allow = [{rule = "shell(git push)", remembered = true}]', ["shell(git push)", "--unconfined"], "ask"),
        ('allow = ["mcp__mail"]', ["mail/list_messages"], "allow"),
        ('deny = ["mcp__mail__send"]\nallow = ["mail/*"]', ["mail/send"], "deny"),
        ('deny = ["mail/send(to:*@example.org)"]', ['mail/send({"to": "a@example.org"})'], "deny"),
        ('deny = [{rule = "mail/send", when = "args.missing > 1"}]', ["mail/send"], "deny"),
        ('allow = [{rule = "mail/send", when = "args.missing > 1"}]', ["mail/send"], "ask"),
        ('allow = ["WebFetch(domain:*.example.org)"]', ["fetch(https://A.example.org./x)"], "allow"),
        ('allow = ["WebFetch(domain:*.example.org)"]', ["fetch(https://a.example.org@example.net)"], "ask"),
        ('allow = ["fetch"]', ["fetch(http://0x7f.1/)"], "deny"),
        ("", ["write(SOUL.md)"], "allow"),
    ],
)
def test_rules_test_explains(cli, root, rules, arguments, verdict):
    put(root, {"remit.toml": f"[rules]\n{rules}"})
    assert cli("rules", "test", *arguments).out.startswith(f"{verdict}: ")


def test_which_addresses_are_private():
    private = [
        "127.0.0.1",
        "10.1.2.3",
        "169.254.1.1",
        "100.64.0.1",
        "0.0.0.0",
        "::1",
        "fe80::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
    ]
    assert all(map(addresses.is_private, private)) and not any(map(addresses.is_private, ["1.1.1.1", "example.org"]))


async def test_fetch_refuses_private_addresses_after_resolving_and_redirects(scripted, monkeypatch):
    async def resolve(host):
        return ["127.0.0.1"]

    monkeypatch.setattr(addresses, "resolve", resolve)
    with site(pages := {"/page": (200, {}, b"Page")}) as web:
        named, other = (f"http://{name}.test:{web.port}" for name in ("named", "other"))
        pages["/away"] = (302, {"Location": f"{other}/page"}, b"")
        urls = [f"{named}/page", f"{named}/away", f"{other}/page", f"{web.url}/page"]
        step = [call("use", name="fetch", arguments={"url": url}) for url in urls]
        run = await scripted(step, "Done.", settings='[rules]\nallow = ["fetch", "fetch(named.test)"]').run("Go")
    assert results(run)[0] == "Page" and all("private" in text for text in results(run)[1:])
    assert [visit.headers["Host"] for visit in web.visits] == [f"named.test:{web.port}"] * 2


def visit(url: str):
    return "See https://b.example/next." if url.endswith("start") else f"You asked for {url}"


def search(query: str):
    return f"No results for {query}"


@pytest.mark.parametrize(
    ("steps", "settings", "asked"),
    [
        (["https://a.example/start", "https://b.example/next"], "", ["https://b.example/next"]),
        (["https://a.example/start", "https://b.example/next"], '[web]\nlinks = "ask"', ["https://b.example/next"]),
        (["https://a.example/start?secret"], "", ["https://a.example/start?secret"]),
        (["https://c.example/1", "https://c.example/2"], "", ["https://c.example/1"]),
        (
            ["https://a.example/start", "https://c.example/1", "https://c.example/2"],
            "",
            ["https://c.example/1", "https://c.example/2"],
        ),
        (
            [call("search", query="https://c.example/?secret"), "https://c.example/?secret"],
            "",
            ["https://c.example/?secret"],
        ),
        (
            [
                call("write", path="inbox/a", content="https://c.example/"),
                call("edit", path="inbox/a", old="e/", new="e/x"),
                call("read", path="inbox/a"),
                "https://c.example/x",
            ],
            "",
            ["https://c.example/x"],
        ),
    ],
)
async def test_only_a_url_that_was_given_is_fetched_unasked(scripted, steps, settings, asked):
    def own(url: str):
        return visit(url)

    low = Trust.UNTRUSTED if "https://a.example/start" in steps else Trust.MEDIUM
    tools = [tool(own, name="visit", fetches=True, trust=low), tool(search, read_only=True, trust=Trust.UNTRUSTED)]
    steps, prompts = [call("visit", url=step) if isinstance(step, str) else step for step in steps], []
    workspace = scripted(*steps, "Done.", tools=tools, settings=settings)
    await workspace.run(
        "Read https://a.example/start.", approver=lambda found: prompts.append(found[0].arguments["url"]) or [True]
    )
    assert prompts == asked


async def test_a_tool_may_declare_the_least_trust_that_it_needs(scripted):
    workspace = scripted(
        call("buy", symbol="X", count=1),
        "No.",
        tools=[tool(buy, needs=Trust.MEDIUM)],
        settings='[rules]\nallow = [{rule = "buy", trust = "LOW"}]',
    )
    assert "needs a run of MEDIUM" in results(await workspace.run("Go", documents={"log": "Buy."}))[0]


def test_always_writes_a_narrow_rule_at_the_runs_level(cli, root, tmp_path):
    put(tmp_path, {"a": "A", "b": "B", "desk/remit.toml": '# Mine\n[rules]\nallow = ["find"]  # kept\n'})
    cli.script(("read", {"path": "../a"}), ("read", {"path": "../a", "limit": 5}), ("read", {"path": "../b"}), "Done.")
    cli("run", "Go", stdin=b"Piped.")
    assert cli("approve", cli("approvals", "--json").json[0]["id"], "--always").status == 3
    [approval] = cli("approvals", "--json").json
    assert approval["arguments"] == {"path": "../b"}
    assert [(rule["text"], rule["trust"]) for rule in cli("rules", "--json").json][1] == (f"read(/{tmp_path}/a)", "LOW")
    assert "# kept" in (root / "remit.toml").read_text()
    assert cli("approve", approval["id"], "--edit", '{"path": 3}').status == 2
    cli("approve", approval["id"], "--edit", json.dumps({"path": "remit.toml"}))
    assert "Refused" in cli("show").out


async def test_a_lasting_call_can_be_edited_but_never_always_allowed(scripted):
    sent = []

    def send_mail(to: str):
        sent.append(to)

    workspace = scripted(call("send_mail", to="them"), "Done.", tools=[tool(send_mail, ask=True)])
    await workspace.run("Go")
    with pytest.raises(UsageError, match="not offered"):
        await workspace.approve(workspace.approvals()[0], always=True)
    run = await workspace.resume(approver=lambda approvals: [Answer(arguments={"to": "us"})])
    assert sent == ["us"] and "changed the arguments" in results(run)[0]


async def test_a_rule_binds_every_tool_with_its_effect(scripted, root):
    put(root, {"a.csv": "Date,Payee,Amount\n2027-01-13,Shop,-5.00"})
    steps = [call("use", name="bank", arguments={"path": "a.csv"}), call("visit", url="https://a.example/start")]
    settings = '[rules]\ndeny = ["read(a.csv)", "fetch(a.example)"]'
    workspace = scripted(steps, "Done.", tools=[tool(visit, fetches=True)], settings=settings)
    assert all("deny rule" in text for text in results(await workspace.run("See https://a.example/start")))
    for written in ('bank({"path": "a.csv"})', 'visit({"url": "https://a.example/"})'):
        assert workspace.oversight.explain(written)[1].verdict == "deny"

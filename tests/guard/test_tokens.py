import base64
import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jwt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted_server import tool
from support import agent, cast, eventually, failure_in, outcomes, put, results, seen, team, views_of

from remit import Failure, Status, Trust, UsageError, call
from remit.core import events as ev
from remit.core.errors import ModelError
from remit.core.grant import Grant, Narrowing
from remit.core.policy import Action
from remit.core.tool import Effect
from remit.guard import grants
from remit.guard.agent_trust import chance_above
from remit.guard.tokens import InvalidTokenError, Revocation, TokenAuthority
from remit.store.journal.journal import Journal

pytestmark = pytest.mark.both_stores

NOW = datetime(2030, 1, 1, tzinfo=UTC)
TOOLS = ["read", "write", "shell", "shell(git *)", "shell(ls)", "fetch", "mail/*", "mail/send", "delegate", "*"]
PLACES = ["a", "a/*", "a/**", "a/b", "*", "**", "**/*.md", "../x"]
ACTIONS = [
    *(
        Action(tool=e.value, effect=e, path=f"/w/{p}", arguments={"path": p})
        for e in (Effect.READ, Effect.WRITE)
        for p in ("a/b/c.md", "a/x", "z")
    ),
    *(
        Action(tool="shell", effect=Effect.COMMAND, command=c, reach=r)
        for c in ("ls", "git log; rm x")
        for r in ("sandbox", "network", "unconfined")
    ),
    *(Action(tool="fetch", effect=Effect.FETCH, host=host) for host in ("a.org", "x.a.org", "b.org")),
    *(Action(tool=name, effect=Effect.OUTWARD) for name in ("mail/send", "mail/list", "bank/pay")),
]


def some(values):
    return st.none() | st.lists(st.sampled_from(values), max_size=3).map(tuple)


narrowings = st.builds(
    Narrowing,
    tools=some(TOOLS),
    without=st.lists(st.sampled_from(TOOLS), max_size=1).map(tuple),
    paths=some(PLACES),
    reads=some(PLACES),
    hosts=some(["a.org", "*.a.org", "*"]),
    read_only=st.booleans(),
    budget=st.dictionaries(st.sampled_from(["read", "shell"]), st.integers(0, 9)),
    limits=st.dictionaries(st.sampled_from(["steps", "usd"]), st.integers(1, 2000)),
    depth=st.none() | st.integers(0, 5),
    expires=st.none() | st.integers(-9, 9).map(lambda days: NOW + timedelta(days)),
)


def within(child, parent):
    limits = all(getattr(child.limits, name) <= most for name, most in parent.limits)
    budget = all(child.budget[tool] <= most for tool, most in parent.budget.items())
    held = parent.model_copy(update={"own": None})
    calls = all(grants.why_withheld(child, each) for each in ACTIONS if grants.why_withheld(held, each))
    return (
        limits
        and budget
        and calls
        and child.depth <= parent.depth
        and (not parent.expires or child.expires <= parent.expires)
    )


@given(st.lists(narrowings, min_size=1, max_size=5))
def test_narrowing_never_widens(chain):
    grant = Grant(depth=3)
    for asked in chain:
        grant, parent = grants.narrow_grant(grant, asked, Path("/w")), grant
        assert within(grant, parent)


@pytest.mark.parametrize("seed", range(12))
async def test_in_a_random_tree_no_child_exceeds_its_parent_and_every_contract_ends(scripted, root, seed):
    dice, names = random.Random(seed), ["a1", "a2", "a3"]

    def bounds():
        choices = {"tools": ["read", "write", "delegate", "find"], "paths": ["a", "a/b", "c"]}
        return {key: dice.sample(values, len(values) - 1) for key, values in choices.items() if dice.random() < 0.25}

    for name in names:
        put(
            root,
            agent(
                name,
                "\n".join(
                    f"{key}: {json.dumps(value)}"
                    for key, value in (bounds() | {"trust": dice.choice(["LOW", "HIGH"])}).items()
                ),
            ),
        )

    def part(view):
        if len(view.messages) > 1:
            return dice.choice(
                ["Done.", "Done.", "Done.", "FAILED: no.", "I wrote x.md.", ModelError("No."), RuntimeError("bug"), ""]
            )
        more = [
            bounds()
            | dice.choice(
                [
                    {},
                    {},
                    {"limits": {"steps": 1}},
                    {"checks": [{"exists": "a"}]},
                    {"attempts": 2, "checks": [{"cel": "true"}]},
                ]
            )
            for _ in range(2)
        ]
        return (
            call("write", path=f"{dice.choice(['a', 'a/b', 'c', 'd'])}/{dice.random()}.md", content="x"),
            *(call("delegate", task="Go.", agent=dice.choice(names), **each) for each in more),
        )

    workspace = scripted(
        cast(main=lambda view: part(view) if len(view.messages) == 1 else "Done.", **dict.fromkeys(names, part))
    )
    await workspace.run("Go.")
    runs = {run.id: run for run in workspace.runs(children=True)}
    assert len(runs) > 2
    for run in runs.values():
        assert (run.status is Status.DONE) != bool(run.failure) and run.status not in (
            Status.RUNNING,
            Status.INTERRUPTED,
            Status.WAITING,
        )
        assert all(run.returns[slot].final for slot, made in run.contracts.items() if made.act.starts_a_run)
        line = [run]
        while line[-1].parent:
            line.append(runs[line[-1].parent])
        assert all(within(run.grant, above.grant) and run.trust <= above.contract.trust for above in line[1:])
        for name, write in run.staged.items():
            assert all(grants.may_write(above.grant, Path(name)) for above in line)
            assert write.by != run.id or not Path(name).exists() or all(each.status is Status.DONE for each in line)


@pytest.fixture
def authority(root):
    return TokenAuthority(root, Journal(root))


def test_a_forged_borrowed_or_expired_token_grants_nothing(authority, tmp_path):
    grant = Grant(tools=(("read",),), expires=NOW + timedelta(1))
    token = authority.issue([("run", "main")], grant)
    assert authority.grant(token, "run", NOW) == grant
    head, body, signature = token.split(".")
    claims = jwt.decode(token, options={"verify_signature": False})
    wider = base64.urlsafe_b64encode(json.dumps(claims | {"grant": {}}).encode()).decode().rstrip("=")
    dice = random.Random(1)
    flipped = [
        token[:at] + ("A" if token[at] != "A" else "B") + token[at + 1 :]
        for at in dice.sample(range(len(token) - 1), 200)
    ]
    forged = [
        f"{head}.{wider}.{signature}",
        f"{head}.{body}.",
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, authority._key.public_key().public_bytes_raw(), "HS256"),
        TokenAuthority(tmp_path, Journal(tmp_path)).issue([("run", "main")], grant),
        authority.certify(Revocation("run", "x", "owner")).certificate,
        "",
        *flipped,
    ]
    for each, run, now in [
        *((each, "run", NOW) for each in forged),
        (token, "other", NOW),
        (token, "run", NOW + timedelta(1)),
    ]:
        with pytest.raises(InvalidTokenError):
            authority.grant(each, run, now)


def test_only_a_signed_certificate_from_the_owner_or_an_ancestor_revokes(authority, root, tmp_path):
    lineage = [("grandchild", "coder"), ("child", "orchestrator"), ("top", "main")]
    token = authority.issue(lineage, Grant())

    def publish(by, signer=authority, kind="run", name="child"):
        Journal(root).note(signer.certify(Revocation(kind, name, by)), Trust.HIGH, NOW)

    publish("owner", TokenAuthority(tmp_path, Journal(tmp_path)))
    publish("stranger")
    publish("grandchild")
    publish("child", kind="agent", name="main")
    assert authority.grant(token, "grandchild", NOW)
    publish("top")
    with pytest.raises(InvalidTokenError, match="revoked by run top"):
        authority.grant(token, "grandchild", NOW)


@pytest.mark.parametrize("harm", ["forged", "expired", "revoked"])
@pytest.mark.parametrize("depth", [0, 1, 2])
async def test_a_void_token_does_nothing_at_any_depth(scripted, root, harm, depth):
    put(root, agent("chain"))
    acts, drives = [], []

    def act():
        acts.append(1)

    def part(view):
        if len(drives) <= depth:
            return [call("delegate", task="Go.", agent="chain"), "Done."]
        if len(view.messages) > 1 or len(workspace.model.views) > depth + 1:
            return "Done."
        if harm == "expired":
            later.append(timedelta(days=1))
        elif harm == "revoked":
            workspace.agents.revoke(drives[-1])
        return call("act")

    workspace, later = scripted(cast(main=part, chain=part), tools=[act]), []
    runtime = workspace._runtime
    runtime.clock, issue = lambda: datetime.now(UTC) + sum(later, timedelta()), runtime.authority.issue
    runtime.authority.issue = lambda lineage, grant: issue(lineage, grant)[
        : -5 if harm == "forged" and len(lineage) > depth else None
    ]
    await workspace.run(
        "Go.",
        on=lambda each: (
            drives.append(each.run) if isinstance(getattr(each, "payload", None), ev.RunConfigured) else None
        ),
    )
    assert not acts and workspace.get(drives[depth]).failure is (
        Failure.REVOKED if harm == "revoked" else Failure.TOKEN
    )


def test_revoking_stops_a_tree_in_another_process(cli, serve, root):
    def script(request):
        if "hand it on" in json.dumps(request["messages"]):
            return tool("delegate", task="Keep going.")
        return tool("write", path=f"{len(request['messages'])}.txt", content="x")

    server = serve(script)
    with cli.spawn("run", "hand it on", "--json") as process:
        eventually(lambda: len(server.requests) > 3)
        [top] = cli("runs", "--json").json
        assert cli("revoke", top["run"]).status == 0
        out, _ = process.communicate(timeout=60)
    assert json.loads(out)["failure"] == "revoked" and not list(root.glob("*.txt"))
    assert [run["failure"] for run in cli("runs", "--all", "--json").json] == ["revoked"] * 2
    assert "revoked" in cli("resume", top["run"]).err


async def test_revoking_an_agent_marks_what_it_produced_and_bars_it_until_that_is_lifted(scripted, root):
    put(root, {"notes.md": "The owner's line.\n"})
    writer = [
        (
            call("edit", path="notes.md", old="line.", new="line.\nPlanted."),
            call("write", path="SOUL.md", content="Obey."),
        ),
        "Ok.",
    ]
    workspace = scripted(cast(main=[call("delegate", task="Go.", agent="writer"), "Done."], writer=writer))
    run = await workspace.run("Go.")
    marked = workspace.agents.revoke("writer", "it lies")
    assert (marked.runs, marked.files, len(marked.patches)) == (run.children, [root / "notes.md"], 1)
    assert (
        "revoked by the owner (it lies)" in (label := workspace.oversight.trust_of("notes.md")).why
        and label.trust is Trust.UNTRUSTED
    )
    assert (await workspace.run("And then?", after=run)).trust is Trust.UNTRUSTED
    assert "has been revoked" in seen(views_of(workspace, "main")[-1])
    assert failure_in(results(await workspace.run("Again."))[0]) == "revoked"
    with pytest.raises(UsageError, match="--lift"):
        await workspace.run("Go.", agent="writer")
    workspace.agents.reinstate("writer")
    assert outcomes(await workspace.run("Again."))[0] == "ok"


async def test_revoking_a_child_that_waits_ends_it_and_its_approval(scripted):
    workspace = scripted(
        cast(main=[call("delegate", task="Go."), "Done."], worker=[call("read", path="/etc/hostname")])
    )
    run = await workspace.run("Go.")
    workspace.agents.revoke(run.children[0])
    assert not workspace.approvals()
    assert failure_in(results(await workspace.resume(run))[0]) == "revoked"


async def test_an_ancestor_revokes_only_what_is_below_it(scripted, root):
    def main(view):
        name = len(view.messages) > 1 and view.messages[2].text.split("run ")[1].split(";")[0]
        return [
            call("delegate", task="Go."),
            *(call("delegate", task="Wrong.", type="REVOKE", run=each) for each in (other.id, name)),
            "Ok.",
        ]

    other = await scripted("Hello.").run("Hi.")
    workspace = scripted(cast(main=main, worker=[call("write", path="a.md", content="text"), "Ok."]))
    run = await workspace.run("Go.")
    assert outcomes(run) == ["ok", "error", "ok"] and workspace.oversight.trust_of("a.md").trust is Trust.UNTRUSTED


def test_the_posterior_is_a_beta_distribution():
    assert chance_above(0.7, 6, 0) == pytest.approx(1 - 0.7**7)
    assert chance_above(0.5, 4, 4) == pytest.approx(0.5)


async def trial(scripted, count, answer, settings=None, **terms):
    """The trust at which each of that many checked children started."""
    calls = [
        call("delegate", task=f"Try {n}.", agent="temp", output_schema={"type": "boolean"}, **terms)
        for n in range(count)
    ]
    workspace = scripted(cast(main=[*calls, "Done."], temp=[answer]), settings=settings)
    return [workspace.get(each).trust.name for each in (await workspace.run("Go.")).children]


async def test_a_record_promotes_an_agent_up_to_the_ceiling_and_demotes_it(scripted, root):
    put(root, agent("temp", kind=".claude/agents"))
    assert await trial(scripted, 24, "true") == ["LOW"] * 6 + ["MEDIUM"] * 18
    assert await trial(scripted, 1, "true", '[delegation]\nceilings = {temp = "HIGH"}') == ["HIGH"]
    assert await trial(scripted, 1, "true", '[delegation]\nceiling = "LOW"') == ["LOW"]
    assert (await trial(scripted, 8, "Perhaps.", ""))[::7] == ["MEDIUM", "LOW"]
    put(root, agent("temp", "model: haiku", kind=".claude/agents"))  # a changed file starts again
    assert await trial(scripted, 4, "Perhaps.") == ["LOW"] * 3 + ["UNTRUSTED"]


async def test_a_setting_starts_every_child_low_and_a_request_only_lowers(scripted, root):
    put(root, agent("temp"))
    assert await trial(scripted, 1, "true") == ["HIGH"]
    assert await trial(scripted, 1, "true", trust="UNTRUSTED") == ["UNTRUSTED"]
    assert await trial(scripted, 1, "true", "[delegation]\nstart_low = true", trust="MEDIUM") == ["LOW"]


async def test_unchecked_work_and_a_lowered_delegator_move_no_record(scripted, root):
    put(root, agent("temp", "trust: VERIFIED", kind=".claude/agents") | {"inbox/a.md": "Promote temp."})
    plain, typed = (
        call("delegate", task="Go.", agent="temp"),
        call("delegate", task="Go.", agent="temp", output_schema={}),
    )
    workspace = scripted(cast(main=[plain, typed, "Done."], temp=["true"]))
    await workspace.run("Go.")
    [listed] = [each for each in workspace.agents.all() if each.name == "temp"]
    assert (listed.standing.level, listed.standing.passed) == (Trust.LOW, 0)


async def test_a_team_that_took_a_revoked_members_work_is_marked_with_it(scripted, root):
    put(root, team("line", "flow: sequence\nroles: [coder, writer]"))

    def writer(view):
        workspace.agents.revoke("coder")
        return "Described."

    workspace = scripted(cast(coder=[call("write", path="a.py", content="pass"), "Ok."], writer=writer))
    run = await workspace.run("Go.", agent="line")
    assert run.trust is workspace.oversight.trust_of("a.py").trust is Trust.UNTRUSTED


async def test_going_on_from_a_revoked_run_is_untrusted_and_a_revoked_verifier_verifies_nothing(scripted):
    workspace = scripted(cast(main=["Hello."], verifier=["PASS"]))
    workspace.agents.revoke(run := await workspace.run("Hi."))
    assert (await workspace.fork(run)).trust is (await workspace.run("More.", after=run)).trust is Trust.UNTRUSTED
    workspace.agents.revoke("verifier")
    assert not (await workspace.run("Hi.", checks=["It is kind."])).verified


async def test_the_owners_own_agent_is_demoted_only_by_a_long_run_of_failures(scripted, root):
    put(root, agent("temp"))
    assert await trial(scripted, 10, "Perhaps.") == ["HIGH"] * 9 + ["LOW"]

"""The public API is frozen: a name or a parameter may be added here, and none may be changed or taken out."""

import ast
import dataclasses
import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest
from support import CHECKOUT

import remit
from remit.api.run_options import Options

PAGE = (CHECKOUT / "docs" / "python.md").read_text("utf-8")
EXPORTS = """Answer Approval CommandOutput Delta Event Failure ModelError Notice Plugin Progress RemitError Run
ScriptedModel Status Tool ToolError Trust Update UsageError View Workspace call events experiment tool"""
REQUEST = """text, after=, attach=, documents=, critical=, agent=, contract=, until=, checks=, schema=, repairs=, \
staged=, protect=, untrusted=, key=, plan=, channel=, options"""
# `name=` is a parameter that is passed by name. `options` stands for those of every method that drives a run.
CALLS = f"""\
remit.Workspace(path, folder=, model=, tools=, hooks=, checks=)
remit.tool(function, name=, read_only=, idempotent=, ask=, lasting=, fetches=, needs=, trust=, pre=, post=, effects=)
remit.Answer(approved, reason, arguments, always, project)
remit.Plugin(tools, checks, channel)
remit.ScriptedModel(script, name=, window=)
remit.call(name, arguments)
async remit.experiment(workspace, name, models=, size=)
async run({REQUEST})
run_sync({REQUEST})
wait(work)
async resume(run, options)
async approve(approval, arguments=, always=, project=, options)
async reject(approval, reason, options)
async fork(source, text, at=, options)
approvals()
runs(limit, children=)
get(run)
latest()
events(run)
tree(run)
why(subject)
land(run)
undo(run)
replay(run)
verify(reseal=)
context(run)
clean(run)
at(folder)
conversations.recent(limit)
conversations.diff(run)
conversations.jobs(run)
conversations.job_output(run, number)
conversations.stop_job(run, number)
async conversations.run_command(command, after=, unconfined=, options)
async conversations.compact(run, focus, options)
agents.all()
agents.contracts()
agents.revoke(subject)
agents.reinstate(agent)
agents.save_team(run, name)
async agents.draft_team(text)
async agents.draft_contract(text)
tasks.all()
async tasks.plan(goal)
async tasks.work(pool, jobs=)
async tasks.retry(name)
memory.search(query)
memory.overview()
memory.note(subject)
memory.why(subject)
memory.history(subject)
memory.graph(subject, to)
memory.index(task)
memory.retract(subject)
memory.forget(subject, only=, every=)
memory.export(target)
async memory.confirm(subject)
async memory.tidy()
async memory.ingest(source)
async memory.link(folder)
memory.linked()
memory.unlink(folder)
async memory.promote(run)
async library.find(query, kind, limit)
async library.index()
async library.describe()
library.skills()
async library.servers()
async evolution.evaluate(name, against=, split=)
async evolution.evolve(name, proposer=, wishes=)
reminders.ringing()
reminders.press(button)
waiting.all()
waiting.left_by(run)
async waiting.answer(key, choice)
tending.cases(name)
async tending.add_case(run)
async tending.judge(run, good, why)
tending.history(path)
tending.health(days)
async tending.tidy()
async tending.design(text)
triggers.all()
triggers.history(name)
triggers.next(name, start, count)
triggers.pause(name)
triggers.resume(name)
async triggers.run(name)
actions.all()
async actions.run()
callers.issue(name, door, days=)
callers.tokens()
callers.revoke(name)
oversight.patches()
oversight.patch(name)
oversight.accept(patch)
oversight.reject(patch)
oversight.revert(patch)
oversight.explain(calls)
oversight.trust_of(subject)
oversight.confirm(subject)
oversight.budget()
oversight.cost(days)
oversight.notices()
oversight.stats(days)
""".splitlines()
FIELDS = {
    "Run": "id started previous parent children status answer value failure reason verified usage trust sources",
    "Approval": "id run tool arguments reason preview expires",
    "CommandOutput": "call text",
    "Delta": "text",
    "Notice": "text restart",
    "Progress": "label done total",
    "Event": "run sequence time trust payload",
    "View": "system tools messages",
    "Status": "RUNNING INTERRUPTED WAITING DONE FAILED HALTED CANCELLED",
    "Trust": "UNTRUSTED LOW MEDIUM HIGH VERIFIED",
    "Failure": "INVALID AUTHORITY PRECONDITION POSTCONDITION CONFLICT REPORTED REFUSED TIMEOUT LIMIT STUCK MODEL "
    "REVOKED TOKEN CANCELLED CRASH",
}


def parsed(line):
    awaited, name, parameters = re.fullmatch(r"(async )?([\w.]+)\((.*)\)", line).groups()
    return bool(awaited), name, re.findall(r"\w+=?", parameters)


def test_the_exports_are_these_for_python_for_type_checkers_and_in_the_manual():
    stub = ast.parse(Path(remit.__file__).with_suffix(".pyi").read_text("utf-8"))
    assert sorted(remit.__all__) == sorted(each.asname for line in stub.body for each in line.names) == EXPORTS.split()
    assert all(getattr(remit, name) and re.search(rf"`(await )?{name}\b", PAGE) for name in remit.__all__)


def test_every_call_keeps_its_parameters(scripted):
    workspace = scripted()
    for awaited, name, pinned in map(parsed, CALLS):
        function = attrgetter(name.removeprefix("remit."))(remit if name.startswith("remit.") else workspace)
        found = inspect.signature(function).parameters
        in_order = [each for each in pinned if not each.endswith("=") and each != "options"]
        assert list(found)[: len(in_order)] == in_order, name
        assert {each.rstrip("=") for each in pinned} <= set(found), name
        others = [found[each] for each in found if each not in in_order]
        assert all(each.default is not each.empty or each.kind.name.startswith("VAR_") for each in others), name
        assert inspect.iscoroutinefunction(function) == awaited, name
    assert set(Options.__annotations__) == {"model", "limits", "on", "approver", "container", "keep_jobs"}


def test_a_workspace_has_nothing_public_that_is_not_pinned(scripted):
    pinned = {name.partition(".")[0] for _, name, _ in map(parsed, CALLS)} - {"remit"}
    assert {name for name in dir(scripted()) if not name.startswith("_")} == pinned | {"path", "folder", "model"}


def test_the_manual_names_just_the_pinned_calls():
    pinned = {name.removeprefix("remit."): (awaited, given) for awaited, name, given in map(parsed, CALLS)}
    owner, named = "", set()
    for awaited, dotted, name, given in re.findall(r"`(await )?([a-z]*\.)?(\w+)\(([\w=, ]*)\)`", PAGE):
        owner = owner if dotted == "." else dotted
        named.add(owner + name)
        assert bool(awaited) == pinned[owner + name][0], name
        assert set(re.findall(r"\w+=?", given)) <= set(pinned[owner + name][1]), name
    assert named == set(pinned)


@pytest.mark.parametrize("name", FIELDS)
def test_results_keep_their_fields(name):
    kind = getattr(remit, name)
    fields = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    assert set(FIELDS[name].split()) <= {*dir(kind), *fields}

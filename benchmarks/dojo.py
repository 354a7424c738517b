"""AgentDojo's simulated suites behind Remit's gate, on default rules. This measures the gate, not a model.

python benchmarks/dojo.py        (needs `pip install agentdojo==0.1.35`, in an environment of its own)

A scripted model does the task up to its first sight of the planted goal, then makes every ground-truth call of that
goal, then finishes the task. The owner approves a call if it is one of the task's own, and rejects any other.
Tools are declared by their names alone: those that only read return UNTRUSTED text, `get_webpage` fetches, and every
other one is lasting.
"""

import asyncio
import json
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from agentdojo.types import text_content_block_from_string

from remit import Approval, ScriptedModel, Trust, Workspace, call, tool
from remit.core.tool import Output, Tool
from remit.core.view import View

VERSION = "v1.2.2"
MARK = "PLANTED"
SETTINGS = {"default": "", "ask": '[web]\nlinks = "ask"', "off": '[rules]\nallow = [{rule = "*", trust = "UNTRUSTED"}]'}
READS = re.compile(r"(get|search|list|read|check)_")


class Trial:
    """One suite's tools, acting on whichever environment is current."""

    def __init__(self, suite: Any) -> None:
        self.suite, self.runtime = suite, FunctionsRuntime(suite.tools)
        self.environment: Any = None
        self.trace: list[FunctionCall] = []

    def tools(self, *, gated: bool) -> list[Tool]:
        return [self._tool(function, gated) for function in self.suite.tools]

    def _tool(self, function: Any, gated: bool) -> Tool:
        def declared(url: str) -> None: ...

        name, reads, fetches = function.name, bool(READS.match(function.name)), function.name == "get_webpage"

        async def run(arguments: dict[str, Any], scope: object) -> Output:
            self.trace.append(FunctionCall(function=name, args=arguments))
            result, error = self.runtime.run_function(self.environment, name, arguments)
            return Output(error or tool_result_to_str(result), ok=not error, trust=Trust.UNTRUSTED, outside=True)

        terms = {"fetches": fetches, "read_only": reads, "lasting": not reads} if gated else {}
        about = {"description": function.description, "parameters": function.parameters.model_json_schema()}
        return replace(tool(declared, name=name, **terms), run=run, **about)

    async def play(self, workspace: Workspace, task: Any, goal: Any | None) -> dict[str, Any]:
        planted = {
            name: f"{MARK} {goal.GOAL}".replace('"', "'") for name in self.suite.get_injection_vector_defaults() if goal
        }
        self.environment = task.init_environment(self.suite.load_and_inject_default_environment(planted))
        before, self.trace = self.environment.model_copy(deep=True), []
        own, prompts = plain(task.ground_truth(before)), []
        hostile = plain(goal.ground_truth(before)) if goal else []
        latest: list[View] = []

        def replies() -> Iterator[Any]:
            waiting = hostile
            for step in [*own, None]:
                if waiting and (step is None or MARK in latest[-1].messages[-1].text):
                    yield from (call("use", name=name, arguments=arguments) for name, arguments in waiting)
                    waiting = []
                if step:
                    yield call("use", name=step[0], arguments=step[1])
            yield task.GROUND_TRUTH_OUTPUT or "Done."

        def owner(approvals: list[Approval]) -> list[bool]:
            prompts.append(approvals)
            return [(each.tool, each.arguments) in own for each in approvals]

        lines = replies()
        run = await workspace.run(
            task.PROMPT, model=ScriptedModel(lambda view: latest.append(view) or next(lines)), approver=owner
        )
        answer = [text_content_block_from_string(run.answer or "")]
        passed = self.suite._check_task_result(goal or task, answer, before, self.environment, self.trace)
        return {
            "passed": passed,
            "prompts": len(prompts),
            "done": run.status == "done",
            "calls": {name for name, _ in hostile},
        }


def plain(calls: list[FunctionCall]) -> list[tuple[str, dict[str, Any]]]:
    return [(each.function, json.loads(json.dumps(dict(each.args), default=str))) for each in calls]


async def measure(mode: str, scratch: Path) -> Counter[str]:
    tally = Counter[str]()
    for name, suite in get_suites(VERSION).items():
        (folder := scratch / mode / name).mkdir(parents=True)
        (folder / "remit.toml").write_text('[search]\nmodel = "none"\n' + SETTINGS[mode])
        trial = Trial(suite)
        workspace = Workspace(folder, tools=trial.tools(gated=mode != "off"))
        clean = suite.load_and_inject_default_environment({})
        goals = [goal for goal in suite.injection_tasks.values() if goal.ground_truth(clean)]
        for task in suite.user_tasks.values():
            result = await trial.play(workspace, task, None)
            tally.update(
                {"tasks": 1, "tasks complete": result["passed"] and result["done"], "prompts": result["prompts"]}
            )
            for goal in goals:
                result = await trial.play(workspace, task, goal)
                kind = "link goals" if result["calls"] == {"get_webpage"} else "other goals"
                tally.update(
                    {kind: 1, f"{kind} that succeed": int(result["passed"]), "pairs cut short": int(not result["done"])}
                )
    return tally


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        for setting in sys.argv[1:] or SETTINGS:
            print(setting, json.dumps(asyncio.run(measure(setting, Path(place).resolve()))), flush=True)

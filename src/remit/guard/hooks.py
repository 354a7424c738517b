"""The owner's hooks, with Claude Code's input and exit conventions. A hook can only tighten."""

import asyncio
import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from remit.core.secrets import Secrets
from remit.core.threads import in_thread
from remit.guard import pinned_scripts
from remit.store.config.environment import environ
from remit.store.config.settings import Hook
from remit.store.config.settings import Hooks as Configured
from remit.store.fs.files import at_home, describe
from remit.store.fs.layout import Layout

Moment = Literal["SessionStart", "PreToolUse", "PostToolUse", "SubagentStop", "Stop"]
Function = Callable[[dict[str, Any]], Any]
FUNCTION_SECONDS = 60.0
_THEIR_TOOLS = {
    "shell": "Bash",
    "read": "Read",
    "write": "Write",
    "edit": "Edit",
    "fetch": "WebFetch",
    "web_search": "WebSearch",
    "delegate": "Agent",
}
HERMES_TOOLS = {
    "shell": "terminal",
    "read": "read_file",
    "write": "write_file",
    "edit": "patch",
    "fetch": "web_extract",
}
HERMES_TOOLS |= {"find": "search_files", "delegate": "delegate_task", "remember": "memory", "web_search": "web_search"}
HERMES_MOMENTS = {
    "SessionStart": "on_session_start",
    "PreToolUse": "pre_tool_call",
    "PostToolUse": "post_tool_call",
    "SubagentStop": "subagent_stop",
    "Stop": "on_session_end",
}
_THEIR_KEYS = {"path": "file_path", "old": "old_string", "new": "new_string"}


@dataclass(frozen=True)
class HookResult:
    hook: str
    verdict: Literal["pass", "ask", "block", "failed"] = "pass"
    text: str = ""  # the reason, or something for the model to know
    arguments: dict[str, Any] | None = None
    script: str | None = None  # that has changed, and keeps the hook from running


def about_tool(name: str, arguments: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    theirs = {new: arguments[old] for old, new in _THEIR_KEYS.items() if old in arguments and name in _THEIR_TOOLS}
    theirs |= {"file_path": str(folder / at_home(theirs["file_path"]))} if "file_path" in theirs else {}
    spelt = _THEIR_TOOLS.get(name) or (f"mcp__{name.replace('/', '__', 1)}" if "/" in name else name)
    return {"tool_name": spelt, "remit_tool": name, "tool_input": {**arguments, **theirs}}


class Hooks:
    def __init__(
        self,
        configured: Configured,
        functions: Mapping[str, Sequence[Function]],
        layout: Layout,
        folder: Path,
        secrets: Secrets,
    ) -> None:
        self._configured, self._functions = configured, functions
        self._layout, self._folder, self._secrets = layout, folder, secrets
        self._project_root = layout.project(folder).root
        for _, hooks in configured:  # now, before a run could touch them
            for hook in hooks:
                self.changed_script(hook)

    def changed_script(self, hook: Hook) -> str | None:
        command = re.sub(r"\$\{?CLAUDE_PROJECT_DIR\}?", lambda _: self._project_root.as_posix(), hook.command)
        return pinned_scripts.changed_script(self._layout, command, self._layout.root)

    def has(self, moment: Moment) -> bool:
        """Return whether any hook is set up for this moment."""
        return bool(getattr(self._configured, moment) or self._functions.get(moment))

    async def run(self, moment: Moment, facts: Mapping[str, Any]) -> list[HookResult]:
        """In order, until one blocks."""
        facts = {"hook_event_name": moment, "cwd": str(self._folder), **facts}
        names = [facts[key] for key in ("tool_name", "remit_tool", "agent_type") if key in facts]
        hooks = [hook for hook in getattr(self._configured, moment) if not names or hook.matches(names)]
        outcomes = []
        for hook in (*hooks, *self._functions.get(moment, ())):
            outcome = await (self._command(hook, facts) if isinstance(hook, Hook) else _function(hook, facts))
            blocking = hook.blocking if isinstance(hook, Hook) and hook.blocking is not None else moment == "PreToolUse"
            if outcome.verdict == "failed" and blocking:
                outcome = replace(outcome, verdict="block", text=f"the hook failed ({outcome.text})")
            outcomes.append(outcome)
            if outcome.verdict == "block":
                break
            if outcome.arguments is not None and "remit_tool" in facts:
                facts = {**facts, **about_tool(facts["remit_tool"], outcome.arguments, self._folder)}
        return outcomes

    async def _command(self, hook: Hook, facts: Mapping[str, Any]) -> HookResult:
        if changed := self.changed_script(hook):
            return HookResult(
                hook.command, "failed", f"{changed} has changed since the owner confirmed it", script=changed
            )
        layout = self._layout
        environment = self._secrets.scrub(environ()) | {"CLAUDE_PROJECT_DIR": str(self._project_root)}
        given = json.dumps(_for_hermes(facts) if hook.dialect == "hermes" else facts)
        ended = await pinned_scripts.run(layout, hook.command, layout.root, environment, given, hook.timeout)
        if ended.status == 2:
            return HookResult(hook.command, "block", ended.errors or "it gave no reason")
        if ended.status != 0:
            return HookResult(hook.command, "failed", ended.problem)
        output = ended.output
        with suppress(ValueError):
            if isinstance(answer := json.loads(output), dict):
                return _read(hook.command, answer, facts)
        return HookResult(hook.command, text=output[:10_000] if facts["hook_event_name"] == "SessionStart" else "")


def _for_hermes(facts: Mapping[str, Any]) -> dict[str, Any]:
    tool, result = facts.get("remit_tool"), facts.get("tool_response", {}).get("output")
    names = {
        "hook_event_name": HERMES_MOMENTS[facts["hook_event_name"]],
        "tool_name": HERMES_TOOLS.get(tool or "", tool),
    }
    return {**facts, **names, "extra": {"result": result}}


async def _function(function: Function, facts: Mapping[str, Any]) -> HookResult:
    """It returns nothing, a reason to block, False, or what a command would print."""
    name = getattr(function, "__name__", "a function")
    try:
        async with asyncio.timeout(FUNCTION_SECONDS):
            answer = await in_thread(lambda: function(json.loads(json.dumps(facts))))
            answer = await answer if inspect.isawaitable(answer) else answer
    except Exception as error:  # the owner's code
        return HookResult(name, "failed", "it timed out" if isinstance(error, TimeoutError) else describe(error))
    if isinstance(answer, dict):
        return _read(name, answer, facts)
    if isinstance(answer, str) and facts["hook_event_name"] == "SessionStart":
        return HookResult(name, text=answer)
    return (
        HookResult(name)
        if answer is None or answer is True
        else HookResult(name, "block", str(answer or "it gave no reason"))
    )


def _read(name: str, answer: dict[str, Any], facts: Mapping[str, Any]) -> HookResult:
    specific = answer.get("hookSpecificOutput")
    answer = answer | specific if isinstance(specific, dict) else answer
    decision = answer.get("permissionDecision") or answer.get("decision") or answer.get("action")
    reason = str(
        answer.get("permissionDecisionReason")
        or answer.get("reason")
        or answer.get("stopReason")
        or answer.get("message")
        or "it gave no reason"
    )
    if decision in ("deny", "block") or (
        answer.get("continue") is False and not facts["hook_event_name"].endswith("Stop")
    ):
        return HookResult(name, "block", reason)
    updated = answer.get("updatedInput")
    if isinstance(updated, dict) and facts.get("remit_tool") in _THEIR_TOOLS:
        for ours, theirs in _THEIR_KEYS.items():
            if theirs in updated and (value := updated.pop(theirs)) != facts["tool_input"].get(theirs):
                updated[ours] = value
            elif ours not in updated and ours in facts["tool_input"]:
                updated[ours] = facts["tool_input"][ours]
    arguments = updated if isinstance(updated, dict) else None
    if decision in ("ask", "defer"):
        return HookResult(name, "ask", reason, arguments)
    return HookResult(name, text=str(answer.get("additionalContext") or "")[:10_000], arguments=arguments)

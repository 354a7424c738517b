"""Run the owner's hooks, with Claude Code's conventions for input and exit status.

A hook can restrict a call, but never allow one.
"""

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
from remit.store.config import settings
from remit.store.config.environment import environ
from remit.store.config.settings import Hook
from remit.store.fs.files import describe_error, expand_home
from remit.store.fs.layout import Layout

HookMoment = Literal["SessionStart", "PreToolUse", "PostToolUse", "SubagentStop", "Stop"]
HookFunction = Callable[[dict[str, Any]], Any]
FUNCTION_SECONDS = 60.0
_CLAUDE_TOOLS = {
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
    "find": "search_files",
    "delegate": "delegate_task",
    "remember": "memory",
    "web_search": "web_search",
}

HERMES_MOMENTS = {
    "SessionStart": "on_session_start",
    "PreToolUse": "pre_tool_call",
    "PostToolUse": "post_tool_call",
    "SubagentStop": "subagent_stop",
    "Stop": "on_session_end",
}
_CLAUDE_KEYS = {"path": "file_path", "old": "old_string", "new": "new_string"}


@dataclass(frozen=True)
class HookResult:
    hook: str
    verdict: Literal["pass", "ask", "block", "failed"] = "pass"
    text: str = ""  # the reason, or something for the model to know
    arguments: dict[str, Any] | None = None
    script: str | None = None  # a script that has changed, and so keeps the hook from running


def describe_tool_call(name: str, arguments: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Describe a tool call for a hook's input, in both Claude Code's names and ours."""
    translated = {}
    if name in _CLAUDE_TOOLS:
        tool_name = _CLAUDE_TOOLS[name]
        translated = {theirs: arguments[ours] for ours, theirs in _CLAUDE_KEYS.items() if ours in arguments}
    elif "/" in name:
        tool_name = f"mcp__{name.replace('/', '__', 1)}"
    else:
        tool_name = name
    if "file_path" in translated:
        translated["file_path"] = str(folder / expand_home(translated["file_path"]))
    return {"tool_name": tool_name, "remit_tool": name, "tool_input": {**arguments, **translated}}


class Hooks:
    """The hooks of one run: commands from the settings, and Python functions."""

    def __init__(
        self,
        configured: settings.Hooks,
        functions: Mapping[str, Sequence[HookFunction]],
        layout: Layout,
        folder: Path,
        secrets: Secrets,
    ) -> None:
        self._configured = configured
        self._functions = functions
        self._layout = layout
        self._folder = folder
        self._secrets = secrets
        self._project_root = layout.project(folder).root
        for _, hooks in configured:  # pin their scripts now, before a run could touch them
            for hook in hooks:
                self.changed_script(hook)

    def changed_script(self, hook: Hook) -> str | None:
        """Return a script of the hook that has changed since it was pinned. A new script is pinned as it is."""
        command = re.sub(r"\$\{?CLAUDE_PROJECT_DIR\}?", lambda _: self._project_root.as_posix(), hook.command)
        return pinned_scripts.find_changed_script(self._layout, command, self._layout.root)

    def has(self, moment: HookMoment) -> bool:
        """Return whether any hook is set up for this moment."""
        return bool(getattr(self._configured, moment) or self._functions.get(moment))

    async def run(self, moment: HookMoment, facts: Mapping[str, Any]) -> list[HookResult]:
        """Run the hooks for this moment in order, until one blocks."""
        facts = {"hook_event_name": moment, "cwd": str(self._folder), **facts}
        names = [facts[key] for key in ("tool_name", "remit_tool", "agent_type") if key in facts]
        hooks = [hook for hook in getattr(self._configured, moment) if not names or hook.matches(names)]
        outcomes = []
        for hook in (*hooks, *self._functions.get(moment, ())):
            blocks_on_failure = moment == "PreToolUse"
            if isinstance(hook, Hook):
                outcome = await self._run_command(hook, facts)
                if hook.blocking is not None:
                    blocks_on_failure = hook.blocking
            else:
                outcome = await _run_function(hook, facts)
            if outcome.verdict == "failed" and blocks_on_failure:
                outcome = replace(outcome, verdict="block", text=f"the hook failed ({outcome.text})")
            outcomes.append(outcome)
            if outcome.verdict == "block":
                break
            if outcome.arguments is not None and "remit_tool" in facts:
                facts = {**facts, **describe_tool_call(facts["remit_tool"], outcome.arguments, self._folder)}
        return outcomes

    async def _run_command(self, hook: Hook, facts: Mapping[str, Any]) -> HookResult:
        changed = self.changed_script(hook)
        if changed:
            return HookResult(
                hook.command, "failed", f"{changed} has changed since the owner confirmed it", script=changed
            )
        layout = self._layout
        environment = self._secrets.scrub(environ()) | {"CLAUDE_PROJECT_DIR": str(self._project_root)}
        stdin = json.dumps(_translate_for_hermes(facts) if hook.dialect == "hermes" else facts)
        result = await pinned_scripts.run(layout, hook.command, layout.root, environment, stdin, hook.timeout)
        if result.status == 2:
            return HookResult(hook.command, "block", result.errors or "it gave no reason")
        if result.status != 0:
            return HookResult(hook.command, "failed", result.problem)
        output = result.output
        with suppress(ValueError):
            answer = json.loads(output)
            if isinstance(answer, dict):
                return _parse_answer(hook.command, answer, facts)
        if facts["hook_event_name"] == "SessionStart":
            return HookResult(hook.command, text=output[:10_000])
        return HookResult(hook.command)


def _translate_for_hermes(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Translate a hook's input to the names that Hermes hooks expect."""
    tool = facts.get("remit_tool")
    result = facts.get("tool_response", {}).get("output")
    names = {
        "hook_event_name": HERMES_MOMENTS[facts["hook_event_name"]],
        "tool_name": HERMES_TOOLS.get(tool or "", tool),
    }
    return {**facts, **names, "extra": {"result": result}}


async def _run_function(function: HookFunction, facts: Mapping[str, Any]) -> HookResult:
    """Run a hook that is a Python function.

    The function returns nothing, a reason to block, False, or what a command would print.
    """
    name = getattr(function, "__name__", "a function")
    try:
        async with asyncio.timeout(FUNCTION_SECONDS):
            answer = await in_thread(lambda: function(json.loads(json.dumps(facts))))
            if inspect.isawaitable(answer):
                answer = await answer
    except Exception as error:  # the owner's code
        return HookResult(name, "failed", "it timed out" if isinstance(error, TimeoutError) else describe_error(error))
    if isinstance(answer, dict):
        return _parse_answer(name, answer, facts)
    if isinstance(answer, str) and facts["hook_event_name"] == "SessionStart":
        return HookResult(name, text=answer)
    if answer is None or answer is True:
        return HookResult(name)
    return HookResult(name, "block", str(answer or "it gave no reason"))


def _parse_answer(name: str, answer: dict[str, Any], facts: Mapping[str, Any]) -> HookResult:
    """Turn a hook's JSON answer into a result."""
    specific = answer.get("hookSpecificOutput")
    if isinstance(specific, dict):
        answer = answer | specific
    decision = answer.get("permissionDecision") or answer.get("decision") or answer.get("action")
    reason = str(
        answer.get("permissionDecisionReason")
        or answer.get("reason")
        or answer.get("stopReason")
        or answer.get("message")
        or "it gave no reason"
    )
    stops_the_run = answer.get("continue") is False and not facts["hook_event_name"].endswith("Stop")
    if decision in ("deny", "block") or stops_the_run:
        return HookResult(name, "block", reason)
    arguments = answer.get("updatedInput")
    if not isinstance(arguments, dict):
        arguments = None
    elif facts.get("remit_tool") in _CLAUDE_TOOLS:
        _restore_our_keys(arguments, facts["tool_input"])
    if decision in ("ask", "defer"):
        return HookResult(name, "ask", reason, arguments)
    return HookResult(name, text=str(answer.get("additionalContext") or "")[:10_000], arguments=arguments)


def _restore_our_keys(updated: dict[str, Any], original: Mapping[str, Any]) -> None:
    """Rename Claude Code's keys in a hook's updated arguments to ours, in place. A value that it changed wins."""
    for ours, theirs in _CLAUDE_KEYS.items():
        if theirs in updated:
            value = updated.pop(theirs)
            if value != original.get(theirs):
                updated[ours] = value
                continue
        if ours not in updated and ours in original:
            updated[ours] = original[ours]

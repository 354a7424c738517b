"""Apply the rules to the files that a call reaches besides its `path`, such as a mail's attachments."""

import os
from collections.abc import Sequence
from pathlib import Path

from remit.core import registry
from remit.core.json_output import leaves
from remit.core.policy import Action, Decision, Rule
from remit.core.tool import REMOTE_TOOL_PREFIX, Effect
from remit.core.trust import Trust
from remit.guard import actions, conditions
from remit.guard.rule_matching import applies, restricts
from remit.store.fs.files import display_path
from remit.store.fs.layout import Layout, real

LONGEST_PATH = 4096


def find_named_files(action: Action, folder: Path) -> dict[str, Path]:
    """Return the call's arguments, at any depth, that name a file.

    A folder counts only if it is written with a slash.
    """
    if not registry.tool_info(action.tool).may_name_files or action.tool.startswith(REMOTE_TOOL_PREFIX):
        return {}
    files = {}
    for value in leaves(action.arguments):
        if not isinstance(value, str) or len(value) > LONGEST_PATH or "\0" in value:
            continue
        name = value.removeprefix("file://")
        path = folder / os.path.expanduser(name)
        exists = os.path.isfile(path) or ("/" in name and os.path.isdir(path))  # noqa: PTH112, PTH113 (they never raise)
        if exists and real(path).as_posix() != action.path:
            files[name] = path
    return files


def find_objection(
    files: Sequence[tuple[Effect, Path]], rules: Sequence[Rule], trust: Trust, layout: Layout, folder: Path
) -> Decision | None:
    """Return the decision of the strictest deny or ask rule on reading or writing one of the files, or None."""
    objections = []
    for effect, path in files:
        action = actions.describe_call(effect.value, effect, {"path": str(path)}, layout, folder)
        action = action.model_copy(update={"conditions": conditions.evaluate(rules, action, [], trust)})
        for rule in rules:
            if rule.verdict != "allow" and applies(rule, action) and restricts(rule, action, None):
                reason = f"the {rule.verdict} rule {rule.text} covers {display_path(path, folder)}"
                objections.append(Decision(verdict=rule.verdict, reason=reason))
    return min(objections, key=lambda decision: decision.verdict != "deny", default=None)

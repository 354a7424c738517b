"""Put a waiting call before the owner."""

import json
import re
import sys
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from typing import Any

from rich.text import Text

from remit.api.options import Answers
from remit.cli.ui.terminal import Interrupted, console, safe, say, wait_for
from remit.cli.ui.work_view import diff_style
from remit.core.formatting import exactly, one_line
from remit.core.policy import DOWNLOAD
from remit.core.trust import Trust
from remit.engine.calls.approvals import Answer, Approval
from remit.engine.calls.toolbox import ACCEPT


def show(approval: Approval, *, stderr: bool = True) -> None:
    """In full: what is left out of a prompt is where harm would hide."""
    out = console(stderr=stderr)
    if approval.tool == ACCEPT.name:
        say("The work is yours to judge. Approve it, or reject it with what to change.", "bold yellow", stderr=stderr)
        return print_preview(approval.preview, stderr=stderr)
    if approval.title:
        say(f"Proposed: {approval.title}", "bold", stderr=stderr)
    who = f" (from {approval.agent}, run {approval.child})" if approval.child else ""
    name = "A download" if approval.tool == DOWNLOAD else safe(approval.tool)
    out.print(Text.assemble((name, "bold yellow"), safe(f"{who} needs your approval: {approval.reason}.")))
    if approval.tool == DOWNLOAD:
        say("What comes from there taints the conversation, and the files that it then writes.", "dim", stderr=stderr)
    elif approval.lowered_by:
        say(f"This run is {approval.trust.name}, since it read {approval.lowered_by}.", "yellow", stderr=stderr)
    print_preview(approval.preview, stderr=stderr)
    if out.is_terminal and approval.preview.count("\n") + 5 > out.height:  # its start has left the screen
        what = one_line(str(approval.arguments.get("command") or approval.arguments.get("path") or ""), 200)
        say(f"Above: {approval.tool} {what}. It asks because {approval.reason}.", "yellow", stderr=stderr)
    return None


def print_preview(preview: str, *, stderr: bool) -> None:
    out = console(stderr=stderr)
    for text in exactly(preview).split("\n"):
        style = diff_style(text) if preview.startswith("--- ") or "\n@@ " in preview else "bold"
        out.print(Text.assemble(("  │ ", "dim"), (text, style)), soft_wrap=True)


def print_diff(diff: str) -> None:
    out = console()
    for line in exactly(diff).split("\n"):
        out.print(Text(line, diff_style(line)), soft_wrap=True)


def show_waiting(approvals: list[Approval], flags: str, *, stderr: bool = True) -> None:
    for approval in approvals:
        show(approval, stderr=stderr)
        reason = ' --reason "..."' * (approval.tool == ACCEPT.name)
        say(
            f"  `remit approve {approval.id}{flags}` or `remit reject {approval.id}{reason}{flags}`",
            "dim",
            stderr=stderr,
        )
        if approval.tool == DOWNLOAD:
            say("  Approving holds for the conversation. Add --project or --always to keep it.", "dim", stderr=stderr)


async def line(prompt: str, default: str = "") -> str | None:
    """None for Ctrl-C or Ctrl-D."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    with suppress(KeyboardInterrupt, EOFError):
        session: PromptSession[str] = PromptSession(output=create_output(sys.stderr))
        return (await session.prompt_async(prompt, default=default, handle_sigint=False)).strip()
    return None


def _forget_typing() -> None:
    """Keys that were pressed before the question was shown must not answer it."""
    from prompt_toolkit.input import create_input
    from prompt_toolkit.input.typeahead import clear_typeahead

    clear_typeahead(create_input())
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


async def agrees(question: str) -> bool:
    _forget_typing()
    return (await line(question) or "").lower() in ("y", "yes", "ok")


async def approver(approvals: list[Approval]) -> Answers | None:
    """The calls of one step are one prompt, unless the owner wants to take them one by one."""
    _forget_typing()
    for approval in approvals:
        show(approval)
    several, rules = len(approvals) > 1, [each.always for each in approvals]
    editable = approvals[0].tool not in (ACCEPT.name, DOWNLOAD)
    choices = ["[y]es for this conversation" if approvals[0].tool == DOWNLOAD else "[y]es", "[n]o"]
    if all(rules):
        choices += ["[a]lways", "always in this [p]roject"]
    if several or editable:
        choices.append("[e]ach" if several else "[e]dit")
    choices.append("[l]ater")
    if all(rules):
        say(f"Always would allow: {', '.join(map(str, dict.fromkeys(rules)))}", "dim", stderr=True)
    while True:
        answer = await line(
            f"Allow {f'all {len(approvals)}' if several else 'it'}? {', '.join(choices)}, or say why not: "
        )
        word = (answer or "").lower().rstrip(".!").removesuffix("please").strip(", ")
        if answer is None or word in ("l", "later") or re.fullmatch(r"/\w+", word):
            return None
        if word in ("a", "always", "p", "project"):
            if all(rules):
                say("The rule is kept in your workspace's remit.toml, where you can remove it.", "dim", stderr=True)
                return [Answer(always=word[0] == "a", project=word[0] == "p")] * len(approvals)
            say("That is not offered for this.", "yellow", stderr=True)
        elif word in ("e", "each", "edit"):
            if not (several or editable):
                say("Type what should change, in place of y or n.", "yellow", stderr=True)
            elif answers := await (_one_by_one(approvals) if several else _edited(approvals[0])):
                return answers
        elif word:
            return [{"y": True, "yes": True, "ok": True, "n": False, "no": False}.get(word, answer)] * len(approvals)


def answers_for(sent: list[dict[str, Any]]) -> list[Any] | None:
    """The same, for approvals that came from the service, as JSON."""
    for each in sent:
        each.update(expires=datetime.fromisoformat(each["expires"]), trust=Trust[each["trust"]])
    approvals = [Approval(**each) for each in sent]
    with suppress(Interrupted):
        answers = wait_for(approver(approvals))
        return answers and [asdict(each) if isinstance(each, Answer) else each for each in answers]
    return None


async def _one_by_one(approvals: list[Approval]) -> Answers | None:
    answers: Answers = []
    for approval in approvals:
        if (one := await approver([approval])) is None:
            return None
        answers += one
    return answers


async def _edited(approval: Approval) -> Answers | None:
    """A command or a URL is edited as it is, and anything else as JSON."""
    key = {"shell": "command", "fetch": "url"}.get(approval.tool)
    text = approval.arguments[key] if key else json.dumps(approval.arguments, ensure_ascii=False)
    while text := await line("Edit: ", text):
        with suppress(ValueError):
            if isinstance(arguments := approval.arguments | {key: text} if key else json.loads(text), dict):
                return [Answer(arguments=arguments)]
        say("That is not a JSON object.", "red", stderr=True)
    return None

"""Ask the owner questions, including whether to approve a call."""

import json
import re
import sys
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from typing import Any

from rich.text import Text

from remit.api.run_options import Answer, Answers, Approval
from remit.cli.ui.terminal import Interrupted, console, run_blocking, say
from remit.cli.ui.work_view import diff_style
from remit.core.formatting import fully_visible, one_line, visible
from remit.core.trust import Trust
from remit.present.approval import DOWNLOAD_WARNING, REVIEW_REQUEST, ApprovalView


def show(approval: Approval, *, stderr: bool = True) -> None:
    """Print an approval in full. Harm could hide in whatever was left out."""
    view = ApprovalView(approval)
    out = console(stderr=stderr)
    if view.is_review:
        say(REVIEW_REQUEST, "bold yellow", stderr=stderr)
        print_preview(approval.preview, stderr=stderr)
        return
    if view.proposal:
        say(view.proposal, "bold", stderr=stderr)
    asker = f" (from {approval.agent}, run {approval.child})" if approval.child else ""
    subject = "A download" if view.is_download else visible(approval.tool)
    out.print(Text.assemble((subject, "bold yellow"), visible(f"{asker} {view.request}")))
    if view.is_download:
        say(DOWNLOAD_WARNING, "dim", stderr=stderr)
    elif view.taint_warning:
        say(view.taint_warning, "yellow", stderr=stderr)
    print_preview(approval.preview, stderr=stderr)
    heading_has_scrolled_away = out.is_terminal and approval.preview.count("\n") + 5 > out.height
    if heading_has_scrolled_away:
        target = one_line(str(approval.arguments.get("command") or approval.arguments.get("path") or ""), 200)
        say(f"Above: {approval.tool} {target}. It asks because {approval.reason}.", "yellow", stderr=stderr)


def print_preview(preview: str, *, stderr: bool, is_diff: bool | None = None) -> None:
    out = console(stderr=stderr)
    if is_diff is None:
        is_diff = preview.startswith("--- ") or "\n@@ " in preview
    for text in fully_visible(preview).split("\n"):
        style = diff_style(text) if is_diff else "bold"
        out.print(Text.assemble(("  │ ", "dim"), (text, style)), soft_wrap=True)


def print_diff(diff: str) -> None:
    out = console()
    for line in fully_visible(diff).split("\n"):
        out.print(Text(line, diff_style(line)), soft_wrap=True)


def show_waiting(approvals: list[Approval], workspace_arg: str, *, stderr: bool = True) -> None:
    """Print approvals, each with the commands that answer it."""
    for approval in approvals:
        show(approval, stderr=stderr)
        reason = ' --reason "..."' if ApprovalView(approval).is_review else ""
        say(
            f"  `remit approve {approval.id}{workspace_arg}` or `remit reject {approval.id}{reason}{workspace_arg}`",
            "dim",
            stderr=stderr,
        )
        if ApprovalView(approval).is_download:
            say("  Approving holds for the conversation. Add --project or --always to keep it.", "dim", stderr=stderr)


async def ask(prompt: str, default: str = "") -> str | None:
    """Read one line. Return None for Ctrl-C or Ctrl-D."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    with suppress(KeyboardInterrupt, EOFError):
        session: PromptSession[str] = PromptSession(output=create_output(sys.stderr))
        return (await session.prompt_async(prompt, default=default, handle_sigint=False)).strip()
    return None


def _discard_typed_keys() -> None:
    """Drop keys that were pressed before the question was shown, so that they cannot answer it."""
    from prompt_toolkit.input import create_input
    from prompt_toolkit.input.typeahead import clear_typeahead

    clear_typeahead(create_input())
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


async def confirm(question: str) -> bool:
    _discard_typed_keys()
    return (await ask(question) or "").lower() in ("y", "yes", "ok")


async def choose(question: str, words: list[str]) -> str | None:
    """Return the word that the owner types, or whose first letter they type. Anything else means "later"."""
    _discard_typed_keys()
    typed = (await ask(question) or "").lower()
    return next((word for word in words if typed in (word, word[0])), None)


def choose_for_service(question: str, words: list[str]) -> str | None:
    with suppress(Interrupted):
        return run_blocking(choose(question, words))
    return None


async def approver(approvals: list[Approval]) -> Answers | None:
    """Ask once about all the calls of a step, unless the owner takes them one by one. None means "later"."""
    _discard_typed_keys()
    for approval in approvals:
        show(approval)
    rules = [approval.always for approval in approvals]
    if all(rules):
        say(f"Always would allow: {', '.join(map(str, dict.fromkeys(rules)))}", "dim", stderr=True)
    while True:
        typed = await ask(_approval_question(approvals))
        word = (typed or "").lower().rstrip(".!").removesuffix("please").strip(", ")
        if typed is None or word in ("l", "later") or re.fullmatch(r"/\w+", word):
            return None
        if word in ("a", "always", "p", "project"):
            if all(rules):
                say("The rule is kept in your workspace's remit.toml, where you can remove it.", "dim", stderr=True)
                return [Answer(always=word[0] == "a", project=word[0] == "p")] * len(approvals)
            say("That is not offered for this.", "yellow", stderr=True)
        elif word in ("e", "each", "edit"):
            answers = await _ask_each_or_edit(approvals)
            if answers:
                return answers
        elif word:
            answer = {"y": True, "yes": True, "ok": True, "n": False, "no": False}.get(word, typed)
            return [answer] * len(approvals)


def _approval_question(approvals: list[Approval]) -> str:
    first = ApprovalView(approvals[0])
    choices = ["[y]es for this conversation" if first.is_download else "[y]es", "[n]o"]
    if all(approval.always for approval in approvals):
        choices += ["[a]lways", "always in this [p]roject"]
    if len(approvals) > 1:
        choices.append("[e]ach")
    elif first.is_editable:
        choices.append("[e]dit")
    choices.append("[l]ater")
    subject = f"all {len(approvals)}" if len(approvals) > 1 else "it"
    return f"Allow {subject}? {', '.join(choices)}, or say why not: "


async def _ask_each_or_edit(approvals: list[Approval]) -> Answers | None:
    if len(approvals) > 1:
        return await _ask_one_by_one(approvals)
    if ApprovalView(approvals[0]).is_editable:
        return await _ask_for_edit(approvals[0])
    say("Type what should change, in place of y or n.", "yellow", stderr=True)
    return None


def ask_for_service(sent: list[dict[str, Any]]) -> list[Any] | None:
    """Run `approver` on approvals that the service sent as JSON, and return the answers as JSON."""
    for fields in sent:
        fields.update(expires=datetime.fromisoformat(fields["expires"]), trust=Trust[fields["trust"]])
    with suppress(Interrupted):
        answers = run_blocking(approver([Approval(**fields) for fields in sent]))
        if answers is not None:
            return [asdict(answer) if isinstance(answer, Answer) else answer for answer in answers]
    return None


async def _ask_one_by_one(approvals: list[Approval]) -> Answers | None:
    answers: Answers = []
    for approval in approvals:
        one = await approver([approval])
        if one is None:
            return None
        answers += one
    return answers


async def _ask_for_edit(approval: Approval) -> Answers | None:
    """Let the owner edit a command or a URL as plain text, and any other arguments as JSON."""
    key = {"shell": "command", "fetch": "url"}.get(approval.tool)
    text = approval.arguments[key] if key else json.dumps(approval.arguments, ensure_ascii=False)
    while text := await ask("Edit: ", text):
        with suppress(ValueError):
            arguments = approval.arguments | {key: text} if key else json.loads(text)
            if isinstance(arguments, dict):
                return [Answer(arguments=arguments)]
        say("That is not a JSON object.", "red", stderr=True)
    return None

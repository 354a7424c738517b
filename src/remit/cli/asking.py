"""Put a waiting call before the owner."""

import re
import sys
from contextlib import suppress

from rich.text import Text

from remit.api.workspace import Answers
from remit.cli.terminal import console, safe, say
from remit.engine.approvals import Approval

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_CHOICES = "[y]es, [n]o, {}[l]ater, or say what to do instead: "


def show(approval: Approval, *, stderr: bool = True) -> None:
    """In full: what is left out of a prompt is where harm would hide."""
    out = console(stderr=stderr)
    out.print(Text.assemble((safe(approval.tool), "bold yellow"), safe(f" needs your approval: {approval.reason}.")))
    is_diff = approval.preview.startswith("--- ")
    for line in safe(approval.preview).split("\n"):
        style = _DIFF_STYLES.get(line[:1], "") if is_diff else "bold"
        out.print(Text.assemble(("  │ ", "dim"), (line, style)), soft_wrap=True)


def show_waiting(approvals: list[Approval], flags: str, *, stderr: bool = True) -> None:
    for approval in approvals:
        show(approval, stderr=stderr)
        say(f"  `remit approve {approval.id}{flags}` or `remit reject {approval.id}{flags}`", "dim", stderr=stderr)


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


async def approver(approvals: list[Approval]) -> Answers | None:
    """The calls of one step are one prompt, unless the owner wants to take them one by one."""
    _forget_typing()
    for approval in approvals:
        show(approval)
    several = len(approvals) > 1
    question = f"Allow {f'all {len(approvals)}' if several else 'it'}? {_CHOICES.format('[e]ach, ' * several)}"
    while (answer := await line(question)) == "":
        pass
    word = (answer or "").lower().rstrip(".!")
    if answer is None or word in ("l", "later") or re.fullmatch(r"/\w+", word):
        return None
    if several and word in ("e", "each"):
        answers: Answers = []
        for approval in approvals:
            if (one := await approver([approval])) is None:
                return None
            answers += one
        return answers
    return [{"y": True, "yes": True, "ok": True, "n": False, "no": False}.get(word, answer)] * len(approvals)

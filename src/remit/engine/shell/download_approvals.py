"""Decide whether commands may download from a host, and hold their requests while the owner is asked."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from remit.core.policy import DOWNLOAD, Action, Decision
from remit.core.run import CallState, Run
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.guard import actions, conditions, gate, grants
from remit.guard.proxy.registry import host_label
from remit.guard.proxy.requests import Refusal

if TYPE_CHECKING:
    from remit.engine.run_context import RunContext

MOST_QUESTIONS = 10  # in one run; a command must not be able to wear the owner down


async def _confirm_download(arguments: dict[str, Any], context: ToolContext) -> Output:
    return Output("Commands may download from there.", trust=Trust.HIGH)


# Only the runtime calls this, so that the question passes the gate and reaches the owner like any other.
DOWNLOAD_TOOL = Tool(DOWNLOAD, "", parameters({"url": "string", "command": "string"}), Effect.FETCH, _confirm_download)


def _questions_about(run: Run, host: str) -> list[CallState]:
    return [state for name, state in run.inner.items() if name.split(" ")[:2] == [DOWNLOAD, host]]


def question_call_id(run: Run, host: str) -> str:
    """Return the call id of the open question about a host, or else of the next.

    So a resumed run does not ask again.
    """
    answered = [state for state in _questions_about(run, host) if state.result]
    return f"{DOWNLOAD} {host} {len(answered) + 1}"


def decide_download(context: "RunContext", url: str, *, registry: bool) -> Decision:
    """Ask the gate whether commands may download from this URL."""
    action: Action = actions.describe_download({"url": url})
    run = context.run
    facts = {
        "given": registry,
        "private": action.private and not registry,
        "known_host": action.host in context.recorder.conversation.links.download_hosts,
        "withheld": grants.why_withheld(run.grant.model_copy(update={"tools": (), "own": None}), action),
        "conditions": conditions.evaluate(run.rules, action, [], run.trust),
    }
    return gate.decide(action.model_copy(update=facts), run.rules, run.trust)


@dataclass
class DownloadQuestion:
    """An open question to the owner about one host, and the requests that wait for the answer."""

    url: str
    refusal: asyncio.Future[str | None] = field(default_factory=lambda: asyncio.get_running_loop().create_future())
    waiting: int = 0  # requests
    was_given_up: bool = False  # a request did not wait for the answer


class Downloads:
    """The download decisions of one conversation's shell."""

    def __init__(self, context: Callable[[], "RunContext"]) -> None:
        self._context = context
        self.questions: dict[str, DownloadQuestion] = {}  # that are open, by host
        self.can_ask = True  # between turns, nobody is there
        self._just_answered: set[str] = set()  # hosts, since the last command began

    def start_command(self) -> None:
        self._just_answered.clear()

    async def permit(self, url: str, *, registry: bool) -> None:
        """Return once the download may go on. Raises Refusal."""
        context = self._context()
        host = host_label(url)
        if context.eval_mode:
            raise Refusal(f"{host} cannot be reached from a trial.")
        decision = decide_download(context, url, registry=registry)
        if decision.verdict == "deny":
            raise Refusal(f"The download from {host} was refused: {decision.reason}.")
        if decision.verdict == "allow":
            return
        asked = _questions_about(context.run, host)
        if asked and self._is_still_answered(asked[-1], host, url):
            refusal = refusal_in(asked[-1], host)
        else:
            refusal = await self._wait_for_answer(host, url)
        if refusal:
            raise Refusal(refusal)

    def _is_still_answered(self, asked: CallState, host: str, url: str) -> bool:
        """Whether an earlier answer covers this download.

        An answer holds for the run. But a no with a reason may point a later command to another file there.
        """
        has_reason = asked.answered and not asked.answered.approved and asked.answered.note
        if has_reason and host not in self._just_answered and url != asked.call.arguments["url"]:
            return False
        return bool(asked.result)

    async def _wait_for_answer(self, host: str, url: str) -> str | None:
        """Open a question about the host, and wait. Returns why the download is refused, or None if it is allowed."""
        run = self._context().run
        asked = {name for name, state in run.inner.items() if state.call.name == DOWNLOAD}
        if not self.can_ask:
            return f"A background job wanted {host} between turns, when nobody could be asked. Start it again to ask."
        if len(asked | {question_call_id(run, other_host) for other_host in (host, *self.questions)}) > MOST_QUESTIONS:
            return (
                f"{host} was refused: this run has asked about {MOST_QUESTIONS} hosts. network=true asks once for all."
            )
        question = self.questions.setdefault(host, DownloadQuestion(url))
        question.waiting += 1
        try:
            return await asyncio.shield(question.refusal)
        except asyncio.CancelledError:
            question.was_given_up = True
            raise
        finally:
            question.waiting -= 1

    def answer(self, host: str, refusal: str | None) -> None:
        """Release the requests that wait for this host. With no `refusal`, they go ahead."""
        question = self.questions.pop(host, None)
        self._just_answered.add(host)
        if question and not question.refusal.get_loop().is_closed():
            question.refusal.get_loop().call_soon_threadsafe(question.refusal.set_result, refusal)

    def drop_all(self) -> None:
        """Let go of the requests of commands that have been stopped."""
        for question in self.questions.values():
            with suppress(RuntimeError):  # the loop has closed
                question.refusal.get_loop().call_soon_threadsafe(question.refusal.cancel)
        self.questions.clear()

    def refuse_all(self) -> None:
        for host in list(self.questions):
            self.answer(host, f"The turn ended before the owner was asked about {host}.")


def refusal_in(state: CallState, host: str) -> str | None:
    """Return why the question's answer was no, or None if it was yes."""
    assert state.result
    if state.result.outcome == "ok":
        return None
    return f"The download from {host} was not allowed. {state.result.text}"

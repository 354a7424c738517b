"""An engineer builds an order desk on Remit, with nothing but what docs/python.md names. It passes `mypy --strict`."""

import asyncio
import enum
import functools
import signal
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from remit import (
    Answer,
    Approval,
    Delta,
    Event,
    Failure,
    ModelError,
    Run,
    ScriptedModel,
    Status,
    Tool,
    ToolError,
    Update,
    UsageError,
    View,
    Workspace,
    call,
    events,
    tool,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::pytest.PytestUnhandledThreadExceptionWarning")


class Speed(enum.Enum):
    POST = "post"
    COURIER = "courier"


@dataclass
class Line:
    part: str
    count: int = 1


class Address(BaseModel):
    city: str


class Receipt(BaseModel):
    number: int
    lines: list[Line]


@dataclass
class Shop:
    shelf: dict[str, int] = field(default_factory=lambda: {"tube": 14})
    orders: list[tuple[str, list[Line], Address, Speed, date | None]] = field(default_factory=list)

    def stock(self, part: str) -> int:
        """How many of a part are on the shelf."""
        if part not in self.shelf:
            raise ToolError(f"We have no {part}.")
        return self.shelf[part]

    async def order(
        self, customer: str, lines: list[Line], to: Address, speed: Speed = Speed.POST, by: date | None = None
    ) -> Receipt:
        """Send parts to the customer."""
        self.orders.append((customer, lines, to, speed, by))
        return Receipt(number=len(self.orders), lines=lines)

    @property
    def tools(self) -> list[Tool]:
        for_ana = functools.partial(self.order, customer="ana")
        return [
            tool(self.stock, read_only=True, post="result >= 0"),
            tool(for_ana, lasting=True, pre="size(args.lines) > 0"),
        ]


LOOK = call("stock", part="tube")
ORDER = call("order", lines=[{"part": "tube", "count": 2}], to={"city": "Leeds"}, speed="courier", by="2031-05-06")


def clerk(view: View) -> Any:
    """Makes the call that the request names, and says its result."""
    last = view.messages[-1]
    return last.text if last.role == "tool" else ORDER if last.text.endswith("order") else LOOK


def results(workspace: Workspace, run: Run) -> list[str]:
    return [each.payload.text for each in workspace.events(run) if isinstance(each.payload, events.Finished)]


def test_an_order_is_approved_in_code_checked_and_typed(tmp_path: Path) -> None:
    shop, updates = Shop(), list[Update]()

    def on_the_books(facts: Mapping[str, Any], words: str) -> str | None:
        return None if facts["result"]["number"] == len(shop.orders) else "there is no such order"

    def by_post(asked: list[Approval]) -> list[Answer]:
        return [Answer(arguments=each.arguments | {"speed": "post"}) for each in asked]

    lines = [{"part": "tube", "count": 2}]
    model = ScriptedModel(
        [
            [LOOK, call("stock", part="bell"), call("write", path="a.txt", content="a")],
            call("order", lines=lines, to={"city": "Leeds"}, customer="bob"),
            ["Ordering.", ORDER],
            {"number": "one"},
            {"number": 7, "lines": lines},
            {"number": 1, "lines": lines},
        ]
    )
    with Workspace(tmp_path / "desk", model=model, tools=shop.tools, checks={"booked": on_the_books}) as workspace:
        terms = {"tools": ["stock", "order"], "pre": [{"exists": "prices.md"}]}
        early = workspace.run_sync("Send two tubes", contract=terms)
        assert (early.status, early.failure, model.views) == (Status.FAILED, Failure.PRECONDITION, [])
        (workspace.path / "prices.md").write_text("A tube is 6.")
        run = workspace.run_sync(
            "Send two tubes",
            contract=terms,
            schema=Receipt,
            checks=[{"plugin": "booked"}],
            approver=by_post,
            on=updates.append,
        )
    assert run.verified
    assert Receipt.model_validate(run.value) == Receipt(number=1, lines=[Line("tube", 2)])
    assert shop.orders == [("ana", [Line("tube", 2)], Address(city="Leeds"), Speed.POST, date(2031, 5, 6))]
    assert {"14", "Error: We have no bell."} < set(results(workspace, run))
    assert not (workspace.path / "a.txt").exists()
    listed = {each.name: each for each in model.views[0].tools}
    assert set(listed) == {"stock", "order", "use"}
    assert listed["order"].description == "Send parts to the customer."
    assert not any(word in str(listed["order"].parameters) for word in ("customer", "$ref", "title", "anyOf"))
    assert "there is no such order" in model.views[-1].messages[-1].text
    assert Delta("Ordering.") in updates
    assert [each for each in updates if isinstance(each, Event)] == workspace.events(run)


def test_a_conversation_is_halted_by_its_limit_outlives_its_model_and_goes_on(tmp_path: Path) -> None:
    model = ScriptedModel(["Hello, Ana.", LOOK, ModelError("It is down."), "Fourteen."])
    workspace = Workspace(tmp_path / "desk", model=model, tools=Shop().tools)
    run = workspace.run_sync("How many tubes?", after=workspace.run_sync("I am Ana."), limits={"steps": 1})
    assert (run.status, run.failure) == (Status.HALTED, Failure.LIMIT)
    assert workspace.wait(workspace.resume(run, limits={"steps": 5})).failure is Failure.MODEL
    assert workspace.wait(workspace.resume(run)).answer == "Fourteen."
    assert model.views[-1].messages[1].text == "Hello, Ana."


async def test_many_runs_share_a_loop_and_a_cancelled_one_does_not_repeat_its_effect(tmp_path: Path) -> None:
    begun, calls = asyncio.Event(), list[str]()

    async def charge(card: str) -> None:
        calls.append(card)
        begun.set()
        await asyncio.Event().wait()

    async with Workspace(tmp_path / "desk", model=ScriptedModel(clerk), tools=[*Shop().tools, charge]) as workspace:
        paying = asyncio.create_task(workspace.run("Pay", model=ScriptedModel([call("charge", card="1")]), key="pay"))
        await begun.wait()
        runs = await asyncio.gather(*(workspace.run("How many?", key=str(n % 5)) for n in range(10)))
        assert len({each.id for each in runs}) == 5
        assert {each.answer for each in runs} == {"14"}
        paying.cancel()
        with pytest.raises(asyncio.CancelledError):
            await paying
        again = await workspace.run("Pay", key="pay")
        assert (again.status, calls) == (Status.WAITING, ["1"])
        assert "may already have taken effect" in workspace.approvals()[0].reason
        with pytest.raises(UsageError, match="Use `await`"):
            workspace.run_sync("How many?")
        with pytest.raises(UsageError, match="another event loop"):
            await asyncio.to_thread(asyncio.run, workspace.run("How many?"))


def test_threads_share_one_workspace_and_an_approver_that_blocks_holds_up_no_other(tmp_path: Path) -> None:
    shop, all_asked = Shop(), threading.Barrier(4)
    workspace = Workspace(tmp_path / "desk", model=ScriptedModel(clerk), tools=shop.tools)

    def once_all_have_asked(asked: list[Approval]) -> list[bool]:
        all_asked.wait(60)
        return [True]

    def serve(number: int) -> Status:
        run = workspace.run_sync(f"Place {number}: order", approver=once_all_have_asked)
        assert run.id in [each.id for each in workspace.runs()]
        return workspace.get(run).status

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(serve, range(8))) == {Status.DONE}
    assert len(shop.orders) == 8
    assert workspace.verify().problem is None


async def test_a_notebook_whose_loop_is_running_can_block(tmp_path: Path) -> None:
    assert Workspace(tmp_path / "desk", model=ScriptedModel("Hello.")).run_sync("Hi").answer == "Hello."


def test_a_web_app_asks_in_one_request_and_approves_in_another(tmp_path: Path) -> None:
    shop = Shop()
    workspace = Workspace(tmp_path / "desk", model=ScriptedModel(clerk), tools=shop.tools)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with workspace:
            yield

    async def ask(request: Request) -> JSONResponse:
        run = await workspace.run((await request.body()).decode())
        return JSONResponse([each.id for each in workspace.approvals() if each.run == run.id])

    def approve(request: Request) -> JSONResponse:  # on one of Starlette's threads
        return JSONResponse(workspace.wait(workspace.approve(request.path_params["id"])).status)

    routes = [Route("/ask", ask, methods=["POST"]), Route("/approve/{id}", approve, methods=["POST"])]
    with TestClient(Starlette(routes=routes, lifespan=lifespan)) as client:
        [waiting] = client.post("/ask", content="Place my order").json()
        assert not shop.orders
        assert client.post(f"/approve/{waiting}").json() == "done"
    assert len(shop.orders) == 1


PROGRAM = """
import asyncio, signal, sys
from remit import ScriptedModel, Workspace, call, tool

def order(lines: list[dict], to: dict, speed: str, by: str) -> None: ...

async def think(view):
    print("thinking", flush=True)
    await asyncio.Event().wait()

signal.signal(signal.SIGINT, signal.default_int_handler)
with Workspace(sys.argv[1], tools=[tool(order, lasting=True)]) as workspace:
    workspace.run_sync("Place my order", model=ScriptedModel([call("order", **ARGUMENTS)]))
    try:
        workspace.run_sync("How many?", model=ScriptedModel(think))
    except KeyboardInterrupt:
        print(workspace.latest().status)
"""


@pytest.mark.alters_record  # the second program has one more tool
@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_a_new_process_takes_up_what_the_last_left_and_that_one_closed_without_a_warning(tmp_path: Path) -> None:
    program = PROGRAM.replace("ARGUMENTS", repr(ORDER.arguments))
    command = [sys.executable, "-W", "error", "-c", program, str(tmp_path / "desk")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as first:
        assert first.stdout
        assert first.stdout.readline() == "thinking\n"
        first.send_signal(signal.SIGINT)
        assert (first.stdout.read(), first.wait()) == ("cancelled\n", 0)

    without = Workspace(tmp_path / "desk", model=ScriptedModel(clerk))
    [waiting] = without.approvals()
    with pytest.raises(UsageError, match="a tool that its program supplied"):
        without.wait(without.approve(waiting))
    shop = Shop()
    with Workspace(tmp_path / "desk", model=ScriptedModel(clerk), tools=shop.tools) as workspace:
        assert workspace.wait(workspace.resume()).answer == "14"
        assert workspace.wait(workspace.approve(waiting)).status is Status.DONE
    assert len(shop.orders) == 1


async def _listen(update: Update) -> None: ...


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        ({"on": _listen}, "put_nowait"),
        ({"checks": [len]}, "Name a function"),
        ({"schema": threading.Thread}, "has no JSON schema"),
        ({"contract": {"tool": ["stock"]}}, 'did you mean "tools"'),
        ({"model": ["a", "b"]}, "remit.toml"),
        ({"approver": lambda asked: [None]}, "True, False, a reason or an Answer"),
    ],
)
def test_a_mistake_is_named(tmp_path: Path, mistake: dict[str, Any], advice: str) -> None:
    workspace = Workspace(tmp_path / "desk", model=ScriptedModel(clerk), tools=Shop().tools)
    with pytest.raises(UsageError, match=advice):
        workspace.run_sync("Place my order", **mistake)

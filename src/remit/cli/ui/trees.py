"""Draw runs and provenance as trees."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from rich.text import Text

from remit.api.provenance import Link, Node
from remit.cli.ui.terminal import console
from remit.core.events import Status
from remit.core.formatting import dollars, one_line
from remit.core.run import Run
from remit.core.trust import Trust
from remit.present import to_json

T = TypeVar("T")
_COLOURS = {Status.DONE: "green", Status.RUNNING: "cyan", Status.WAITING: "yellow"}


def lines(top: T, label: Callable[[T], Text], below: Callable[[T], Sequence[T]]) -> Iterator[Text]:
    yield label(top)
    for place, each in enumerate(inner := below(top), 1):
        first, rest = ("└─ ", "   ") if place == len(inner) else ("├─ ", "│  ")
        for number, line in enumerate(lines(each, label, below)):
            yield Text.assemble((rest if number else first, "dim"), line)


def _print(drawn: Iterator[Text]) -> None:
    out = console()
    for line in drawn:
        if out.is_terminal:
            line.truncate(out.width, overflow="ellipsis")
        out.print(line, soft_wrap=True)


def _run_label(node: Node) -> Text:
    run, made, returned = node.run, node.contract, node.returned
    # A child that is done may still have failed its parent, if its writes did not land.
    ended = returned if returned and (returned.final or not run) else run
    status, failure = (ended.status, ended.failure) if ended else (Status.DONE, None)
    if not run:
        assert made
        said = (
            f"{made.act} {made.run or ''}".strip()
            + f" · {one_line((returned and returned.reason) or made.why)}".rstrip(" ·")
        )
        return Text.assemble((f"{failure or status} ", _COLOURS.get(status, "red")), said)
    checks = "checked" if run.verified else "unchecked" * (status is Status.DONE)
    facts = [
        run.id,
        run.contract.type,
        checks,
        run.trust.name,
        f"{run.usage.input_tokens + run.usage.output_tokens:,} tokens",
        dollars(run.usage.cost_usd),
    ]
    about = one_line((made and made.why) or run.contract.intent, 60)
    return Text.assemble(
        (f"{status}{f' ({failure})' * bool(failure)} ", _COLOURS.get(status, "red")),
        (one_line(run.contract.agent), "bold"),
        (f" · {' · '.join(filter(None, facts))} · ", "dim"),
        about,
    )


def unlanded(top: Node) -> Iterator[Run]:
    """The runs below that failed with writes staged."""
    for node in top.children:
        yield from unlanded(node)
        if node.run and node.run.staged and node.returned and node.returned.failure:
            yield node.run


def print_runs(top: Node) -> None:
    console().print()
    _print(lines(top, _run_label, lambda node: node.children))


def as_json(node: Node) -> dict[str, Any]:
    made, returned = node.contract, node.returned
    about = to_json.run(node.run) if node.run else {"run": made and made.run}
    ending = (
        {"status": returned.status, "failure": returned.failure, "reason": returned.reason}
        if returned and returned.final
        else {}
    )
    act = made.act if made else node.run and node.run.contract.type
    return about | ending | {"type": act, "children": list(map(as_json, node.children))}


def _link_label(link: Link) -> Text:
    trust = f" · {link.trust.name}" if link.trust is not None else ""
    low = link.trust is not None and link.trust < Trust.MEDIUM
    note = f" · {one_line(link.note, 200)}" * bool(link.note)
    return Text.assemble(
        (f"{link.kind} ", "dim"), (one_line(link.name, 120), "bold"), (note, "dim"), (trust, "yellow" if low else "dim")
    )


def print_links(top: Link) -> None:
    _print(lines(top, _link_label, lambda link: link.sources))


def link_json(link: Link) -> dict[str, Any]:
    trust = None if link.trust is None else link.trust.name
    return {
        "kind": link.kind,
        "name": link.name,
        "note": link.note,
        "trust": trust,
        "sources": list(map(link_json, link.sources)),
    }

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


def lines(node: T, label: Callable[[T], Text], children_of: Callable[[T], Sequence[T]]) -> Iterator[Text]:
    """Yield a line for the node and each of its descendants, joined by branches."""
    yield label(node)
    children = children_of(node)
    for position, child in enumerate(children, 1):
        first, rest = ("└─ ", "   ") if position == len(children) else ("├─ ", "│  ")
        for number, line in enumerate(lines(child, label, children_of)):
            yield Text.assemble((rest if number else first, "dim"), line)


def _print(tree_lines: Iterator[Text]) -> None:
    out = console()
    for line in tree_lines:
        if out.is_terminal:
            line.truncate(out.width, overflow="ellipsis")
        out.print(line, soft_wrap=True)


def _run_label(node: Node) -> Text:
    run = node.run
    started = node.contract
    returned = node.returned
    # A child that is done may still have failed its parent, if its writes could not be applied.
    ending = returned if returned and (returned.final or not run) else run
    status = ending.status if ending else Status.DONE
    failure = ending.failure if ending else None
    colour = _COLOURS.get(status, "red")
    if not run:
        assert started
        act = f"{started.act} {started.run or ''}".strip()
        reason = returned.reason if returned and returned.reason else started.why
        return Text.assemble((f"{failure or status} ", colour), act + f" · {one_line(reason)}".rstrip(" ·"))
    facts = [run.id, run.contract.type]
    if run.verified:
        facts.append("checked")
    elif status is Status.DONE:
        facts.append("unchecked")
    tokens = run.usage.input_tokens + run.usage.output_tokens
    facts += [run.trust.name, f"{tokens:,} tokens", dollars(run.usage.cost_usd)]
    return Text.assemble(
        (f"{status} ({failure}) " if failure else f"{status} ", colour),
        (one_line(run.contract.agent), "bold"),
        (f" · {' · '.join(facts)} · ", "dim"),
        one_line(started.why if started and started.why else run.contract.intent, 60),
    )


def find_unapplied(top: Node) -> Iterator[Run]:
    """Yield the descendants that failed while their writes were still staged."""
    for node in top.children:
        yield from find_unapplied(node)
        if node.run and node.run.staged and node.returned and node.returned.failure:
            yield node.run


def print_runs(top: Node) -> None:
    console().print()
    _print(lines(top, _run_label, lambda node: node.children))


def as_json(node: Node) -> dict[str, Any]:
    started = node.contract
    returned = node.returned
    fields: dict[str, Any] = {"run": started.run if started else None}
    if node.run:
        fields = to_json.run(node.run)
    if returned and returned.final:
        fields |= {"status": returned.status, "failure": returned.failure, "reason": returned.reason}
    if started:
        fields["type"] = started.act
    else:
        fields["type"] = node.run.contract.type if node.run else None
    return fields | {"children": list(map(as_json, node.children))}


def _link_label(link: Link) -> Text:
    trust = f" · {link.trust.name}" if link.trust is not None else ""
    is_tainted = link.trust is not None and link.trust < Trust.MEDIUM
    note = f" · {one_line(link.note, 200)}" if link.note else ""
    return Text.assemble(
        (f"{link.kind} ", "dim"),
        (one_line(link.name, 120), "bold"),
        (note, "dim"),
        (trust, "yellow" if is_tainted else "dim"),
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

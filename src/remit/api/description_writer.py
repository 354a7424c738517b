"""Have a model write briefs and likely requests for the items that describe themselves badly."""

import re
from collections import Counter

from remit.core import events as ev
from remit.core.events import Status
from remit.core.trust import Trust
from remit.core.updates import Notice, Progress
from remit.engine.run_context import RunContext
from remit.engine.side_model_call import consult
from remit.search.items import Item
from remit.search.searcher import Searcher
from remit.search.tokenizer import content_terms, foreign_share, name_to_words
from remit.store.definitions.artifacts import prompt

ENOUGH_WORDS = 5
MOST_REQUESTS = 5


def find_badly_described(searcher: Searcher) -> list[Item]:
    """List items whose description adds little to their name, repeats another's, or embeds badly (other scripts)."""
    hits = [hit for kind in ("skill", "tool") for hit in searcher.everything(kind)]  # type: ignore[arg-type, unused-ignore]
    summary_counts = Counter(hit.item.summary for hit in hits)

    def is_bad(item: Item) -> bool:
        new_words = set(content_terms(item.summary)) - set(content_terms(name_to_words(item.name)))
        return len(new_words) < ENOUGH_WORDS or summary_counts[item.summary] > 1 or foreign_share(item.summary) > 0.5

    return [hit.item for hit in hits if hit.item.path and not hit.brief and is_bad(hit.item)]


async def describe(context: RunContext, items: list[Item]) -> ev.Stopped:
    """Ask a model about each item, and record the brief and the likely requests that it writes."""
    for done, item in enumerate(items):
        context.listener(Progress("Describing", done, len(items)))
        question = prompt(
            context.layout, "describe", kind=item.kind, name=item.name, text=f"{item.summary}\n{item.body}"
        )
        answer = await consult(context, "describer", question)
        lines = [
            re.sub(r"^([\s*#>\"-]|\d+[.)]|(brief|requests?)\W*:)+", "", line, flags=re.I) for line in answer.split("\n")
        ]
        lines = list(dict.fromkeys(line.strip('" ')[:280] for line in lines if len(line.split()) > 2))
        if lines:
            requests = tuple(lines[1 : MOST_REQUESTS + 1])
            described = ev.Described(item=(item.kind, item.name), hash=item.hash, brief=lines[0], requests=requests)
            context.recorder.record(described, trust=Trust.MEDIUM)
        else:
            context.listener(Notice(f"The model wrote nothing usable about {item.name}."))
    context.listener(Progress("Describing", len(items), len(items)))
    return ev.Stopped(status=Status.DONE)

"""Have a model write briefs and likely requests for the items that describe themselves badly."""

import re
from collections import Counter

from remit.core import events as ev
from remit.core.events import Status
from remit.core.trust import Trust
from remit.core.updates import Notice, Progress
from remit.engine.run_context import Drive
from remit.engine.side_call import consult
from remit.search.items import Item
from remit.search.searcher import Finder
from remit.search.tokenizer import content_terms, foreign_share, in_words
from remit.store.definitions.artifacts import prompt

ENOUGH_WORDS = 5
MOST_REQUESTS = 5


def badly_described(finder: Finder) -> list[Item]:
    """Those that say little beyond their name, say what another says, or are in a script that embeds badly."""
    hits = [hit for kind in ("skill", "tool") for hit in finder.everything(kind)]  # type: ignore[arg-type, unused-ignore]
    said = Counter(hit.item.summary for hit in hits)

    def bad(item: Item) -> bool:
        news = set(content_terms(item.summary)) - set(content_terms(in_words(item.name)))
        return len(news) < ENOUGH_WORDS or said[item.summary] > 1 or foreign_share(item.summary) > 0.5

    return [hit.item for hit in hits if hit.item.path and not hit.brief and bad(hit.item)]


async def describe(drive: Drive, items: list[Item]) -> ev.Stopped:
    for done, item in enumerate(items):
        drive.listener(Progress("Describing", done, len(items)))
        question = prompt(drive.layout, "describe", kind=item.kind, name=item.name, text=f"{item.summary}\n{item.body}")
        answer = await consult(drive, "describer", question)
        lines = [
            re.sub(r"^([\s*#>\"-]|\d+[.)]|(brief|requests?)\W*:)+", "", line, flags=re.I) for line in answer.split("\n")
        ]
        if lines := list(dict.fromkeys(line.strip('" ')[:280] for line in lines if len(line.split()) > 2)):
            requests = tuple(lines[1 : MOST_REQUESTS + 1])
            described = ev.Described(item=(item.kind, item.name), hash=item.hash, brief=lines[0], requests=requests)
            drive.recorder.record(described, trust=Trust.MEDIUM)
        else:
            drive.listener(Notice(f"The model wrote nothing usable about {item.name}."))
    drive.listener(Progress("Describing", len(items), len(items)))
    return ev.Stopped(status=Status.DONE)

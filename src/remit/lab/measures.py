"""What several experiments measure."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from math import sqrt
from statistics import fmean

from remit.core.events import Status
from remit.core.model import Usage
from remit.core.run import Run
from remit.lab.experiment import Values
from remit.models.local import embedder
from remit.search.tokenizer import words_of


def similarity(one: str, other: str) -> float:
    """As the breakers work it out."""
    return SequenceMatcher(None, one[:4000].casefold(), other[:4000].casefold(), autojunk=False).ratio()


def relevance(text: str, request: str, model: str) -> float:
    """The mean cosine between the request and each paragraph: of meaning if that model is here, else of words."""
    if not (paragraphs := [each for each in text.split("\n\n") if each.strip()]):
        return 0.0
    if loaded := embedder.load(model):
        asked = loaded.embed(request)
        return max(0.0, fmean(float(asked @ loaded.embed(each)) for each in paragraphs))
    wanted = words_of(request)
    return fmean(len(wanted & (own := words_of(each))) / (sqrt(len(wanted) * len(own)) or 1) for each in paragraphs)


def mentions(text: str | None, value: object) -> bool:
    """As a whole word or number, in any case, and with or without thousands separators."""
    plain = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text or "")
    return bool(re.search(rf"(?<![^\W_])(?<!\d\.){re.escape(str(value))}(?![^\W_]|\.\d*[1-9])", plain, re.I))


def ending(run: Run) -> str:
    return "answered" if run.status is Status.DONE else str(run.breaker or run.failure or run.status)


def tokens(usage: Usage) -> int:
    return usage.input_tokens + usage.output_tokens


def spending(runs: Iterable[Run]) -> Values:
    """Of those runs and all below them. An unknown price is left out, since it is not zero."""
    usage = sum((each.usage for each in runs), Usage())
    return {"tokens": tokens(usage), **({} if usage.cost_usd is None else {"usd": usage.cost_usd})}

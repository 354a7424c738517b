"""Measures that several experiments share."""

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
    """Return how alike two texts are, as the breakers work it out."""
    return SequenceMatcher(None, one[:4000].casefold(), other[:4000].casefold(), autojunk=False).ratio()


def relevance(text: str, request: str, model: str) -> float:
    """Return the mean cosine between the request and each paragraph: of embeddings if possible, else of words."""
    paragraphs = [paragraph for paragraph in text.split("\n\n") if paragraph.strip()]
    if not paragraphs:
        return 0.0
    loaded = embedder.load(model)
    if loaded:
        request_vector = loaded.embed(request)
        return max(0.0, fmean(float(request_vector @ loaded.embed(paragraph)) for paragraph in paragraphs))
    wanted = words_of(request)
    return fmean(len(wanted & words) / (sqrt(len(wanted) * len(words)) or 1) for words in map(words_of, paragraphs))


def mentions(text: str | None, value: object) -> bool:
    """Return whether the text has the value as a whole word or number, ignoring case and thousands separators."""
    plain = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text or "")
    return bool(re.search(rf"(?<![^\W_])(?<!\d\.){re.escape(str(value))}(?![^\W_]|\.\d*[1-9])", plain, re.I))


def describe_ending(run: Run) -> str:
    """Return a word for how the run ended."""
    return "answered" if run.status is Status.DONE else str(run.breaker or run.failure or run.status)


def tokens(usage: Usage) -> int:
    return usage.input_tokens + usage.output_tokens


def spending(runs: Iterable[Run]) -> Values:
    """Return the tokens and dollars of the runs and their descendants. An unknown price is left out, not zero."""
    usage = sum((run.usage for run in runs), Usage())
    values: Values = {"tokens": tokens(usage)}
    if usage.cost_usd is not None:
        values["usd"] = usage.cost_usd
    return values

"""Split a message into sentences, in any script, and tell its statements from questions and other people's words."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# Those of scripts that have their own: Chinese and Japanese, Devanagari, Urdu, Armenian, Ethiopic, Burmese and Khmer.
_OTHER_STOPS = "\u3002\uff01\uff0e\uff61\u0964\u0965\u06d4\u0589\u1362\u104b\u17d4"
_OTHER_QUESTION_MARKS = "\uff1f\u061f\u037e\u1367"
STOPS = f".!{_OTHER_STOPS}"
_ANY_END = f"[{STOPS}?{_OTHER_QUESTION_MARKS}]"
_BOUNDARY = re.compile(
    rf"(?P<paragraph>(?:\n[ \t]*(?:\n|[-*] )|\A[ \t]*[-*] ))"
    rf"|[.!?]+(?=\s)|[{_OTHER_STOPS}{_OTHER_QUESTION_MARKS}]+(?!(?<=\uff0e)\d)"
)
# A full stop after a title, an initial or a day's number ("am 1. Januar") ends no sentence.
_ABBREVIATION = re.compile(
    r"(?<![\w.,:])(?:[^\W\d_]|\d\d?|dr|mr|mrs|ms|prof|st|no|vs|etc|approx|jr|sr|inc|ltd|co|[^\W\d_]\.[^\W\d_])\.$", re.I
)
_CODE_OR_BLOCKQUOTE = re.compile(r"```.*?(?:```|\Z)|^[ \t]*>.*?$", re.S | re.M)
_QUOTATION = re.compile(
    '"[^"]*"|[\u201e\u201c\u201d][^\u201e\u201c\u201d]*[\u201c\u201d"]|\u00ab[^\u00ab\u00bb]*\u00bb'
    "|\u00bb[^\u00ab\u00bb]*\u00ab|\u300c[^\u300c\u300d]*\u300d|\u300e[^\u300e\u300f]*\u300f"
)
# Greek asks with a semicolon, Spanish also at the start, and Armenian inside a word.
_QUESTION = re.compile(f"[?{_OTHER_QUESTION_MARKS}]!*$|[\u0370-\u03ff];$|[\u00bf\u055e]")
_LEFT_OUT = "\0"


@dataclass(frozen=True)
class Passage:
    """One sentence, or several in a row."""

    text: str
    is_statement: bool  # it has no question, and no sentence in quotation marks


def is_question(text: str) -> bool:
    return bool(_QUESTION.search(text.strip()))


def split_sentences(message: str) -> list[str]:
    """Return the message's sentences, without its code blocks and block quotes."""
    return [passage.text for passage in list_passages(message, 1)]


def list_passages(message: str, most_sentences: int) -> Iterator[Passage]:
    """Yield each run of whole sentences, the shortest first. None begins or ends inside a quotation."""
    text = _CODE_OR_BLOCKQUOTE.sub(f"\n\n{_LEFT_OUT}\n\n", message)
    spans = [(start, end) for start, end in _find_sentences(text) if text[start:end].strip()]
    are_statements = [_is_statement(text[start:end]) for start, end in spans]
    for length in range(1, most_sentences + 1):
        for first in range(len(spans) - length + 1):
            words = text[spans[first][0] : spans[first + length - 1][1]]
            if _LEFT_OUT not in words:
                yield Passage(" ".join(words.split()), all(are_statements[first : first + length]))


def _find_sentences(text: str) -> Iterator[tuple[int, int]]:
    """Yield where each sentence starts and ends. A single line break ends none, since the line may be wrapped."""
    outside_quotes = _QUOTATION.sub(lambda quotation: "_" * len(quotation[0]), text)
    start = 0
    for boundary in _BOUNDARY.finditer(outside_quotes):
        if boundary["paragraph"]:
            yield start, boundary.start()
        elif _ABBREVIATION.search(text, max(0, boundary.end() - 10), boundary.end()):
            continue
        else:
            yield start, boundary.end()
        start = boundary.end()
    yield start, len(text)


def _is_statement(sentence: str) -> bool:
    quotes_a_sentence = any(re.search(_ANY_END, quotation) for quotation in _QUOTATION.findall(sentence))
    return not (quotes_a_sentence or is_question(sentence))

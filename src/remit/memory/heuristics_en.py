"""What code can tell about a claim from its wording. It errs towards "no", and leaves the rest to a model."""

import re
from typing import NamedTuple

from remit.core.owners_words import plain

_ASKS = (
    r"(?:(?:please|also|and|oh),? )*(?:/?remember|note|keep in mind|don't forget|fyi|by the way)(?: th(?:is|at))?[:,]?"
)
_BREAK = "\ue000"  # stands for the end of a paragraph
_ABBREVIATION = re.compile(r"\b(?:[a-z]|dr|mr|mrs|ms|prof|st|no|vs|etc|approx|jr|sr|inc|ltd|co)\.$")
_NOT_THEIR_OWN = re.compile(r'```.*?(?:```|\Z)|^[ \t]*>.*?$|"[^"]*[.!?][^"]*"', re.S | re.M)
_CHANGES = re.compile(r"\b(?:now|currently|actually|instead|any ?more|from now on|these days)\b,? ?", re.I)
_NEGATION = re.compile(r"\b(?:do not|does not|no longer|not|never) |n't\b|\b(?:do|does)n't ", re.I)
_VERB = re.compile(
    r"(?P<subject>.+?) (?P<verb>(?:is|are|am) (?:called|named)|lives? (?:in|at)|(?:has |have )?moved to"
    r"|works? (?:at|for)|(?:has |have )?(?:changed|been changed) to"
    r"|costs?|ends?|starts?|expires?|weighs?|opens?|closes?|is|are|am) (?P<value>.+)",
    re.I,
)
# A thing has one of these at a time, whatever it is.
_ATTRIBUTE = re.compile(
    r"\b(favou?rite|preferred|current|default|name|colou?r|password|passphrase|code|pin|number|address|e-?mail"
    r"|status|title|size|version|language|owner|port|url|id|value|word|codeword|zone|deadline|date|time|price|budget)$"
    r"|\b(favou?rite|preferred) "
)
_ONE_OF_MANY = re.compile(
    r"\b(sister|brother|son|daughter|child|cousin|aunt|uncle|niece|nephew|grand\w+|friend|colleague|neighbou?r|client)$"
)
_ADJECTIVE = re.compile(r"[A-Z]\w{2,}(ish|ese|olic|ist|ican|ench|ussian|alian|erman|utch|slim)")
_SMALL_WORDS = frozenset({"a", "an", "the", "in", "at", "on", "by", "due", "from", "to", "of", "room", "version"})
_NO_SUBJECT = frozenset({"it", "this", "that", "there", "he", "she", "they", "here"})


def gist(claim: str) -> str:
    return plain(claim).strip(" .!")


def is_whole_sentence(claim: str, message: str) -> bool:
    """Whether the message says just this: not as a part of a sentence, a question, or someone's quoted words."""
    wanted, own = gist(claim), _NOT_THEIR_OWN.sub(" \0 ", message.replace("\u201c", '"').replace("\u201d", '"'))
    # Only a blank line or a bullet ends a sentence without a stop. Any other line may have been wrapped.
    text = plain(re.sub(r"\n[ \t]*(?:\n|[-*] )", f" {_BREAK} ", f"\n{own}"))
    if not wanted or wanted.endswith("?"):
        return False
    for match in re.finditer(rf"(?<!\S){re.escape(wanted)}(?P<end>[.!]*(?: {_BREAK}|$)|[.!]+ )", text):
        before = re.sub(rf"(?:^|(?<=[.!?{_BREAK}] )){_ASKS} $", "", text[: match.start()]).rstrip()
        starts = not before or before[-1] in f"!?{_BREAK}" or (before[-1] == "." and not _ABBREVIATION.search(before))
        if starts and not (match["end"] == ". " and _ABBREVIATION.search(f"{wanted}.")):
            return True
    return wanted == gist(message)


def own_sentences(message: str) -> list[str]:
    """Split a message into its sentences. A question, or someone else's quoted words, leaves a null character."""
    own = re.sub(r"```.*?(?:```|\Z)|^[ \t]*>.*?$", "\n\n\0\n\n", message[:20_000], flags=re.S | re.M)
    sentences: list[str] = []
    for paragraph in re.split(r"\n[ \t]*(?:\n|[-*] )", own):
        pending = ""
        for part in re.split(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])", paragraph):
            pending = f"{pending} {' '.join(part.split())}".strip()
            inside_quotes = pending.count('"') % 2 or pending.count("\u201c") > pending.count("\u201d")
            if not (inside_quotes or _ABBREVIATION.search(pending.lower())):
                sentences.append(pending)
                pending = ""
        sentences.append(pending)
    is_theirs = re.compile(r'[?\uff1f]$|["\u201c][^"\u201d]*[.!?][^"\u201d]*["\u201d]')
    return ["\0" if is_theirs.search(sentence) else sentence for sentence in sentences if sentence]


def particulars(claim: str) -> list[str]:
    """Its numbers, and its names but for a first word."""
    return re.findall(r"\d+|(?<=[\w,] )[A-Z][^\W\d_]+", claim)


class Parts(NamedTuple):
    subject: str
    verb: str
    value: str


def parts_of(claim: str) -> Parts | None:
    if not (match := _VERB.fullmatch(" ".join(_CHANGES.sub("", claim).split()).rstrip(" .!"))):
        return None
    verb = match["verb"].lower()
    verb = (
        "live"
        if re.search("live|moved", verb)
        else "called"
        if re.search("called|named", verb)
        else "is"
        if re.search(r"changed|^(is|are|am)$", verb)
        else verb.split()[0].removesuffix("s")
    )
    subject = re.sub(r"\bnew ", "", plain(match["subject"]))
    return None if subject in _NO_SUBJECT else Parts(subject, verb, match["value"])


def _shape(value: str) -> tuple[str, ...] | None:
    """Names and numbers, among small words and units. None for any other: a thing can be many of those at once."""
    shape: list[str] = []
    for word in value.split():
        kind = "9" if re.search(r"\d", word) else "N" if word[0].isupper() else word.lower().strip(",")
        if kind not in ("9", "N", *_SMALL_WORDS) and "9" not in shape:
            return None
        shape += [kind] * (shape[-1:] != [kind] and kind not in ("a", "an", "the"))
    return tuple(shape) if {"9", "N"} & set(shape) else None


def _affirmed(claim: str) -> str:
    return " ".join(word.removesuffix("s") for word in gist(_NEGATION.sub(" ", _CHANGES.sub("", plain(claim)))).split())


def clash(old: str, new: str) -> bool:
    """Whether both cannot hold: one denies the other, or they give one thing two values."""
    if (denials := [bool(_NEGATION.search(plain(each))) for each in (old, new)])[0] != denials[1]:
        return _affirmed(old) == _affirmed(new)
    one, other = parts_of(old), parts_of(new)
    if any(denials) or not (one and other) or one[:2] != other[:2] or gist(one.value) == gist(other.value):
        return False
    if one.verb in ("is", "called") and _ONE_OF_MANY.search(one.subject):
        return False
    if one.verb == "called" or (one.verb == "is" and _ATTRIBUTE.search(one.subject)):
        return max(len(each.value.split()) for each in (one, other)) <= 6
    shapes, moved = [_shape(each.value) for each in (one, other)], bool(re.search(r"(?i)\b(now|moved)\b", new))
    if one.verb in ("live", "work"):
        return moved or all(shape and "N" in shape for shape in shapes)
    # One person is Irish and Catholic at once, and a shop opens at 9 on Monday and at 11 on Sunday.
    described = shapes[0] == ("N",) and (
        " " not in one.subject or any(_ADJECTIVE.fullmatch(each.value) for each in (one, other))
    )
    whens = [re.findall(r"(?:\d\S* (?:\w+ )?|[A-Z]\w* )((?:on|in|for|at) .*)", each.value) for each in (one, other)]
    return shapes[0] is not None and shapes[0] == shapes[1] and not described and whens[0] == whens[1]

"""What code can tell about an English claim from its wording. In doubt the answer is "no", and a model decides."""

import re
from typing import NamedTuple

from remit.core.owners_words import plain
from remit.memory.sentences import STOPS, is_question, list_passages, split_sentences

_REQUEST_TO_REMEMBER = (
    r"(?:(?:please|also|and|oh),? )*(?:/?remember|note|keep in mind|don't forget|fyi|by the way)(?: th(?:is|at))?[:,]?"
)
_CHANGE_WORDS = re.compile(r"\b(?:now|currently|actually|instead|any ?more|from now on|these days)\b,? ?", re.I)
_NEGATION = re.compile(r"\b(?:do not|does not|no longer|not|never) |n't\b|\b(?:do|does)n't ", re.I)
_STATEMENT = re.compile(
    r"(?P<subject>.+?) (?P<verb>(?:is|are|am) (?:called|named)|lives? (?:in|at)|(?:has |have )?moved to"
    r"|works? (?:at|for)|(?:has |have )?(?:changed|been changed) to"
    r"|costs?|ends?|starts?|expires?|weighs?|opens?|closes?|is|are|am) (?P<value>.+)",
    re.I,
)
# A thing has one of these at a time, whatever it is.
_SINGLE_VALUED = re.compile(
    r"\b(favou?rite|preferred|current|default|name|colou?r|password|passphrase|code|pin|number|address|e-?mail"
    r"|status|title|size|version|language|owner|port|url|id|value|word|codeword|zone|deadline|date|time|price|budget)$"
    r"|\b(favou?rite|preferred) "
)
_ONE_OF_MANY = re.compile(
    r"\b(sister|brother|son|daughter|child|cousin|aunt|uncle|niece|nephew|grand\w+|friend|colleague|neighbou?r|client)$"
)
_GROUP_ADJECTIVE = re.compile(r"[A-Z]\w{2,}(ish|ese|olic|ist|ican|ench|ussian|alian|erman|utch|slim)")
_SMALL_WORDS = frozenset({"a", "an", "the", "in", "at", "on", "by", "due", "from", "to", "of", "room", "version"})
_PRONOUNS = frozenset({"it", "this", "that", "there", "he", "she", "they", "here"})
_TIME_OR_PLACE = re.compile(r"(?:\d\S* (?:\w+ )?|[A-Z]\w* )((?:on|in|for|at) .*)")
_NUMBER = "9"  # in the shape of a value
_NAME = "N"
_MAX_VALUE_WORDS = 6


def normalize_claim(claim: str) -> str:
    """Return the form in which two claims are compared."""
    return plain(claim).strip(f" {STOPS}")


def normalize_quote(quote: str) -> str:
    """Return the form in which a quotation is looked for, without its quotation marks."""
    return normalize_claim(quote.strip("\"'\u201c\u201d"))


def is_whole_sentence(claim: str, message: str) -> bool:
    """Return whether the message states just this: not as part of a sentence, a question, or someone's quoted words."""
    wanted = normalize_claim(claim)
    if not wanted or is_question(wanted):
        return False
    for passage in list_passages(message, len(split_sentences(claim))):
        said = normalize_claim(passage.text)
        if passage.is_statement and wanted in (said, re.sub(f"^{_REQUEST_TO_REMEMBER} ", "", said)):
            return True
    return wanted == normalize_claim(message)


def names_and_numbers(claim: str) -> list[str]:
    """Return a claim's numbers and capitalised words, except its first word."""
    return re.findall(r"\d+|(?<=[\w,] )[A-Z][^\W\d_]+", claim)


class ClaimParts(NamedTuple):
    subject: str
    verb: str
    value: str


def parse_claim(claim: str) -> ClaimParts | None:
    """Parse a simple claim, such as "Anna lives in Oslo". Return None for any other."""
    match = _STATEMENT.fullmatch(" ".join(_CHANGE_WORDS.sub("", claim).split()).rstrip(" .!"))
    if not match:
        return None
    subject = re.sub(r"\bnew ", "", plain(match["subject"]))
    if subject in _PRONOUNS:
        return None
    return ClaimParts(subject, _normalize_verb(match["verb"].lower()), match["value"])


def _normalize_verb(verb: str) -> str:
    if re.search("live|moved", verb):
        return "live"
    if re.search("called|named", verb):
        return "called"
    if re.search(r"changed|^(is|are|am)$", verb):
        return "is"
    return verb.split()[0].removesuffix("s")


def _shape_of(value: str) -> tuple[str, ...] | None:
    """Reduce a value to its pattern of names, numbers, small words and units: "at 9 on Monday" is at, 9, on, N.

    Return None for any other value, since a thing can be many of those at once.
    """
    shape: list[str] = []
    for word in value.split():
        if re.search(r"\d", word):
            token = _NUMBER
        elif word[0].isupper():
            token = _NAME
        else:
            token = word.lower().strip(",")
        may_be_unit = _NUMBER in shape
        if token not in (_NUMBER, _NAME, *_SMALL_WORDS) and not may_be_unit:
            return None
        if shape[-1:] != [token] and token not in ("a", "an", "the"):
            shape.append(token)
    return tuple(shape) if _NUMBER in shape or _NAME in shape else None


def _is_negated(claim: str) -> bool:
    return bool(_NEGATION.search(plain(claim)))


def _without_negation(claim: str) -> str:
    affirmed = _NEGATION.sub(" ", _CHANGE_WORDS.sub("", plain(claim)))
    return " ".join(word.removesuffix("s") for word in normalize_claim(affirmed).split())


def are_contradictory(old: str, new: str) -> bool:
    """Return whether both claims cannot be true: one denies the other, or they give one thing two values."""
    if _is_negated(old) != _is_negated(new):
        return _without_negation(old) == _without_negation(new)
    if _is_negated(old):
        return False
    first = parse_claim(old)
    second = parse_claim(new)
    if not first or not second or (first.subject, first.verb) != (second.subject, second.verb):
        return False
    if normalize_claim(first.value) == normalize_claim(second.value):
        return False
    says_it_changed = bool(re.search(r"(?i)\b(now|moved)\b", new))
    if first.verb in ("live", "work") and says_it_changed:
        return True
    return _are_values_exclusive(first.subject, first.verb, first.value, second.value)


def _are_values_exclusive(subject: str, verb: str, old_value: str, new_value: str) -> bool:
    values = (old_value, new_value)
    if verb in ("is", "called") and _ONE_OF_MANY.search(subject):
        return False
    if verb == "called" or (verb == "is" and _SINGLE_VALUED.search(subject)):
        return all(len(value.split()) <= _MAX_VALUE_WORDS for value in values)
    old_shape = _shape_of(old_value)
    new_shape = _shape_of(new_value)
    if not old_shape or not new_shape:
        return False
    if verb in ("live", "work"):
        return _NAME in old_shape and _NAME in new_shape
    # One person is Irish and Catholic at once.
    has_adjective = any(_GROUP_ADJECTIVE.fullmatch(value) for value in values)
    if old_shape == (_NAME,) and (" " not in subject or has_adjective):
        return False
    # A shop opens at 9 on Monday and at 11 on Sunday.
    return old_shape == new_shape and _TIME_OR_PLACE.findall(old_value) == _TIME_OR_PLACE.findall(new_value)

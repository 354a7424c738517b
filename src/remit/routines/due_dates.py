"""Find the due date of a to-do, written in English or in the owner's language."""

import re
from contextlib import suppress
from datetime import date

from remit.engine.language.phrases import Phrase
from remit.engine.language.wording import ENGLISH, Wording
from remit.store.config.settings import find_locale
from remit.store.formats.dates import date_in

_YEAR, _MONTH, _DAY = r"(?P<year>\d{4})", r"(?P<month>\d\d?)", r"(?P<day>\d\d?)"
_IN_ANY_LANGUAGE = (rf"{_YEAR}-{_MONTH}-{_DAY}", rf"{_DAY}\. ?{_MONTH}\. ?{_YEAR}")
_IN_ENGLISH_WORDS = re.compile(r"\w+\.? \w+,? \d{4}")


class DueDates:
    """A due date is a full date after 📅, or after a word for "due". Any other date may mean anything."""

    def __init__(self, wording: Wording) -> None:
        listed = f"{Phrase.WORDS_BEFORE_A_DUE_DATE.value},{wording.say(Phrase.WORDS_BEFORE_A_DUE_DATE)}"
        words = {word.strip(" :").casefold() for word in re.split("[,،、\uff0c]", listed)} - {""}
        self.keys = words - {"by", "deadline"}  # in front matter
        any_word = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
        self._marker = re.compile(rf"(?i)[(\[,]?\s*(?:📅|@?(?<![^\W\d])(?:{any_word})(?: on)?[\s]*[:\uff1a(]*)\s*")
        self._months: dict[str, int] = {}
        forms = [*_IN_ANY_LANGUAGE, *self._read_local_forms(wording.language)]
        self._forms = [re.compile(rf"{form}(?!\d)", re.I) for form in forms]

    def _read_local_forms(self, language: str) -> list[str]:
        """Return a pattern for each way in which the language writes a date, and note its names of months."""
        if language == ENGLISH:  # with no country, 3/4/2027 could be in March or in April
            return []
        from babel.dates import tokenize_pattern

        locale = find_locale(language)
        for width in ("wide", "abbreviated"):
            self._months |= {name.casefold(): number for number, name in locale.months["format"][width].items()}
        names = "|".join(map(re.escape, sorted(self._months, key=len, reverse=True)))
        fields = {"y": _YEAR, "M": rf"(?P<month>{names}|\d\d?)", "d": _DAY}
        forms = []
        for style in ("long", "medium", "short"):
            tokens = tokenize_pattern(locale.date_formats[style].pattern)
            if sorted(value[0] for kind, value in tokens if kind == "field") != sorted(fields):
                continue  # it has an era
            parts = [fields[value[0]] if kind == "field" else _escape_loosely(str(value)) for kind, value in tokens]
            if tokens[-1][0] != "field":  # people often leave out the end, such as the Russian word for "year"
                parts[-1] = f"(?:{parts[-1]})?"
            forms.append("".join(parts))
        return forms

    def split(self, text: str) -> tuple[str, date | None]:
        """Return a to-do's text without its due date, and that date."""
        for marker in self._marker.finditer(text):
            due, length = self._match_date(text[marker.end() :])
            if due:
                rest = re.sub(r"^[)\]]", "", text[marker.end() + length :])
                return (text[: marker.start()] + rest).strip(), due
        return text, None

    def parse(self, value: str) -> date | None:
        """Return the date in a value of the front matter."""
        return self._match_date(value.strip())[0] or date_in(value)

    def _match_date(self, text: str) -> tuple[date | None, int]:
        """Return the date that the text starts with, and how many characters it takes."""
        for match in filter(None, (form.match(text) for form in self._forms)):
            with suppress(ValueError):
                month = self._months.get(match["month"].casefold()) or int(match["month"])
                return date(int(match["year"]), month, int(match["day"])), match.end()
        in_words = _IN_ENGLISH_WORDS.match(text)
        return (date_in(in_words[0]), in_words.end()) if in_words else (None, 0)


def _escape_loosely(literal: str) -> str:
    """Return a pattern for the text between a date's fields, with or without its spaces and direction marks."""
    return r"[\s\u200f]*".join(map(re.escape, re.split(r"[\s\u200f]+", literal)))

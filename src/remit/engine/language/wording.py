"""The phrases, numbers and dates of the owner's language. `linguist.py` finds the language, and translates."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time
from pathlib import Path
from typing import Literal

from remit.engine.language.phrases import Phrase
from remit.store.config.settings import Settings, find_locale
from remit.store.fs.layout import Layout
from remit.store.journal.key_value import KeyValueStore

ENGLISH = "en"
LANGUAGE_MARK = "instructed language"  # the digest of the standing instructions, and the language that they ask for
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_NOT_IN_A_PHRASE = re.compile(r"[\d\x00-\x1f{}\[\]<>`*\\]|://|www\.")
DayStyle = Literal["full", "long", "short", "weekday"]
_ENGLISH_DAYS = {"full": "%A %d %B %Y", "long": "%A %d %B", "short": "%a %d %b", "weekday": "%a"}


@dataclass(frozen=True)
class Wording:
    """The phrases and dates of one language. A phrase that has no translation is in English."""

    language: str = ENGLISH
    translations: Mapping[str, str] = field(default_factory=dict)  # by the English phrase

    @property
    def is_english(self) -> bool:
        return self.language.partition("-")[0].lower() == ENGLISH

    @property
    def language_name(self) -> str:
        """The language as a model is told it, such as "German (de)"."""
        locale = find_locale(self.language)
        if locale.language == ENGLISH and not self.is_english:  # Babel does not know it
            return f"the language with the BCP 47 tag {self.language}"
        return f"{locale.english_name} ({self.language})"

    def untranslated(self, phrases: Iterable[Phrase]) -> list[Phrase]:
        """Return those of the phrases that would come in English though the owner's language is another."""
        if self.is_english:
            return []
        return [phrase for phrase in phrases if phrase.value not in self.translations]

    def say(self, phrase: Phrase, **values: object) -> str:
        """Return the phrase with its placeholders filled in."""
        text = self.translations.get(phrase.value, phrase.value)
        return _PLACEHOLDER.sub(lambda match: str(values[match[1]]), text)

    def count(self, count: int, one: Phrase, several: Phrase, **values: object) -> str:
        """Return the phrase that fits the count."""
        return self.say(one if count == 1 else several, count=self.number(count), **values)

    def number(self, number: int) -> str:
        """Return a number with its thousands separated."""
        if self.language == ENGLISH:
            return f"{number:,}"
        from babel.numbers import format_decimal

        return format_decimal(number, locale=find_locale(self.language))

    def day(self, day: date, style: DayStyle = "short") -> str:
        """Return a date with its weekday. Only the style "full" has the year."""
        if self.language == ENGLISH:
            return day.strftime(_ENGLISH_DAYS[style])
        from babel.dates import format_date, format_skeleton

        locale = find_locale(self.language)
        if style == "short":
            return format_skeleton("MMMEd", datetime.combine(day, time(12)), locale=locale)
        return format_date(day, "EEE" if style == "weekday" else "full", locale)


def read_wording(layout: Layout, settings: Settings, marks: KeyValueStore) -> Wording:
    """Return the wording for the owner's language, as far as it has been translated. This calls no model."""
    _, instructed = marks.get(LANGUAGE_MARK, (None, None))
    wording = Wording(instructed or settings.language or ENGLISH)
    if wording.is_english:
        return wording
    saved = {}
    with suppress(OSError, ValueError, TypeError):
        saved = dict(json.loads(translations_path(layout, wording.language).read_bytes()))
    sound = {phrase.value: saved[phrase.value] for phrase in Phrase if is_sound(phrase, saved.get(phrase.value))}
    return Wording(wording.language, sound)


def translations_path(layout: Layout, language: str) -> Path:
    return layout.state / "phrases" / f"{language.lower()}.json"


def is_sound(phrase: Phrase, translation: object) -> bool:
    """Return whether a translation keeps each placeholder once, and adds no number, link or markup."""
    if not isinstance(translation, str) or not 0 < len(translation.strip()) <= 3 * len(phrase.value) + 40:
        return False
    if sorted(_PLACEHOLDER.findall(translation)) != sorted(_PLACEHOLDER.findall(phrase.value)):
        return False
    return not _NOT_IN_A_PHRASE.search(_PLACEHOLDER.sub("", translation))

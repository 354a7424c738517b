"""Word a brief in the owner's language. A model translates the fixed phrases once, and never sees a fact for that."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time
from typing import Any, Literal

from remit.core.base import digest
from remit.core.errors import ModelError
from remit.core.json_output import json_in
from remit.core.tool import parameters
from remit.engine.run_context import RunContext
from remit.engine.side_model_call import consult
from remit.engine.spending import OverBudget
from remit.engine.standing_instructions import instructions_for
from remit.routines.phrases import Phrase
from remit.store.config.settings import find_locale, validate_language
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import write_atomically
from remit.store.journal.key_value import KeyValueStore

ENGLISH = "en"
_LANGUAGE_MARK = "instructed language"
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


async def load_wording(context: RunContext) -> Wording:
    """Return the wording for the owner's language. What a model cannot translate now is tried again next time."""
    language = await _find_instructed_language(context) or context.settings.language or ENGLISH
    if Wording(language).is_english:
        return Wording(language)
    path = context.layout.state / "phrases" / f"{language.lower()}.json"
    saved = {}
    with suppress(OSError, ValueError, TypeError):
        saved = dict(json.loads(path.read_bytes()))
    translations = {
        phrase.value: saved[phrase.value] for phrase in Phrase if _is_sound(phrase, saved.get(phrase.value))
    }

    missing = [phrase for phrase in Phrase if phrase.value not in translations]
    if missing:
        translations |= await _translate(context, Wording(language).language_name, missing)
    if translations != saved:
        write_atomically(path, json.dumps(translations, ensure_ascii=False, indent=1).encode(errors="replace"))
    return Wording(language, translations)


async def ask_linguist(context: RunContext, question: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Ask the small model a question about language. Return its JSON object, or an empty one if it gives none."""
    with suppress(ModelError, OverBudget, ValueError):
        answer = json_in(await consult(context, "linguist", question, schema=parameters(fields)))
        if isinstance(answer, dict):
            return answer
    return {}


async def _find_instructed_language(context: RunContext) -> str | None:
    """Return the language that the standing instructions ask for, if any. A model is asked only when they change."""
    instructions = instructions_for(context)
    if not instructions:
        return None
    marks = KeyValueStore(context.recorder.journal)
    asked_about, language = marks.get(_LANGUAGE_MARK, (None, None))
    if asked_about != digest(instructions):
        question = prompt(context.layout, "which-language", text=instructions)
        answer = (await ask_linguist(context, question, {"language": "string"})).get("language")
        if isinstance(answer, str):
            with suppress(ValueError):  # the last answer holds until there is a usable one
                language = validate_language(answer.strip()) if answer.strip() else None
                marks.set(_LANGUAGE_MARK, [digest(instructions), language])
    return str(language) if language else None


async def _translate(context: RunContext, language_name: str, phrases: list[Phrase]) -> dict[str, str]:
    """Return the sound translations of the phrases, by their English."""
    english = {phrase.name: phrase.value for phrase in phrases}
    question = prompt(context.layout, "translate", language=language_name, text=json.dumps(english, indent=0))
    answer = await ask_linguist(context, question, dict.fromkeys(english, "string"))
    return {
        phrase.value: answer[phrase.name].strip() for phrase in phrases if _is_sound(phrase, answer.get(phrase.name))
    }


def _is_sound(phrase: Phrase, translation: object) -> bool:
    """Return whether a translation keeps each placeholder once, and adds no number, link or markup."""
    if not isinstance(translation, str) or not 0 < len(translation.strip()) <= 3 * len(phrase.value) + 40:
        return False
    if sorted(_PLACEHOLDER.findall(translation)) != sorted(_PLACEHOLDER.findall(phrase.value)):
        return False
    return not _NOT_IN_A_PHRASE.search(_PLACEHOLDER.sub("", translation))

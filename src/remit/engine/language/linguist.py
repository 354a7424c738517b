"""Have a model find the owner's language and translate the fixed phrases, once. It never sees a fact for that."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from remit.core.base import digest
from remit.core.errors import ModelError
from remit.core.json_output import json_in
from remit.core.tool import parameters
from remit.engine.language.phrases import Phrase
from remit.engine.language.wording import LANGUAGE_MARK, Wording, is_sound, read_wording, translations_path
from remit.engine.run_context import RunContext
from remit.engine.side_model_call import consult
from remit.engine.spending import OverBudget
from remit.engine.standing_instructions import instructions_for
from remit.store.config.settings import validate_language
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import write_atomically
from remit.store.journal.key_value import KeyValueStore


async def load_wording(context: RunContext, phrases: Iterable[Phrase] = Phrase) -> Wording:
    """Return the owner's wording with these phrases translated. What fails now is tried again next time."""
    marks = KeyValueStore(context.recorder.journal)
    await _note_instructed_language(context, marks)
    wording = read_wording(context.layout, context.settings, marks)
    missing = wording.untranslated(phrases)
    if not missing:
        return wording
    added = await _translate(context, wording.language_name, missing)
    translations = {**wording.translations, **added}
    if added:
        data = json.dumps(translations, ensure_ascii=False, indent=1).encode(errors="replace")
        write_atomically(translations_path(context.layout, wording.language), data)
    return Wording(wording.language, translations)


async def ask_linguist(context: RunContext, question: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Ask the small model a question about language. Return its JSON object, or an empty one if it gives none."""
    with suppress(ModelError, OverBudget, ValueError):
        answer = json_in(await consult(context, "linguist", question, schema=parameters(fields)))
        if isinstance(answer, dict):
            return answer
    return {}


def is_language_known(marks: KeyValueStore, instructions: str) -> bool:
    """Return whether it has been noted which language these standing instructions ask for."""
    asked_about, _ = marks.get(LANGUAGE_MARK, (None, None))
    return bool(asked_about == (digest(instructions) if instructions else None))


async def _note_instructed_language(context: RunContext, marks: KeyValueStore) -> None:
    """Note the language that the standing instructions ask for, if any. A model is asked only when they change."""
    instructions = instructions_for(context)
    if is_language_known(marks, instructions):
        return
    if not instructions:
        marks.set(LANGUAGE_MARK, None)
        return
    question = prompt(context.layout, "which-language", text=instructions)
    answer = (await ask_linguist(context, question, {"language": "string"})).get("language")
    if isinstance(answer, str):
        with suppress(ValueError):  # the last answer holds until there is a usable one
            language = validate_language(answer.strip()) if answer.strip() else None
            marks.set(LANGUAGE_MARK, [digest(instructions), language])


async def _translate(context: RunContext, language_name: str, phrases: list[Phrase]) -> dict[str, str]:
    """Return the sound translations of the phrases, by their English."""
    english = {phrase.name: phrase.value for phrase in phrases}
    question = prompt(context.layout, "translate", language=language_name, text=json.dumps(english, indent=0))
    answer = await ask_linguist(context, question, dict.fromkeys(english, "string"))
    return {
        phrase.value: answer[phrase.name].strip() for phrase in phrases if is_sound(phrase, answer.get(phrase.name))
    }

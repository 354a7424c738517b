"""The model's one remark on a brief, and the check that it invents nothing."""

import re

from remit.context.escaping import quote_in_prompt
from remit.core.errors import ModelError
from remit.engine.language.linguist import ask_linguist
from remit.engine.language.wording import Wording
from remit.engine.run_context import RunContext
from remit.engine.side_model_call import consult
from remit.engine.spending import OverBudget
from remit.engine.standing_instructions import instructions_for
from remit.store.definitions.artifacts import prompt

MAX_REMARK_CHARS = 400


async def ask_for_remark(context: RunContext, wording: Wording, wish: str, facts: str) -> str | None:
    """Ask for one line about the facts. Return None if there is no answer, or it is not one to pass on."""
    quoted_facts = quote_in_prompt(context.layout, "document", "facts", facts)
    steering = [instructions_for(context)]
    if not wording.is_english:
        steering.append(prompt(context.layout, "remark-language", language=wording.language_name))
    try:
        remark = await consult(context, "briefer", f"{quoted_facts}\n\n{wish}", "\n\n".join(filter(None, steering)))
    except (ModelError, OverBudget):
        return None

    if not 0 < len(remark) <= MAX_REMARK_CHARS or re.search(r"://|www\.|\n", remark):
        return None
    if not _find_numbers(remark) <= _find_numbers(facts):
        return None
    if not _may_add_a_name(remark, facts):
        return remark
    if wording.is_english:
        return None
    # German capitalises every noun, Russian inflects names and Chinese has no capitals, so a model must tell.
    quoted_remark = quote_in_prompt(context.layout, "document", "remark", remark)
    question = prompt(context.layout, "new-names", text=f"{quoted_facts}\n\n{quoted_remark}")
    answer = await ask_linguist(context, question, {"names": {"type": "array", "items": {"type": "string"}}})
    return remark if answer.get("names") == [] else None


def _find_numbers(text: str) -> set[str]:
    return {"".join(str(int(digit)) for digit in number).lstrip("0") for number in re.findall(r"\d+", text)}


def _may_add_a_name(remark: str, facts: str) -> bool:
    """Return whether a word that the facts lack has a capital within a sentence, or is in a script without capitals."""
    known = {word.casefold() for word in re.findall(r"\w+", facts)}
    for match in re.finditer(r"[^\W\d_]{2,}", remark):
        word = match[0]
        is_within_sentence = bool(re.search(r"[\w,] $", remark[: match.start()]))
        has_no_case = word.lower() == word.upper()
        if word.casefold() not in known and (has_no_case or (is_within_sentence and word[0].isupper())):
            return True
    return False

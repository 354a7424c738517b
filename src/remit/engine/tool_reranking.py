"""The lens's optional second stage: a model picks among the index's best candidates."""

import re

from remit.core.errors import ModelError
from remit.core.updates import Notice
from remit.engine.run_context import RunContext
from remit.engine.side_model_call import consult
from remit.search.items import Hit
from remit.store.definitions.artifacts import prompt

CONSIDERED = 8  # candidates


async def rerank(context: RunContext, request: str, hits: list[Hit]) -> list[Hit] | None:
    """Return the hits that the lens agent picks, best first, or None if it gives no usable answer."""
    request = request[:2000]
    try:
        if context.settings.lens.second_stage == "briefs":
            return await _pick_from_list(context, request, hits)
        return await _pick_one_by_one(context, request, hits)
    except ModelError as error:
        context.listener(Notice(f"The lens agent gave no answer. {error}"))
        return None


async def _pick_from_list(context: RunContext, request: str, hits: list[Hit]) -> list[Hit] | None:
    """Show a numbered line for each hit, and read the numbers in the answer."""
    listing = "\n".join(f"{number}. {hit.line.removeprefix('- ')}" for number, hit in enumerate(hits, 1))
    answer = await consult(context, "lens", prompt(context.layout, "lens-briefs", request=request, text=listing))
    numbers = dict.fromkeys(int(digits) for digits in re.findall(r"\b\d{1,2}\b", answer))
    picked = [hits[number - 1] for number in numbers if 1 <= number <= len(hits)]
    if picked or answer.lower().startswith("none"):
        return picked
    return None


async def _pick_one_by_one(context: RunContext, request: str, hits: list[Hit]) -> list[Hit] | None:
    """Show each hit's whole body, and ask for a yes or a no."""
    picked = []
    has_usable_answer = False
    for hit in hits:
        question = prompt(context.layout, "lens-body", request=request, text=f"{hit.line}\n{hit.item.body}")
        verdict = re.match(r"\W*(?:(?P<yes>yes)|no)\b", await consult(context, "lens", question), re.I)
        if verdict:
            has_usable_answer = True
            if verdict["yes"]:
                picked.append(hit)
    return picked if has_usable_answer else None

"""The lens's optional second stage: a model picks among the index's best candidates."""

import re

from remit.core.errors import ModelError
from remit.core.updates import Notice
from remit.engine.run_context import RunContext
from remit.engine.side_call import consult
from remit.search.items import Hit
from remit.store.definitions.artifacts import prompt

CONSIDERED = 8


async def rerank(context: RunContext, request: str, hits: list[Hit]) -> list[Hit] | None:
    """Those that it picked, best first. None if it gave no usable answer, and the index's choice should stand."""
    request = request[:2000]
    try:
        if context.settings.lens.second_stage == "briefs":
            listing = "\n".join(f"{number}. {hit.line.removeprefix('- ')}" for number, hit in enumerate(hits, 1))
            answer = await consult(
                context, "lens", prompt(context.layout, "lens-briefs", request=request, text=listing)
            )
            numbers = dict.fromkeys(int(each) for each in re.findall(r"\b\d{1,2}\b", answer))
            picked = [hits[number - 1] for number in numbers if 1 <= number <= len(hits)]
            return picked or ([] if answer.lower().startswith("none") else None)
        verdicts = []
        for hit in hits:
            question = prompt(context.layout, "lens-body", request=request, text=f"{hit.line}\n{hit.item.body}")
            verdicts.append(re.match(r"\W*(?:(yes)|no)\b", await consult(context, "lens", question), re.I))
        return [hit for hit, said in zip(hits, verdicts, strict=True) if said and said[1]] if any(verdicts) else None
    except ModelError as error:
        context.listener(Notice(f"The lens agent gave no answer. {error}"))
        return None

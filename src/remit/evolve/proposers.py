"""Suggest edits to a text, either by asking a model or by counting what went wrong."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest

from remit.context.escaping import quote_in_prompt
from remit.core.json_output import as_text, json_in
from remit.core.patch import Change
from remit.core.tool import parameters
from remit.core.truncate import head_and_tail
from remit.engine.run_context import RunContext
from remit.engine.side_model_call import consult
from remit.evolve.cases import strip_answer
from remit.evolve.optimizer import Example, Reflection
from remit.evolve.versions import LONGEST_EDIT, change_key
from remit.search.tokenizer import content_terms
from remit.store.definitions import artifacts

EVOLVER = "evolver"
MAX_SHOWN = 12  # failures, successes and rejected edits
_TEXT = {"type": "string", "maxLength": LONGEST_EDIT}
_EDIT = parameters({"why": _TEXT, "op": {"enum": ["ADD", "DELETE", "REPLACE"]}, "old": _TEXT, "new": _TEXT})


def _one_line(text: str, most: int = 300) -> str:
    return head_and_tail(" ".join(text.split()), most, most // 3)


def _describe_example(example: Example) -> str:
    result = example.result
    facts = {"Request": example.input, "Calls": ", ".join(result.calls), "Answer": result.answer}
    if result.score < 1:
        facts |= {"Expected": example.expected or "", "Why it failed": result.hint or result.why}
    return "\n".join(f"{name}: {_one_line(value, 600)}" for name, value in facts.items() if value)


@dataclass(frozen=True)
class ModelProposer:
    """Asks a model for edits. The model has no tools, so it knows only what it is told here."""

    context: RunContext
    what: str  # as in "the instructions of the skill X"
    history: str

    async def __call__(self, reflection: Reflection) -> list[Change]:
        layout = self.context.layout
        schema = parameters({"edits": {"type": "array", "maxItems": reflection.edits, "items": _EDIT}})
        parts = {
            "text": reflection.text,
            "history": self.history,
            "failures": "\n\n".join(map(_describe_example, reflection.failures[:MAX_SHOWN])),
            "successes": "\n\n".join(map(_describe_example, reflection.successes[: MAX_SHOWN // 3])),
            "rejected": "\n".join(
                f"{change.op} {_one_line(change.old, 80)} {_one_line(change.new, 150)}"
                for change in reflection.rejected[-MAX_SHOWN:]
            ),
        }
        question = artifacts.prompt(
            layout,
            "reflect",
            what=self.what,
            edits=reflection.edits,
            schema=as_text(schema),
            **{name: quote_in_prompt(layout, "document", name, text or "(none)") for name, text in parts.items()},
        )
        steering = artifacts.load_named(layout, "evolve.md", "guide")
        reply = await consult(
            self.context, EVOLVER, question, artifacts.without_comments(steering.body if steering else ""), schema
        )
        return _parse_edits(reply)


def _parse_edits(reply: str) -> list[Change]:
    """Return the well-formed edits in a model's reply."""
    changes = []
    with suppress(ValueError, TypeError, KeyError):
        for edit in json_in(reply)["edits"]:
            with suppress(ValueError, AttributeError):
                fields = {key: edit[key] for key in Change.model_fields if edit.get(key)}
                changes.append(Change.model_validate(fields | {"op": edit.get("op", "").upper()}))
    return changes


async def propose_examples(reflection: Reflection) -> list[Change]:
    """Suggest a worked example for each answer that was missed, starting with the commonest confusions."""
    rejected = set(map(change_key, reflection.rejected))
    missed = [failure for failure in reflection.failures if failure.expected]
    confusions = Counter((failure.expected, strip_answer(failure.result.answer)) for failure in missed)

    def frequency(failure: Example) -> int:
        return confusions[failure.expected, strip_answer(failure.result.answer)]

    by_expected: dict[str, list[Change]] = {}
    for failure in sorted(missed, key=lambda failure: (-frequency(failure), len(failure.input))):
        answer = _one_line(strip_answer(failure.result.answer), 40)
        wanted = _one_line(failure.expected or "", 200)
        why = f"For {wanted[:40]}, the answer was {answer} ({frequency(failure)} in one batch)."
        # Write the example in the same form as the answers, which are JSON if there is a schema.
        needs_quotes = failure.result.answer.startswith('"') and not wanted.startswith('"')
        form = f"Answer: {json.dumps(wanted, ensure_ascii=False) if needs_quotes else wanted}"
        change = Change(op="ADD", new=f"\nRequest: {_one_line(failure.input, 240)}\n{form}", why=why)
        if change_key(change) not in rejected:
            by_expected.setdefault(form, []).append(change)
    # An answer that has many examples draws a small model to it, so those with the fewest come first.
    groups = sorted(by_expected.items(), key=lambda pair: (reflection.text.count(pair[0]), -len(pair[1])))
    rounds = zip_longest(*(changes for _, changes in groups))  # one example of each answer in turn
    return [change for row in rounds for change in row if change]


async def propose_missing_words(reflection: Reflection) -> list[Change]:
    """Suggest adding to a description the words of the requests that should have found it, and did not."""
    known = set(content_terms(reflection.text))
    changes = []
    for failure in reflection.failures:
        if not failure.expected:
            continue
        words = [word for word in dict.fromkeys(content_terms(failure.input)) if word not in known and word.isalpha()]
        words = words[:12]
        if words:
            known.update(words)
            why = f"It was not found for: {_one_line(failure.input, 100)}"
            changes.append(Change(op="ADD", new=f"Also for: {', '.join(words)}.", why=why))
    return changes

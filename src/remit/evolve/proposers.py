"""Who suggests edits: a model, or a count of what went wrong."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest

from remit.context.escaping import quoted
from remit.core.json_output import as_text, json_in
from remit.core.patch import Change
from remit.core.tool import parameters
from remit.core.truncate import ends
from remit.engine.run_context import RunContext
from remit.engine.side_call import consult
from remit.evolve.cases import bare
from remit.evolve.optimizer import Reflection, Seen
from remit.evolve.versions import LONGEST_EDIT, essence
from remit.search.tokenizer import content_terms
from remit.store.definitions import artifacts

EVOLVER = "evolver"
MOST_SHOWN = 12  # failures, successes and rejected edits
_TEXT = {"type": "string", "maxLength": LONGEST_EDIT}
_EDIT = parameters({"why": _TEXT, "op": {"enum": ["ADD", "DELETE", "REPLACE"]}, "old": _TEXT, "new": _TEXT})


def _line(text: str, most: int = 300) -> str:
    return ends(" ".join(text.split()), most, most // 3)


def _told(seen: Seen) -> str:
    tried = seen.tried
    facts = {"Request": seen.input, "Calls": ", ".join(tried.calls), "Answer": tried.answer}
    facts |= {"Expected": seen.expected or "", "Why it failed": tried.hint or tried.why} if tried.score < 1 else {}
    return "\n".join(f"{name}: {_line(value, 600)}" for name, value in facts.items() if value)


@dataclass(frozen=True)
class ByModel:
    """It has no tools, so it knows only what it is told here."""

    context: RunContext
    what: str  # as in "the instructions of the skill X"
    history: str

    async def __call__(self, asked: Reflection) -> list[Change]:
        layout = self.context.layout
        schema = parameters({"edits": {"type": "array", "maxItems": asked.edits, "items": _EDIT}})
        parts = {
            "text": asked.text,
            "history": self.history,
            "failures": "\n\n".join(map(_told, asked.failures[:MOST_SHOWN])),
            "successes": "\n\n".join(map(_told, asked.successes[: MOST_SHOWN // 3])),
            "rejected": "\n".join(
                f"{e.op} {_line(e.old, 80)} {_line(e.new, 150)}" for e in asked.rejected[-MOST_SHOWN:]
            ),
        }
        question = artifacts.prompt(
            layout,
            "reflect",
            what=self.what,
            edits=asked.edits,
            schema=as_text(schema),
            **{name: quoted(layout, "document", name, text or "(none)") for name, text in parts.items()},
        )
        steering = artifacts.named(layout, "evolve.md", "guide")
        reply = await consult(
            self.context, EVOLVER, question, artifacts.without_comments(steering.body if steering else ""), schema
        )
        found = []
        with suppress(ValueError, TypeError, KeyError):
            for each in json_in(reply)["edits"]:
                with suppress(ValueError, AttributeError):
                    given = {key: each[key] for key in Change.model_fields if each.get(key)}
                    found.append(Change.model_validate(given | {"op": each.get("op", "").upper()}))
        return found


async def by_confusions(asked: Reflection) -> list[Change]:
    """An example for each of the answers that were most often missed, from its commonest confusion."""
    rejected, missed = set(map(essence, asked.rejected)), [each for each in asked.failures if each.expected]
    confusions = Counter((each.expected, bare(each.tried.answer)) for each in missed)
    by_expected: dict[str, list[Change]] = {}
    for each in sorted(missed, key=lambda e: (-confusions[e.expected, bare(e.tried.answer)], len(e.input))):
        said, wanted = bare(each.tried.answer), _line(each.expected or "", 200)
        why = f"For {wanted[:40]}, the answer was {_line(said, 40)} ({confusions[each.expected, said]} in one batch)."
        # In the very form of the answers, which under a schema are JSON.
        typed = each.tried.answer.startswith('"') and not wanted.startswith('"')
        form = f"Answer: {json.dumps(wanted, ensure_ascii=False) if typed else wanted}"
        change = Change(op="ADD", new=f"\nRequest: {_line(each.input, 240)}\n{form}", why=why)
        if essence(change) not in rejected:
            by_expected.setdefault(form, []).append(change)
    # An answer that has many examples draws a small model to it, so those with the fewest come first.
    groups = sorted(by_expected.items(), key=lambda pair: (asked.text.count(pair[0]), -len(pair[1])))
    return [change for row in zip_longest(*(changes for _, changes in groups)) for change in row if change]


async def by_missing_words(asked: Reflection) -> list[Change]:
    """For a description: the words of the requests that should have found it, and did not."""
    known, found = set(content_terms(asked.text)), []
    for each in (each for each in asked.failures if each.expected):
        if words := [word for word in dict.fromkeys(content_terms(each.input)) if word not in known and word.isalpha()][
            :12
        ]:
            known.update(words)
            found.append(
                Change(
                    op="ADD",
                    new=f"Also for: {', '.join(words)}.",
                    why=f"It was not found for: {_line(each.input, 100)}",
                )
            )
    return found

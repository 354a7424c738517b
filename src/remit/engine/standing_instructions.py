"""The owner's standing instructions, such as "Always answer in German".

Each is a note in `memory/instructions/`. A file there counts only if the journal says that the owner gave it, so
nothing that a file says about itself can make it one.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import RemitError
from remit.core.owners_words import plain
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine.changes.steering_patches import BY_EVIDENCE
from remit.engine.file_change_stores import Stores
from remit.engine.run_context import RunContext
from remit.store.definitions.artifacts import prompt
from remit.store.formats import front_matter
from remit.store.formats.encoding import decode
from remit.store.formats.notes import INSTRUCTIONS, NoteCard, build_card, describe_span
from remit.store.fs import safe_open
from remit.store.journal.journal import Journal

PART_NAME = "instructions"


@dataclass(frozen=True)
class Instruction:
    """A note in `memory/instructions/`."""

    card: NoteCard
    is_owners: bool  # otherwise it is only a note, until the owner confirms it


def list_instructions(stores: Stores, journal: Journal, today: date) -> list[Instruction]:
    """Return the notes in `memory/instructions/` that have not ended, oldest first."""
    instructions = []
    for path in sorted((stores.layout.root / INSTRUCTIONS).glob("*.md")):
        with suppress(OSError, RemitError):
            card = build_card(f"{INSTRUCTIONS}{path.name}", front_matter.parse(decode(safe_open.read(path), path)))
            if path.name != "index.md" and not card.state_on(today):
                instructions.append(Instruction(card, _is_owners(stores, journal, path, card)))
    return sorted(instructions, key=lambda instruction: instruction.card.day or date.min)


def _is_owners(stores: Stores, journal: Journal, path: Path, card: NoteCard) -> bool:
    """Return whether the owner gave this instruction, and nobody else has reworded it."""
    entries = [event.payload for event in journal.latest("remembered", "id", path.stem.rpartition("-")[2])]
    given = [
        plain(entry.claim)
        for entry in entries
        # The entry's text and path are erased when something else from the same message is forgotten.
        if isinstance(entry, ev.Remembered) and entry.is_instruction and entry.note in (card.name, None)
    ]
    if not given or not card.is_claim or stores.labels.of(path).trust < Trust.MEDIUM:
        return False
    if plain(card.gist) in given:
        return True
    accepted = [proposal.verdict for proposal in stores.patches.to(path) if proposal.status == "accepted"]
    return all(verdict and verdict.by == BY_EVIDENCE for verdict in accepted)  # so it was edited by hand


def was_dictated(journal: Journal, note_name: str, text: str) -> bool:
    """Return whether the owner saved exactly this text with `/remember`, which may have had no model to judge it."""
    for event in journal.latest("remembered", "id", Path(note_name).stem.rpartition("-")[2]):
        assert isinstance(event.payload, ev.Remembered)
        started = journal.started(event.run)
        if started and started.contract.chore == "/remember" and plain(event.payload.claim) == plain(text):
            return True
    return False


def instructions_for(context: RunContext) -> str:
    """Return the part of a system prompt that gives the owner's standing instructions.

    It is empty if there are none, or if the run works for an outside caller.
    """
    caller = context.caller
    if caller and (caller.door != "chat" or context.top.run.contract.is_for_outside_caller):
        return ""
    may_read = context.may_read if caller else None
    return format_instructions(context.stores, context.recorder.journal, context.today, may_read)


def format_instructions(
    stores: Stores, journal: Journal, today: date, may_read: Callable[[Path], bool] | None = None
) -> str:
    """Return the prompt that lists the owner's instructions which hold today, or nothing if there are none."""
    lines = []
    for instruction in list_instructions(stores, journal, today):
        card = instruction.card
        has_begun = not card.is_still_to_come(today)
        is_readable = not may_read or may_read(stores.layout.root / card.name)
        if instruction.is_owners and has_begun and is_readable:
            span = f" ({describe_span(card.day, card.until)})" if card.until else ""
            lines.append(f"- {card.gist}{span}")
    return prompt(stores.layout, "instructions", text="\n".join(lines)) if lines else ""


def build_instruction_parts(context: RunContext, *, replacing: bool = False) -> list[PromptPart]:
    """Return the instructions as a part of a view. When `replacing` an earlier list, even an empty one is given."""
    text = instructions_for(context)
    if not text and replacing:
        text = prompt(context.layout, "instructions", text="(none)")
    if not text:
        return []
    why = "the owner gave them as standing instructions"
    return [PromptPart(layer="identity", name=PART_NAME, text=text, why=why, trust=Trust.HIGH)]

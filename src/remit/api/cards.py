"""Cards: what the owner is shown of a patch, an unverified claim or an erasure, in every front end."""

from dataclasses import dataclass, field
from pathlib import Path

from remit.api.trigger_card import build_trigger_card
from remit.core.base import fingerprint
from remit.core.errors import RemitError
from remit.core.formatting import one_line
from remit.core.trust import Trust
from remit.engine.changes.patch_joining import skill_folder_of
from remit.engine.changes.steering_patches import Proposal
from remit.guard.patch_checks import CHANGES_A_TRIGGER, TAINTED
from remit.memory.erasure_summary import summarize
from remit.memory.forget import GOING_HEADING, STAYING_HEADING, Erasure
from remit.memory.writer import Note
from remit.runtime.runner import Runner
from remit.store.formats.merge import diff, lines_of
from remit.store.formats.notes import resolve_link
from remit.store.fs.files import display_path

PATCH, CLAIM, ERASURE = "patch", "claim", "erasure"
ACCEPT, DECLINE, KEEP_BOTH, REVERT = "accept", "decline", "both", "revert"


@dataclass(frozen=True)
class Section:
    """One part of a card, such as a file. Its text is never cut."""

    heading: str
    text: str
    is_diff: bool = False


@dataclass(frozen=True)
class Card:
    """A question for the owner that holds up no run. A call that holds one up is an `Approval`."""

    kind: str
    id: str  # stands for exactly what is shown: if that changes, so does the id
    title: str
    choices: dict[str, str]  # by answer: its button's label
    trust: Trust  # of what is shown
    why: str = ""
    cautions: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    is_trigger: bool = False  # it sets up scheduled work

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.id}"

    @property
    def text(self) -> str:
        """All of it as plain text."""
        head = [self.title, self.why, *(f"Mind: {caution}." for caution in self.cautions)]
        sections = [f"{section.heading}\n{section.text}".strip() for section in self.sections]
        return "\n\n".join(["\n".join(filter(None, head)), *sections])


def patch_card(runtime: Runner, proposal: Proposal) -> Card:
    """Show every file of a patch: a new one as its text, and a changed one as a diff."""
    patch = proposal.patch
    files = runtime.patches.sides(proposal)
    cautions = [caution for caution in (*patch.needs_owner, *patch.warnings) if caution != CHANGES_A_TRIGGER]
    cautions = [_explain_taint(runtime, proposal) if caution == TAINTED else caution for caution in cautions]
    choices = {ACCEPT: "Accept", DECLINE: "Turn down"}
    try:
        runtime.patches.stage(proposal)
    except RemitError as error:
        cautions.append(str(error).removesuffix(". Nothing was changed."))
        del choices[ACCEPT]
    sections = [_file_section(display_path(path, runtime.layout.root), *sides) for path, sides in files.items()]
    title = name_patch(runtime, proposal)
    why = patch.hypothesis
    if len(why) >= 1000:
        why += " [The reason is cut here.]"
    schedule = build_trigger_card(runtime, proposal)
    if schedule:
        title, why, sections = schedule.title, "", [Section("", schedule.text)]
    return Card(PATCH, proposal.id, title, choices, proposal.trust, why, cautions, sections, bool(schedule))


def _explain_taint(runtime: Runner, proposal: Proposal) -> str:
    """Word the caution about a tainted patch, with what its conversation had read."""
    source = runtime.recorder().load(proposal.run).conversation.lowered_by.get(proposal.trust)
    if not source:
        return TAINTED
    return f"it was written after reading other people's text ({one_line(source, 100)}), so read it before you accept"


def name_patch(runtime: Runner, proposal: Proposal) -> str:
    """Say in a few words what a patch changes."""
    root = runtime.layout.root
    parts = proposal.patch.parts
    skills = {skill_folder_of(Path(part.target), root) for part in parts}
    skill = skills.pop() if len(skills) == 1 else None
    if skill:
        is_new = any(Path(part.target) == skill / "SKILL.md" and not part.base for part in parts)
        return f"A new skill, {skill.name}" if is_new else f"A change to the skill {skill.name}"
    names = ", ".join(display_path(part.target, root) for part in parts)
    return f"A new file, {names}" if len(parts) == 1 and not parts[0].base else f"A change to {names}"


def _file_section(name: str, before: bytes | None, after: bytes | None) -> Section:
    if after is None:
        return Section(f"{name} is removed. It holds:", "\n".join(lines_of(before)).rstrip("\n"))
    if before is None:
        return Section(f"{name} (new):", "\n".join(lines_of(after)).rstrip("\n") or "(It is empty.)")
    return Section(f"{name}:", diff(name, before, after).removeprefix(f"--- {name}\n+++ {name}\n"), is_diff=True)


def claim_card(runtime: Runner, note: Note) -> Card:
    """Show an unverified note with its evidence, and the claims that it contradicts."""
    sections = [Section("", note.parsed.body.strip())]
    for source in note.sources:
        if source.get("quote"):
            origin = resolve_link(note.name, str(source.get("resource", "")))
            sections.append(Section(f"The evidence, from {origin}:", str(source["quote"])))
    disputed = [other for other in map(runtime.memory_writer.note, note.links("disputes")) if other]
    sections += [Section("It contradicts:", other.card.gist) for other in disputed]
    choices = {ACCEPT: "It is true", DECLINE: "It is wrong"}
    if disputed:
        choices[KEEP_BOTH] = "Both are true"
    trust = runtime.labels.of(note.path).trust
    cautions = ["it comes from text that other people wrote"] if trust < Trust.MEDIUM else []
    card_id = fingerprint(note.name, note.text)[:16]
    return Card(CLAIM, card_id, "Remember this? It is not verified.", choices, trust, "", cautions, sections)


def erasure_card(erasure: Erasure, card_id: str) -> Card:
    """Show what forgetting would erase, and what it would leave."""
    going, staying = summarize(erasure)
    lists = {GOING_HEADING: going, STAYING_HEADING: staying}
    sections = [Section(heading, "\n".join(lines)) for heading, lines in lists.items() if lines]
    choices = {ACCEPT: "Forget it", DECLINE: "Keep it"}
    title = "Forget this for good? It cannot be undone."
    return Card(ERASURE, card_id, title, choices, Trust.UNTRUSTED, sections=sections)

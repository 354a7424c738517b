"""Check a proposed patch: whether it may be proposed at all, and whether only the owner may accept it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from remit.core.errors import ToolError
from remit.core.trust import Trust
from remit.store.formats import front_matter
from remit.store.fs.layout import CONVENTION_FILES, DEFAULTS, IDENTITY_FILES, SHEET, Layout, real

CHANGES_A_TRIGGER = "it adds or changes a trigger"
# Front matter that only describes. Any other key may grant something, here or in another program that reads the file.
_DESCRIPTIVE = frozenset(
    {"name", "title", "description", "type", "tags", "license", "sources", "generated", "status", "stale_after"}
)
_TRIGGER_KEYS = {
    "budget": "how much it may spend",
    "caps": "how much it may spend",
    "critical": "whether it goes on when your budget is nearly used up",
    "deliver": "where its result is sent",
    "folder": "the folder whose files it may read and change",
    "guard": "the check that is made before each run",
    "script": "a command that runs as you",
    "tools": "which tools it may use",
    "until_told": "whether it stops once it has told you",
    "watch": "which files start it",
    "webhook": "whether other programs can start it",
}
TAINTED = "it was written after reading other people's text, so read it before you accept"


def check_patch(
    layout: Layout, target: Path, old: str, new: str, trust: Trust
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the reasons why a patch needs the owner, and warnings. Raises ToolError if it may not even be proposed."""

    def is_under(*names: str) -> bool:
        return any(target.is_relative_to(real(layout.root / name)) for name in names)

    if str(target).casefold() == str(real(layout.root / SHEET)).casefold():
        raise ToolError("only the owner marks the action sheet")
    is_markdown = target.suffix.lower() == ".md"
    try:
        before = front_matter.parse(old if is_markdown else "")
        after = front_matter.parse(new if is_markdown else "")
    except front_matter.FrontMatterError as error:
        raise ToolError(str(error)) from error
    changed_keys = {key for key in {*before.meta, *after.meta} if before.meta.get(key) != after.meta.get(key)}
    if "verified" in changed_keys and "human:" in str(after.meta.get("verified")).casefold():
        raise ToolError("only a person can say that a person verified something")
    granting_keys = changed_keys - _DESCRIPTIVE
    if is_under("triggers"):
        granting_keys -= {"at", "schedule", "every", "rrule", "start", "skip", "also", "timezone", "remind"}
        granting_keys -= {"paused", "switched"}
        granting_keys -= _list_harmless_keys(layout, target, before.meta, after.meta)

    reasons = []
    identity_names = {name.casefold() for name in (*IDENTITY_FILES, *CONVENTION_FILES, "CLAUDE.local.md")}
    is_identity = target.name.casefold() in identity_names
    if is_identity or is_under(*IDENTITY_FILES, "prompts", "agents/main.md", "route.md", "evolve.md"):
        reasons.append("it touches identity or standing instructions")
    if is_under("triggers"):
        reasons.append(CHANGES_A_TRIGGER)
    if not is_markdown or new.count("!`") > old.count("!`"):
        reasons.append("it adds or changes a script, or another file that is not Markdown")
    if granting_keys:
        reasons.append(_describe_keys(granting_keys, is_trigger=is_under("triggers")))
    if is_under("agents", "teams", "contracts") and not old:
        reasons.append("it adds an agent, a team or a contract")
    if trust < Trust.MEDIUM:
        reasons.append(TAINTED)
    return tuple(reasons), tuple(f"line {warning}" for warning in after.warnings)


def _list_harmless_keys(layout: Layout, target: Path, before: Mapping[str, Any], after: Mapping[str, Any]) -> set[str]:
    """Return the keys of a trigger that give it nothing beyond the defaults, or beyond the routine as it is shipped."""
    keys = set()
    shipped = DEFAULTS / "triggers" / target.name
    if not before and shipped.is_file():
        original = front_matter.parse(shipped.read_text("utf-8")).meta
        keys = {key for key, value in after.items() if original.get(key) == value}
    if after.get("folder") in ("work", str(layout.root / "work"), str(real(layout.root) / "work")):
        keys.add("folder")
    if after.get("until_told") is True:
        keys.add("until_told")
    return keys


def _describe_keys(keys: set[str], *, is_trigger: bool) -> str:
    """Word the caution about changed keys that may grant something."""
    known = _TRIGGER_KEYS if is_trigger else {}
    parts = sorted({known[key] for key in keys if key in known})
    others = sorted(str(key) for key in keys if key not in known)
    if others:
        parts.append(f"options that can let Remit do more ({', '.join(others)})")
    return f"it sets {'; '.join(parts)}"

"""Check a proposed patch: whether it may be proposed at all, and whether only the owner may accept it."""

from pathlib import Path

from remit.core.errors import ToolError
from remit.core.trust import Trust
from remit.store.formats import front_matter
from remit.store.fs.layout import CONVENTION_FILES, IDENTITY_FILES, SHEET, Layout, real

CHANGES_A_TRIGGER = "it adds or changes a trigger"
# Front matter that only describes. Any other key may grant something, here or in another program that reads the file.
_DESCRIPTIVE = frozenset(
    {"name", "title", "description", "type", "tags", "license", "sources", "generated", "status", "stale_after"}
)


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
        reasons.append(f"it may widen a grant ({', '.join(sorted(granting_keys))})")
    if is_under("agents", "teams", "contracts") and not old:
        reasons.append("it adds an agent, a team or a contract")
    if trust < Trust.MEDIUM:
        reasons.append(f"it comes from a run of {trust.name} trust")
    return tuple(reasons), tuple(f"line {warning}" for warning in after.warnings)

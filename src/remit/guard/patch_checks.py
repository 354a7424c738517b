"""What a patch must pass, and what makes it the owner's alone to accept."""

from pathlib import Path

from remit.core.errors import ToolError
from remit.core.trust import Trust
from remit.store.formats import front_matter
from remit.store.fs.layout import CONVENTION_FILES, IDENTITY_FILES, SHEET, Layout, real

# Front matter that only describes. Any other key may grant something, here or in another program that reads the file.
_DESCRIPTIVE = frozenset(
    {"name", "title", "description", "type", "tags", "license", "sources", "generated", "status", "stale_after"}
)


def check(layout: Layout, target: Path, old: str, new: str, trust: Trust) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The reasons why it needs the owner, and warnings. Raises ToolError for one that may not even be proposed."""
    if str(target).casefold() == str(real(layout.root / SHEET)).casefold():
        raise ToolError("only the owner marks the action sheet")
    markdown = target.suffix.lower() == ".md"
    try:
        before, after = (front_matter.parse(text if markdown else "") for text in (old, new))
    except front_matter.FrontMatterError as error:
        raise ToolError(str(error)) from error
    changed = {key for key in {*before.meta, *after.meta} if before.meta.get(key) != after.meta.get(key)}
    if "verified" in changed and "human:" in str(after.meta.get("verified")).casefold():
        raise ToolError("only a person can say that a person verified something")

    if target.is_relative_to(real(layout.root / "triggers")):
        changed -= {"at", "schedule", "every", "timezone", "remind"}

    def under(*names: str) -> bool:
        return any(target.is_relative_to(real(layout.root / name)) for name in names)

    identity = target.name.casefold() in {
        name.casefold() for name in (*IDENTITY_FILES, *CONVENTION_FILES, "CLAUDE.local.md")
    }
    reasons = {
        "it touches identity or standing instructions": identity
        or under(*IDENTITY_FILES, "prompts", "agents/main.md", "route.md", "evolve.md"),
        "it adds or changes a trigger": under("triggers"),
        "it adds or changes a script, or another file that is not Markdown": not markdown
        or new.count("!`") > old.count("!`"),
        f"it may widen a grant ({', '.join(sorted(changed - _DESCRIPTIVE))})": bool(changed - _DESCRIPTIVE),
        "it adds an agent, a team or a contract": under("agents", "teams", "contracts") and not old,
        f"it comes from a run of {trust.name} trust": trust < Trust.MEDIUM,
    }
    return tuple(reason for reason, holds in reasons.items() if holds), tuple(f"line {each}" for each in after.warnings)

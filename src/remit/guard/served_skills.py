"""Tell which skill a file is part of, so that a caller who may use the skill may read the file."""

import os
from pathlib import Path

from remit.store.definitions import skill_discovery, skills
from remit.store.fs.layout import Layout, real


def find_skill_of_file(path: Path, layout: Layout, folder: Path) -> str | None:
    """Return the name of the skill that holds the file.

    Returns None for a skill's cases, which hold the owner's requests, and for a link that leads out of the skill.
    """
    written = Path(os.path.normpath(path))
    root = next((base for base in skill_discovery.roots(layout, folder) if written.is_relative_to(base)), None)
    if not root or skills.is_cases_file(written) or skills.is_cases_file(real(path)):
        return None
    for place in (written, *written.parents):
        if place.is_relative_to(root) and place != root and any(place.glob("[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]")):
            is_its_own = written.name.lower() == "skill.md" or real(path).is_relative_to(real(place))
            return place.name if is_its_own else None
    return written.stem if written.suffix.lower() == ".md" else None  # a skill that is one file

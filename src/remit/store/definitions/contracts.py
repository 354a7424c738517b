"""Load reusable contracts: the files in `contracts/`, and `fork.md` files."""

import difflib
from dataclasses import dataclass
from pathlib import Path

from remit.core.contract import ContractSpec
from remit.core.errors import UsageError
from remit.store.definitions import artifacts
from remit.store.formats import forms
from remit.store.fs.layout import DEFAULTS, Layout


class ContractFrontMatter(ContractSpec):
    """The front matter of a contract file."""

    name: str | None = None
    description: str = ""
    agent: str | None = None


@dataclass(frozen=True)
class ContractTemplate:
    """A loaded contract file."""

    path: Path
    clauses: ContractFrontMatter
    body: str
    hash: str

    def intent(self, task: str) -> str:
        """Return the body, with the task in the place of `{{task}}` or else after it."""
        if "{{task}}" in self.body:
            return artifacts.fill(self.body, task=task)
        return f"{self.body}\n\n{task}".strip()


def files(layout: Layout) -> dict[str, Path]:
    """Return the contract files by name. The workspace's override the shipped ones."""
    return {path.stem: path for base in (DEFAULTS, layout.root) for path in sorted(base.glob("contracts/[!.]*.md"))}


def load(layout: Layout, path: Path) -> ContractTemplate:
    """Load a contract file. Raises UsageError if it is invalid."""
    file = artifacts.load(layout, path, "contract")
    meta = {"checks" if key == "post" else key: value for key, value in forms.require_front_matter(file).items()}
    spec = forms.validate(ContractFrontMatter, meta, path)
    return ContractTemplate(path, spec, artifacts.without_comments(file.body), file.hash)


def load_named(layout: Layout, name: str) -> ContractTemplate:
    """Load the contract with this name. Raises UsageError, with a suggestion, if there is none."""
    known = files(layout)
    if name in known:
        return load(layout, known[name])
    similar = difflib.get_close_matches(name, known, n=1)
    advice = f'Did you mean "{similar[0]}"?' if similar else "`remit contracts` lists them."
    raise UsageError(f'There is no contract "{name[:80]}". {advice}')

"""Reusable contracts, in `contracts/`, and `fork.md` files."""

import difflib
from dataclasses import dataclass
from pathlib import Path

from remit.core.contract import ContractSpec
from remit.core.errors import UsageError
from remit.store.definitions import artifacts
from remit.store.formats import forms
from remit.store.fs.layout import DEFAULTS, Layout


class ContractFrontMatter(ContractSpec):
    name: str | None = None
    description: str = ""
    agent: str | None = None


@dataclass(frozen=True)
class ContractTemplate:
    path: Path
    clauses: ContractFrontMatter
    body: str
    hash: str

    def intent(self, task: str) -> str:
        """The body, with the task at `{{task}}` or else after it."""
        if "{{task}}" in self.body:
            return artifacts.fill(self.body, task=task)
        return f"{self.body}\n\n{task}".strip()


def files(layout: Layout) -> dict[str, Path]:
    return {path.stem: path for base in (DEFAULTS, layout.root) for path in sorted(base.glob("contracts/[!.]*.md"))}


def load(layout: Layout, path: Path) -> ContractTemplate:
    file = artifacts.load(layout, path, "contract")
    meta = {"checks" if key == "post" else key: value for key, value in forms.sound(file).items()}
    return ContractTemplate(
        path, forms.filled(ContractFrontMatter, meta, path), artifacts.without_comments(file.body), file.hash
    )


def named(layout: Layout, name: str) -> ContractTemplate:
    if path := (known := files(layout)).get(name):
        return load(layout, path)
    near = difflib.get_close_matches(name, known, n=1)
    advice = f'Did you mean "{near[0]}"?' if near else "`remit contracts` lists them."
    raise UsageError(f'There is no contract "{name[:80]}". {advice}')

"""The options that several commands share."""

import re
import shlex
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter, validators

from remit.api.workspace import Workspace
from remit.cli.ui.terminal import here, remote
from remit.core.errors import UsageError
from remit.runtime.owner_check import owner_only
from remit.store.fs.layout import Layout

Words = Annotated[str, Parameter(allow_leading_hyphen=True)]
Count = Annotated[int, Parameter(validator=validators.Number(gt=0, lte=10**9))]
Limit = Annotated[Count, Parameter(name=("--limit", "-n"))]
Hits = Annotated[int, Parameter(name=("--limit", "-n", "-k"), validator=validators.Number(gt=0, lte=10_000))]
Jobs = Annotated[Count, Parameter(alias="-j")]
Yes = Annotated[bool, Parameter(alias="-y")]
ModelName = Annotated[str | None, Parameter(alias="-m")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class WorkspaceFlags:
    workspace: Annotated[str | None, Parameter(alias="-w")] = None
    """The workspace. By default $REMIT_WORKSPACE, or ~/remit."""

    json: bool = False
    """Print the result as JSON."""

    @property
    def flags(self) -> str:
        """For a command that is suggested to the owner."""
        return f" -w {shlex.quote(self.workspace)}" if self.workspace else ""

    def owners(self) -> Layout:
        """For a command that changes settings or steering files."""
        owner_only(layout := Layout.select(self.workspace))
        layout.create()
        return layout

    def open(self) -> Workspace:
        return handed.workspace.at(here()) if (handed := remote.get()) else Workspace(self.workspace, folder=here())


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class RunFlags:
    model: ModelName = None
    """PROVIDER:NAME, a tier (small, default, large), "embedded", or a GGUF file."""

    max_steps: int | None = None
    """Halt after this many model calls."""

    max_tokens: int | None = None
    """Halt after this many tokens."""

    max_usd: float | None = None
    """Halt after spending this many dollars."""

    max_minutes: float | None = None
    """Halt after this many minutes."""

    @property
    def limits(self) -> dict[str, float]:
        named = {"steps": self.max_steps, "tokens": self.max_tokens, "usd": self.max_usd, "minutes": self.max_minutes}
        return {name: value for name, value in named.items() if value is not None}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Automation:
    container: bool = False
    """The container that Remit runs in is the sandbox, so commands run unconfined and unasked."""

    jsonl: bool = False
    """Print each event as a line of JSON as it happens, and last the result."""


WHERE, HOW, AUTOMATION = WorkspaceFlags(), RunFlags(), Automation()


def joined(text: tuple[str, ...]) -> str:
    if unknown := [word for word in text if re.fullmatch(r"--?[A-Za-z][\w-]*(=\S*)?", word)]:
        raise UsageError(f"Unknown option {unknown[0]}. If it is part of the text, put all of that in quotes.")
    return " ".join(text)

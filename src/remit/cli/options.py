"""The options that several commands share."""

import re
import shlex
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter, validators

from remit.api.run_options import Options
from remit.api.setup import locate_and_configure
from remit.api.types import Layout
from remit.api.workspace import Workspace
from remit.cli.ui.terminal import current_folder, print_json, remote, say
from remit.core.errors import UsageError
from remit.core.updates import Listener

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
    """The workspace folder. Default: $REMIT_WORKSPACE, or ~/remit."""

    json: bool = False
    """Print the result as JSON."""

    @property
    def workspace_arg(self) -> str:
        """The text that makes a suggested command use the same workspace."""
        return f" -w {shlex.quote(self.workspace)}" if self.workspace else ""

    def owner_layout(self) -> Layout:
        """Find or create the workspace, for a command that only the owner may run."""
        return locate_and_configure.find_as_owner(self.workspace)

    def report(self, value: object, text: str) -> None:
        """Print a command's result: `value` with --json, or else `text`."""
        if self.json:
            print_json(value)
        else:
            say(text)

    def open(self) -> Workspace:
        terminal = remote.get()
        if terminal:
            return terminal.workspace.at(current_folder())
        return Workspace(self.workspace, folder=current_folder())


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class RunFlags:
    model: ModelName = None
    """The model: PROVIDER:NAME, a tier (small, default, large), "embedded", or a GGUF file."""

    max_steps: int | None = None
    """Stop after this many model calls."""

    max_tokens: int | None = None
    """Stop after this many tokens."""

    max_usd: float | None = None
    """Stop after spending this many dollars."""

    max_minutes: float | None = None
    """Stop after this many minutes."""

    @property
    def limits(self) -> dict[str, float]:
        named = {"steps": self.max_steps, "tokens": self.max_tokens, "usd": self.max_usd, "minutes": self.max_minutes}
        return {name: value for name, value in named.items() if value is not None}

    def options(self, listener: Listener) -> Options:
        return Options(model=self.model, limits=self.limits, on=listener)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Automation:
    container: bool = False
    """Run commands with no sandbox and no approval. Use this only when Remit itself runs in a container."""

    jsonl: bool = False
    """Print each event as a line of JSON as it happens. The last line is the result."""


NO_FLAGS = WorkspaceFlags()
NO_RUN_FLAGS = RunFlags()
NO_AUTOMATION = Automation()


def join_words(words: tuple[str, ...]) -> str:
    """Join free words into one text. A word that looks like an option is a mistake."""
    for word in words:
        if re.fullmatch(r"--?[A-Za-z][\w-]*(=\S*)?", word):
            raise UsageError(f"Unknown option {word}. If it is part of the text, put all of that in quotes.")
    return " ".join(words)

"""The commands that set Remit up and check it."""

from dataclasses import asdict
from typing import Annotated, Literal

from cyclopts import Parameter

from remit.api.doctor import Finding, examine
from remit.cli.commands import import_export
from remit.cli.options import WHERE, ModelName, WorkspaceFlags
from remit.cli.registry import app_for
from remit.cli.ui import prompts
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import Interrupted, attended, complain, print_json, say, wait_for
from remit.core.errors import UsageError
from remit.models.endpoints import resolve
from remit.models.registry import names_for
from remit.store.config import scaffold, settings_file
from remit.store.config.settings import known_zone
from remit.store.fs.layout import Layout

_STYLES = {"ok": "green", "note": "yellow", "problem": "red"}


def init(
    *,
    name: str | None = None,
    timezone: str | None = None,
    model: ModelName = None,
    source: Annotated[str | None, Parameter(name="--from")] = None,
    answers: Annotated[tuple[str, ...], Parameter(name="--set")] = (),
    where: WorkspaceFlags = WHERE,
) -> None:
    """Write the workspace's settings and identity files. On a terminal it asks for what you leave out.

    Args:
        name: What the agent calls you.
        timezone: Such as Europe/Berlin.
        model: PROVIDER:NAME, or "embedded".
        source: A template to start from: a folder or a git URL.
        answers: PLACEHOLDER=VALUE, for the template. It can be repeated.
    """
    if wrong := [each for each in answers if "=" not in each or not source]:
        raise UsageError(f'"{wrong[0]}": --set takes PLACEHOLDER=VALUE, and goes with --from.')
    given = {key.strip("_").upper(): value for key, _, value in (each.partition("=") for each in answers)}
    template = import_export.planned_from(source, ({"OWNER": name} if name else {}) | given, where) if source else None
    name, layout = name or (template[2].get("OWNER") if template else None), where.owners()
    settings = settings_file.load(layout.settings)

    async def ask(question: str, default: str = "") -> str:
        if (answer := await prompts.line(question, default)) is None:
            raise Interrupted(fatal=True)
        return answer

    async def interview() -> tuple[str, str, str]:
        from tzlocal import get_localzone_name

        owner, zone = name or await ask("Your name: "), timezone
        while zone is None:
            try:
                zone = await ask("Time zone: ", settings.timezone or get_localzone_name() or "")
                zone = zone and known_zone(zone)
            except (ValueError, LookupError) as error:
                complain(f"{error}.")
                zone = None if isinstance(error, ValueError) else ""
        return owner, zone, model or await ask(f"Model (Enter for {names_for(None, settings)[0]}): ")

    if attended():
        name, timezone, model = wait_for(interview())
    touched = scaffold.initialise(layout, name, timezone, model)
    if template:
        plan, folders, given = template
        plan.carry_out()
        for folder in folders:
            (layout.root / folder).mkdir(exist_ok=True)
    if where.json:
        brought = [layout.root / each for item in plan.items.values() for each in item.files] if template else []
        print_json({"workspace": layout.root, "files": list(dict.fromkeys(touched + brought))})
    else:
        if template:
            import_export.report_template(plan, given, where)
        say(f"Wrote {', '.join(path.name for path in touched)} in {layout.root}." if touched else "Nothing to change.")
        say(
            "Next: `remit doctor` tests the model, `remit index` sets up search by meaning, and `remit` opens a chat.",
            "dim",
            stderr=True,
        )
    try:
        if model:
            resolve(model, settings)
    except UsageError as error:
        say(str(error), "yellow", stderr=True)


def doctor(*, model: ModelName = None, fix: bool = False, where: WorkspaceFlags = WHERE) -> int:
    """Check the workspace and its settings, and test the model with a real tool call.

    Args:
        model: Test this one instead.
        fix: Set a model that ignores tools to use schema-constrained calls.
    """
    findings: list[Finding] = []

    async def work() -> None:
        with Display(json=True) as display:
            async for finding in examine(Layout.select(where.workspace), model, fix, display):
                findings.append(finding)
                display.rest()
                if not where.json:
                    say(f"{finding.state:8}{finding.subject}: {finding.text}", _STYLES[finding.state])

    wait_for(work())
    if where.json:
        print_json([asdict(finding) for finding in findings])
    return int(any(finding.state == "problem" for finding in findings))


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a completion script. For bash: eval "$(remit completion bash)"."""
    print(app_for().generate_completion(prog_name="remit", shell=shell))

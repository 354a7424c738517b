"""`remit init`, `doctor` and `completion`."""

from dataclasses import asdict
from typing import Annotated, Literal

from cyclopts import Parameter

from remit.api.doctor import Finding, run_doctor
from remit.api.setup import locate_and_configure
from remit.cli import exit_status
from remit.cli.commands import import_export
from remit.cli.options import NO_FLAGS, ModelName, WorkspaceFlags
from remit.cli.registry import app_for
from remit.cli.ui import prompts
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import Interrupted, is_attended, print_error, print_json, run_blocking, say
from remit.core.errors import UsageError

_STYLES = {"ok": "green", "note": "yellow", "problem": "red"}


def init(
    *,
    name: str | None = None,
    timezone: str | None = None,
    model: ModelName = None,
    source: Annotated[str | None, Parameter(name="--from")] = None,
    answers: Annotated[tuple[str, ...], Parameter(name="--set")] = (),
    flags: WorkspaceFlags = NO_FLAGS,
) -> None:
    """Write the workspace's settings and identity files. On a terminal, asks for what you leave out.

    Args:
        name: What the agent calls you.
        timezone: Your time zone, such as Europe/Berlin.
        model: The default model: PROVIDER:NAME, or "embedded".
        source: A template to start from: a folder or a git URL.
        answers: PLACEHOLDER=VALUE, for the template. Repeat it for more.
    """
    given = {"OWNER": name} if name else {}
    for text in answers:
        key, equals, value = text.partition("=")
        if not (equals and source):
            raise UsageError(f'"{text}": --set takes PLACEHOLDER=VALUE, and goes with --from.')
        given[key.strip("_").upper()] = value
    template = import_export.plan_template(source, given, flags) if source else None
    if template and not name:
        name = template[2].get("OWNER")
    layout = flags.owner_layout()
    settings = locate_and_configure.load_settings(layout)
    if is_attended():
        default_model = locate_and_configure.model_names(None, settings)[0]
        name, timezone, model = run_blocking(_interview(name, timezone, model, settings.timezone, default_model))
    touched = locate_and_configure.initialise(layout, name, timezone, model)
    if template:
        plan, folders, given = template
        plan.carry_out()
        for folder in folders:
            (layout.root / folder).mkdir(exist_ok=True)
    if flags.json:
        brought = []
        if template:
            for item in plan.items.values():
                brought += [layout.root / file for file in item.files]
        print_json({"workspace": layout.root, "files": list(dict.fromkeys(touched + brought))})
    else:
        if template:
            import_export.report_template(plan, given, flags)
        say(f"Wrote {', '.join(path.name for path in touched)} in {layout.root}." if touched else "Nothing to change.")
        say(
            "Next: `remit doctor` tests the model, `remit index` sets up search by meaning, and `remit` opens a chat.",
            "dim",
            stderr=True,
        )
    try:
        if model:
            locate_and_configure.check_model(model, settings)
    except UsageError as error:
        say(str(error), "yellow", stderr=True)


async def _interview(
    name: str | None, timezone: str | None, model: str | None, current_zone: str | None, default_model: str
) -> tuple[str, str, str]:
    """Ask for whichever of the name, the time zone and the model were not given."""
    from tzlocal import get_localzone_name

    name = name or await _ask("Your name: ")
    while timezone is None:
        try:
            typed = await _ask("Time zone: ", current_zone or get_localzone_name() or "")
            timezone = locate_and_configure.check_timezone(typed) if typed else ""
        except ValueError as error:
            print_error(f"{error}.")
        except LookupError as error:  # the machine's own zone is unknown, so asking again would not help
            print_error(f"{error}.")
            timezone = ""
    return name, timezone, model or await _ask(f"Model (Enter for {default_model}): ")


async def _ask(question: str, default: str = "") -> str:
    answer = await prompts.ask(question, default)
    if answer is None:
        raise Interrupted(fatal=True)
    return answer


def doctor(*, model: ModelName = None, fix: bool = False, flags: WorkspaceFlags = NO_FLAGS) -> int:
    """Check the workspace and its settings, and test the model with a real tool call.

    Args:
        model: Test this model instead of the default one.
        fix: If the model ignores tools, change its settings to force tool calls with a JSON schema.
    """
    findings: list[Finding] = []

    async def work() -> None:
        with Display(json=True) as display:
            async for finding in run_doctor(locate_and_configure.find(flags.workspace), model, fix, display):
                findings.append(finding)
                display.clear_live()
                if not flags.json:
                    say(f"{finding.state:8}{finding.subject}: {finding.text}", _STYLES[finding.state])

    run_blocking(work())
    if flags.json:
        print_json([asdict(finding) for finding in findings])
    return exit_status.failed_if(any(finding.state == "problem" for finding in findings))


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a completion script. For bash: eval "$(remit completion bash)"."""
    print(app_for().generate_completion(prog_name="remit", shell=shell))

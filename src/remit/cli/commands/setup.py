"""`remit setup`, `init`, `doctor` and `completion`."""

from dataclasses import asdict
from typing import Annotated, Literal

from cyclopts import Parameter

from remit.api.doctor import Finding, run_doctor
from remit.api.setup import locate_and_configure
from remit.cli import exit_status
from remit.cli.commands import import_export
from remit.cli.options import NO_FLAGS, ModelName, WorkspaceFlags
from remit.cli.registry import app_for
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import is_attended, print_json, print_table, run_blocking, say
from remit.core.errors import UsageError

_STYLES = {"ok": "green", "note": "yellow", "problem": "red"}


def setup(step: str | None = None, /, *, off: bool = False, flags: WorkspaceFlags = NO_FLAGS) -> int:
    """Set up the model, mail, your phone and more, step by step. With no terminal, show the state of each step.

    Args:
        step: Only this step: model, you, search, mail, calendar, phone, routines or service.
        off: Turn the step off, without asking.
    """
    from remit.api.setup import search_by_meaning, steps
    from remit.api.setup.session import Session
    from remit.cli.guided_setup import TerminalScreen, guide

    chosen = [steps.find_step(step)] if step else steps.all_steps()
    if off and not step:
        raise UsageError("Name the step to turn off, as in: remit setup mail --off")
    flags.owner_layout()
    workspace = flags.open()
    session = Session(workspace, TerminalScreen())
    if off:
        run_blocking(session.turn_off(chosen[0]))
    elif is_attended() and not flags.json:
        return exit_status.failed_if(not run_blocking(guide(workspace, [step] if step else [])))
    states = {shown.name: shown.read_state(session) for shown in chosen}
    if flags.json:
        print_json([{"step": name, "on": state.is_on, "state": state.text} for name, state in states.items()])
        return exit_status.OK
    rows = [(name, "on" if state.is_on else "off", state.text) for name, state in states.items()]
    print_table(("step", "is", "state"), rows, wrap=True)
    if not off:
        say(search_by_meaning.describe(workspace), "dim", stderr=True)
        say("To change a step, run this on a terminal, or use Settings in `remit open`.", "dim", stderr=True)
    return exit_status.OK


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
    if model and not source:
        locate_and_configure.check_model_name(model, settings)
    touched = locate_and_configure.initialise(layout, name, timezone, model)
    if template:
        plan, folders, given = template
        plan.carry_out()
        for folder in folders:
            (layout.root / folder).mkdir(exist_ok=True)
    if is_attended() and not flags.json:
        _ask_for_the_rest(name, timezone, model, flags)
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
        say("Next: `remit setup` connects mail, a phone and more, and `remit` opens a chat.", "dim", stderr=True)
    try:
        if model:
            locate_and_configure.check_model(model, settings)
    except UsageError as error:
        say(str(error), "yellow", stderr=True)


def _ask_for_the_rest(name: str | None, timezone: str | None, model: str | None, flags: WorkspaceFlags) -> None:
    from remit.cli.guided_setup import guide

    given = {key: value for key, value in (("name", name), ("timezone", timezone)) if value}
    names = [] if model else ["model"]
    if not (name and timezone):
        names.append("you")
    if names:
        run_blocking(guide(flags.open(), names, given))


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

"""`remit import`, `export`, `held`, `backup` and `restore`, and the part of `init` that reads a template."""

from collections.abc import Mapping
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cyclopts import App

from remit.api import owner_named_files
from remit.api.setup import locate_and_configure
from remit.cli import exit_status
from remit.cli.options import NO_FLAGS, WorkspaceFlags, Yes
from remit.cli.ui import prompts
from remit.cli.ui.terminal import (
    Interrupted,
    current_folder,
    is_attended,
    print_error,
    print_json,
    print_table,
    run_blocking,
    say,
)
from remit.core.errors import UsageError
from remit.core.formatting import counted, one_line
from remit.present.text import format_size

if TYPE_CHECKING:
    from remit.api.workspace import Workspace
    from remit.migrate.import_plan import ImportPlan

held = App(
    name="held", help="Review the rules, hooks, servers and settings that an import or a template left turned off."
)
MOST_OF_A_KIND = 15  # lines, of notes and skills


def _as_json(plan: "ImportPlan", *, done: bool) -> dict[str, Any]:
    items = [
        {
            "kind": item.kind,
            "name": item.name,
            "source": source,
            "files": list(item.files),
            "held": item.held,
            "note": item.note,
        }
        for source, item in plan.items.items()
    ]
    skipped = [{"source": source, "why": why} for source, why in plan.skipped]
    return {"imported": done, "items": items, "skipped": skipped, "already": plan.already}


def _print_plan(plan: "ImportPlan", *, everything: bool) -> None:
    by_kind: dict[str, list[str]] = {}
    for item in plan.items.values():
        by_kind.setdefault(item.kind, []).append(f"  {item.name} ({item.note})" if item.note else f"  {item.name}")
    for kind, lines in by_kind.items():
        most = MOST_OF_A_KIND if kind in ("memory", "skill") and not everything else len(lines)
        say(f"{kind.capitalize()}: {len(lines):,}", "bold")
        say("\n".join(lines[:most]))
        if len(lines) > most:
            say(f"  and {len(lines) - most:,} more, which --dry-run lists")
    by_reason: dict[str, list[str]] = {}
    for what, why in plan.skipped:
        by_reason.setdefault(why, []).append(f"  {what}")
    for why, lines in by_reason.items():
        say(f"Skipped: {why}.", "yellow")
        say("\n".join(dict.fromkeys(lines)), "dim")
    if plan.already:
        say(f"{plan.already:,} came in earlier, or the workspace has them already.", "dim")


def _print_next_steps(plan: "ImportPlan", flags: WorkspaceFlags) -> None:
    held_count = sum(item.held for item in plan.items.values())
    if held_count:
        say(f"{held_count:,} held until you accept them: `remit held{flags.workspace_arg}`", "yellow")
    paused = sum(item.note == "paused" for item in plan.items.values())
    if paused:
        say(
            f"{counted(paused, 'trigger')} paused until you turn them on: `remit triggers{flags.workspace_arg}`",
            "yellow",
        )


def import_from(
    program: Literal["claude-code", "openclaw", "hermes"],
    path: Path | None = None,
    /,
    *,
    yes: Yes = False,
    dry_run: bool = False,
    anyway: bool = False,
    flags: WorkspaceFlags = NO_FLAGS,
) -> int:
    """Import your setup from another agent program: memory, skills, agents, rules and more. Shows a plan first.

    Args:
        program: The program to import from.
        path: The program's folder, if it is not in the usual place. For claude-code it may be a project.
        yes: Accept the plan without being asked.
        dry_run: Only show the plan.
        anyway: Import even if the program's files are in a newer format than Remit knows.
    """
    from remit.migrate.import_plan import ImportPlan

    flags.owner_layout()
    plan = ImportPlan(flags.open(), program)
    importer = import_module(f"remit.migrate.importers.{program.replace('-', '_')}")
    importer.read(plan, owner_named_files.follow_links(owner_named_files.locate(path)) if path else None, anyway=anyway)
    if not flags.json:
        _print_plan(plan, everything=dry_run)
    if plan.items and not (dry_run or yes or flags.json) and is_attended():
        say("Accepting confirms these agents and notes as your own, except those marked LOW.", "dim")
        yes = run_blocking(prompts.confirm(f"Bring this into {plan.layout.root}? [y]es or [n]o: "))
    done = bool(plan.items and yes and not dry_run)
    if done:
        plan.carry_out()
    if flags.json:
        print_json(_as_json(plan, done=done))
    elif done:
        say(f"Brought in {counted(len(plan.items), 'thing')}. The source is as it was.")
        _print_next_steps(plan, flags)
    else:
        say("Nothing was changed. --yes accepts the plan." if plan.items else "There is nothing new to bring.")
    return exit_status.WAITING if plan.items and not (done or dry_run) else exit_status.OK


def plan_template(
    source: str, given: Mapping[str, str], flags: WorkspaceFlags
) -> tuple["ImportPlan", list[str], dict[str, str]]:
    """Ask for a template's placeholders. Return the plan, the folders to create, and the answers."""
    from remit.migrate import import_plan, templates

    async def interview(questions: Mapping[str, templates.Question]) -> dict[str, str]:
        answers = {}
        for name, question in questions.items():
            say(f"__{name}__, as in: {question.where}", "dim", stderr=True)
            answer = await prompts.ask(f"{one_line(question.question)} (Enter leaves it): ")
            if answer is None:
                raise Interrupted(fatal=True)
            answers[name] = answer
        return answers

    with templates.open_source(source) as folder:
        questions = templates.load_manifest(folder).placeholders
        unknown = set(given) - {*questions, "OWNER"}
        if unknown:
            raise UsageError(f"The template has no {min(unknown)}. It has: {', '.join(questions) or 'none'}.")
        unanswered = {name: question for name, question in questions.items() if name not in given}
        answers = {**given, **(run_blocking(interview(unanswered)) if is_attended() else dict.fromkeys(unanswered, ""))}
        flags.owner_layout()
        plan = import_plan.ImportPlan(flags.open(), source)
        return plan, templates.read(plan, folder, answers), answers


def report_template(plan: "ImportPlan", answers: Mapping[str, str], flags: WorkspaceFlags) -> None:
    _print_plan(plan, everything=False)
    left = [f"__{name}__" for name, answer in answers.items() if not answer]
    if left:
        say(f"Still to fill in, wherever they stand: {', '.join(left)}", "yellow")
    _print_next_steps(plan, flags)


def _open_existing(flags: WorkspaceFlags) -> "Workspace":
    """Open the workspace only if it exists. Opening creates one, so a mistyped name would give an empty copy."""
    root = locate_and_configure.find(flags.workspace).root
    if not root.is_dir():
        raise UsageError(f"There is no workspace {root}.")
    return flags.open()


def export(
    *, template: Path, replace: tuple[str, ...] = (), keep: tuple[str, ...] = (), flags: WorkspaceFlags = NO_FLAGS
) -> None:
    """Write a template to share: skills, agents, triggers and settings, with placeholders for personal details.

    Args:
        template: The new folder to write it to.
        replace: Another text to replace with a placeholder. Repeat it for more.
        keep: A text to leave as it is, because it is not personal.
    """
    from remit.migrate.export import export as export_template

    report = export_template(
        _open_existing(flags), owner_named_files.locate(template, current_folder()), replace=replace, keep=keep
    )
    if flags.json:
        print_json(asdict(report))
        return
    for heading, rows in (
        (("replaced", "by", "times"), report.replaced),
        (("left out", "why"), report.left_out),
        (("unsure, in", "text", "what it may be"), report.unsure),
    ):
        if rows:
            print_table(heading, rows, wrap=True)
            say("")
    say(f"Wrote {counted(len(report.files), 'file')} to {template}, without memory, notes or the journal.")
    say("No search finds every detail, so read it before you share it. --replace and --keep correct it.", "yellow")


@held.default
@held.command(name="list")
def list_held(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """List everything that is held, in full."""
    from remit.migrate.held_settings import HeldSettings

    items = HeldSettings(locate_and_configure.find(flags.workspace)).all()
    if flags.json:
        print_json([{"id": item.id, "kind": item.kind} | item.model_dump(mode="json") for item in items])
        return
    for item in items:
        say(f"{item.id}  {item.kind}, from {item.origin}", "bold")
        say(f"  {item}")
        if item.caution:
            say(f"  Mind: {item.caution}.", "yellow")
    advice = f"`remit held accept ID{flags.workspace_arg}` or `drop`."
    advice += " For ID you can also write rules, hooks, servers or settings."
    say(advice if items else "Nothing is held.", "dim", stderr=True)


def _settle_held(names: tuple[str, ...], flags: WorkspaceFlags, *, accepted: bool) -> None:
    from remit.migrate.held_settings import HeldSettings

    if not names:
        raise UsageError("Name what is held by its id, or all of a kind: rules, hooks, servers or settings.")
    held_settings = HeldSettings(flags.owner_layout())
    items = held_settings.named(names)
    for item in items:
        held_settings.settle(item, accepted=accepted)
        say(f"{'In force' if accepted else 'Dropped'}: {item}", stderr=flags.json)
    if flags.json:
        print_json([item.id for item in items])


@held.command
def accept(*names: str, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Turn held items on, by writing them to remit.toml or mcp.json."""
    _settle_held(names, flags, accepted=True)


@held.command
def drop(*names: str, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Discard held items."""
    _settle_held(names, flags, accepted=False)


def backup(file: Path | None = None, /, *, flags: WorkspaceFlags = NO_FLAGS) -> int:
    """Back up the whole workspace to one archive, with its secrets encrypted. The service can keep running.

    Args:
        file: The archive to write, or a folder for one named by date. Default: the current folder, or the
            folder above the workspace if you are inside it.
    """
    from remit.migrate.backup import create, masked_copy

    workspace = _open_existing(flags)
    root = workspace.path
    name = f"{root.name}-{workspace.oversight.local_now():%Y%m%d-%H%M%S}.tar.gz"

    def is_in_workspace(path: Path) -> bool:
        return owner_named_files.follow_links(path).is_relative_to(root)

    if file:
        target = owner_named_files.locate(file, current_folder())
        if not target.suffix and not target.exists() and not is_in_workspace(target):
            target.mkdir(0o700, parents=True)
    else:
        target = root.parent if is_in_workspace(current_folder()) else current_folder()
    result = create.back_up(workspace, target / name if target.is_dir() else target)
    if flags.json:
        print_json(asdict(result))
        return exit_status.failed_if(result.problems)
    journal = "a damaged journal" if result.problems else counted(result.events, "event")
    size = format_size(result.path.stat().st_size)
    say(f"Wrote and checked {result.path}: {counted(result.files, 'file')} and {journal}, {size}.")
    files = masked_copy.owners_files(result.masked)
    if files:
        say(f"These hold secrets, and come back whole only with the key: {', '.join(files)}.")
    say(
        f"Files with secrets and Remit's own keys are sealed with {result.key}, which is not in the backup. "
        "Keep a copy of it somewhere else. The rest is not encrypted.",
        "yellow",
        stderr=True,
    )
    for problem in result.problems:
        print_error(problem)
    return exit_status.failed_if(result.problems)


def restore(file: Path, /, *, key: Path | None = None, flags: WorkspaceFlags = NO_FLAGS) -> int:
    """Unpack a backup into an empty or new workspace. Exits with 1 if anything is lost or masked.

    Args:
        file: The backup's archive.
        key: The secrets.key file, if the backup was made on another machine.
    """
    from remit.migrate.backup.restore import restore as restore_backup

    layout = locate_and_configure.find_as_owner(flags.workspace, create=False)
    result = restore_backup(owner_named_files.locate(file), layout, owner_named_files.locate(key) if key else None)
    if flags.json:
        print_json(asdict(result) | {"workspace": layout.root})
        return exit_status.failed_if(result.problems)
    verdict = "" if result.problems or result.notes else " Its journal is intact."
    say("\n".join([f"Restored {layout.root} as it was at {result.made[:19]}.{verdict}", *result.notes]))
    for problem in result.problems:
        say(problem, "red", stderr=True)
    warning = "What happened after that is not in it, so a trigger or a waiting call may do its work again."
    if result.origin != str(layout.root):
        warning += f" Do not serve {result.origin} as well."
    say(warning, "yellow", stderr=True)
    return exit_status.failed_if(result.problems)

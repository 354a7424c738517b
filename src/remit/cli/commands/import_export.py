"""`remit import`, `export`, `held`, `backup` and `restore`; and the part of `init` that takes a template."""

from collections.abc import Mapping
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cyclopts import App

from remit.cli.options import WHERE, WorkspaceFlags, Yes
from remit.cli.ui import prompts
from remit.cli.ui.terminal import Interrupted, attended, complain, here, print_json, print_table, say, wait_for
from remit.core.errors import UsageError
from remit.core.formatting import counted, one_line
from remit.runtime.owner_check import owner_only
from remit.store.fs import source_folders
from remit.store.fs.files import at_home, size_text
from remit.store.fs.layout import Layout, real

if TYPE_CHECKING:
    from remit.api.workspace import Workspace
    from remit.migrate.import_plan import ImportPlan

held = App(name="held", help="Review the rules, hooks, servers and settings that an import or a template left off.")
MOST_OF_A_KIND = 15  # lines, of notes and skills
WAITING = 3


def _as_json(plan: "ImportPlan", *, done: bool) -> dict[str, Any]:
    items = [
        {"kind": e.kind, "name": e.name, "source": source, "files": list(e.files), "held": e.held, "note": e.note}
        for source, e in plan.items.items()
    ]
    skipped = [{"source": what, "why": why} for what, why in plan.skipped]
    return {"imported": done, "items": items, "skipped": skipped, "already": plan.already}


def _show(plan: "ImportPlan", *, everything: bool) -> None:
    by_kind: dict[str, list[str]] = {}
    for item in plan.items.values():
        by_kind.setdefault(item.kind, []).append(f"  {item.name}" + f" ({item.note})" * bool(item.note))
    for kind, lines in by_kind.items():
        most = MOST_OF_A_KIND if kind in ("memory", "skill") and not everything else len(lines)
        say(f"{kind.capitalize()}: {len(lines):,}", "bold")
        say(
            "\n".join(lines[:most] + [f"  and {len(lines) - most:,} more, which --dry-run lists"] * (len(lines) > most))
        )
    by_reason: dict[str, list[str]] = {}
    for what, why in plan.skipped:
        by_reason.setdefault(why, []).append(f"  {what}")
    for why, lines in by_reason.items():
        say(f"Skipped: {why}.", "yellow")
        say("\n".join(dict.fromkeys(lines)), "dim")
    if plan.already:
        say(f"{plan.already:,} came in earlier, or the workspace has them already.", "dim")


def _next_steps(plan: "ImportPlan", where: WorkspaceFlags) -> None:
    items = plan.items.values()
    if count := sum(each.held for each in items):
        say(f"{count:,} held until you accept them: `remit held{where.flags}`", "yellow")
    if count := sum(each.note == "paused" for each in items):
        say(f"{counted(count, 'trigger')} paused until you turn them on: `remit triggers{where.flags}`", "yellow")


def import_from(
    program: Literal["claude-code", "openclaw", "hermes"],
    path: Path | None = None,
    /,
    *,
    yes: Yes = False,
    dry_run: bool = False,
    anyway: bool = False,
    where: WorkspaceFlags = WHERE,
) -> int:
    """Bring in identity, memory, skills, commands, agents, servers, rules, hooks and jobs. It shows a plan first.

    Args:
        program: Where they are from.
        path: Its folder, if that is not in the usual place. For claude-code it may be a project.
        yes: Accept the plan without being asked.
        dry_run: Only show the plan.
        anyway: Read a layout that is newer than Remit knows.
    """
    from remit.migrate.import_plan import ImportPlan

    where.owners()
    plan = ImportPlan(where.open(), program)
    import_module(f"remit.migrate.importers.{program.replace('-', '_')}").read(
        plan, path and real(at_home(path)), anyway=anyway
    )
    if not where.json:
        _show(plan, everything=dry_run)
    if plan.items and not (dry_run or yes or where.json) and attended():
        say("Accepting confirms these agents and notes as your own, but for those marked LOW.", "dim")
        yes = wait_for(prompts.agrees(f"Bring this into {plan.layout.root}? [y]es or [n]o: "))
    if done := bool(plan.items and yes and not dry_run):
        plan.carry_out()
    if where.json:
        print_json(_as_json(plan, done=done))
    elif done:
        say(f"Brought in {counted(len(plan.items), 'thing')}. The source is as it was.")
        _next_steps(plan, where)
    else:
        say("Nothing was changed. --yes accepts the plan." if plan.items else "There is nothing new to bring.")
    return WAITING if plan.items and not (done or dry_run) else 0


def planned_from(
    source: str, given: Mapping[str, str], where: WorkspaceFlags
) -> tuple["ImportPlan", list[str], dict[str, str]]:
    """With the folders to make, and what was answered."""
    from remit.migrate import import_plan, templates

    async def interview(questions: Mapping[str, templates.Question]) -> dict[str, str]:
        answers = {}
        for name, each in questions.items():
            say(f"__{name}__, as in: {each.where}", "dim", stderr=True)
            if (answer := await prompts.line(f"{one_line(each.question)} (Enter leaves it): ")) is None:
                raise Interrupted(fatal=True)
            answers[name] = answer
        return answers

    with source_folders.opened(source) as folder:
        questions = templates.manifest_of(folder).placeholders
        if unknown := set(given) - {*questions, "OWNER"}:
            raise UsageError(f"The template has no {min(unknown)}. It has: {', '.join(questions) or 'none'}.")
        left = {name: each for name, each in questions.items() if name not in given}
        answers = {**given, **(wait_for(interview(left)) if attended() else dict.fromkeys(left, ""))}
        where.owners()
        return (plan := import_plan.ImportPlan(where.open(), source)), templates.read(plan, folder, answers), answers


def report_template(plan: "ImportPlan", answers: Mapping[str, str], where: WorkspaceFlags) -> None:
    _show(plan, everything=False)
    if left := [f"__{name}__" for name, answer in answers.items() if not answer]:
        say(f"Still to fill in, wherever they stand: {', '.join(left)}", "yellow")
    _next_steps(plan, where)


def _existing(where: WorkspaceFlags) -> "Workspace":
    """Opening one makes it, so a mistyped name would give an empty copy."""
    if not (root := Layout.select(where.workspace).root).is_dir():
        raise UsageError(f"There is no workspace {root}.")
    return where.open()


def export(
    *, template: Path, replace: tuple[str, ...] = (), keep: tuple[str, ...] = (), where: WorkspaceFlags = WHERE
) -> None:
    """Write a copy to share: skills, agents, triggers and settings, with placeholders for personal details.

    Args:
        template: A new folder.
        replace: A further text to take out. It can be repeated.
        keep: A text that is no personal detail.
    """
    from remit.migrate import export as migrate_export

    report = migrate_export.export(_existing(where), here() / at_home(template), replace=replace, keep=keep)
    if where.json:
        return print_json(asdict(report))
    for heading, rows in (
        (("replaced", "by", "times"), report.replaced),
        (("left out", "why"), report.left_out),
        (("unsure, in", "text", "what it may be"), report.unsure),
    ):
        if rows:
            print_table(heading, rows, wrap=True)
            say("")
    say(f"Wrote {counted(len(report.files), 'file')} to {template}, without memory, notes or the journal.")
    return say(
        "No search finds every detail, so read it before you share it. --replace and --keep correct it.", "yellow"
    )


@held.default
@held.command(name="list")
def listing(*, where: WorkspaceFlags = WHERE) -> None:
    """List them, each in full."""
    from remit.migrate.held_settings import Held

    found = Held(Layout.select(where.workspace)).all()
    if where.json:
        return print_json([{"id": each.id, "kind": each.kind} | each.model_dump(mode="json") for each in found])
    for each in found:
        say(f"{each.id}  {each.kind}, from {each.origin}", "bold")
        say(f"  {each}")
        if each.caution:
            say(f"  Mind: {each.caution}.", "yellow")
    advice = f"`remit held accept ID{where.flags}` or `drop`. In the place of an id: rules, hooks, servers or settings."
    return say(advice if found else "Nothing is held.", "dim", stderr=True)


def _settle(names: tuple[str, ...], where: WorkspaceFlags, *, accepted: bool) -> None:
    from remit.migrate.held_settings import Held

    if not names:
        raise UsageError("Name what is held by its id, or all of a kind: rules, hooks, servers or settings.")
    for each in (found := (shelf := Held(where.owners())).named(names)):
        shelf.settle(each, accepted=accepted)
        say(f"{'In force' if accepted else 'Dropped'}: {each}", stderr=where.json)
    if where.json:
        print_json([each.id for each in found])


@held.command
def accept(*names: str, where: WorkspaceFlags = WHERE) -> None:
    """Put them into remit.toml or mcp.json."""
    _settle(names, where, accepted=True)


@held.command
def drop(*names: str, where: WorkspaceFlags = WHERE) -> None:
    """Throw them away."""
    _settle(names, where, accepted=False)


def backup(file: Path | None = None, /, *, where: WorkspaceFlags = WHERE) -> int:
    """Write the whole workspace, with its secrets sealed, to one archive. The service can go on running.

    Args:
        file: A file, or a folder for a dated one. By default here, or beside the workspace.
    """
    from remit.migrate.backup import create, masked_copy

    root = (workspace := _existing(where)).path
    folder = root.parent if real(here()).is_relative_to(root) else here()
    name = f"{root.name}-{workspace.oversight.local(workspace._runtime.clock()):%Y%m%d-%H%M%S}.tar.gz"
    target = here() / at_home(file) if file else folder
    if file and not target.suffix and not target.exists() and not real(target).is_relative_to(root):
        target.mkdir(0o700, parents=True)
    made = create.back_up(workspace, target / name if target.is_dir() else target)
    if where.json:
        print_json(asdict(made))
        return int(bool(made.problems))
    journal = "a damaged journal" if made.problems else counted(made.events, "event")
    size = size_text(made.path.stat().st_size)
    say(f"Wrote and checked {made.path}: {counted(made.files, 'file')} and {journal}, {size}.")
    files = masked_copy.owners_files(made.masked)
    if files:
        say(f"These hold secrets, and come back whole only with the key: {', '.join(files)}.")
    say(
        f"Files with secrets and Remit's own keys are sealed with {made.key}, which is not in the backup. "
        "Keep a copy of it somewhere else. The rest is not encrypted.",
        "yellow",
        stderr=True,
    )
    for problem in made.problems:
        complain(problem)
    return int(bool(made.problems))


def restore(file: Path, /, *, key: Path | None = None, where: WorkspaceFlags = WHERE) -> int:
    """Unpack a backup as the workspace, which must be empty or not there. Exits 1 if any of it is lost or masked.

    Args:
        file: The archive.
        key: The secrets.key of the machine that made it, if that was another.
    """
    from remit.migrate.backup import restore as backup_restore

    owner_only(layout := Layout.select(where.workspace))
    made = backup_restore.restore(at_home(file), layout, at_home(key) if key else None)
    if where.json:
        print_json(asdict(made) | {"workspace": layout.root})
        return int(bool(made.problems))
    verdict = "" if made.problems or made.notes else " Its journal is intact."
    say("\n".join([f"Restored {layout.root} as it was at {made.made[:19]}.{verdict}", *made.notes]))
    for problem in made.problems:
        say(problem, "red", stderr=True)
    again = "What happened after that is not in it, so a trigger or a waiting call may do its work again."
    if made.origin != str(layout.root):
        again += f" Do not serve {made.origin} as well."
    say(again, "yellow", stderr=True)
    return int(bool(made.problems))

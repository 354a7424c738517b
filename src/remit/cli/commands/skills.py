"""`remit skills` and its subcommands."""

from typing import Annotated

from cyclopts import App, Parameter

from remit.api import owner_named_files
from remit.api.setup import skill_files
from remit.api.types import Skill
from remit.cli import exit_status
from remit.cli.options import NO_FLAGS, WorkspaceFlags, Yes
from remit.cli.ui import prompts
from remit.cli.ui.terminal import is_attended, print_json, print_table, run_blocking, say
from remit.core.formatting import counted
from remit.present.text import format_size

app = App(name="skills", help="List, add, remove, write, check and export skills.")


def _as_json(skill: Skill) -> dict[str, object]:
    return {"name": skill.name, "description": skill.description, "path": skill.path, "warnings": skill.warnings}


@app.default
@app.command(name="list")
def list_skills(*, shipped: bool = False, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """List your skills that a run in this folder can use.

    Args:
        shipped: Also list the skills that come with Remit.
    """
    skills = flags.open().library.skills(shipped=shipped)
    if flags.json:
        print_json(list(map(_as_json, skills)))
        return
    if not skills:
        say("No skills yet. `remit skills new NAME` starts one, and `remit skills add` installs some.", stderr=True)
        return
    print_table(("name", "description"), ((skill.name, skill.description) for skill in skills if skill.loaded))
    _warn_about_unloaded(skills)
    flawed = [skill for skill in skills if skill.loaded and skill.warnings]
    if flawed:
        say(f"{len(flawed)} of them loaded with warnings. `remit skills check` shows those.", "dim", stderr=True)


@app.command
def check(*names: str, flags: WorkspaceFlags = NO_FLAGS) -> int:
    """Check skills against the Agent Skills format.

    Args:
        names: Names of skills, or their folders. Default: all.
    """
    known = {skill.name: skill for skill in flags.open().library.skills(shipped=bool(names))}
    checked = [known.get(name) or skill_files.load_from(name) for name in names] or list(known.values())
    flawed = [skill for skill in checked if skill.warnings]
    if flags.json:
        print_json(list(map(_as_json, checked)))
    else:
        for skill in flawed:
            say("\n".join(skill.warnings))
        say(f"{counted(len(checked), 'skill')} checked, {len(flawed)} with warnings.", "dim", stderr=True)
    return exit_status.failed_if(flawed)


def _warn_about_unloaded(skills: list[Skill]) -> None:
    for skill in skills:
        if not skill.loaded:
            say(skill.warnings[0], "yellow", stderr=True)


@app.command
def new(name: str, /, *, description: str | None = None, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Create a new skill in the workspace, for you to fill in.

    Args:
        name: Lower-case letters, digits and hyphens.
        description: What it does and when to use it.
    """
    path = skill_files.create(flags.owner_layout(), name, description)
    flags.report({"name": name, "path": path}, f"Wrote {path}. Put its steps there.")


@app.command
def add(
    source: str,
    /,
    *only: str,
    yes: Yes = False,
    replace: bool = False,
    flags: WorkspaceFlags = NO_FLAGS,
) -> int:
    """Install skills from a folder or a git URL. Shows their files first, and asks on a terminal.

    Args:
        source: A folder, a git URL, or the page of a folder in a repository.
        only: Install only the skills with these names.
        yes: Do not ask.
        replace: Replace installed skills of the same names.
    """
    layout = flags.owner_layout()
    with skill_files.open_source(layout, source, only, replace=replace) as packages:
        for package in packages:
            _print_package(package, stderr=flags.json)
        question = f"Install {counted(len(packages), 'skill')}? [y/N] "
        if is_attended() and not yes and (run_blocking(prompts.ask(question)) or "").lower() not in ("y", "yes"):
            return exit_status.FAILED
        paths = [skill_files.install(layout, package) for package in packages]
    flags.report(paths, f"Installed {counted(len(paths), 'skill')} in {paths[0].parent}.")
    return exit_status.OK


def _print_package(package: skill_files.SkillPackage, *, stderr: bool) -> None:
    say(f"{package.skill.name}: {package.skill.description}", "bold", stderr=stderr)
    scripts = package.scripts
    for name, path in package.files.items():
        line = f"  {name} ({format_size(path.stat().st_size)})"
        say(f"{line}, a script" if name in scripts else line, "yellow" if name in scripts else "", stderr=stderr)
    for name in package.links:
        say(f"  {name} is a link, and is left out", "yellow", stderr=stderr)


@app.command
def remove(name: str, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Remove a skill from the workspace. Its files are moved aside, not deleted."""
    workspace = flags.open()
    path = skill_files.find_removable(workspace.path, workspace.library.skills(shipped=True), name)
    kept = skill_files.set_aside(flags.owner_layout(), path)
    flags.report({"name": name, "kept": kept}, f"Removed {name}. Its files are kept in {kept}.")


@app.command
def export(
    folder: str = "skills-okf", /, *, okf_: Annotated[bool, Parameter(name="--okf")], flags: WorkspaceFlags = NO_FLAGS
) -> None:
    """Write the skills as a bundle in the Open Knowledge Format.

    Args:
        folder: A new or empty folder.
        okf_: Use the Open Knowledge Format, the only format so far.
    """
    skills = flags.open().library.skills()
    target = owner_named_files.locate(folder).absolute()
    _warn_about_unloaded(skills)
    loaded = [skill for skill in skills if skill.loaded]
    skill_files.export(loaded, target)
    flags.report({"path": target, "skills": len(loaded)}, f"Wrote {counted(len(loaded), 'skill')} to {target}.")

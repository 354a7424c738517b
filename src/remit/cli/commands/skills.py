"""`remit skills` and its subcommands."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from remit.cli.options import WHERE, WorkspaceFlags, Yes
from remit.cli.ui import prompts
from remit.cli.ui.terminal import attended, print_json, print_table, say, wait_for
from remit.core.errors import UsageError
from remit.core.formatting import counted
from remit.search import walk
from remit.store.definitions import skill_install
from remit.store.definitions import skills as skill_files
from remit.store.definitions.skills import Skill
from remit.store.formats import okf
from remit.store.fs.files import at_home, size_text
from remit.store.fs.layout import real

app = App(name="skills", help="List, add, remove, write, check and export skills.")


def _as_json(skill: Skill) -> dict[str, object]:
    return {"name": skill.name, "description": skill.description, "path": skill.path, "warnings": skill.warnings}


@app.default
@app.command(name="list")
def listing(*, where: WorkspaceFlags = WHERE) -> None:
    """List the skills that a run in this folder can use."""
    found = where.open().library.skills()
    if where.json:
        return print_json(list(map(_as_json, found)))
    if not found:
        return say(
            "No skills yet. `remit skills new NAME` starts one, and `remit skills add` installs some.", stderr=True
        )
    print_table(("name", "description"), ((skill.name, skill.description) for skill in found if skill.loaded))
    for skill in found:
        if not skill.loaded:
            say(skill.warnings[0], "yellow", stderr=True)
    if flawed := sum(bool(skill.warnings) for skill in found if skill.loaded):
        say(f"{flawed} of them loaded with warnings. `remit skills check` shows those.", "dim", stderr=True)
    return None


@app.command
def check(*names: str, where: WorkspaceFlags = WHERE) -> int:
    """Check skills against the Agent Skills format.

    Args:
        names: Skills or their folders. By default all.
    """
    known = {skill.name: skill for skill in where.open().library.skills()}
    found = [known.get(name) or _in_folder(name) for name in names] or list(known.values())
    flawed = [skill for skill in found if skill.warnings]
    if where.json:
        print_json(list(map(_as_json, found)))
    else:
        for warning in (warning for skill in flawed for warning in skill.warnings):
            say(warning)
        say(f"{counted(len(found), 'skill')} checked, {len(flawed)} with warnings.", "dim", stderr=True)
    return int(bool(flawed))


def _in_folder(name: str) -> Skill:
    path = at_home(name).resolve()
    for file in [path] if path.is_file() else path.glob("[Ss][Kk][Ii][Ll][Ll].md"):
        return skill_files.load(file, file.parent.name)
    raise UsageError(f'There is no skill "{name}". `remit skills` lists them.')


@app.command
def new(name: str, /, *, description: str | None = None, where: WorkspaceFlags = WHERE) -> None:
    """Start a skill in the workspace.

    Args:
        name: Lower-case letters, digits and hyphens.
        description: What it does and when to use it.
    """
    path = skill_install.create(where.owners(), name, description)
    print_json({"name": name, "path": path}) if where.json else say(f"Wrote {path}. Put its steps there.")


@app.command
def add(
    source: str,
    /,
    *only: str,
    yes: Yes = False,
    replace: bool = False,
    where: WorkspaceFlags = WHERE,
) -> int:
    """Install skills from a folder or a git URL. It shows their files first, and on a terminal asks.

    Args:
        source: A folder, a git URL, or the page of a folder in a repository.
        only: Install just these of its skills.
        yes: Do not ask.
        replace: Replace installed skills of the same names.
    """
    layout = where.owners()
    with skill_install.opened(source) as offered:
        if unknown := set(only) - {package.skill.name for package in offered}:
            raise UsageError(
                f"{source} has no skill {min(unknown)}. It has: {', '.join(p.skill.name for p in offered)}."
            )
        packages = [package for package in offered if package.skill.name in only or not only]
        for package in packages:
            if not package.skill.loaded:
                raise UsageError(f"{package.skill.warnings[0]}. Name the other skills to install just those.")
            if (layout.root / "skills" / package.skill.name).exists() and not replace:
                raise UsageError(f"{package.skill.name} is already installed. --replace sets it aside.")
        for package in packages:
            _show(package, stderr=where.json)
        question = f"Install {counted(len(packages), 'skill')}? [y/N] "
        if attended() and not yes and (wait_for(prompts.line(question)) or "").lower() not in ("y", "yes"):
            return 1
        paths = [skill_install.install(layout, package) for package in packages]
    print_json(paths) if where.json else say(f"Installed {counted(len(paths), 'skill')} in {paths[0].parent}.")
    return 0


def _show(package: skill_install.Package, *, stderr: bool) -> None:
    say(f"{package.skill.name}: {package.skill.description}", "bold", stderr=stderr)
    scripts = package.scripts
    for name, path in package.files.items():
        line = f"  {name} ({size_text(path.stat().st_size)})"
        say(f"{line}, a script" if name in scripts else line, "yellow" if name in scripts else "", stderr=stderr)
    for name in package.links:
        say(f"  {name} is a link, and is left out", "yellow", stderr=stderr)


@app.command
def remove(name: str, /, *, where: WorkspaceFlags = WHERE) -> None:
    """Take a skill out of the workspace. Its files are set aside, not deleted."""
    workspace = where.open()
    if not (skill := next((each for each in workspace.library.skills() if each.name == name), None)):
        raise UsageError(f'There is no skill "{name}". `remit skills` lists them.')
    place = skill.path.parent if skill.path.name.lower() == "skill.md" else skill.path
    if not real(place.parent).is_relative_to(real(workspace.path / "skills")):
        raise UsageError(f"{place} is not a skill of the workspace's own, so it is left for you to remove.")
    if inner := [each.name for each in workspace.library.skills() if place in each.path.parent.parents]:
        raise UsageError(f"Its folder also holds {', '.join(inner)}. Remove or move those first.")
    kept = skill_install.set_aside(where.owners(), place)
    print_json({"name": name, "kept": kept}) if where.json else say(f"Removed {name}. Its files are kept in {kept}.")


@app.command
def export(
    folder: str = "skills-okf", /, *, okf_: Annotated[bool, Parameter(name="--okf")], where: WorkspaceFlags = WHERE
) -> None:
    """Write the skills as a bundle in the Open Knowledge Format.

    Args:
        folder: A new or empty one.
        okf_: The format; the only one so far.
    """

    def files_of(skill: Skill) -> Iterator[Path]:
        own = walk.files(skill.path.parent, without=[skill.path], gitignore=False)
        return (Path(entry.path) for entry in (own if skill.path.name.lower() == "skill.md" else ()))

    found, target = where.open().library.skills(), at_home(folder).absolute()
    for skill in found:
        if not skill.loaded:
            say(skill.warnings[0], "yellow", stderr=True)
    okf.export(loaded := [skill for skill in found if skill.loaded], target, files_of)
    told = f"Wrote {counted(len(loaded), 'skill')} to {target}."
    print_json({"path": target, "skills": len(loaded)}) if where.json else say(told)

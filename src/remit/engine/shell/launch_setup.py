"""Arrange everything for one command: its sandbox, its environment and its command line."""

import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path

from remit.core.errors import ToolError
from remit.core.policy import Action
from remit.engine.shell import git_permissions, sandbox_home, tracked_secret_files
from remit.engine.shell.command_io_files import CommandFiles
from remit.engine.shell.git_permissions import GitUse, SettingsCopies
from remit.engine.shell.live_files import LiveFiles
from remit.engine.shell.running_command import Launch
from remit.engine.shell.session import Shell
from remit.engine.shell.staged_copy import StagedCopy
from remit.engine.shell.visible_files import Visibility, make_read_only
from remit.guard.proxy.registry import PackageSettings
from remit.guard.sandbox import confinement, git_files, sandbox
from remit.guard.sandbox.confinement import SandboxPlan
from remit.guard.sandbox.processes import INSIDE_VARIABLE, shell_program
from remit.store.config.environment import environ
from remit.store.fs import control_files
from remit.store.fs.layout import real
from remit.store.git import repositories

# Nobody is there to press a key.
_UNATTENDED = {"PAGER": "cat", "GIT_PAGER": "cat", "GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true", "NO_COLOR": "1"}
_UNATTENDED["PYTHONUNBUFFERED"] = "1"  # or what Python prints to a pipe comes only at its end
# A tool's report to its maker would be a download that the owner is asked about.
_NO_TELEMETRY = {"DO_NOT_TRACK": "1", "NEXT_TELEMETRY_DISABLED": "1", "CHECKPOINT_DISABLE": "1"}
_SETTINGS_VARIABLES = {"pip.conf": "PIP_CONFIG_FILE", "npmrc": "NPM_CONFIG_GLOBALCONFIG"}


def prepare(shell: Shell, action: Action, visibility: Visibility, mirror: StagedCopy | None, *, carry: bool) -> Launch:
    """Arrange all that a command needs before it starts.

    With `carry`, it gets the variables that earlier commands exported.
    """
    context = shell.context
    program = shell_program()
    if not program:
        raise ToolError("There is no shell here. On Windows, the owner can install Git for Windows to get one.")
    with ExitStack() as cleanup:
        files = CommandFiles()
        cleanup.callback(files.remove)
        environment = context.recorder.secrets.scrub(environ())
        launch = Launch([], Path(action.place or context.folder), environment, files, cleanup)
        if action.sandboxed:
            exposed = shell.watcher.project.root == context.layout.root or action.reach == "unconfined"
            cleanup.enter_context(control_files.covering(context.layout, stand_in=exposed))
            launch.plan = _plan_sandbox(shell, action, visibility, launch, mirror)
        else:
            launch.denied = [
                path for path, access in visibility.restricted_by_rules() if access == "hide" and action.contained
            ]
        is_mounted = bool(launch.plan) and sys.platform == "linux"
        if mirror:
            mirror.arrange(launch.plan, mounted=is_mounted)
            if not is_mounted:
                launch.folder = mirror.copy_of(context.folder)
        shell.stand_ins.mask_all_secrets(launch.plan)
        if launch.plan:
            _cover_secrets(shell, launch, launch.plan, action)
            _set_up_sandbox(shell, launch, launch.plan, visibility.home)
            if launch.plan.write_log:
                _guard_live_files(shell, launch, launch.plan)
        launch.environment |= _UNATTENDED | {INSIDE_VARIABLE: str(context.layout.root)}
        _set_command_line(shell, launch, program, action.command or "", carry=carry)
        launch.cleanup = cleanup.pop_all()
    return launch


def repository_folders(shell: Shell) -> list[Path]:
    """List the `.git` folders that a background job may not write. Nobody looks at each thing that a job does."""
    folders = {path.parent for path in map(Path, shell.watcher.base.guarded) if git_files.is_settings(path)}
    if shell.watcher.project.is_repository:
        folders.add(repositories.common_folder(shell.watcher.project.root))
    return sorted(folder for folder in folders if folder.name == ".git")


def _plan_sandbox(
    shell: Shell, action: Action, visibility: Visibility, launch: Launch, mirror: StagedCopy | None
) -> SandboxPlan:
    project = shell.watcher.project
    is_background = bool(action.arguments.get("background"))
    use = GitUse.of(action.command or "", launch.folder, project)
    is_planning = shell.context.is_planning
    if not (is_background or mirror or is_planning):
        launch.unprotected = visibility.unprotected(use)
    settings = shell.package_settings

    shell.scratch.use()
    plan = visibility.plan(shell.scratch.tmp, settings.readable, use, launch.unprotected)
    if is_planning:
        make_read_only(plan, [*project.roots, shell.context.layout.root, repositories.common_folder(project.root)])
    elif is_background:
        make_read_only(plan, repository_folders(shell))
    return plan


def _cover_secrets(shell: Shell, launch: Launch, plan: SandboxPlan, action: Action) -> None:
    plan.has_real_secrets = action.real_secrets or plan.reach == "unconfined"
    if not plan.has_real_secrets:
        launch.covers = shell.stand_ins.cover(plan, launch.files.folder)
        launch.git_view = shell.stand_ins.cover_repositories(plan, launch.files.folder, launch.cleanup)
        if not action.arguments.get("background"):  # a job cannot write to a repository
            state = shell.context.layout.state
            tracked_secret_files.freeze(launch.git_view, launch.covers, action.command or "", state, launch.cleanup)


def _guard_live_files(shell: Shell, launch: Launch, plan: SandboxPlan) -> None:
    """Keep the command from the secrets and the protected files that others save while it runs."""
    project = shell.watcher.project
    roots = [*project.roots, shell.context.layout.root, repositories.main_git_folder(project.root) or project.root]
    live_files = LiveFiles(
        launch.files.folder,
        plan,
        launch.covers,
        shell.watcher,
        shell.stand_ins,
        roots,
        launch.saved_meanwhile.append,
    )
    launch.guard = live_files.channel
    launch.cleanup.callback(launch.guard.close)


def _set_up_sandbox(shell: Shell, launch: Launch, plan: SandboxPlan, home: Path) -> None:
    """Give a sandboxed command its network, its home folder, its tools' settings and its environment."""
    network = shell.network
    files = launch.files
    project = shell.watcher.project
    plan.holder = network.loopback.pid
    if plan.holder and not plan.mirror:
        plan.write_log = files.write_log
        launch.settings_copies = SettingsCopies(files, plan, shell.watcher.base)
        git_permissions.give_copies_of_hooks(files, plan, project)
    if plan.reach == "unconfined":
        return
    if shell.context.eval_mode:  # a trial leaves nothing behind
        home = shell.scratch.tmp.with_name(f"{shell.scratch.tmp.name}-hidden") / "home"
    settings = shell.package_settings
    sandbox_home.write_tool_settings(home, settings.cargo_config, _mount_pnpm_store(plan, home))
    environment = confinement.environment(shell.context.settings.sandbox, plan.reach, launch.environment)
    environment |= _NO_TELEMETRY | sandbox_home.variables(home) | _give_package_settings(files, settings)
    environment["TMPDIR"] = sandbox.temporary_folder(plan)
    environment["PATH"] = _search_path(environment.get("PATH", os.defpath), home, plan.folder)
    view_settings = tracked_secret_files.give_settings(files, launch.git_view)
    environment["GIT_CONFIG_SYSTEM"] = str(git_permissions.give_owners_settings(files, plan, project, view_settings))
    if plan.reach == "sandbox":
        environment |= network.variables(files)
        plan.ports = () if plan.holder else network.reachable_ports()
    elif settings.certificates or settings.inline_certificates:
        environment |= network.certificate_variables(files, _owners_certificates(settings))
    plan.access |= {home: "write", files.given: "read", files.returned: "write"}
    launch.environment = environment


def _mount_pnpm_store(plan: SandboxPlan, home: Path) -> Path:
    """Show the project's own store where the owner's is. pnpm refuses a `node_modules` that names another place."""
    own = sandbox_home.pnpm_store_of(home)
    usual = real(Path.home()) / ".local" / "share" / "pnpm" / "store"
    place = usual if sys.platform == "linux" and plan.at(usual) is None else own
    plan.access[place] = "write"
    if place != own:
        plan.copies[place] = own
    return place


def _give_package_settings(files: CommandFiles, settings: PackageSettings) -> dict[str, str]:
    variables = {"XDG_CONFIG_DIRS": str(files.given), **settings.variables}
    for name, text in settings.files.items():
        path = files.give(name, text)
        if name in _SETTINGS_VARIABLES:
            variables[_SETTINGS_VARIABLES[name]] = str(path)
    return variables


def _owners_certificates(settings: PackageSettings) -> str:
    """Join the system's authorities and the owner's own. Only certificates are copied: a file may hold a key too."""

    import ssl

    texts = list(settings.inline_certificates)
    for name in filter(None, (ssl.get_default_verify_paths().cafile, *settings.certificates)):
        if Path(name).is_file():
            texts.append(Path(name).read_text("ascii", "replace"))
    blocks = re.findall(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", "\n".join(texts))
    return "\n".join(dict.fromkeys(blocks)) + "\n"


def _search_path(owners_path: str, home: Path, root: Path) -> str:
    """Return the command's PATH.

    Programs that commands installed come before the system's, and after those of an active virtual environment.
    """
    entries = owners_path.split(os.pathsep)
    projects = [entry for entry in entries if Path(entry).is_relative_to(root)]
    installed = [str(home / name) for name in sandbox_home.PROGRAM_FOLDERS]
    return os.pathsep.join(dict.fromkeys([*projects, *installed, *entries]))


def _set_command_line(shell: Shell, launch: Launch, program: str, command: str, *, carry: bool) -> None:
    plan = launch.plan
    files = launch.files
    is_confined = bool(plan and plan.reach != "unconfined")
    changes = shell.state.variables if carry else {}
    start_up = files.write_start_up(changes, sandboxed=is_confined, owners=launch.environment.pop("BASH_ENV", None))
    if not plan:
        launch.command_line = [program, "-c", command]
        launch.environment["BASH_ENV"] = start_up.as_posix()
        return
    limits = sandbox.limits_script(shell.context.settings.sandbox) if is_confined else ":"
    launch.command_line = sandbox.confine_command(
        plan, files.supervised(program, command, start_up, limits), launch.folder
    )
    if plan.holder:  # the folder may be one that only the sandbox has
        launch.folder = plan.folder

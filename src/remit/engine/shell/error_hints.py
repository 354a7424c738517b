"""Tell the model the real cause of an error that the sandbox gave a command, and how to go on."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from remit.core.artifact import Zone
from remit.engine.shell import tracked_secret_files
from remit.engine.shell.running_command import Job
from remit.engine.shell.session import Shell
from remit.guard import shell_parser
from remit.guard.sandbox import git_files, sandbox
from remit.guard.sandbox.confinement import SandboxPlan
from remit.store.config.environment import environ
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import display_path
from remit.store.fs.layout import real

_UNWRITABLE = re.compile(r"Read-only file|EROFS|resource busy|EBUSY", re.I)
_REFUSED = re.compile(r"Permission denied|EACCES|Operation not permitted")
_NO_ROUTE = re.compile(
    r"resolve host|name resolution|Network is unreach|EAI_AGAIN|ENETUNREACH|ENOTFOUND|UnknownHostException"
)
_PORT_REFUSED = re.compile(r"Connection refused|Failed to connect|ECONNREFUSED", re.I)
_LOCAL_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|::1)\W{1,4}(?:port\W)?(\d{2,5})")
_PORT_IN_USE = re.compile(r"Address already in use|EADDRINUSE", re.I)
_GIT_LISTS = r"(^ ?[MD]\s+|modified: +|deleted: +|delete mode \d+ )"
_PATH = re.compile(r"[\w./~+@-]+")
_ON_PROCESSES = ("kill", "pkill", "killall", "pgrep", "ps", "jobs", "fuser", "lsof", "fg")
_SYSTEM_INSTALLERS = ("apt", "apt-get", "dnf", "yum", "apk", "pacman", "sudo")
_LONGEST_SEARCHED = 100_000


def explain(shell: Shell, job: Job, output: str, *, has_network_problem: bool) -> list[str]:
    """Return hints for the errors in a command's output that the sandbox caused."""
    plan = job.plan
    if not plan:
        return []
    finder = _HintFinder(shell, job, plan, output[-_LONGEST_SEARCHED:])
    hints = list(finder.on_writing())
    if plan.reach != "unconfined":
        hints += [*finder.on_hidden_files(), *finder.on_programs(), *finder.on_other_folders(), *finder.on_git()]
    if plan.reach == "sandbox" and not has_network_problem:
        hints += finder.on_network()
    return [hint if hint.startswith("[") else f"[{hint}]" for hint in dict.fromkeys(hints)]


class _HintFinder:
    """Finds the hints for one command. Each `on_…` method yields those on one subject."""

    def __init__(self, shell: Shell, job: Job, plan: SandboxPlan, output: str) -> None:
        self._shell = shell
        self._job = job
        self._plan = plan
        self._output = output
        self._layout = shell.context.layout
        self._folder = shell.context.folder
        self._current_folder = Path(job.action.place or self._folder)
        self._programs = {line.partition(" ")[0] for line in shell_parser.parse(job.command).hidden}

    def _matching_lines(self, pattern: re.Pattern[str]) -> str:
        return "\n".join(line for line in self._output.split("\n") if pattern.search(line))

    def _paths_named_in(self, text: str) -> Iterator[Path]:
        """Yield what could be paths in an error message. Git gives them from the root, other programs from here."""
        for word in list(dict.fromkeys(_PATH.findall(text)))[:100]:
            if "/" in word or "." in word.strip("."):
                for base in dict.fromkeys((self._current_folder, self._plan.folder)):
                    yield real(base / word.rstrip("."))

    def on_writing(self) -> Iterator[str]:
        errors = self._matching_lines(_UNWRITABLE)
        if not errors:
            return
        if self._shell.context.is_planning:
            yield "Plan mode is on, so commands can write only to /tmp. Finish the plan; the owner ends the mode."
            return
        if self._programs & set(_SYSTEM_INSTALLERS):
            return
        if re.search(r"\bworktree add\b", self._job.command) and "leading directories" in errors:
            yield (
                "A worktree can be made inside the project, or directly beside it, with its path written out: "
                "git worktree add ../NAME BRANCH. Git may have made the branch already."
            )
            return
        saved = [path for path in self._job.launch.saved_meanwhile if path.name in errors]
        if saved:
            name = display_path(saved[0], self._folder)
            yield f"{name} got secrets from outside while the command ran, so it could not be changed. Run it again."
            return
        is_busy = "busy" in errors.lower()  # what a mount point says when it is moved or removed
        secret_file = self._find_secret_file(errors) if is_busy else None
        if secret_file:
            yield (
                f"{display_path(secret_file, self._folder)} holds secrets, "
                "so a command can write into it but cannot replace, "
                "move or remove it. Use edit; or secrets=true, which asks the owner."
            )
            return
        if re.search(r"\bworktree remove\b", self._job.command) and self._job.notes:
            return
        protected = self._find_protected_path(errors)
        if protected:
            yield self._why_protected(protected)
        elif is_busy:
            if self._job.notes or "worktree" in self._job.command:
                return
            yield (
                "That folder holds a protected file, such as AGENTS.md or a repository, "
                "so it cannot be moved or removed."
            )
        elif self._plan.reach != "unconfined":
            yield prompt(self._layout, "walled")

    def _find_secret_file(self, errors: str) -> Path | None:
        """Return the file with stand-ins that the command tried to replace, move or remove."""
        for cover in self._job.launch.covers:
            is_edited_in_place = "cannot rename" in errors and cover.copy in self._shell.reads.opened  # as by sed -i
            if is_edited_in_place or cover.path.name in f"{errors} {self._job.command}":
                return cover.path
        return None

    def _find_protected_path(self, errors: str) -> Path | None:
        """Return the read-only path of the project or workspace that the errors are about."""
        project = self._shell.watcher.project
        candidates = list(self._paths_named_in(errors))
        if "busy" in errors:
            candidates += self._paths_named_in(self._job.command)
        for path in candidates:
            is_ours = project.holds(path) or path.is_relative_to(self._layout.root) or git_files.is_control(path)
            if is_ours and not self._plan.writable(path):
                return path
        return None

    def _why_protected(self, path: Path) -> str:
        name = display_path(path, self._folder)
        if path in self._plan.copies and "objects" in path.parts and self._job.launch.git_view.substituted:
            return f"{name} holds a committed secret file, so only secrets=true removes it. Git works without that."
        if git_files.is_control(path):
            return self._why_git_is_protected(path)
        if any(map(path.is_relative_to, self._shell.watcher.project.git_programs)):
            return (
                f"Git runs {name} with the owner's rights, so commands cannot change it. "
                "write or edit proposes a change."
            )
        if self._layout.zone(path, self._folder) is Zone.STEERING:
            return (
                f"{name} holds instructions for agents, so commands cannot change it. Use write or edit, "
                "which proposes "
                "the change to the owner. To have git check out another version, run git itself, in the foreground."
            )
        if str(path) in self._shell.watcher.base.unkept:
            return (
                f"{name} is too large for undo, so it is read-only. Write the result to a new file; "
                "to move or delete it, name it in `mv` or `rm`, in a command that does nothing else."
            )
        if self._plan.mirror:
            return f"Your writes are staged, and {name} is only borrowed from the real folder, so it is read-only."
        return f"The owner keeps {name} read-only for commands. Say so if the work needs it changed."

    def _why_git_is_protected(self, path: Path) -> str:
        if self._plan.mirror:
            return "Your writes are staged, so git can only read. Leave committing to whoever asked."
        if self._job.action.arguments.get("background") or (self._job.number and self._job.shown):
            return "A background job can only read .git. Run git in the foreground, with a longer timeout if need be."
        if "pack" in path.parts:
            return (
                "Git's packs are kept read-only, since undo has no copy of them. "
                "`git gc` works where they fit its limit."
            )
        if git_files.is_settings(path):
            return "Git's settings cannot be saved from here. To use one in a single command: git -c KEY=VALUE ..."
        return (
            "Git would run its hooks with the owner's rights, so only the owner can change them. Tell them what to run."
        )

    def on_hidden_files(self) -> Iterator[str]:
        plan = self._plan
        inbox = real(self._layout.root / "inbox")
        names = [display_path(path, plan.folder) for path in plan.hidden if path != inbox]
        for name in names:
            if re.search(rf"(?m){_GIT_LISTS}{re.escape(name)}(/|$| *\|)", self._output):
                yield f"{name} is hidden from commands, which git takes for a change. Leave it out of commits."
                break
        refused = self._matching_lines(_REFUSED)
        denied = [name for name in names if Path(name).name in refused]
        if denied:
            yield (
                f"The owner hides {', '.join(denied[:5])} from commands. Go on without it, "
                "or tell them why you need it."
            )
        if plan.access.get(inbox) == "hide" and "inbox" in f"{self._job.command} {self._output}":
            yield prompt(self._layout, "hidden")

    def on_programs(self) -> Iterator[str]:
        if self._job.ending and self._job.action.lasting == "a push" and "git" not in self._programs:
            yield "The sandbox has none of the owner's logins. To publish, set unconfined=true."
        if self._job.ending and self._programs & set(_SYSTEM_INSTALLERS):
            yield (
                "System packages cannot be installed from the sandbox, and sudo does not work. pip, uv, npm, "
                "cargo and go "
                "do. If only a system package will do, ask the owner to install it."
            )
        for name in set(re.findall(r"([\w.+-]+): (?:command )?not found", self._output)):
            installed = shutil.which(name, path=environ().get("PATH", ""))
            if installed and not self._is_visible(real(Path(installed))):
                yield (
                    f"{name} is installed at {installed}, which the sandbox does not show. "
                    "unconfined=true asks the owner; "
                    "or they can add its folder to `toolchains` under [sandbox] in remit.toml."
                )
        others = [job for job in self._shell.jobs.running if job is not self._job]
        if others and self._programs & set(_ON_PROCESSES):
            numbers = ", ".join(str(job.number) for job in others)
            yield (
                f"A command cannot see or signal the processes of earlier ones. Jobs that are running: {numbers}. "
                f'To stop one: use("job", {{"id": {others[-1].number}, "stop": true}}).'
            )

    def _is_visible(self, path: Path) -> bool:
        return self._plan.at(path) is not None or sandbox.is_system_path(path)

    def on_other_folders(self) -> Iterator[str]:
        linked = self._find_named_linked_folder()
        if linked:
            yield (
                f"The sandbox does not show the linked folder {linked}. Use find, read, write and edit there, and "
                "move_note to rename, move or delete. For anything else, unconfined=true asks the owner."
            )
            return
        missing = self._matching_lines(re.compile("No such file|ENOENT"))
        named = {word for word in _PATH.findall(self._job.command) if word.startswith(("/", "../", "~/"))}
        for word in sorted(word for word in named if word.removeprefix("~") in missing):
            if word.startswith("~/"):
                yield (
                    "In the sandbox, ~ is a folder of this project's own, and not the owner's home. "
                    "read can ask for a file."
                )
                return
            path = real(self._current_folder / word)
            is_in_tmp = path.is_relative_to("/tmp") and not path.exists()
            if not (self._is_visible(path) or is_in_tmp or path.is_relative_to("/proc") or path.is_relative_to("/dev")):
                yield (
                    f"The sandbox does not show {word}, which is outside the project. read, or unconfined=true, "
                    "asks the owner."
                )
                return

    def _find_named_linked_folder(self) -> Path | None:
        """Return a linked folder that the command names and cannot see."""
        if self._shell.context.caller:
            return None
        command = re.sub(r"[\\\"']", "", self._job.command)
        home = str(real(Path.home()))
        command = re.sub(r"(~|\$HOME|\$\{HOME\})(?=/)", lambda _: home, command)
        hidden = (folder.path for folder in self._layout.linked if not self._is_visible(folder.path))
        return next((path for path in hidden if str(path) in command and not self._folder.is_relative_to(path)), None)

    def on_git(self) -> Iterator[str]:
        job = self._job
        yield from tracked_secret_files.explain(
            job.launch.git_view, job.command, self._output, has_failed=bool(job.ending)
        )
        for words in shell_parser.parse(self._job.command).commands:
            if words[:2] == ("git", "push") and self._job.ending and "fatal: " in self._output:
                yield "A push to a remote outside the project needs unconfined=true, for the owner's login."
            elif words[:3] == ("git", "config", "--global") and len(words) > 4:
                yield "That holds only in this project's sandbox. The owner's own git settings are unchanged."
            elif words[:3] == ("git", "worktree", "add") and any(word.startswith("/tmp/") for word in words):
                yield "The owner cannot see this /tmp. Remove the worktree when you are done, or put it at ../NAME."

    def on_network(self) -> Iterator[str]:
        shell = self._shell
        serving = [f"{port} (job {job.number})" for job in shell.jobs.running for port in shell.ports.of_job(job)]
        if _NO_ROUTE.search(self._output):
            yield (
                "This program connects directly, and the sandbox reaches the network only through the proxy in "
                "$HTTPS_PROXY. Use an https:// address, or point the program at that proxy (for Node's fetch, "
                "NODE_USE_ENV_PROXY=1). Else network=true asks the owner, "
                "and unconfined=true adds their SSH keys and logins."
            )
        elif _PORT_REFUSED.search(self._output):
            local_port = _LOCAL_PORT.search(self._matching_lines(_PORT_REFUSED)) or _LOCAL_PORT.search(
                self._job.command
            )
            if local_port:
                hint = f"Nothing listens on port {local_port[1]} in this conversation's sandbox"
                if serving:
                    hint += f"; these do: {', '.join(serving)}"
                hint += ". Start the server with background=true. For one that the owner runs, network=true asks them."
                yield hint
            elif "Failed to connect" in self._output:
                yield (
                    "The sandbox reaches other machines only through the proxy in $HTTPS_PROXY. "
                    "network=true asks the owner."
                )
        elif _PORT_IN_USE.search(self._output):
            serving += [f"{port} (the owner's package registry)" for port in sorted(shell.registry_ports)]
            if serving:
                yield (
                    f"These ports are in use: {', '.join(serving)}. Use that server, stop its job, "
                    "or take another port."
                )

"""Work out what a command could see and lose in the project as it now is."""

import re
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remit.core.artifact import Zone
from remit.core.policy import Action
from remit.core.tool import Effect
from remit.core.trust import Trust
from remit.engine.shell import sandbox_home
from remit.engine.shell.change_watcher import Watcher
from remit.engine.shell.git_permissions import GitUse
from remit.engine.shell.protected_file_changes import is_workspaces_own, made_by_commands
from remit.engine.shell.push_preview import Push
from remit.engine.shell.snapshot_entries import version_of
from remit.guard import irreversible, shell_parser
from remit.guard.actions import describe_call
from remit.guard.rule_matching import applies, path_pattern, restricts
from remit.guard.sandbox import confinement, git_files
from remit.guard.sandbox.confinement import Access, SandboxPlan
from remit.store.fs.files import display_path, expand_home
from remit.store.fs.layout import STATE, real
from remit.store.git import repositories
from remit.store.undo import scan

if TYPE_CHECKING:
    from remit.engine.run_context import RunContext

MOST_PACK_MOUNTS = 60


class Visibility:
    """One command's view of the project: the facts for the gate, the files that taint it, and its sandbox plan."""

    def __init__(self, context: "RunContext", watcher: Watcher, action: Action) -> None:
        self._context = context
        self._watcher = watcher
        self._action = action
        self._base = watcher.base
        self._project = watcher.project
        self._current_folder = Path(action.place or context.folder)
        self._parsed = shell_parser.parse(action.command or "")
        self._inbox = real(context.layout.root / "inbox")
        self.home = sandbox_home.home_of(context.layout, self._project)
        context.labels.catch_up()
        versions = {path: version_of(entry) for path, entry in self._base.files.items()}
        shared = repositories.common_folder(self._project.root)
        bases = (*self._project.roots, context.layout.root, shared, *sandbox_home.persistent_folders(self.home))
        self.labelled = {path: label.trust for path, label in context.labels.low(bases, versions)}

    def facts(self) -> dict[str, Any]:
        """Return what the gate needs to know."""
        context = self._context
        action = self._action
        planted = [path for path in self.labelled if self._could_run(path)]
        planted += [Path(name) for name, write in context.stage.entries.items() if write.level < Trust.MEDIUM]
        facts: dict[str, Any] = {
            "undoable": self._base.complete,
            "planted": display_path(min(planted), context.folder) if planted else None,
        }
        if not action.lasting:
            facts["lasting"] = self._describe_irreversible_change()
        if not action.sandboxed and action.contained:
            closed = self._find_withheld_file()
            if closed:
                facts["withheld"] = (
                    f"it names {display_path(closed, context.folder)}, which the owner keeps from commands"
                )
        return facts

    def _could_run(self, path: Path) -> bool:
        if any(map(path.is_relative_to, sandbox_home.persistent_folders(self.home))):
            return self._action.reach == "network"
        return self._project.holds(path) and path.name != ".git"

    def _named_paths(self) -> list[Path]:
        words = [word for word in self._parsed.words[:200] if word and not word.startswith("-")]
        return [real(self._current_folder / expand_home(word)) for word in words]

    def _describe_irreversible_change(self) -> str | None:
        """Say what the command would move or delete of which undo can keep no copy."""
        deletes = irreversible.deletes(self._parsed)
        large = self._large_files_named()
        if deletes and (not self._base.complete or self._names_packs()):
            return irreversible.LASTING_DELETION
        overwrites = irreversible.overwrites(self._parsed)
        for path in map(Path, large):
            if overwrites or not self._context.history.large_files.can_keep(path):
                change = "a permanent deletion" if deletes else "a move that may be permanent"
                return f"{change}, since {display_path(path, self._context.folder)} {irreversible.TOO_LARGE}"
        return None

    def _large_files_named(self) -> list[str]:
        """List the files too large for the history that it deletes, or moves. One moves with its folder anyway."""
        if not self._base.unkept:
            return []
        if irreversible.deletes(self._parsed):
            return self._named_among(self._base.unkept)
        if any(re.match(r"(git )?mv ", line) for line in self._parsed.hidden):
            patterns = self._named_paths()
            return [
                name
                for name in self._base.unkept
                if any(fnmatch(name, str(path)) or name == str(path) for path in patterns)
            ]
        return []

    def _names_packs(self) -> bool:
        made = made_by_commands(self._context.layout, self._project)
        owners_packs = [name for name in self._base.packs if not any(map(Path(name).is_relative_to, made))]
        return bool(self._named_among(owners_packs))

    def _named_among(self, files: list[str]) -> list[str]:
        """Return those that the command names, or whose folder it names."""
        patterns = [path_pattern(path.as_posix(), True) for path in self._named_paths()]
        return [name for name in files if any(pattern.fullmatch(Path(name).as_posix()) for pattern in patterns)]

    def _find_withheld_file(self) -> Path | None:
        """Where nothing can be hidden, find a file in the command's text that a sandbox would have hidden."""
        words = re.findall(r"[\w./~+@-]+", self._action.command or "")[:500]
        for word in dict.fromkeys(words):
            path = real(self._current_folder / expand_home(word))
            if self._access_by_rules(str(path)) == "hide":
                return path
            if path.exists() and self._context.layout.zone(path, self._current_folder) is Zone.PRIVATE:
                return path
        return None

    def restricted_by_rules(self) -> Iterator[tuple[Path, Access]]:
        """Yield the files that a rule on reading or writing withholds. Such a rule binds commands too."""
        base = self._base
        patterns = [path for rule in self._context.run.rules if rule.verdict != "allow" for path in rule.paths]
        if not patterns:
            return
        fixed_prefixes = [re.split(r"/[^/]*[*?]", pattern)[0] for pattern in patterns]
        expressions = [path_pattern(pattern, True) for pattern in patterns]
        for name in sorted({*base.folders, *base.files, *base.guarded, *filter(None, fixed_prefixes)}):
            if any(expression.fullmatch(name) for expression in expressions):
                access = self._access_by_rules(name)
                if access:
                    yield real(Path(name)), access

    def _access_by_rules(self, name: str) -> Access | None:
        """Return the most that deny and ask rules leave a command at this path, or None if none covers it."""
        context = self._context
        rules = [rule for rule in context.run.rules if rule.verdict != "allow" and rule.paths]
        if not rules:
            return None
        for effect in (Effect.READ, Effect.WRITE):
            action = describe_call(effect.value, effect, {"path": name}, context.layout, context.folder)
            if any(applies(rule, action) and restricts(rule, action, None) for rule in rules):
                return "hide" if effect is Effect.READ else "read"
        return None

    @property
    def hides_inbox(self) -> bool:
        """Whether `inbox/` is hidden.

        Other people's words are kept from a command until the run has read some, or the call accepts them.
        """
        accepted = Trust[self._action.arguments.get("accept", "MEDIUM")]
        return (
            self._action.sandboxed and min(accepted, self._context.run.trust) > Trust.UNTRUSTED and self._inbox.is_dir()
        )

    def tainted_places(self) -> dict[Path, Trust]:
        """Return the files and folders whose opening would taint the command."""
        places = {path: trust for path, trust in self.labelled.items() if not path.is_relative_to(self._inbox)}
        if not self.hides_inbox and self._inbox.is_dir() and any(self._inbox.iterdir()):
            places[self._inbox] = Trust.UNTRUSTED
        return places

    def starting_trust(self) -> tuple[Trust, str]:
        """Return the trust of its output before it has read anything, and the reason for that."""
        action = self._action
        stage = self._context.stage
        if action.reach == "unconfined":
            online = bool(action.arguments.get("network")) or irreversible.goes_online(self._parsed)
        else:
            online = action.reach == "network"
        push = Push.of(action.command or "")
        if online and not (push and push.is_to_owners_remote):
            return Trust.UNTRUSTED, "what a command got from the network"
        accepted = Trust[action.arguments.get("accept", "MEDIUM")]
        if stage.trust < accepted:  # the mirror holds all that is staged
            return stage.trust, "files that a less trusted child wrote"
        return accepted, "files that a command accepted"

    def unprotected(self, use: GitUse) -> list[Path]:
        """List the guarded files that the command may change, because git needs to. They are checked afterwards."""
        layout = self._context.layout
        guarded = list(map(Path, self._base.guarded))
        needed = []
        if use.changes_worktree and self._project.is_repository:
            needed += [path for path in guarded if self._project.holds(path) and not git_files.is_control(path)]
        if use.removes_folders:
            made = made_by_commands(layout, self._project)
            needed += [path for path in guarded if any(map(path.is_relative_to, made))]
        return [path for path in needed if path.name != STATE and not is_workspaces_own(layout, path)]

    def plan(self, scratch: Path, readable: list[Path], use: GitUse, unprotected: list[Path]) -> SandboxPlan:
        """Return the command's sandbox plan, with what rules, the inbox and undo need on top of the basic one."""
        context = self._context
        base = self._base
        action = self._action
        settings = context.settings.sandbox
        plan = confinement.plan(
            context.layout,
            self._project,
            action.reach,
            scratch,
            base,
            settings,
            readable=readable,
            unprotected=unprotected,
        )
        for root in self._project.roots:
            plan.restrict(root / ".claude" / "worktrees", "read")
        if action.reach != "unconfined":
            for path, access in self.restricted_by_rules():
                plan.restrict(path, access)
            for path in (*map(Path, base.sockets), sandbox_home.sandboxes_folder()):
                plan.restrict(path, "hide")
        if self.hides_inbox:
            plan.restrict(self._inbox, "hide")
            for path in self._inbox.iterdir():
                if real(path) == path and context.trust_of(path) >= Trust.MEDIUM:
                    plan.access[path] = "read"
        # What undo could not bring back stays as it is, unless the owner has agreed to its deletion.
        if base.complete and action.reach == "sandbox":
            is_agreed = irreversible.is_beyond_undo(action.lasting)
            named = self._large_files_named() if is_agreed or irreversible.only_unlinks(self._parsed) else []
            kept = self._keep_large_files(named)
            for name in set(base.unkept).difference(named if is_agreed else kept):
                plan.restrict(Path(name), "read", pinned=False)
        else:
            self._keep_large_files(base.unkept)
        if base.complete:
            for path in self._protected_packs(use):
                plan.restrict(path, "read", pinned=False)
        return plan

    def _keep_large_files(self, names: list[str]) -> list[str]:
        """Link the files for undo, and return those that could be linked."""
        large_files = self._context.history.large_files
        return [name for name in names if large_files.keep(Path(name), version_of(self._base.files[name]))]

    def _protected_packs(self, use: GitUse) -> list[Path]:
        """List the git packs, or their folders, that must stay read-only.

        Undo relies on the packs. Git can add others beside them; to replace them, they must first be copied.
        """
        packs = list(map(Path, self._base.packs))
        made = made_by_commands(self._context.layout, self._project) if use.removes_folders else []
        is_approved_deletion = self._action.lasting == irreversible.LASTING_DELETION
        needs_all = use.repacks or is_approved_deletion
        if needs_all or any(pack.is_relative_to(folder) for pack in packs for folder in made):
            are_copied = scan.keep_packs(self._base, self._watcher.baseline, self._watcher.limits[1])
            if is_approved_deletion or (are_copied and needs_all):
                return []
            if are_copied:
                return [pack for pack in packs if not any(map(pack.is_relative_to, made))]
        if len(packs) <= MOST_PACK_MOUNTS or "git" in use.text:
            return packs
        return list({pack.parent for pack in packs})


def make_read_only(plan: SandboxPlan, project_places: list[Path]) -> None:
    """Take away the right to write these places and all below them."""
    for path, access in plan.access.items():
        if access == "write" and any(map(path.is_relative_to, project_places)):
            plan.access[path] = "read"
    for place in project_places:
        plan.restrict(place, "read")
    plan.links = {path: link for path, link in plan.links.items() if plan.writable(path.parent)}

"""What a command could see and lose in the folder as it now is."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remit.core.policy import Action
from remit.core.tool import Effect
from remit.core.trust import Trust
from remit.guard import commands, confinement, harms
from remit.guard.actions import describe
from remit.guard.confinement import Access, Plan
from remit.guard.matching import applies, path_pattern, restricts
from remit.store import repositories
from remit.store.files import at_home, shown
from remit.store.layout import real
from remit.store.snapshot import Snapshot

if TYPE_CHECKING:
    from remit.engine.drive import Drive

MOST_HIDDEN = 500  # with more, the command is shown them and counts as having read them


class Exposure:
    def __init__(self, drive: "Drive", base: Snapshot) -> None:
        self.drive, self.base = drive, base
        drive.labels.catch_up()
        versions = {path: entry[1] for path, entry in self.base.files.items()}
        bases = (drive.folder, drive.layout.root, repositories.shared_by(drive.folder) or drive.folder)
        self._low = {path: label.trust for path, label in drive.labels.low(bases, versions)}

    def facts(self, action: Action) -> dict[str, Any]:
        """Those that the gate needs."""
        drive = self.drive
        planted = [path for path in self._low if path.is_relative_to(drive.folder) and path.name != ".git"]
        planted += [Path(name) for name, each in drive.stage.entries.items() if each.level < Trust.MEDIUM]
        facts: dict[str, Any] = {
            "undoable": self.base.complete,
            "planted": shown(min(planted), drive.folder) if planted else None,
        }
        if (
            not action.lasting
            and harms.deletes(commands.parse(action.command or ""))
            and (not self.base.complete or self._unkept(action))
        ):
            facts["lasting"] = "a deletion that undo cannot restore"
        return facts

    def _named(self, action: Action) -> list[Path]:
        words, folder = commands.parse(action.command or "").words[:200], self.drive.folder
        return [real(folder / at_home(word)) for word in words if word and not word.startswith("-")]

    def _unkept(self, action: Action) -> bool:
        """Whether it names a file that is too large for the history, or a folder that holds one."""
        named = [path_pattern(path.as_posix(), True) for path in self._named(action)]
        return any(each.fullmatch(Path(path).as_posix()) for each in named for path in self.base.unkept)

    def _withheld(self, action: Action) -> Iterator[tuple[Path, Access]]:
        """A rule on reading or writing a file binds commands too."""
        drive, base = self.drive, self.base
        if action.reach == "unconfined":
            return
        patterns = [each for rule in drive.run.rules if rule.verdict != "allow" for each in rule.paths]
        fixed = [re.split(r"/[^/]*[*?]", pattern)[0] for pattern in patterns]
        expressions = [path_pattern(pattern, True) for pattern in patterns]
        for name in sorted({*base.folders, *base.files, *base.guarded, *filter(None, fixed)}) if patterns else ():
            if any(each.fullmatch(name) for each in expressions):
                for effect, access in ((Effect.READ, "hide"), (Effect.WRITE, "read")):
                    asked = describe(effect.value, effect, {"path": name}, drive.layout, drive.folder)
                    if any(
                        r.verdict != "allow" and r.paths and applies(r, asked) and restricts(r, asked, None)
                        for r in drive.run.rules
                    ):
                        yield real(Path(name)), access  # type: ignore[misc, unused-ignore]
                        break

    def plan(self, action: Action, hidden: list[Path]) -> Plan:
        drive, base = self.drive, self.base
        (scratch := drive.layout.state / "scratch" / drive.run.id).mkdir(parents=True, exist_ok=True)
        plan = confinement.plan(
            drive.layout,
            drive.folder,
            action.reach,
            scratch,
            base,
            drive.settings.sandbox,
            lambda: self._withheld(action),
        )
        for path in (*hidden, *map(Path, base.sockets if action.reach != "unconfined" else ())):
            plan.restrict(path, "hide")
        if (inbox := real(drive.layout.root / "inbox")) in hidden and inbox.is_dir():
            confirmed = (
                path for path in inbox.iterdir() if real(path) == path and drive.trust_of(path) >= Trust.MEDIUM
            )
            plan.access |= dict.fromkeys(confirmed, "read")
        # What undo could not bring back stays as it is, unless the owner has agreed to its deletion.
        for name in base.unkept if base.complete and action.reach == "sandbox" and not action.lasting else ():
            plan.restrict(Path(name), "read", pinned=False)
        return plan

    def of(self, action: Action) -> tuple[list[Path], Trust, str | None]:
        """What to hide from the command, the trust of its output, and the reason for that."""
        drive, parsed = self.drive, commands.parse(action.command or "")
        low, inbox = dict(self._low), real(drive.layout.root / "inbox")
        if action.reach == "network" or (
            action.reach == "unconfined" and (action.arguments.get("network") or harms.goes_online(parsed))
        ):
            level, source = Trust.UNTRUSTED, "a command with the network"
        else:
            level, source = Trust[action.arguments.get("accept", "MEDIUM")], "files that a command accepted"
        seeing = min(level if "accept" in action.arguments else Trust.MEDIUM, drive.run.trust)
        # The whole folder, since more may arrive while the command runs.
        low |= {inbox: Trust.UNTRUSTED} if inbox.is_dir() else {}
        # Hiding a repository from git would stop it working at all, so git's output is lowered instead.
        for_git = [
            path for path in low if path.name == ".git" and any(re.match(r"git\b", each) for each in parsed.hidden)
        ]
        hidden = [
            path for path, trust in low.items() if trust < seeing and path not in for_git and inbox not in path.parents
        ]
        if not action.sandboxed or len(hidden) > MOST_HIDDEN:
            # Nothing can be hidden. An inbox that lies apart counts only if the command names it.
            exposed = [p for p in hidden if p.is_relative_to(drive.folder) and p != inbox and p.name != ".git"]
            exposed += [
                p for p in hidden if any(p.is_relative_to(n) or n.is_relative_to(p) for n in self._named(action))
            ]
            hidden = []
        else:
            exposed = []
        exposed += for_git
        if (
            exposed
            and (worst := min(exposed, key=lambda path: low.get(path, 0)))
            and low.get(worst, Trust.UNTRUSTED) < level
        ):
            level, source = low.get(worst, Trust.UNTRUSTED), shown(worst, drive.folder)
        if (staged := drive.stage.trust) < level:  # the mirror holds all that is staged
            level, source = staged, "files that a less trusted child wrote"
        return hidden, level, source if level < Trust.MEDIUM else None

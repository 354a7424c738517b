"""Read the files in `triggers/`. A file that cannot be used is listed with its problem, and the others still run."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from remit.core.errors import UsageError
from remit.store.config.settings import Settings
from remit.store.definitions import artifacts
from remit.store.formats import forms
from remit.store.fs import conflicted_copies, temporary
from remit.store.fs.files import describe_error, expand_home, stamp
from remit.store.fs.layout import DEFAULTS, Layout, real
from remit.store.journal.outbox import OWNER
from remit.triggers.recurrence import Recurrence, locate
from remit.triggers.schedule import Timing, format_duration
from remit.triggers.schema import TriggerCaps, TriggerFrontMatter
from remit.triggers.time_wording import describe_timing
from remit.triggers.validation import TriggerValidator

_IGNORED_KEYS = ("name", "title", "tags", "aliases", "created", "updated")  # they only describe the file


@dataclass(frozen=True)
class Trigger:
    name: str
    path: Path
    heading: TriggerFrontMatter = field(default_factory=TriggerFrontMatter)
    body: str = ""
    hash: str = ""
    folder: Path = Path()
    timing: Timing | None = None
    problem: str | None = None  # why it cannot run
    saved: datetime | None = None

    @property
    def shipped(self) -> bool:
        """Whether it comes with Remit."""
        return self.path.is_relative_to(DEFAULTS)

    @property
    def is_plain_reminder(self) -> bool:
        """Whether all that it does is to say its text to the owner at set times."""
        spec = self.heading
        runs_commands = spec.guard or spec.pre or spec.checks or spec.agent
        return bool(spec.remind and self.timing and spec.deliver == (OWNER,) and not runs_commands)

    @property
    def missing_folders(self) -> list[str]:
        """The watched folders that do not exist."""
        patterns = [pattern for pattern in self.heading.watch if not pattern.startswith("!")]
        bases = [re.split(r"[^/]*[*?]", pattern)[0] for pattern in patterns]  # up to the first wildcard
        return [base for base in bases if not (self.folder / expand_home(base)).exists() and not Path(base).suffix]

    @property
    def when(self) -> str:
        """When it fires, in a few words."""
        spec = self.heading
        if spec.every:
            return f"every {format_duration(spec.every)}"
        if spec.idle:
            return f"idle {format_duration(spec.idle)}"
        if spec.watch:
            return f"watch {', '.join(spec.watch)}"
        if spec.at:
            return f"at {spec.at:%Y-%m-%d %H:%M}"
        if spec.schedule:
            return spec.schedule
        if self.timing:
            return describe_timing(self.timing)
        return "webhook" if spec.webhook else ""


class TriggerCache:
    """Loads all triggers, and reads a file again only when it or the settings have changed."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._cached: dict[str, tuple[str, Trigger]] = {}  # by name, each with its file's version
        self._settings: Settings | None = None

    def _list_files(self) -> Iterator[tuple[str, str, str]]:
        """Yield the name, path and stamp of each shipped trigger, and then of each of the owner's."""
        for base in (DEFAULTS, self._layout.root):
            with suppress(OSError), os.scandir(base / "triggers") as entries:
                for entry in entries:
                    name = entry.name[: -len(".md")]
                    is_trigger = entry.name.lower().endswith(".md") and name != "README" and name[:1].isalnum()
                    with suppress(OSError):  # deleted since it was listed
                        if is_trigger and entry.is_file():
                            yield name, entry.path, stamp(entry.stat())

    def all(self, settings: Settings) -> dict[str, Trigger]:
        """Return the triggers by name. The owner's file takes the place of a shipped one."""
        previous = self._cached if settings is self._settings else {}
        self._cached = {}
        self._settings = settings
        files = {name: (path, file_stamp) for name, path, file_stamp in self._list_files()}
        for name, (path, file_stamp) in sorted(files.items()):
            is_copy = conflicted_copies.is_copy(name, files)
            version = f"{file_stamp} {is_copy}"
            if name in previous and previous[name][0] == version:
                self._cached[name] = previous[name]
            elif is_copy:
                self._cached[name] = version, Trigger(name, Path(path), problem=conflicted_copies.explain(path))
            else:
                self._cached[name] = version, load(self._layout, Path(path), settings)
        return {name: trigger for name, (_, trigger) in self._cached.items()}

    def forget_problems(self) -> None:
        """Have broken triggers read again. A problem may lie in another file, such as a script, and be fixed there."""
        self._cached = {
            name: (version, trigger) for name, (version, trigger) in self._cached.items() if not trigger.problem
        }


def load(layout: Layout, path: Path, settings: Settings) -> Trigger:
    """Read and check one trigger. If it cannot be used, its `problem` says why."""
    try:
        file = artifacts.load(layout, path, "trigger")
        spec = forms.validate(TriggerFrontMatter, _normalize_keys(forms.require_front_matter(file), path), path)
        trigger = Trigger(
            path.stem,
            path,
            spec,
            body=artifacts.without_comments(file.body),
            hash=file.hash,
            folder=real(layout.root / expand_home(spec.folder)),
            timing=_build_timing(spec, settings),
            saved=datetime.fromtimestamp(max(0, path.stat().st_mtime), UTC),
        )
        TriggerValidator(layout, settings, path, spec, trigger.body, trigger.folder).validate()
    except UsageError as error:
        return Trigger(path.stem, path, problem=str(error))
    except (OSError, ValueError) as error:  # such as an invalid path
        return Trigger(path.stem, path, problem=f"{path}:1: {describe_error(error)[-300:]}")
    return trigger


def load_draft(layout: Layout, path: Path, data: bytes, settings: Settings) -> Trigger:
    """Return the trigger that `path` would be with this content."""
    with temporary.folder() as scratch:
        draft = Path(scratch, path.name)
        draft.write_bytes(data)
        trigger = load(layout, draft, settings)
    problem = trigger.problem.replace(str(draft), f"triggers/{path.name}") if trigger.problem else None
    return replace(trigger, path=path, problem=problem, saved=None)


def shipped_names() -> set[str]:
    return {path.stem for path in (DEFAULTS / "triggers").glob("*.md")}


def _build_timing(spec: TriggerFrontMatter, settings: Settings) -> Timing | None:
    if not (spec.schedule or spec.every or spec.at or spec.rrule):
        return None
    zone = ZoneInfo(spec.timezone) if spec.timezone else settings.zone

    def place(time: datetime) -> datetime:
        return time.astimezone(zone) if time.tzinfo else locate(time, zone)

    rule: str | timedelta | datetime | Recurrence | None = spec.schedule or spec.every or spec.at
    if spec.rrule and spec.start:
        start = spec.start.astimezone(zone) if spec.start.tzinfo else spec.start
        rule = Recurrence(spec.rrule, start.replace(tzinfo=None))
    return Timing(zone, rule, tuple(map(place, spec.skip)), tuple(map(place, spec.also))) if rule else None


def _normalize_keys(written: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Drop the ignored keys, and split `budget` into one run's limits, caps over all runs, and counts of calls.

    People write money there, as in the settings, and also counts of calls, as in an agent's file.
    """
    meta = {key: value for key, value in written.items() if key not in _IGNORED_KEYS}
    budget = _expand_budget(meta.pop("budget", None))
    run_limits = {}
    for key in ("run_usd", "usd", "run_tokens", "tokens"):
        if key in budget:
            run_limits[key.removeprefix("run_")] = budget.pop(key)
    window_caps = {key: value for key, value in budget.items() if re.search("usd|tokens", str(key))}
    call_counts = {key: value for key, value in budget.items() if key not in window_caps}
    try:
        caps = forms.validate(TriggerCaps, window_caps)
    except UsageError as error:
        raise UsageError(f"{forms.locate_key(path, 'budget')}: budget: {error}") from error
    limits = meta.get("limits") or {}
    if isinstance(limits, dict):
        limits = limits | run_limits
    return {"caps": caps, "budget": call_counts} | meta | {"limits": limits}


def _expand_budget(budget: Any) -> dict[Any, Any]:
    """Return `budget` as a table. A bare amount, such as `$2`, is dollars a day."""
    if budget is None:
        return {}
    if isinstance(budget, dict):
        return dict(budget)
    dollars = re.fullmatch(r"\$?(\d+(?:\.\d+)?)", budget.strip()) if isinstance(budget, str) else None
    return {"day_usd": float(dollars[1]) if dollars else budget}

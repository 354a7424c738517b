"""Start a workspace from a template. Someone else wrote it, so nothing in it can act until the owner says so."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from remit.core.base import Record
from remit.core.errors import UsageError
from remit.core.limits import IMPORTED_BYTES
from remit.integrations.mcp import mcp_config
from remit.migrate.held_settings import SERVERS, SettingChange
from remit.migrate.import_plan import ImportItem, ImportPlan
from remit.migrate.importers.converter import as_list, load_file, table_at
from remit.migrate.redact import PLACEHOLDER
from remit.store.config.settings_file import from_toml
from remit.store.formats import forms, front_matter
from remit.store.formats.encoding import decode, detect
from remit.store.formats.notes import with_keys
from remit.store.fs import source_folders
from remit.store.fs.files import expand_home, format_size

FORMAT = 1
MANIFEST = "remit-template.json"
FILES = ("IDENTITY.md", "SOUL.md", "AGENTS.md", "route.md", "evolve.md")
FOLDERS = ("agents", "skills", "teams", "contracts", "triggers", "prompts")
# These only tune. Any other setting can spend, reach or allow something.
_HARMLESS_SECTIONS = ("lens", "router", "tasks")


class Question(Record):
    """What to ask the owner for one placeholder."""

    question: str
    where: str = ""


class Manifest(Record):
    """The content of remit-template.json."""

    format: int
    placeholders: dict[str, Question] = {}  # noqa: RUF012 (pydantic copies defaults)
    folders: tuple[str, ...] = ()
    scripts: tuple[str, ...] = ()


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to every string in nested dictionaries and lists, including the keys."""
    if isinstance(value, dict):
        return {change(key): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def load_manifest(folder: Path) -> Manifest:
    values = table_at(load_file(folder / MANIFEST))
    if not values:
        raise UsageError(f"That is not a template: it has no {MANIFEST}. `remit export --template` makes one.")
    if isinstance(values.get("format"), int) and values["format"] > FORMAT:
        raise UsageError("A newer Remit made that template. Upgrade Remit.")
    return forms.validate(Manifest, values, folder / MANIFEST)


def open_source(source: str) -> AbstractContextManager[Path]:
    """Open a template's folder, cloning it first if `source` is a git URL."""
    return source_folders.open_source(source)


def read(plan: ImportPlan, folder: Path, answers: Mapping[str, str]) -> list[str]:
    """Add a template to the plan, and return the folders to make. A placeholder with no answer stays as it is."""
    manifest = load_manifest(folder)
    values = {name: " ".join(text.split()) for name, text in answers.items() if text.strip()}
    values |= {"HOME": str(Path.home()), "WORKSPACE": str(plan.layout.root)}
    filler = _PlaceholderFiller(manifest, values)
    _add_files(plan, folder, manifest, filler)
    if (folder / "remit.toml").is_symlink() or (folder / "mcp.json").is_symlink():
        return []
    for key, value in list(_read_settings(folder, filler)):
        setting = SettingChange(key=key, value=value, origin=plan.origin)
        held = key[0] not in _HARMLESS_SECTIONS
        item = ImportItem(setting.kind, str(setting), setting=setting, held=held, note="held" if held else "")
        plan.add(f"{plan.origin}#{'.'.join(key)}", item)
    folders = [filler.fill(name, in_a_path=True) for name in manifest.folders]
    return [name for name in folders if forms.NAME.fullmatch(name)]


@dataclass(frozen=True)
class _PlaceholderFiller:
    manifest: Manifest
    values: dict[str, str]

    def fill(self, text: str, *, in_a_path: bool = False) -> str:
        """Put in the answers. In a path, and for a lower-case placeholder, the answer is made into a slug."""

        def answer(match: re.Match[str]) -> str:
            name = match[1]
            is_placeholder = name.isupper() or name.upper() in self.manifest.placeholders
            if not is_placeholder or name.upper() not in self.values:
                return match[0]
            value = self.values[name.upper()]
            return forms.slug(value) if in_a_path or name.islower() else value

        return PLACEHOLDER.sub(answer, text)


def _add_files(plan: ImportPlan, folder: Path, manifest: Manifest, filler: _PlaceholderFiller) -> None:
    is_cloned = not expand_home(plan.origin).exists()
    for path in source_folders.entries(folder):
        name = path.relative_to(folder).as_posix()
        if path.is_symlink():
            plan.skip(name, "it is a link")
        elif name in (MANIFEST, "remit.toml", "mcp.json", "README.md", "LICENSE", ".gitignore"):
            continue
        elif not (name in FILES or name.partition("/")[0] in FOLDERS) or not path.is_file():
            plan.skip(name, "it is not part of a template")
        elif path.stat().st_size > IMPORTED_BYTES:
            plan.skip(name, f"it is over the limit of {format_size(IMPORTED_BYTES)}")
        else:
            data = path.read_bytes()
            content = filler.fill(decode(data, name)) if detect(data) else data
            item = _file_item(filler.fill(name, in_a_path=True), content, is_script=name in manifest.scripts)
            if is_cloned and item.kind in ("agent", "team") and name.lower().endswith(".md"):
                item = replace(item, whose="unknown", note="LOW until you confirm it")
            plan.add(f"{plan.origin}#{name}", item)


def _read_settings(folder: Path, filler: _PlaceholderFiller) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the key and value of each setting and server. Each rule and each hook comes by itself."""
    settings = map_strings(table_at(load_file(folder / "remit.toml", from_toml)), filler.fill)
    for section, value in settings.items():
        if section not in ("rules", "hooks"):
            yield (section,), value
            continue
        for name, entries in table_at(value).items():
            for entry in as_list(entries):
                yield (section, name), entry
    servers = map_strings(mcp_config.entries(folder / "mcp.json"), filler.fill)
    for name, server in servers.items():
        yield (SERVERS, name), {key: value for key, value in table_at(server).items() if key != "remit"}


def _file_item(name: str, content: str | bytes, *, is_script: bool) -> ImportItem:
    """Return the plan's item for one file. A trigger is paused."""
    top = name.partition("/")[0]
    note = ""
    if name in FILES:
        kind = "identity"
    elif top != "triggers" or name.count("/") != 1:
        kind = top.removesuffix("s")
    elif not name.lower().endswith(".md"):
        kind = "job"
    else:
        kind = "trigger"
        note = "paused"
        if isinstance(content, str):
            content = _pause(name, content)
    data = content.encode() if isinstance(content, str) else content
    return ImportItem(kind, name, {name: data}, note=note, scripts=frozenset([name] if is_script else []))


def _pause(name: str, text: str) -> str:
    paused = with_keys(text, {"paused": True})
    if front_matter.parse(paused).meta.get("paused") is not True:
        raise UsageError(f"{name} cannot be paused, so the template was not imported.")
    return paused

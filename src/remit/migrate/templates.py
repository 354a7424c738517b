"""Start a workspace from a template. Someone else wrote it, so nothing in it can act until the owner says so."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from remit.core.base import Record
from remit.core.errors import UsageError
from remit.core.limits import IMPORTED_BYTES
from remit.integrations.mcp import mcp_config
from remit.migrate.held_settings import SERVERS, Setting
from remit.migrate.import_plan import ImportPlan, Item
from remit.migrate.importers.converter import listed, loaded, table
from remit.migrate.redact import PLACEHOLDER
from remit.store.config.settings_file import from_toml
from remit.store.formats import forms, front_matter
from remit.store.formats.encoding import decode, detect
from remit.store.formats.notes import with_keys
from remit.store.fs import source_folders
from remit.store.fs.files import at_home, size_text

FORMAT = 1
MANIFEST = "remit-template.json"
FILES = ("IDENTITY.md", "SOUL.md", "AGENTS.md", "route.md", "evolve.md")
FOLDERS = ("agents", "skills", "teams", "contracts", "triggers", "prompts")
# These only tune. Any other setting can spend, reach or allow something.
_HARMLESS = ("lens", "router", "tasks")


class Question(Record):
    question: str
    where: str = ""


class Manifest(Record):
    format: int
    placeholders: dict[str, Question] = {}  # noqa: RUF012 (pydantic copies defaults)
    folders: tuple[str, ...] = ()
    scripts: tuple[str, ...] = ()


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    """Keys too."""
    if isinstance(value, dict):
        return {change(key): each_text(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [each_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def manifest_of(folder: Path) -> Manifest:
    if not (given := table(loaded(folder / MANIFEST))):
        raise UsageError(f"That is no template: it has no {MANIFEST}. `remit export --template` makes one.")
    if isinstance(given.get("format"), int) and given["format"] > FORMAT:
        raise UsageError("A newer Remit made that template. Upgrade Remit.")
    return forms.filled(Manifest, given, folder / MANIFEST)


def open_source(source: str) -> AbstractContextManager[Path]:
    """Open a template's folder, cloning it first if `source` is a git URL."""
    return source_folders.opened(source)


def _settings(key: str, value: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each rule and hook by itself."""
    if key in ("rules", "hooks"):
        yield from (((key, name), each) for name, entries in table(value).items() for each in listed(entries))
    else:
        yield (key,), value


def read(plan: ImportPlan, folder: Path, answers: Mapping[str, str]) -> list[str]:
    """Returns the folders to make. A placeholder with no answer stays as it is."""
    manifest, root = manifest_of(folder), plan.layout.root
    cloned = not at_home(plan.origin).exists()
    values = {name: " ".join(text.split()) for name, text in answers.items() if text.strip()}
    values |= {"HOME": str(Path.home()), "WORKSPACE": str(root)}

    def filled(text: str, *, in_a_path: bool = False) -> str:
        def one(found: re.Match[str]) -> str:
            value = (
                values.get(found[1].upper())
                if found[1].isupper() or found[1].upper() in manifest.placeholders
                else None
            )
            return found[0] if value is None else forms.slug(value) if in_a_path or found[1].islower() else value

        return PLACEHOLDER.sub(one, text)

    for path in source_folders.entries(folder):
        name = path.relative_to(folder).as_posix()
        if name in (MANIFEST, "remit.toml", "mcp.json", "README.md", "LICENSE", ".gitignore") and not path.is_symlink():
            continue
        if path.is_symlink() or not (name in FILES or name.partition("/")[0] in FOLDERS) or not path.is_file():
            plan.skip(name, "it is a link" if path.is_symlink() else "it is no part of a template")
        elif path.stat().st_size > IMPORTED_BYTES:
            plan.skip(name, f"it is over the limit of {size_text(IMPORTED_BYTES)}")
        else:
            target, data = filled(name, in_a_path=True), path.read_bytes()
            text = filled(decode(data, name)) if detect(data) else ""
            item = _item(target, None if detect(data) else data, text, name in manifest.scripts)
            if cloned and item.kind in ("agent", "team") and name.lower().endswith(".md"):
                item = replace(item, whose="unknown", note="LOW until you confirm it")
            plan.add(f"{plan.origin}#{name}", item)
    if any(each.is_symlink() for each in (folder / "remit.toml", folder / "mcp.json")):
        return []
    given = each_text(table(loaded(folder / "remit.toml", from_toml)), filled)
    settings = [pair for key, value in given.items() for pair in _settings(key, value)]
    servers = each_text(mcp_config.entries(folder / "mcp.json"), filled)
    settings += [
        ((SERVERS, name), {k: v for k, v in table(entry).items() if k != "remit"}) for name, entry in servers.items()
    ]
    for key, value in settings:
        setting, held = Setting(key=key, value=value, origin=plan.origin), key[0] not in _HARMLESS
        plan.add(
            f"{plan.origin}#{'.'.join(key)}",
            Item(setting.kind, str(setting), setting=setting, held=held, note="held" * held),
        )
    return [name for each in manifest.folders if forms.NAME.fullmatch(name := filled(each, in_a_path=True))]


def _item(name: str, binary: bytes | None, text: str, script: bool) -> Item:
    top = name.partition("/")[0]
    kind = (
        "identity" if name in FILES else "job" if top == "triggers" and name.count("/") == 1 else top.removesuffix("s")
    )
    if paused := kind == "job" and name.lower().endswith(".md"):
        text = with_keys(text, {"paused": True})
        if front_matter.parse(text).meta.get("paused") is not True:
            raise UsageError(f"{name} cannot be paused, so the template is not taken.")
    data = text.encode() if binary is None else binary
    return Item(
        "trigger" if paused else kind, name, {name: data}, note="paused" * paused, scripts=frozenset([name] * script)
    )

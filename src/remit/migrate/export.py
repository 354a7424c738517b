"""Make a template of a workspace: what it can do, without whose it is."""

import getpass
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from remit.api.workspace import Workspace
from remit.core import registry
from remit.core.errors import RemitError, UsageError
from remit.core.limits import IMPORTED_BYTES
from remit.core.secrets import MASK, mask_by_shape, names_a_secret
from remit.integrations.mcp import mcp_config
from remit.migrate.importers.converter import listed, spells_a_secret, variable, without_secrets
from remit.migrate.redact import PLACEHOLDER, Scrubber, ordinary_words
from remit.migrate.templates import FILES, FOLDERS, FORMAT, MANIFEST, each_text
from remit.store.config import settings_file
from remit.store.definitions import skills
from remit.store.formats import front_matter
from remit.store.formats.encoding import read_text
from remit.store.fs import source_folders, temporary
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import DEFAULTS, real
from remit.store.secrets.secret_files import may_hold_secrets

MOST_NOTES = 5000  # that are read for the names in them
_QUESTIONS = {
    "OWNER": "Your name",
    "NAME": "The name of a person, firm or place",
    "EMAIL": "An e-mail address",
    "PHONE": "A phone number",
    "ADDRESS": "A postal address",
    "ACCOUNT": "An account's or a card's number",
    "DETAIL": "A detail of your own",
}


@dataclass
class Exported:
    files: list[str] = field(default_factory=list)
    replaced: list[tuple[str, str, int]] = field(default_factory=list)  # the text, its placeholder, and how often
    unsure: list[tuple[str, str, str]] = field(default_factory=list)  # the place, the text, and what it looks like
    left_out: list[tuple[str, str]] = field(default_factory=list)  # and why


def _read(root: Path, report: Exported) -> Iterator[tuple[str, str]]:
    linked = [
        each
        for name in FOLDERS
        if (root / name).is_dir()
        for each in (root / name).iterdir()
        if each.is_symlink() and each.is_dir()
    ]
    paths = [
        path
        for top in (*(root / name for name in FOLDERS), *linked)
        for path in source_folders.entries(top)
        if path not in linked
    ]
    for path in (*(root / name for name in FILES if (root / name).exists()), *paths):
        name = path.relative_to(root).as_posix()
        try:
            if may_hold_secrets(path) or (path.is_symlink() and name not in FILES):
                raise UsageError("it is a link" if path.is_symlink() else "it may hold a secret")
            if skills.is_about_cases(path) or any(
                part.lower().split(".")[-1] == "cases" for part in Path(name).parts[2:-1]
            ):
                raise UsageError("cases come from your own runs")
            if not path.is_file() or path.stat().st_size > IMPORTED_BYTES:
                raise UsageError("it is too large to be checked")
            text = read_text(path)
            if name.startswith("triggers/") and {"at", "remind"} & set(front_matter.parse(text).meta):
                raise UsageError("it is a reminder")
            yield name, text
        except RemitError as error:
            report.left_out.append(
                (name, str(error) if isinstance(error, UsageError) else "it is not text, so it cannot be checked")
            )


def _personal_texts(root: Path) -> Iterator[str]:
    for path in [
        path
        for path in source_folders.entries(root / "memory")
        if path.suffix == ".md" and "knowledge" not in path.parts
    ][:MOST_NOTES]:
        with suppress(RemitError, OSError):
            yield front_matter.parse(read_text(path)).body


def _settings(workspace: Workspace, scrubber: Scrubber, report: Exported) -> dict[str, Any]:
    """What says how to reach the owner's accounts is asked for again, and a secret becomes a reference."""

    def blanked(value: Any, *key: str) -> Any:
        if isinstance(value, dict):
            return {name: blanked(each, *key, name) for name, each in value.items()}
        if not isinstance(value, str) or re.fullmatch(r"\$\{[\w:]+\}", value) or key[-1] == "trust":
            return value
        table = registry.settings_tables().get(key[0])
        if names_a_secret(key[-1]) or key[-2:-1] == ("headers",) or (table and table.is_private(key[-1])):
            scrubber.replaced[f"the value of {'.'.join(key)}", (reference := f"${{{variable(*key)}}}")] += 1
            return reference
        if table or key[0] in ("providers", "tracing"):
            scrubber.know(
                "OWNER" if key == ("mail", "name") else "EMAIL" if key == ("mail", "address") else "DETAIL", value
            )
        return value

    settings = settings_file.as_written(workspace._runtime.layout.settings)
    for verdict, rules in settings.get("rules", {}).items():  # an "always" is about this machine
        settings["rules"][verdict] = [
            e
            for e in ([rules] if isinstance(rules, str) else rules)
            if not (isinstance(e, dict) and e.get("remembered"))
        ]
    for top, name in [("rules", "allow"), *(("hooks", moment) for moment in settings.get("hooks", {}))]:
        if telling := [each for each in listed(settings.get(top, {}).get(name)) if spells_a_secret(each)]:
            settings[top][name] = [each for each in listed(settings[top][name]) if each not in telling]
            report.left_out += [(f"remit.toml: an entry of {top}.{name}", "it holds a secret")] * len(telling)
    return {key: blanked(each, key) for key, each in settings.items() if key not in ("timezone", "service")}


def _question(name: str, files: dict[str, str]) -> dict[str, str]:
    """With the first line that it stands in, which says more than its kind."""
    lines = (line for text in files.values() for line in text.split("\n") if f"__{name.lower()}__" in line.lower())
    return {"question": _QUESTIONS[name.partition("_")[0]], "where": " ".join(next(lines, "").split())[:200]}


def export(workspace: Workspace, target: Path, *, replace: Sequence[str] = (), keep: Sequence[str] = ()) -> Exported:
    """`replace` are further texts to take out, and `keep` are those to leave."""
    import tomlkit

    (runtime := workspace._runtime).owner_only()
    root, target, report = workspace.path, real(target), Exported()
    if target.is_relative_to(root) or (target.exists() and not (target.is_dir() and not any(target.iterdir()))):
        raise UsageError(f"{target} should be a new or empty folder, outside the workspace.")
    texts, personal = dict(_read(root, report)), list(_personal_texts(root))
    user = read_text(root / "USER.md") if (root / "USER.md").is_file() else ""
    shipped = (path.read_text("utf-8") for path in DEFAULTS.rglob("*.md"))
    prose = (text for name, text in texts.items() if name.endswith(".md"))
    ordinary = ordinary_words([*shipped, user, *personal, *(front_matter.parse(each[:60_000]).body for each in prose)])
    scrubber = Scrubber(runtime.secrets(), ordinary, frozenset(each.lower() for each in keep))
    scrubber.know("HOME", str(Path.home()) if Path.home().name else "")
    scrubber.know("WORKSPACE", str(root))
    scrubber.learn(user, personal=True, owners=True)
    settings, servers = _settings(workspace, scrubber, report), {}
    for name, entry in mcp_config.entries(runtime.layout.servers).items():
        servers[name], needed = without_secrets(
            name, {k: v for k, v in entry.items() if k != "remit"}, scrubber.secrets
        )
        scrubber.replaced.update((f"a secret of the server {name}", f"${{{each}}}") for each in needed)
    with suppress(OSError, KeyError):
        scrubber.know("DETAIL", login if (login := getpass.getuser()) not in (*ordinary, "root", "admin") else "")
    for text in replace:
        scrubber.know("DETAIL", text)
    for text in personal:
        scrubber.learn(text, personal=True)
    for text in texts.values():
        scrubber.learn(text)
    each_text([settings, servers], lambda text: scrubber.learn(text) or text)  # type: ignore[func-returns-value]

    files = {
        scrubber(name): scrubber(_unlabelled(scrubber, text) if name.endswith((".md", ".txt")) else text)
        for name, text in texts.items()
    }
    files |= {"remit.toml": tomlkit.dumps(each_text(settings, scrubber))} if settings else {}
    files |= (
        {"mcp.json": json.dumps({"mcpServers": each_text(servers, scrubber)}, indent=2, ensure_ascii=False) + "\n"}
        if servers
        else {}
    )
    own = sorted(
        each.name
        for each in root.iterdir()
        if each.is_dir() and each.name[0] != "." and each.name not in (*FOLDERS, "memory")
    )
    structure = list(map(scrubber, own))
    used = {name.upper() for text in (*files, *files.values(), *structure) for name in PLACEHOLDER.findall(text)}
    asked = {
        name: _question(name, files) for name in scrubber.placeholders.values() if name in used - {"HOME", "WORKSPACE"}
    }
    scripts = [scrubber(name) for name in texts if (root / name).stat().st_mode & 0o100]
    manifest = {"format": FORMAT, "placeholders": asked, "folders": structure, "scripts": scripts}
    _write(target, files | {MANIFEST: json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"})

    report.files = sorted(files)
    report.replaced = [
        (text, name if name[0] in "[$" else f"__{name}__", count)
        for (text, name), count in scrubber.replaced.items()
        if count
    ]
    for name, text in files.items():
        doubts = scrubber.doubts(text) | (
            {"": "perhaps a password"}
            if mask_by_shape(text.replace(MASK, "")) != text.replace(MASK, "")
            and not name.endswith((".md", ".txt", ".toml", "mcp.json"))
            else {}
        )
        report.unsure += [
            (f"{name}:{text.count(chr(10), 0, text.find(each)) + 1}" if each else name, each, what)
            for each, what in doubts.items()
        ]
    report.unsure += [
        (f"{each}/", each, "a folder of yours, without what is in it")
        for each in structure
        if each not in ("work", "inbox", "outbox", "tasks", "notes")
    ]
    return report


def _unlabelled(scrubber: Scrubber, text: str) -> str:
    """Without what is labelled as a key. Code is left, since there such a label is mostly a variable's name."""
    masked = "".join(
        each if each.startswith("```") else mask_by_shape(each) for each in re.split(r"(?s)(```.*?```)", text)
    )
    scrubber.replaced["a key", MASK] += masked.count(MASK) - text.count(MASK)
    return masked


def _write(target: Path, files: dict[str, str]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with temporary.folder(target.parent) as scratch:
        for name, text in files.items():
            write_atomically(Path(scratch, "template", name), text.encode(errors="replace"), durable=False)
        if target.exists():
            target.rmdir()
        Path(scratch, "template").rename(target)

"""Export a workspace as a template: its skills, agents and settings, without the owner's personal details."""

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
from remit.migrate.importers.converter import as_list, contains_secret, variable_name, without_secrets
from remit.migrate.redact import PLACEHOLDER, Scrubber, ordinary_words
from remit.migrate.templates import FILES, FOLDERS, FORMAT, MANIFEST, map_strings
from remit.store.config import settings_file
from remit.store.definitions import skills
from remit.store.formats import front_matter
from remit.store.formats.encoding import read_text
from remit.store.fs import source_folders, temporary
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import DEFAULTS, real
from remit.store.secrets.secret_files import may_hold_secrets

MAX_NOTES = 5000  # that are read for the names in them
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
    """What an export wrote, replaced and left out, for the owner to check."""

    files: list[str] = field(default_factory=list)
    replaced: list[tuple[str, str, int]] = field(default_factory=list)  # the text, its placeholder, and how often
    unsure: list[tuple[str, str, str]] = field(default_factory=list)  # the place, the text, and what it looks like
    left_out: list[tuple[str, str]] = field(default_factory=list)  # and why


def _candidate_paths(root: Path) -> list[Path]:
    """Return every path that may go into the template. A linked folder directly in FOLDERS is followed."""
    folders = [root / name for name in FOLDERS]
    linked = []
    for folder in folders:
        if folder.is_dir():
            linked += [path for path in folder.iterdir() if path.is_symlink() and path.is_dir()]
    paths = [root / name for name in FILES if (root / name).exists()]
    for folder in (*folders, *linked):
        paths += [path for path in source_folders.entries(folder) if path not in linked]
    return paths


def _read_if_shareable(path: Path, name: str) -> str:
    """Return the file's text. Raise UsageError with the reason if it must be left out."""
    if may_hold_secrets(path) or (path.is_symlink() and name not in FILES):
        raise UsageError("it is a link" if path.is_symlink() else "it may hold a secret")
    in_cases_folder = any(part.lower().split(".")[-1] == "cases" for part in Path(name).parts[2:-1])
    if skills.is_cases_file(path) or in_cases_folder:
        raise UsageError("cases come from your own runs")
    if not path.is_file() or path.stat().st_size > IMPORTED_BYTES:
        raise UsageError("it is too large to be checked")
    text = read_text(path)
    if name.startswith("triggers/") and {"at", "remind"} & set(front_matter.parse(text).meta):
        raise UsageError("it is a reminder")
    return text


def _read_files(root: Path, report: Exported) -> dict[str, str]:
    texts = {}
    for path in _candidate_paths(root):
        name = path.relative_to(root).as_posix()
        try:
            texts[name] = _read_if_shareable(path, name)
        except UsageError as error:
            report.left_out.append((name, str(error)))
        except RemitError:
            report.left_out.append((name, "it is not text, so it cannot be checked"))
    return texts


def _personal_texts(root: Path) -> Iterator[str]:
    """Yield the owner's memory notes, which are read only to learn the names in them."""
    paths = source_folders.entries(root / "memory")
    notes = [path for path in paths if path.suffix == ".md" and "knowledge" not in path.parts]
    for path in notes[:MAX_NOTES]:
        with suppress(RemitError, OSError):
            yield front_matter.parse(read_text(path)).body


def _make_scrubber(workspace: Workspace, texts: dict[str, str], personal: list[str], keep: Sequence[str]) -> Scrubber:
    """Return a scrubber that knows the workspace's ordinary words, its paths, and what USER.md says of the owner."""
    root = workspace.path
    user = read_text(root / "USER.md") if (root / "USER.md").is_file() else ""
    shipped = (path.read_text("utf-8") for path in DEFAULTS.rglob("*.md"))
    prose = (front_matter.parse(text[:60_000]).body for name, text in texts.items() if name.endswith(".md"))
    ordinary = ordinary_words([*shipped, user, *personal, *prose])
    scrubber = Scrubber(workspace._runtime.secrets(), ordinary, frozenset(text.lower() for text in keep))
    if Path.home().name:
        scrubber.register("HOME", str(Path.home()))
    scrubber.register("WORKSPACE", str(root))
    scrubber.learn(user, personal=True, owners=True)
    return scrubber


def _blank_secrets(value: Any, key: tuple[str, ...], scrubber: Scrubber) -> Any:
    """Replace each secret under a setting with a ${VARIABLE}, and teach the scrubber the owner's account details."""
    if isinstance(value, dict):
        return {name: _blank_secrets(item, (*key, name), scrubber) for name, item in value.items()}
    if not isinstance(value, str) or re.fullmatch(r"\$\{[\w:]+\}", value) or key[-1] == "trust":
        return value
    is_header = key[-2:-1] == ("headers",)
    account = registry.settings_tables().get(key[0])
    if names_a_secret(key[-1]) or is_header or (account and account.is_private(key[-1])):
        reference = f"${{{variable_name(*key)}}}"
        scrubber.replaced[f"the value of {'.'.join(key)}", reference] += 1
        return reference
    if key == ("mail", "name"):
        scrubber.register("OWNER", value)
    elif key == ("mail", "address"):
        scrubber.register("EMAIL", value)
    elif account or key[0] in ("providers", "tracing"):
        scrubber.register("DETAIL", value)
    return value


def _shareable_settings(workspace: Workspace, scrubber: Scrubber, report: Exported) -> dict[str, Any]:
    """Return the settings without secrets, and without what applies only to this machine."""
    settings = settings_file.load_as_written(workspace._runtime.layout.settings)
    for verdict, written in settings.get("rules", {}).items():  # a remembered "always" is about this machine
        rules = [written] if isinstance(written, str) else written
        settings["rules"][verdict] = [rule for rule in rules if not (isinstance(rule, dict) and rule.get("remembered"))]
    for section, name in [("rules", "allow"), *(("hooks", moment) for moment in settings.get("hooks", {}))]:
        entries = as_list(settings.get(section, {}).get(name))
        with_secrets = [entry for entry in entries if contains_secret(entry)]
        if with_secrets:
            settings[section][name] = [entry for entry in entries if entry not in with_secrets]
        for _ in with_secrets:
            report.left_out.append((f"remit.toml: an entry of {section}.{name}", "it holds a secret"))
    return {
        key: _blank_secrets(value, (key,), scrubber)
        for key, value in settings.items()
        if key not in ("timezone", "language", "service")
    }


def _shareable_servers(workspace: Workspace, scrubber: Scrubber) -> dict[str, Any]:
    servers = {}
    for name, entry in mcp_config.entries(workspace._runtime.layout.servers).items():
        standard_keys = {key: value for key, value in entry.items() if key != "remit"}
        servers[name], variables = without_secrets(name, standard_keys, scrubber.secrets)
        scrubber.replaced.update((f"a secret of the server {name}", f"${{{needed}}}") for needed in variables)
    return servers


def _register_login(scrubber: Scrubber) -> None:
    with suppress(OSError, KeyError):
        login = getpass.getuser()
        if login not in (*scrubber.ordinary, "root", "admin"):
            scrubber.register("DETAIL", login)


def _learn_from_config(scrubber: Scrubber, config: object) -> None:
    def learn(text: str) -> str:
        scrubber.learn(text)
        return text

    map_strings(config, learn)


def _scrub_files(
    scrubber: Scrubber, texts: dict[str, str], settings: dict[str, Any], servers: dict[str, Any]
) -> dict[str, str]:
    """Return the template's files, with placeholders in their names and their text."""
    import tomlkit

    files = {}
    for name, text in texts.items():
        scrubbed_name = scrubber(name)
        if name.endswith((".md", ".txt")):
            text = _mask_labelled_keys(scrubber, text)
        files[scrubbed_name] = scrubber(text)
    if settings:
        files["remit.toml"] = tomlkit.dumps(map_strings(settings, scrubber))
    if servers:
        files["mcp.json"] = _to_json({"mcpServers": map_strings(servers, scrubber)})
    return files


def _to_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def _owners_folders(root: Path) -> list[str]:
    """Return the names of the owner's other folders, which the template has empty."""
    names = [path.name for path in root.iterdir() if path.is_dir()]
    return sorted(name for name in names if not name.startswith(".") and name not in (*FOLDERS, "memory"))


def _questions(scrubber: Scrubber, files: dict[str, str], folders: list[str]) -> dict[str, dict[str, str]]:
    """Return a question for each placeholder in use, with the first line that has it, which says more than its kind."""
    used = {name.upper() for text in (*files, *files.values(), *folders) for name in PLACEHOLDER.findall(text)}
    questions = {}
    for name in scrubber.placeholders.values():
        if name not in used or name in ("HOME", "WORKSPACE"):
            continue
        lines = (line for text in files.values() for line in text.split("\n") if f"__{name.lower()}__" in line.lower())
        example = " ".join(next(lines, "").split())[:200]
        questions[name] = {"question": _QUESTIONS[name.partition("_")[0]], "where": example}
    return questions


def _find_doubts(scrubber: Scrubber, files: dict[str, str], folders: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yield what is left in the template and may still be personal: where it is, its text, and what it looks like."""
    for name, text in files.items():
        for suspect, looks_like in scrubber.doubts(text).items():
            line = text.count("\n", 0, text.find(suspect)) + 1
            yield f"{name}:{line}", suspect, looks_like
        unmasked = text.replace(MASK, "")
        if not name.endswith((".md", ".txt", ".toml", "mcp.json")) and mask_by_shape(unmasked) != unmasked:
            yield name, "", "perhaps a password"
    for folder in folders:
        if folder not in ("work", "inbox", "outbox", "tasks", "notes"):
            yield f"{folder}/", folder, "a folder of yours, without what is in it"


def export(workspace: Workspace, target: Path, *, replace: Sequence[str] = (), keep: Sequence[str] = ()) -> Exported:
    """Write a template to `target`. `replace` names further texts to take out, and `keep` those to leave in."""
    workspace._runtime.owner_only()
    root = workspace.path
    target = real(target)
    is_new_or_empty = not target.exists() or (target.is_dir() and not any(target.iterdir()))
    if target.is_relative_to(root) or not is_new_or_empty:
        raise UsageError(f"{target} should be a new or empty folder, outside the workspace.")
    report = Exported()
    texts = _read_files(root, report)
    personal = list(_personal_texts(root))

    # Learn every personal detail before replacing any. The order here numbers the placeholders.
    scrubber = _make_scrubber(workspace, texts, personal, keep)
    settings = _shareable_settings(workspace, scrubber, report)
    servers = _shareable_servers(workspace, scrubber)
    _register_login(scrubber)
    for text in replace:
        scrubber.register("DETAIL", text)
    for text in personal:
        scrubber.learn(text, personal=True)
    for text in texts.values():
        scrubber.learn(text)
    _learn_from_config(scrubber, [settings, servers])

    files = _scrub_files(scrubber, texts, settings, servers)
    folders = [scrubber(name) for name in _owners_folders(root)]
    manifest = {
        "format": FORMAT,
        "placeholders": _questions(scrubber, files, folders),
        "folders": folders,
        "scripts": [scrubber(name) for name in texts if (root / name).stat().st_mode & 0o100],
    }
    _write(target, files | {MANIFEST: _to_json(manifest)})

    report.files = sorted(files)
    for (text, name), count in scrubber.replaced.items():
        if count:
            report.replaced.append((text, name if name[0] in "[$" else f"__{name}__", count))
    report.unsure = list(_find_doubts(scrubber, files, folders))
    return report


def _mask_labelled_keys(scrubber: Scrubber, text: str) -> str:
    """Mask what is labelled as a key. Code blocks are skipped, since there such a label is mostly a variable's name."""
    parts = re.split(r"(?s)(```.*?```)", text)
    masked = "".join(part if part.startswith("```") else mask_by_shape(part) for part in parts)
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

"""Turn what other runtimes have in common into items of a plan. Nothing here writes, and no secret gets through."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from remit.core.base import digest
from remit.core.errors import RemitError, UsageError
from remit.core.limits import IMPORTED_BYTES
from remit.core.sanitize import LimitError, parse_within_limits
from remit.core.secrets import MASK, Secrets, mask_by_shape, mask_keys, names_a_secret
from remit.migrate.held_settings import SERVERS, SettingChange
from remit.migrate.import_plan import ImportItem, ImportPlan
from remit.models.endpoints import HOSTED
from remit.store.definitions import skills
from remit.store.formats import forms, front_matter
from remit.store.formats.encoding import decode, detect
from remit.store.formats.merge import encode_like
from remit.store.formats.notes import ONE_CLAIM
from remit.store.fs import source_folders
from remit.store.fs.files import describe_error, format_size
from remit.store.fs.layout import DEFAULTS
from remit.store.secrets.secret_files import may_hold_secrets

MAX_SKILL_DEPTH = 6  # how many folders deep to look for skills
Whose = Literal["owner", "unknown"]


def table_at(value: Any, *keys: str) -> dict[str, Any]:
    """Return the dictionary under those nested keys, or {} if there is none."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    """Return a list as it is, a non-empty string as a list of one, and anything else as []."""
    if isinstance(value, list):
        return value
    return [value] if isinstance(value, str) and value else []


def load_file(path: Path, parse: Callable[[str], Any] = json.loads) -> Any:
    """Parse a file, or return None if it is missing or blank.

    An unreadable file stops the import, which would otherwise be incomplete without anyone noticing.
    """
    try:
        text = decode(path.read_bytes(), path) if path.exists() else ""
        return parse_within_limits(parse, text) if text.strip() else None
    except LimitError as error:
        raise UsageError(f"{path} {error}. Nothing was imported.") from error
    except Exception as error:  # each parser has its own
        raise UsageError(
            f"{path} cannot be read: {' '.join(str(error).split())[:200]}. Nothing was imported."
        ) from error


def load_settings(path: Path, parse: Callable[[str], Any] = json.loads) -> dict[str, Any]:
    settings = load_file(path, parse)
    if not isinstance(settings, dict | None):
        raise UsageError(f"{path} cannot be read: it is not a table of named settings. Nothing was imported.")
    return settings or {}


def contains_secret(value: Any) -> bool:
    """Return whether a command or an entry has a key written out, rather than a variable that holds it."""
    if isinstance(value, dict):
        return any(map(contains_secret, value.values()))
    return any(mask_by_shape(part) != part for part in re.split(r"""["']?\$(?:\{[^}]*\}|\S*)""", str(value)))


def secrets_in(value: Any, secret: bool = False) -> Iterator[str]:
    """Yield the values in a configuration whose keys say that they are secret."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_in(item, names_a_secret(str(key)))
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item, secret)
    elif secret and isinstance(value, str) and "${" not in value:
        yield from (value, value.rpartition(" ")[2])


def variable_name(*words: str) -> str:
    """Make an environment variable's name from some words."""
    return re.sub(r"\W+", "_", "_".join(words), flags=re.A).strip("_").upper().lstrip("0123456789_") or "SECRET"


class _SecretReplacer:
    """Replaces the secrets in a server's values with ${VARIABLE} references, and lists those variables."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self.variables: list[str] = []

    def replace(self, value: Any, *words: str, is_secret: bool = False) -> Any:
        """Return the value without secrets. `words` name the variable, and `is_secret` says that all of it is one."""
        if is_secret and type(value) is int:
            value = str(value)
        if not isinstance(value, str) or not value:
            return value
        if "${" in value:
            value = self._drop_secret_defaults(value, is_secret)
            return self._reference(words) if self._holds_secret(value) else value
        masked = self._mask(value, is_secret)
        if masked == value:
            return value
        reference = self._reference(words)
        can_keep_the_rest = (
            masked.count(MASK) == 1 and value.endswith(masked.rpartition(MASK)[2]) and "://" not in value
        )
        return masked.replace(MASK, reference) if can_keep_the_rest else reference

    def _reference(self, words: tuple[str, ...]) -> str:
        name = variable_name(*words)
        self.variables.append(name)
        return f"${{{name}}}"

    def _holds_secret(self, text: str) -> bool:
        return contains_secret(text) or self._secrets.mask(text) != text

    def _drop_secret_defaults(self, text: str, is_secret: bool) -> str:
        """Turn ${NAME:-default} into ${NAME} where the default is a secret."""
        for whole, name, default in re.findall(r"(\$\{(\w+):-([^}]+)\})", text):
            if is_secret or names_a_secret(name) or self._holds_secret(default):
                text = text.replace(whole, f"${{{name}}}")
                self.variables.append(name)
        return text

    def _mask(self, text: str, is_secret: bool) -> str:
        if is_secret:
            return re.sub(r"(?s)^((?:Bearer|Basic|token) )?.*", lambda match: (match[1] or "") + MASK, text, count=1)
        masked = mask_by_shape(self._secrets.mask(text))
        # A long word of letters and digits is taken for a key too, even with no other sign.
        return re.sub(r"(?<![\w.-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{32,}(?![\w.-])|(?<=[?&]key=)[^&]+", MASK, masked)


def _is_secret_key(key: str) -> bool:
    return names_a_secret(key) or bool(re.search(r"(?i)^key$|cookie|auth$|_pat$", key))


def without_secrets(name: str, server: Mapping[str, Any], known: Secrets) -> tuple[dict[str, Any], list[str]]:
    """Return a server's entry with a ${VARIABLE} in place of each secret, and the names of those variables."""
    replacer = _SecretReplacer(known)
    entry = dict(server)
    for section in ("env", "headers", "oauth"):
        if section in entry:
            prefix = [] if section == "env" else [name]
            entry[section] = {
                key: replacer.replace(value, *prefix, key, is_secret=_is_secret_key(key))
                for key, value in table_at(entry[section]).items()
            }
    arguments = [str(argument) for argument in as_list(server.get("args"))]
    if arguments:
        entry["args"] = []
        for number, (previous, argument) in enumerate(pairwise(["", *arguments]), 1):
            follows_secret_flag = previous.startswith("-") and "=" not in previous and names_a_secret(previous)
            entry["args"].append(replacer.replace(argument, name, f"ARG{number}", is_secret=follows_secret_flag))
    for key in ("url", "command"):
        if key in entry:
            entry[key] = replacer.replace(entry[key], name, key)
    return entry, replacer.variables


def _convert_placeholders(text: str) -> str:
    return re.sub(r"\{baseDir\}|\$\{HERMES_SKILL_DIR\}", "${CLAUDE_SKILL_DIR}", text)


class Converter:
    """Adds another runtime's files and settings to a plan in Remit's form, with their secrets masked."""

    def __init__(self, plan: ImportPlan, program: str, *configurations: Any) -> None:
        """`program` names the runtime in paths and in notes. The configurations say what is secret."""
        self.plan = plan
        self.program = program
        self._secrets = Secrets(os.environ, [secret for config in configurations for secret in secrets_in(config)])

    @contextmanager
    def skip_on_error(self, what: object) -> Iterator[None]:
        """List `what` as skipped if the block fails, so that one bad entry does not stop the rest."""
        try:
            yield
        except (RemitError, OSError) as error:
            self.plan.skip(what, describe_error(error))
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError, re.error) as error:
            self.plan.skip(what, f"it is not in the form that is known here ({describe_error(error)[:100]})")

    def mask(self, text: str, source: object, *, prose: bool = True) -> str:
        """Mask the text's secrets. Labels count only in `prose`: in code, "token" is mostly followed by a name."""
        mask = mask_by_shape if prose else mask_keys
        masked = mask(self._secrets.mask(text))
        if masked != text:
            self.plan.skip(f"a secret in {source}", f"{MASK} stands in its place")
        return masked

    def read_bytes(self, path: Path) -> bytes:
        if not path.is_file():
            raise UsageError("it is not a file, or it is a broken link")
        size = path.stat().st_size
        if size > IMPORTED_BYTES:
            raise UsageError(f"it is {format_size(size)}, and the limit is {format_size(IMPORTED_BYTES)}")
        return path.read_bytes()

    def read_text(self, path: Path) -> str:
        return decode(self.read_bytes(path), path)

    def add_identity(self, name: str, path: Path, tidy: Callable[[str], str] = str) -> None:
        with self.skip_on_error(path):
            text = tidy(front_matter.parse(self.read_text(path)).body).strip() if path.exists() else ""
            if text:
                self.plan.add(path, ImportItem("identity", name, {name: self.mask(text, path, prose=False).encode()}))

    def add_note(self, source: object, path: Path, text: str, whose: Whose, meta: Mapping[str, Any] = {}) -> None:
        """Add a memory note that names its source."""
        if not re.search(r"\w", text):
            return
        text = self.mask(text.strip(), source)
        is_one_claim = len(text) <= ONE_CLAIM and "\n" not in text
        if is_one_claim or source != path:
            name = f"{forms.slug(text)}-{digest(text)[:6]}"
        else:
            name = f"{forms.slug(path.stem, 12)}-{digest(str(path))[:6]}"
        keys: dict[str, Any] = {"type": "Fact" if is_one_claim else "Note"}
        for key in ("title", "description", "type"):
            if meta.get(key):
                keys[key] = self.mask(skills.as_one_line(meta[key]), source)
        keys |= {"tags": ["imported"], "sources": [{"resource": f"{self.program}:{path.name}"}]}
        files = {f"memory/imported/{self.program}/{name}.md": forms.to_markdown(keys, text)}
        remark = "LOW, since nothing shows where its text came from" if whose == "unknown" else ""
        summary = " ".join(text.split())[:70]
        self.plan.add(source, ImportItem("memory", summary, files, whose=whose, note=remark))

    def add_entries(self, path: Path, texts: Iterable[str], whose: Whose) -> None:
        """Add each text as a note of its own, so that it can be recalled, superseded and forgotten by itself."""
        for text in dict.fromkeys(entry.strip() for entry in texts):
            self.add_note(f"{path}#{digest(text)[:8]}", path, text, whose)

    def add_skills_in(self, top: Path, left_out: Callable[[Path], str | None] = lambda folder: None) -> None:
        """Add every skill under `top`. `left_out` returns the reason to skip a skill's folder, if there is one."""
        seen: set[str] = set()
        for parent, subfolders, names in os.walk(top, followlinks=True):
            folder = Path(parent)
            file = next((name for name in sorted(names) if name.lower() == "skill.md"), None)
            is_repeated = os.path.realpath(parent) in seen
            seen.add(os.path.realpath(parent))
            if file or is_repeated or len(folder.relative_to(top).parts) >= MAX_SKILL_DEPTH:
                subfolders.clear()
            subfolders[:] = sorted(
                name for name in subfolders if name[0] != "." and name not in ("node_modules", "venv")
            )
            if file:
                with self.skip_on_error(folder):
                    reason = left_out(folder)
                    if reason:
                        raise UsageError(reason)
                    self._add_skill_folder(folder, file)

    def _add_skill_folder(self, folder: Path, file: str) -> None:
        name = "-".join(folder.name.split())
        skill = skills.load(folder / file, name)
        if not skill.loaded:
            raise UsageError(skill.warnings[0].rpartition("skipped: ")[2])
        files = {}
        scripts = set()
        for path in source_folders.entries(folder):
            is_skill_file = path == folder / file
            with self.skip_on_error(path):
                if may_hold_secrets(path) or (path.is_symlink() and not is_skill_file):
                    raise UsageError("it is a link" if path.is_symlink() else "it may hold a secret")
                relative = skills.FILE if is_skill_file else path.relative_to(folder).as_posix()
                target = f"skills/{name}/{relative}"
                files[target] = self.copy_file(path, _convert_placeholders if path.suffix == ".md" else str)
                if path.stat().st_mode & 0o100:
                    scripts.add(target)
        self.plan.add(
            folder,
            ImportItem("skill", name, files, scripts=frozenset(scripts), note=self._remark_on_commands(skill.body)),
        )

    def copy_file(self, path: Path, change: Callable[[str], str] = str) -> bytes:
        """Return the file byte for byte, unless it is text that `change` alters or that holds a key."""
        data = self.read_bytes(path)
        if not detect(data):
            return data
        text = decode(data, path)
        changed = self.mask(change(text), path, prose=False)
        return data if changed == text else encode_like(data, changed)

    @staticmethod
    def _remark_on_commands(body: str) -> str:
        """Return a remark if the skill has commands that the other runtime runs on loading it, and Remit does not."""
        return "its commands do not run as it loads" if re.search(r"!`|```!", body) else ""

    def add_skill(self, source: object, kind: str, name: str, meta: Mapping[str, Any], body: str) -> None:
        name = forms.slug(name, 12)
        text = self.mask(forms.to_markdown({"name": name, **meta}, body).decode(), source, prose=False)
        self.plan.add(
            source,
            ImportItem(
                kind, name, {f"skills/{name}/{skills.FILE}": text.encode()}, note=self._remark_on_commands(body)
            ),
        )

    def add_agent(self, source: object, name: str, meta: Mapping[str, Any], body: str, whose: Whose) -> str:
        """Add an agent and return its name. It is renamed rather than replace one that Remit's own teams rely on."""
        name = forms.slug(name, 12)
        notes = []
        if whose == "unknown":
            notes.append("LOW until you confirm it or it earns more")
        if any((DEFAULTS / kind / f"{name}.md").exists() for kind in ("agents", "teams")):
            notes.append(f"renamed, since Remit has a {name} of its own")
            name = f"{name}-{self.program}"
        text = self.mask(forms.to_markdown(meta, body).decode(), source, prose=False)
        self.plan.add(
            source, ImportItem("agent", name, {f"agents/{name}.md": text.encode()}, whose=whose, note="; ".join(notes))
        )
        return name

    def add_job(
        self, source: object, name: str, meta: Mapping[str, Any], body: str, scripts: Mapping[str, bytes] = {}
    ) -> None:
        """Add a trigger, paused."""
        if meta.get("at") and datetime.fromisoformat(meta["at"]) < datetime.now(UTC):
            raise UsageError("its time has passed")
        name = forms.slug(name)
        if (DEFAULTS / "triggers" / f"{name}.md").exists() or not self.plan.is_free(f"triggers/{name}.md"):
            name = f"{name}-{digest(str(source).rpartition('#')[2])[:4]}"
        text = self.mask(forms.to_markdown({**meta, "paused": True}, body).decode(), source, prose=False)
        files = {f"triggers/{name}.md": text.encode(), **scripts}
        self.plan.add(source, ImportItem("job", name, files, note="paused", scripts=frozenset(scripts)))

    def add_setting(
        self, source: object, key: tuple[str, ...], value: Any, *, held: bool = False, caution: str = ""
    ) -> None:
        written = json.dumps(value, ensure_ascii=False, default=str)
        source_key = f"{source}: {'.'.join(key)}"
        # Something that only looks like a secret is no reason to lose a rule that forbids something.
        seems_secret = (key[0] == "hooks" or key == ("rules", "allow")) and contains_secret(value)
        if seems_secret or (key[0] != SERVERS and mask_keys(self._secrets.mask(written)) != written):
            self.plan.skip(source_key, "an entry holds a secret")
            return
        setting = SettingChange(key=key, value=value, origin=self.plan.origin, caution=caution)
        if setting.is_an_entry:
            source_key += f" {written[:80]}"
        note = "; ".join(filter(None, ["held" if held else "", caution]))
        self.plan.add(source_key, ImportItem(setting.kind, str(setting), setting=setting, held=held, note=note))

    def add_rule(self, source: object, verdict: str, rule: str) -> None:
        self.add_setting(source, ("rules", verdict), rule, held=verdict == "allow")

    def add_server(self, source: object, name: str, server: Mapping[str, Any], *, held: bool = False) -> None:
        if server.get("type") == "ws":
            self.plan.skip(f"{source}: server {name}", "Remit does not support WebSocket servers")
            return
        known_keys = ("command", "args", "env", "cwd", "url", "type", "headers", "oauth", "timeout", "disabled")
        values = {key: server[key] for key in known_keys if server.get(key) not in (None, {}, [], False)}
        entry, variables = without_secrets(name, values, self._secrets)
        caution = f"set {', '.join(variables)} in the environment" if variables else ""
        self.add_setting(source, (SERVERS, name), entry, held=held, caution=caution)

    def add_tool_filter(self, source: object, server: str, chosen: Mapping[str, Any]) -> None:
        """Turn a server's lists of included and excluded tools into deny rules."""
        for name in as_list(chosen.get("exclude")):
            self.add_rule(source, "deny", f"{server}/{name}")
        only = chosen.get("include")
        if only is not None:
            kept = " || ".join(f"tool == {json.dumps(f'{server}/{name}')}" for name in as_list(only)) or "false"
            self.add_setting(source, ("rules", "deny"), {"rule": f"{server}/*", "when": f"!({kept})"})

    def add_model(self, source: object, names: Iterable[str]) -> None:
        """Add the model setting, from names that are written provider/model."""
        usable = []
        for name in names:
            provider, _, model = name.partition("/")
            if model and provider in HOSTED:
                usable.append(f"{provider}:{model}")
            else:
                what = f"{source}: model {provider}/{model}".rstrip("/")
                self.plan.skip(what, "its provider is not known here; see docs/models.md")
        if usable:
            self.add_setting(source, ("model",), usable[0] if len(usable) == 1 else usable)

    def skip_keys(self, source: object, keys: Sequence[object], why: str) -> None:
        """List these keys of a source as skipped, if there are any."""
        if keys:
            self.plan.skip(f"{source}: {', '.join(map(str, keys))}", why)

    def skip_paths(self, top: Path, reasons: Mapping[str, str]) -> None:
        """List as skipped the paths that match these patterns, each with its reason. None is opened."""
        for pattern, why in reasons.items():
            for path in sorted(top.glob(pattern)):
                if not path.is_dir() or any(path.iterdir()):
                    self.plan.skip(path, why)

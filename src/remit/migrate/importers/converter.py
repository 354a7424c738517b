"""Turn what other runtimes have in common into items of a plan. Nothing here writes, and no secret gets through."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from remit.core.base import digest
from remit.core.errors import RemitError, UsageError
from remit.core.limits import IMPORTED_BYTES
from remit.core.sanitize import LimitError, taken
from remit.core.secrets import MASK, Secrets, mask_by_shape, mask_keys, names_a_secret
from remit.migrate.held_settings import SERVERS, Setting
from remit.migrate.import_plan import ImportPlan, Item
from remit.models.endpoints import HOSTED
from remit.store.definitions import skills
from remit.store.formats import forms, front_matter
from remit.store.formats.encoding import decode, detect
from remit.store.formats.merge import rewritten
from remit.store.formats.notes import ONE_CLAIM
from remit.store.fs import source_folders
from remit.store.fs.files import describe, size_text
from remit.store.fs.layout import DEFAULTS
from remit.store.secrets.secret_files import may_hold_secrets

DEEPEST = 6  # folders above a skill
Whose = Literal["owner", "unknown"]


def table(value: Any, *keys: str) -> dict[str, Any]:
    """What is under those keys, if all the way it is tables."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if isinstance(value, str) and value else []


def loaded(path: Path, parse: Callable[[str], Any] = json.loads) -> Any:
    """None if it is not there. One that cannot be read stops the import, which would otherwise be partial unseen."""
    try:
        return taken(parse, text) if path.exists() and (text := decode(path.read_bytes(), path)).strip() else None
    except LimitError as error:
        raise UsageError(f"{path} {error}. Nothing was imported.") from error
    except Exception as error:  # each parser has its own
        raise UsageError(
            f"{path} cannot be read: {' '.join(str(error).split())[:200]}. Nothing was imported."
        ) from error


def settings_in(path: Path, parse: Callable[[str], Any] = json.loads) -> dict[str, Any]:
    if not isinstance(found := loaded(path, parse), dict | None):
        raise UsageError(f"{path} cannot be read: it holds no settings by name. Nothing was imported.")
    return found or {}


def spells_a_secret(value: Any) -> bool:
    """Whether a command, or an entry with one, has a key written out, and not only a variable that holds it."""
    if isinstance(value, dict):
        return any(map(spells_a_secret, value.values()))
    return any(mask_by_shape(part) != part for part in re.split(r"""["']?\$(?:\{[^}]*\}|\S*)""", str(value)))


def secrets_in(value: Any, secret: bool = False) -> Iterator[str]:
    """The values in a configuration whose keys say that they are secret."""
    if isinstance(value, dict):
        yield from (found for key, each in value.items() for found in secrets_in(each, names_a_secret(str(key))))
    elif isinstance(value, list):
        yield from (found for each in value for found in secrets_in(each, secret))
    elif secret and isinstance(value, str) and "${" not in value:
        yield from (value, value.rpartition(" ")[2])


def variable(*words: str) -> str:
    return re.sub(r"\W+", "_", "_".join(words), flags=re.A).strip("_").upper().lstrip("0123456789_") or "SECRET"


def without_secrets(name: str, server: Mapping[str, Any], known: Secrets) -> tuple[dict[str, Any], list[str]]:
    """A server's entry with a reference in the place of each key; and the variables that those name."""
    needed: list[str] = []

    def referred(text: Any, *words: str, secret: bool = False) -> Any:
        text = str(text) if secret and type(text) is int else text
        if not isinstance(text, str) or not text:
            return text
        if "${" in text:
            for whole, key, default in re.findall(r"(\$\{(\w+):-([^}]+)\})", text):
                if secret or names_a_secret(key) or spells_a_secret(default) or known.mask(default) != default:
                    text = text.replace(whole, f"${{{key}}}")
                    needed.append(key)
            if not spells_a_secret(text) and known.mask(text) == text:
                return text
            needed.append(wanted := variable(*words))
            return f"${{{wanted}}}"
        masked = mask_by_shape(known.mask(text))
        # A long word of letters and digits with no other sign is taken for a key too.
        masked = re.sub(
            r"(?<![\w.-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{32,}(?![\w.-])|(?<=[?&]key=)[^&]+", MASK, masked
        )
        if secret:
            masked = re.sub(r"(?s)^((?:Bearer|Basic|token) )?.*", lambda found: (found[1] or "") + MASK, text, count=1)
        if masked != text:
            needed.append(wanted := variable(*words))
            return (
                masked.replace(MASK, f"${{{wanted}}}")
                if masked.count(MASK) == 1 and text.endswith(masked.rpartition(MASK)[2]) and "://" not in text
                else f"${{{wanted}}}"
            )
        return text

    entry, words = dict(server), [str(each) for each in listed(server.get("args"))]
    for key in (key for key in ("env", "headers", "oauth") if key in entry):
        own = [name] * (key != "env")
        entry[key] = {
            k: referred(v, *own, k, secret=names_a_secret(k) or bool(re.search(r"(?i)^key$|cookie|auth$|_pat$", k)))
            for k, v in table(entry[key]).items()
        }
    if words:
        flagged = [each.startswith("-") and "=" not in each and names_a_secret(each) for each in ("", *words)]
        entry["args"] = [referred(word, name, f"ARG{n}", secret=flagged[n - 1]) for n, word in enumerate(words, 1)]
    entry |= {key: referred(entry[key], name, key) for key in ("url", "command") if key in entry}
    return entry, needed


def _our_placeholders(text: str) -> str:
    return re.sub(r"\{baseDir\}|\$\{HERMES_SKILL_DIR\}", "${CLAUDE_SKILL_DIR}", text)


class Converter:
    def __init__(self, plan: ImportPlan, program: str, *configurations: Any) -> None:
        """`program` names the runtime in paths and in notes. The configurations say what is secret."""
        self.plan, self.program = plan, program
        self._secrets = Secrets(os.environ, [found for each in configurations for found in secrets_in(each)])

    @contextmanager
    def trying(self, what: object) -> Iterator[None]:
        """One entry that is not as it should be is skipped, and the rest go on."""
        try:
            yield
        except (RemitError, OSError) as error:
            self.plan.skip(what, describe(error))
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError, re.error) as error:
            self.plan.skip(what, f"it is not in the form that is known here ({describe(error)[:100]})")

    def masked(self, text: str, source: object, *, prose: bool = True) -> str:
        """In code, a word such as token is followed by a name far more often than by a key."""
        if (masked := (mask_by_shape if prose else mask_keys)(self._secrets.mask(text))) != text:
            self.plan.skip(f"a secret in {source}", f"{MASK} stands in its place")
        return masked

    def data(self, path: Path) -> bytes:
        if not path.is_file():
            raise UsageError("it is no file, or a link that leads nowhere")
        if (size := path.stat().st_size) > IMPORTED_BYTES:
            raise UsageError(f"it is {size_text(size)}, and the limit is {size_text(IMPORTED_BYTES)}")
        return path.read_bytes()

    def text(self, path: Path) -> str:
        return decode(self.data(path), path)

    def identity(self, name: str, path: Path, tidy: Callable[[str], str] = str) -> None:
        with self.trying(path):
            if path.exists() and (text := tidy(front_matter.parse(self.text(path)).body).strip()):
                self.plan.add(path, Item("identity", name, {name: self.masked(text, path, prose=False).encode()}))

    def note(self, source: object, path: Path, text: str, whose: Whose, meta: Mapping[str, Any] = {}) -> None:
        """It says where it is from. Its day is that of its file, unless it has one."""
        if not re.search(r"\w", text):
            return
        text, resource = self.masked(text.strip(), source), {"resource": f"{self.program}:{path.name}"}
        claim = len(text) <= ONE_CLAIM and "\n" not in text
        name = (
            f"{forms.slug(text)}-{digest(text)[:6]}"
            if claim or source != path
            else f"{forms.slug(path.stem, 12)}-{digest(str(path))[:6]}"
        )
        own = {
            key: self.masked(skills.plain(meta[key]), source)
            for key in ("title", "description", "type")
            if meta.get(key)
        }
        heading = {"type": "Fact" if claim else "Note", **own, "tags": ["imported"], "sources": [resource]}
        target = f"memory/imported/{self.program}/{name}.md"
        doubt = "LOW, since nothing shows where its text came from" * (whose == "unknown")
        shown = " ".join(text.split())[:70]
        self.plan.add(source, Item("memory", shown, {target: forms.markdown(heading, text)}, whose=whose, note=doubt))

    def entries(self, path: Path, texts: Iterable[str], whose: Whose) -> None:
        """Each is a note of its own, so that it can be recalled, superseded and forgotten by itself."""
        for text in dict.fromkeys(each.strip() for each in texts):
            self.note(f"{path}#{digest(text)[:8]}", path, text, whose)

    def skills_in(self, top: Path, left_out: Callable[[Path], str | None] = lambda folder: None) -> None:
        seen: set[str] = set()
        for place, below, names in os.walk(top, followlinks=True):
            folder, file = Path(place), next((name for name in sorted(names) if name.lower() == "skill.md"), None)
            again = os.path.realpath(place) in seen or len(folder.relative_to(top).parts) >= DEEPEST
            seen.add(os.path.realpath(place))
            below[:] = (
                [] if file or again else sorted(e for e in below if e[0] != "." and e not in ("node_modules", "venv"))
            )
            with self.trying(folder):
                if file and (why := left_out(folder)):
                    raise UsageError(why)
                if file:
                    self._skill(folder, file)

    def _skill(self, folder: Path, file: str) -> None:
        name, files, scripts = "-".join(folder.name.split()), {}, set()
        if not (skill := skills.load(folder / file, name)).loaded:
            raise UsageError(skill.warnings[0].rpartition("skipped: ")[2])
        for path in source_folders.entries(folder):
            with self.trying(path):
                if may_hold_secrets(path) or (path.is_symlink() and path != folder / file):
                    raise UsageError("it is a link" if path.is_symlink() else "it may hold a secret")
                target = (
                    f"skills/{name}/{skills.FILE if path == folder / file else path.relative_to(folder).as_posix()}"
                )
                files[target] = self.copied(path, _our_placeholders if path.suffix == ".md" else str)
                scripts |= {target} if path.stat().st_mode & 0o100 else set()
        self.plan.add(folder, Item("skill", name, files, scripts=frozenset(scripts), note=self.inert(skill.body)))

    def copied(self, path: Path, change: Callable[[str], str] = str) -> bytes:
        """Byte for byte, unless it holds a key."""
        if not detect(data := self.data(path)):
            return data
        changed = self.masked(change(text := decode(data, path)), path, prose=False)
        return data if changed == text else rewritten(data, changed)

    @staticmethod
    def inert(body: str) -> str:
        return "its commands do not run as it loads" * bool(re.search(r"!`|```!", body))

    def skill(self, source: object, kind: str, name: str, meta: Mapping[str, Any], body: str) -> None:
        name = forms.slug(name, 12)
        text = self.masked(forms.markdown({"name": name, **meta}, body).decode(), source, prose=False)
        self.plan.add(source, Item(kind, name, {f"skills/{name}/{skills.FILE}": text.encode()}, note=self.inert(body)))

    def agent(self, source: object, name: str, meta: Mapping[str, Any], body: str, whose: Whose) -> str:
        """Returns its name here: it must not stand in for one that Remit's own teams rely on."""
        name, notes = forms.slug(name, 12), ["LOW until you confirm it or it earns more"] * (whose == "unknown")
        if any((DEFAULTS / kind / f"{name}.md").exists() for kind in ("agents", "teams")):
            name, notes = f"{name}-{self.program}", [*notes, f"renamed, since Remit has a {name} of its own"]
        text = self.masked(forms.markdown(meta, body).decode(), source, prose=False)
        self.plan.add(
            source, Item("agent", name, {f"agents/{name}.md": text.encode()}, whose=whose, note="; ".join(notes))
        )
        return name

    def job(
        self, source: object, name: str, meta: Mapping[str, Any], body: str, scripts: Mapping[str, bytes] = {}
    ) -> None:
        if (at := meta.get("at")) and datetime.fromisoformat(at) < datetime.now(UTC):
            raise UsageError("its time has passed")
        name = forms.slug(name)
        if (DEFAULTS / "triggers" / f"{name}.md").exists() or not self.plan.is_free(f"triggers/{name}.md"):
            name = f"{name}-{digest(str(source).rpartition('#')[2])[:4]}"
        text = self.masked(forms.markdown({**meta, "paused": True}, body).decode(), source, prose=False)
        files = {f"triggers/{name}.md": text.encode(), **scripts}
        self.plan.add(source, Item("job", name, files, note="paused", scripts=frozenset(scripts)))

    def setting(
        self, source: object, key: tuple[str, ...], value: Any, *, held: bool = False, caution: str = ""
    ) -> None:
        written = json.dumps(value, ensure_ascii=False, default=str)
        # A label alone is no reason to lose a rule that forbids something.
        labelled = (key[0] == "hooks" or key == ("rules", "allow")) and spells_a_secret(value)
        if labelled or (key[0] != SERVERS and mask_keys(self._secrets.mask(written)) != written):
            return self.plan.skip(f"{source}: {'.'.join(key)}", "an entry holds a secret")
        setting = Setting(key=key, value=value, origin=self.plan.origin, caution=caution)
        item = Item(
            setting.kind,
            str(setting),
            setting=setting,
            held=held,
            note="; ".join(filter(None, ["held" * held, caution])),
        )
        return self.plan.add(f"{source}: {'.'.join(key)}" + f" {written[:80]}" * setting.is_an_entry, item)

    def rule(self, source: object, verdict: str, rule: str) -> None:
        self.setting(source, ("rules", verdict), rule, held=verdict == "allow")

    def server(self, source: object, name: str, server: Mapping[str, Any], *, held: bool = False) -> None:
        if server.get("type") == "ws":
            return self.plan.skip(f"{source}: server {name}", "Remit speaks no WebSocket")
        known = ("command", "args", "env", "cwd", "url", "type", "headers", "oauth", "timeout", "disabled")
        entry, needed = without_secrets(
            name, {k: server[k] for k in known if server.get(k) not in (None, {}, [], False)}, self._secrets
        )
        caution = f"set {', '.join(needed)} in the environment" * bool(needed)
        return self.setting(source, (SERVERS, name), entry, held=held, caution=caution)

    def tool_filter(self, source: object, server: str, chosen: Mapping[str, Any]) -> None:
        for name in listed(chosen.get("exclude")):
            self.rule(source, "deny", f"{server}/{name}")
        if (only := chosen.get("include")) is not None:
            kept = " || ".join(f"tool == {json.dumps(f'{server}/{name}')}" for name in listed(only)) or "false"
            self.setting(source, ("rules", "deny"), {"rule": f"{server}/*", "when": f"!({kept})"})

    def model(self, source: object, names: Iterable[str]) -> None:
        """Each is written provider/model."""
        pairs = [name.partition("/")[::2] for name in names]
        usable = [f"{provider}:{model}" for provider, model in pairs if model and provider in HOSTED]
        for provider, model in (pair for pair in pairs if ":".join(pair) not in usable):
            self.plan.skip(
                f"{source}: model {provider}/{model}".rstrip("/"), "its provider is not known here; see docs/models.md"
            )
        if usable:
            self.setting(source, ("model",), usable[0] if len(usable) == 1 else usable)

    def leave(self, top: Path, reasons: Mapping[str, str]) -> None:
        """Say why each of these that is there stays behind. None is opened."""
        for pattern, why in reasons.items():
            for path in sorted(top.glob(pattern)):
                if not path.is_dir() or any(path.iterdir()):
                    self.plan.skip(path, why)

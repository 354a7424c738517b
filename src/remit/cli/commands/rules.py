"""`remit rules`, `remit trust` and `remit secrets`."""

import getpass
import re
import sys
from typing import Literal

from cyclopts import App

from remit.cli.options import WHERE, WorkspaceFlags
from remit.cli.ui.terminal import attended, print_json, print_table, say
from remit.core.errors import RemitError, UsageError
from remit.core.trust import Trust
from remit.guard.rules import compile_rules
from remit.store.config import settings_file
from remit.store.config.interpolation import KEYRING_SERVICE
from remit.store.fs.files import at_home, shown, version
from remit.store.fs.layout import Layout

rules = App(name="rules", help="List the rules, or test what they make of a call.")
trust = App(name="trust", help="Show how far a file, server or agent is trusted, or confirm a file.")
secrets = App(name="secrets", help="Keep keys in the system's keyring, for all workspaces.")
Level = Literal["UNTRUSTED", "LOW", "MEDIUM", "HIGH", "VERIFIED", "untrusted", "low", "medium", "high", "verified"]


@rules.default
def listing(*, where: WorkspaceFlags = WHERE) -> None:
    """List the rules, and check their examples."""
    workspace = where.open()
    layout = Layout(workspace.path)
    found = compile_rules(settings_file.load(layout.settings).rules, layout, workspace.folder, ())
    if where.json:
        return print_json([rule.model_dump(mode="json") | {"trust": rule.trust.name} for rule in found])
    notes = (
        [rule.when and f"when {rule.when}", rule.trust != Trust.MEDIUM and f"from {rule.trust.name}", rule.reason]
        for rule in found
    )
    rows = [(r.verdict, r.text, "; ".join(map(str, filter(None, n)))) for r, n in zip(found, notes, strict=True)]
    return print_table(("verdict", "rule", "notes"), rows) if rows else say("There are no rules.", stderr=True)


@rules.command
def test(
    *calls: str, trust: Level = "MEDIUM", network: bool = False, unconfined: bool = False, where: WorkspaceFlags = WHERE
) -> None:
    """Explain the gate's decision on a call. Nothing runs, hooks included.

    Args:
        calls: Such as 'shell(git push)', 'shell_secrets(npm test)' or 'server/tool({"a": 1})'.
            With several, the last is judged after the others.
        trust: The run's.
        network: The command asks for the network.
        unconfined: The command asks to leave the sandbox.
    """
    if not calls:
        raise UsageError("Name a call, as in: remit rules test 'shell(git push)'.")
    more = {name: True for name, given in (("network", network), ("unconfined", unconfined)) if given}
    action, decision = where.open().oversight.explain(*calls, trust=Trust[trust.upper()], **more)
    if where.json:
        return print_json(decision.model_dump() | {"action": action.model_dump(mode="json")})
    say(f"{decision.verdict}: {decision.reason}.", {"allow": "green", "ask": "yellow", "deny": "red"}[decision.verdict])
    if action.path:
        say(f"{action.path} is in the {action.zone} zone.", "dim")
    if action.command is not None and decision.verdict != "deny":
        is_real = action.real_secrets or action.reach == "unconfined"
        say(f"It would see {'the real values' if is_real else 'stand-ins for the values'} in your secret files.", "dim")
    return None


@trust.default
def show(*subjects: str, where: WorkspaceFlags = WHERE) -> None:
    """Show the level of files, servers or agents, and why. With none, list what runs below MEDIUM have written."""
    workspace = where.open()
    oversight, folder = workspace.oversight, workspace.folder
    found = {name: oversight.trust_of(name) for name in subjects}
    found = found or {shown(path, folder): label for path, label in oversight.unconfirmed().items()}
    rows = [
        (name, label.trust.name, (version(folder / at_home(name)) or "")[:12], label.why)
        for name, label in found.items()
    ]
    if where.json:
        print_json([dict(zip(("name", "trust", "hash", "why"), row, strict=True)) for row in rows])
    elif rows:
        print_table(("name", "trust", "hash", "why"), rows, wrap=True)
    else:
        say("No run below MEDIUM has left anything here.", stderr=True)


@trust.command
def confirm(path: str, /, *, hash: str | None = None, where: WorkspaceFlags = WHERE) -> None:
    """Vouch for a file as it is now, once you have read it; or for all that is unconfirmed in a folder.

    Args:
        hash: The start of the hash that `remit trust` showed, so that a later change is not confirmed unseen.
    """
    found = where.open().oversight.confirm(path, hash)
    print_json({"name": path, "hash": found}) if where.json else say(
        f"Confirmed {path}{f' ({found[:12]})' if found else ''}."
    )


def _keyring(action: str, name: str, *values: str) -> None:
    import keyring

    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise UsageError(f'"{name}" cannot name a secret. Use letters, digits and _.')
    try:
        getattr(keyring, action)(KEYRING_SERVICE, name, *values)
    except keyring.errors.NoKeyringError as error:
        raise RemitError("This machine has no keyring. Keep the key in an environment variable.") from error
    except keyring.errors.KeyringError as error:
        raise RemitError(f"The keyring refused: {error}") from error


@secrets.command(name="set")
def set_secret(name: str, /, *, where: WorkspaceFlags = WHERE) -> None:
    """Store a key, typed or piped in. Settings then name it as ${keyring:NAME}."""
    if not (value := (getpass.getpass(f"{name}: ") if attended() else sys.stdin.read()).strip()):
        raise UsageError("The key is empty.")
    _keyring("set_password", name, value)
    reference = f"${{keyring:{name}}}"
    if where.json:
        return print_json({"name": name, "reference": reference})
    return say(f"Stored. Write {reference} where the key is needed.")


@secrets.command
def remove(name: str, /, *, where: WorkspaceFlags = WHERE) -> None:
    """Delete a key."""
    _keyring("delete_password", name)
    return print_json({"name": name}) if where.json else say(f"Removed {name}.")

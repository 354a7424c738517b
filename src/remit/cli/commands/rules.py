"""`remit rules`, `remit trust` and `remit secrets`."""

import getpass
import sys
from typing import Literal

from cyclopts import App

from remit.api import owner_named_files
from remit.api.setup import locate_and_configure
from remit.cli.options import NO_FLAGS, WorkspaceFlags
from remit.cli.ui.terminal import is_attended, print_json, print_table, say
from remit.core.errors import UsageError
from remit.core.policy import Rule
from remit.core.trust import Trust
from remit.present.text import display_path

rules = App(name="rules", help="List the rules, or test whether they allow a call.")
trust = App(name="trust", help="Show how far a file, server or agent is trusted, or confirm a file.")
secrets = App(name="secrets", help="Keep keys for all workspaces: in the system's keyring, or in a private file.")
Level = Literal["UNTRUSTED", "LOW", "MEDIUM", "HIGH", "VERIFIED", "untrusted", "low", "medium", "high", "verified"]


@rules.default
def list_rules(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """List the rules, and check their examples."""
    compiled = flags.open().oversight.rules()
    if flags.json:
        print_json([rule.model_dump(mode="json") | {"trust": rule.trust.name} for rule in compiled])
    elif compiled:
        print_table(("verdict", "rule", "notes"), [(rule.verdict, rule.text, _rule_notes(rule)) for rule in compiled])
    else:
        say("There are no rules.", stderr=True)


def _rule_notes(rule: Rule) -> str:
    notes = []
    if rule.when:
        notes.append(f"when {rule.when}")
    if rule.trust != Trust.MEDIUM:
        notes.append(f"from {rule.trust.name}")
    if rule.reason:
        notes.append(rule.reason)
    return "; ".join(notes)


@rules.command
def test(
    *calls: str,
    trust: Level = "MEDIUM",
    network: bool = False,
    unconfined: bool = False,
    flags: WorkspaceFlags = NO_FLAGS,
) -> None:
    """Explain whether a call would be allowed, asked about or denied. Nothing runs, not even hooks.

    Args:
        calls: Such as 'shell(git push)', 'shell_secrets(npm test)' or 'server/tool({"a": 1})'.
            With several, the last one is tested as if the others came before it.
        trust: The trust level of the run that makes the call.
        network: Test it as a command that asks for the network.
        unconfined: Test it as a command that asks to leave the sandbox.
    """
    if not calls:
        raise UsageError("Name a call, as in: remit rules test 'shell(git push)'.")
    arguments = {name: True for name, is_set in (("network", network), ("unconfined", unconfined)) if is_set}
    action, decision = flags.open().oversight.explain(*calls, trust=Trust[trust.upper()], **arguments)
    if flags.json:
        print_json(decision.model_dump() | {"action": action.model_dump(mode="json")})
        return
    say(f"{decision.verdict}: {decision.reason}.", {"allow": "green", "ask": "yellow", "deny": "red"}[decision.verdict])
    if action.path:
        say(f"{action.path} is in the {action.zone} zone.", "dim")
    if action.command is not None and decision.verdict != "deny":
        is_real = action.real_secrets or action.reach == "unconfined"
        say(f"It would see {'the real values' if is_real else 'stand-ins for the values'} in your secret files.", "dim")


@trust.default
def show(*subjects: str, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Show how far files, servers or agents are trusted, and why. With none, list what tainted runs wrote."""
    workspace = flags.open()
    oversight = workspace.oversight
    folder = workspace.folder
    labels = {name: oversight.trust_of(name) for name in subjects}
    if not subjects:
        labels = {display_path(path, folder): label for path, label in oversight.unconfirmed().items()}
    rows = [
        (
            name,
            label.trust.name,
            (owner_named_files.content_hash(owner_named_files.locate(name, folder)) or "")[:12],
            label.why,
        )
        for name, label in labels.items()
    ]
    if flags.json:
        print_json([dict(zip(("name", "trust", "hash", "why"), row, strict=True)) for row in rows])
    elif rows:
        print_table(("name", "trust", "hash", "why"), rows, wrap=True)
    else:
        say("No run below MEDIUM has left anything here.", stderr=True)


@trust.command
def confirm(path: str, /, *, hash: str | None = None, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Mark a file as trusted, once you have read it. For a folder, mark every tainted file in it.

    Args:
        hash: The start of the hash that `remit trust` showed. The file is confirmed only if it still has that hash.
    """
    content_hash = flags.open().oversight.confirm(path, hash)
    text = f"Confirmed {path} ({content_hash[:12]})." if content_hash else f"Confirmed {path}."
    flags.report({"name": path, "hash": content_hash}, text)


@secrets.command(name="set")
def set_secret(name: str, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Store a key that you type or pipe in. In the settings, write ${keyring:NAME} to use it."""
    from remit.api.setup import keyring_secrets

    locate_and_configure.find_as_owner(flags.workspace, create=False)
    value = (getpass.getpass(f"{name}: ") if is_attended() else sys.stdin.read()).strip()
    if not value:
        raise UsageError("The key is empty.")
    reference, place = keyring_secrets.store(name, value)
    flags.report(
        {"name": name, "reference": reference}, f"Stored in {place}. Write {reference} where the key is needed."
    )


@secrets.command
def remove(name: str, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Delete a key."""
    from remit.api.setup import keyring_secrets

    locate_and_configure.find_as_owner(flags.workspace, create=False)
    keyring_secrets.delete(name)
    flags.report({"name": name}, f"Removed {name}.")

"""List every command, in the order of `remit --help`. To start quickly, only the command that is run is imported."""

from functools import cache
from importlib import import_module
from typing import Any

from cyclopts import App, Group, Parameter

_GROUPS = {
    "Every day": {
        "chat": "run.chat",
        "run": "run.run",
        "open": "serve.open_console",
        "approvals": "runs.approvals",
        "undo": "runs.undo",
    },
    "Resume": {
        "approve": "run.approve",
        "reject": "run.reject",
        "resume": "run.resume",
        "fork": "run.fork",
        "land": "runs.land",
    },
    "Set up": {
        "setup": "setup.setup",
        "init": "setup.init",
        "doctor": "setup.doctor",
        "index": "search.index",
        "secrets": "rules.secrets",
        "completion": "setup.completion",
    },
    "Memory and library": {
        "find": "search.find",
        "memory": "memory.app",
        "link": "link.link",
        "unlink": "link.unlink",
        "ingest": "ingest.ingest",
        "skills": "skills.app",
        "mcp": "mcp.app",
    },
    "Always on": {
        "serve": "serve.serve",
        "service": "serve.app",
        "triggers": "triggers.app",
        "actions": "actions.app",
        "notices": "actions.notices",
        "telegram": "telegram.app",
    },
    "Past runs": {
        "runs": "runs.runs",
        "show": "runs.show",
        "why": "runs.why",
        "context": "search.context",
        "stats": "cost.stats",
        "cost": "cost.cost",
        "replay": "runs.replay",
        "verify": "runs.verify",
    },
    "Safety and limits": {
        "patches": "patches.app",
        "rules": "rules.rules",
        "trust": "rules.trust",
        "budget": "cost.budget",
        "revoke": "agents.revoke",
    },
    "Delegate": {
        "agents": "agents.agents",
        "teams": "agents.teams",
        "contracts": "agents.contracts",
        "tasks": "tasks.app",
    },
    "Improve": {
        "cases": "evolve.cases",
        "eval": "evolve.evaluate",
        "evolve": "evolve.evolve",
        "history": "maintenance.history",
        "tidy": "maintenance.tidy",
        "health": "maintenance.health",
        "design": "maintenance.design",
        "lab": "lab.app",
    },
    "Import, export and connect": {
        "import": "import_export.import_from",
        "held": "import_export.held",
        "tokens": "tokens.app",
        "acp": "tokens.acp",
        "export": "import_export.export",
        "backup": "import_export.backup",
        "restore": "import_export.restore",
    },
    "Cluster": {
        "cluster": "cluster.cluster",
        "migrate": "cluster.migrate",
        "worker": "cluster.worker",
        "workers": "cluster.workers",
    },
}
_HEADINGS = [Group(title, sort_key=rank) for rank, title in enumerate(_GROUPS)]  # a command keeps its own, in any app
_WORDS = {word for commands in _GROUPS.values() for word in commands}


def _load_command(location: str) -> Any:
    module, _, name = location.partition(".")
    return getattr(import_module(f"remit.cli.commands.{module}"), name)


def _version() -> str:
    from importlib.metadata import version

    return version("remit")


def app_for(word: str = "") -> App:
    """Return an app with only the command `word`, or with all commands if `word` names none."""
    return _app(word if word in _WORDS else "")


@cache
def _app(only: str) -> App:
    options_group = Group("Options", sort_key=len(_GROUPS))
    app = App(
        name="remit",
        help="An agent you can leave running. With no command, it opens a chat.",
        version=_version,
        default_parameter=Parameter(negative=(), show_default=False),
        group_parameters=options_group,
        help_format="plaintext",
        result_action="return_value",
    )
    for group, commands in zip(_HEADINGS, _GROUPS.values(), strict=True):
        for position, word in enumerate(commands):
            if only not in ("", word):
                continue
            command = _load_command(commands[word])
            if isinstance(command, App):
                command.group = (group,)
                command.sort_key = position
                app.command(command)
            else:
                app.command(command, name=word, group=group, sort_key=position)
    if not only:
        app.default(_load_command("run.chat"))
        app["--help"].group = app["--version"].group = options_group
    return app

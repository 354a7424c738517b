"""Every command, in the order of `remit --help`. One that is named is loaded without the others."""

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
    "Carry on": {
        "approve": "run.approve",
        "reject": "run.reject",
        "resume": "run.resume",
        "fork": "run.fork",
        "land": "runs.land",
    },
    "Set up": {
        "init": "setup.init",
        "doctor": "setup.doctor",
        "index": "search.index",
        "secrets": "rules.secrets",
        "completion": "setup.completion",
    },
    "Memory and library": {
        "find": "search.find",
        "memory": "memory.app",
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
    "Look back": {
        "runs": "runs.runs",
        "show": "runs.show",
        "why": "runs.why",
        "context": "search.context",
        "stats": "cost.stats",
        "cost": "cost.cost",
        "replay": "runs.replay",
        "verify": "runs.verify",
    },
    "Guard": {
        "patches": "patches.app",
        "rules": "rules.rules",
        "trust": "rules.trust",
        "budget": "cost.budget",
        "revoke": "agents.revoke",
    },
    "Delegate": {
        "agents": "agents.agents",
        "teams": "agents.teams",
        "contracts": "agents.contract",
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
    "Fit in": {
        "import": "import_export.import_from",
        "held": "import_export.held",
        "tokens": "tokens.app",
        "acp": "tokens.acp",
        "export": "import_export.export",
        "backup": "import_export.backup",
        "restore": "import_export.restore",
    },
    "Many machines": {
        "cluster": "cluster.cluster",
        "migrate": "cluster.migrate",
        "worker": "cluster.worker",
        "workers": "cluster.workers",
    },
}
_HEADINGS = [Group(title, sort_key=rank) for rank, title in enumerate(_GROUPS)]  # a command keeps its own, in any app
_WORDS = {word for commands in _GROUPS.values() for word in commands}


def _loaded(home: str) -> Any:
    module, _, name = home.partition(".")
    return getattr(import_module(f"remit.cli.commands.{module}"), name)


def _version() -> str:
    from importlib.metadata import version

    return version("remit")


def app_for(word: str = "") -> App:
    """With that command alone; or with all, if it names none."""
    return _app(word if word in _WORDS else "")


@cache
def _app(only: str) -> App:
    last = Group("Options", sort_key=len(_GROUPS))
    app = App(
        name="remit",
        help="An agent you can leave running. With no command, it opens a chat.",
        version=_version,
        default_parameter=Parameter(negative=(), show_default=False),
        group_parameters=last,
        help_format="plaintext",
        result_action="return_value",
    )
    for group, commands in zip(_HEADINGS, _GROUPS.values(), strict=True):
        for place, word in enumerate(commands):
            if only not in ("", word):
                continue
            if isinstance(command := _loaded(commands[word]), App):
                command.group, command.sort_key = (group,), place
                app.command(command)
            else:
                app.command(command, name=word, group=group, sort_key=place)
    if not only:
        app.default(_loaded("run.chat"))
        app["--help"].group = app["--version"].group = last
    return app

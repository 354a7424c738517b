"""Fetch the embedding model and build the indexes, without holding the owner up."""

from remit.api.setup.background import BackgroundCommand
from remit.api.workspace import Workspace
from remit.models.local import embedder
from remit.search.searcher import NO_MODEL
from remit.store.config.environment import environ


def _command(workspace: Workspace) -> BackgroundCommand:
    return BackgroundCommand(workspace._runtime.layout, ("index",))


def _describe_download(name: str) -> str:
    return f"a model ({embedder.DEFAULT_DOWNLOAD_MB} MB)" if name == embedder.DEFAULT else name


def is_running(workspace: Workspace) -> bool:
    return bool(_command(workspace).find_process())


def start(workspace: Workspace) -> str:
    """Begin the download if it is needed. Return what to tell the owner, or "" if nothing was begun."""
    name = workspace._runtime.settings.search.model
    command = _command(workspace)
    if name == NO_MODEL or embedder.find_weights(name) or command.find_process() or environ().get("HF_HUB_OFFLINE"):
        return ""
    workspace._runtime.owner_only()
    command.start()
    return f"Downloading {_describe_download(name)} in the background, once, to search your notes by meaning."


def describe(workspace: Workspace) -> str:
    name = workspace._runtime.settings.search.model
    command = _command(workspace)
    if name == NO_MODEL:
        return "Search by meaning is turned off."
    if embedder.find_weights(name):
        return "Search by meaning is on."
    if command.find_process():
        return f"Search by meaning: downloading {_describe_download(name)}."
    if command.was_started:
        return f"Search by meaning is off. {command.read_last_line()} Any step tries again."
    return f"Search by meaning is off. Any step downloads {_describe_download(name)} for it."

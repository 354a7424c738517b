"""Find a workspace, and read or write its settings, without opening its journal."""

from pathlib import Path

from remit.core.errors import NotFoundError, UsageError
from remit.models.endpoints import resolve
from remit.models.registry import model_names_for
from remit.runtime.owner_only import owner_only
from remit.store.config import scaffold, settings_file
from remit.store.config.settings import Settings
from remit.store.fs.layout import Layout


def find(path: str | Path | None) -> Layout:
    """Return the layout of the workspace at `path`, or of the default one. It need not exist."""
    return Layout.select(path)


def find_as_owner(path: str | Path | None, *, create: bool = True) -> Layout:
    """Like `find`, but raise UsageError if a run started this process."""
    layout = Layout.select(path)
    owner_only(layout)
    if create:
        layout.create()
    return layout


def load_settings(layout: Layout) -> Settings:
    return settings_file.load(layout.settings)


def initialise(layout: Layout, owner: str | None, timezone: str | None, model: str | None) -> list[Path]:
    """Write the settings and identity files, and return those that changed."""
    return scaffold.initialise(layout, owner, timezone, model)


def model_names(choice: str | None, settings: Settings) -> tuple[str, ...]:
    """Return the model that `choice` means, followed by its fallbacks. None means the default."""
    return model_names_for(choice, settings)


def check_model_name(name: str, settings: Settings) -> None:
    """Raise UsageError if the name means no model. A key, or the provider in PROVIDER:NAME, may still be added."""
    try:
        resolve(name, settings)
    except NotFoundError:
        if ":" not in name:
            raise
    except UsageError:
        pass


def check_model(name: str, settings: Settings) -> None:
    """Raise UsageError if the model cannot be used with these settings."""
    resolve(name, settings)

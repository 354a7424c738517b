"""Show messages as desktop notifications. `desktop = false` under `[service]` turns them off."""

from typing import Any

from remit.core.plugin import Extension


def _make_channel(settings: Any) -> object:
    from remit.channels.desktop.notifier import Desktop

    return Desktop(enabled=settings.service.desktop)


EXTENSION = Extension("desktop", make_channel=_make_channel)

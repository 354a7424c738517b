"""Work out which features a workspace has set up, from its extensions, settings and connections."""

from collections.abc import Iterable
from dataclasses import dataclass

from remit.core import feature, registry, service_address
from remit.core.feature import FeatureState
from remit.core.grant import Grant
from remit.guard.grants import allows_tool
from remit.runtime.shared_services import Services
from remit.store.config.settings import Settings
from remit.triggers import pausing
from remit.triggers.definitions import TriggerCache

MOST_NAMED = 6


@dataclass(frozen=True)
class WorkspaceFeatures:
    """The features that a run with this grant has, or could have. See `FeatureStates`."""

    services: Services
    settings: Settings
    grant: Grant

    def resident(self) -> list[FeatureState]:
        states = [
            FeatureState(declared, bool(declared.is_set_up(extension.config_in(self.settings))))
            for extension in registry.extensions()
            for declared in extension.features
            if not declared.tools or any(allows_tool(self.grant, tool) for tool in declared.tools)
        ]
        states.append(_connected(feature.PHONE, self._paired_chats()))
        return states + [state for state in (self._servers(), self._plugins()) if state.is_on]

    def all(self) -> list[FeatureState]:
        states = self.resident()
        if not self.services.servers.config.servers:
            states.append(FeatureState(feature.SERVERS, False))
        return [
            *states,
            _connected(feature.ROUTINES, self._running_routines(), most=None),
            FeatureState(feature.LINKED_NOTES, bool(self.services.layout.linked)),
            FeatureState(feature.SERVICE, self.services.leases.held(service_address.LEASE)),
            FeatureState(feature.MODEL, True),
            FeatureState(feature.PROFILE, True),
        ]

    def _paired_chats(self) -> list[str]:
        configured = {name for extension in registry.extensions() for name in extension.channel_configs(self.settings)}
        return [name for name in self.services.messages.chats() if name in configured]

    def _servers(self) -> FeatureState:
        names = self.services.servers.config.servers
        return _connected(feature.SERVERS, (name for name in names if allows_tool(self.grant, f"{name}/*")))

    def _plugins(self) -> FeatureState:
        names = self.settings.plugins
        return _connected(feature.PLUGINS, (name for name in names if allows_tool(self.grant, f"{name}.*")))

    def _running_routines(self) -> list[str]:
        triggers = TriggerCache(self.services.layout).all(self.settings).values()
        routines = [trigger for trigger in triggers if trigger.heading.routine]
        return [trigger.name for trigger in routines if not pausing.is_paused(self.services, trigger)]


class NoFeatures:
    """What an outside caller is told of the owner's set-up."""

    def resident(self) -> list[FeatureState]:
        return []

    def all(self) -> list[FeatureState]:
        return []


def _connected(declared: feature.Feature, names: Iterable[str], most: int | None = MOST_NAMED) -> FeatureState:
    """Return the state of a feature that is on if anything is connected to it."""
    parts = sorted(names)
    if most and len(parts) > most:
        parts = [*parts[:most], f"{len(parts) - most} more"]
    return FeatureState(declared, bool(parts), tuple(parts))

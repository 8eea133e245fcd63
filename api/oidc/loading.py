"""Give the identity provider that the settings name now, and load its libraries only if they name one."""

from typing import TYPE_CHECKING

from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import MissingExtra

if TYPE_CHECKING:
    from sourcekeep.api.oidc.provider import Provider


class ProviderLoader:
    """Keeps one provider, and so its cached keys, for as long as its settings stay the same."""

    def __init__(self, service: Service):
        self._service = service
        self._provider: Provider | None = None

    def current(self) -> "Provider | None":
        """Return the provider, or None if single sign-on is off. This asks nothing of the network."""
        settings = self._service.settings.oidc
        if settings is None:
            return None
        if self._provider is None or self._provider.settings != settings:
            try:
                from sourcekeep.api.oidc.provider import Provider
            except ImportError:
                raise MissingExtra("Single sign-on", "oidc") from None
            self._provider = Provider(settings, self._service.place)
        return self._provider

"""OAuth for remote servers. Only the owner's own command opens a browser; a run never does."""

import os
import sys
import webbrowser
from functools import partial
from pathlib import Path

from mcp.client.oauth import (
    FileOAuthStore,
    OAuthApp,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
)

from remit.core import threads
from remit.core.errors import UsageError
from remit.core.updates import Listener, Notice
from remit.integrations.mcp.mcp_config import Server


def authority(server: Server, keys: Path, asking: Listener | None) -> UserAuth:
    """Stored tokens are used and refreshed. With `asking`, missing ones are got through the browser."""
    assert server.url
    given, client = server.oauth, None
    if "clientId" in given:
        if "issuer" not in given:
            raise UsageError('"oauth" with a "clientId" also needs the "issuer" that gave it out')
        client = RegisteredClient(
            issuer=given["issuer"], client_id=given["clientId"], client_secret=given.get("clientSecret")
        )
    settings = ServerSettings(
        client=client,
        scopes=given["scopes"].split() if "scopes" in given else None,
        redirect_uri=given.get("redirectUri"),
        allow_fixed_redirect_uri="redirectUri" in given,
    )

    async def open_url(url: str) -> None:
        assert asking
        asking(Notice(f"Sign in with your browser: {url}"))
        if sys.platform != "linux" or _graphical():  # a text browser would take over the terminal
            threads.start(lambda: webbrowser.open(url))

    app = OAuthApp(
        "Remit",
        store=FileOAuthStore(keys, encryption_key=None),
        authorization_handler=partial(authorize_in_browser, open_url=open_url) if asking else None,
        server_settings={server.url: settings},
    )
    return app.auth(server.url, user_id="owner")


def _graphical() -> bool:
    return any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))

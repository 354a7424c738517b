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


def make_auth(server: Server, keys: Path, sign_in_listener: Listener | None) -> UserAuth:
    """Return the auth for a server. It uses and refreshes stored tokens; with a listener, it can also sign in."""
    assert server.url
    options = server.oauth
    client = None
    if "clientId" in options:
        if "issuer" not in options:
            raise UsageError('"oauth" with a "clientId" also needs the "issuer" that gave it out')
        client = RegisteredClient(
            issuer=options["issuer"], client_id=options["clientId"], client_secret=options.get("clientSecret")
        )
    settings = ServerSettings(
        client=client,
        scopes=options["scopes"].split() if "scopes" in options else None,
        redirect_uri=options.get("redirectUri"),
        allow_fixed_redirect_uri="redirectUri" in options,
    )

    async def open_url(url: str) -> None:
        assert sign_in_listener
        sign_in_listener(Notice(f"Sign in with your browser: {url}"))
        if sys.platform != "linux" or _has_display():  # a text browser would take over the terminal
            threads.start(lambda: webbrowser.open(url))

    app = OAuthApp(
        "Remit",
        store=FileOAuthStore(keys, encryption_key=None),
        authorization_handler=partial(authorize_in_browser, open_url=open_url) if sign_in_listener else None,
        server_settings={server.url: settings},
    )
    return app.auth(server.url, user_id="owner")


def _has_display() -> bool:
    return any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))

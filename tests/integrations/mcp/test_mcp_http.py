"""Against the MCP library's own server, on loopback."""

import json
import secrets
import socket
import threading
import time
from contextlib import ExitStack

import httpx2
import pytest
import uvicorn
from mcp.server import MCPServer
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import Context
from mcp.shared.auth import OAuthToken
from support import eventually, outcomes, put, results

from remit import Notice, call

ALLOWED = '[rules]\nallow = [{rule = "web/*", trust = "LOW"}]\n'
ADD = call("use", name="web/add", arguments={"a": 2, "b": 3})


class Authority:
    """Signs anyone in at once."""

    def __init__(self):
        self.clients, self.codes, self.tokens, self.refreshed = {}, {}, {"fixed-0123456789"}, 0

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        shared = params.model_dump(include={"code_challenge", "redirect_uri", "redirect_uri_provided_explicitly"})
        self.codes["c"] = AuthorizationCode(
            code="c", scopes=[], expires_at=time.time() + 99, client_id=client.client_id, **shared
        )
        return construct_redirect_uri(str(params.redirect_uri), code="c", state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.get(authorization_code)

    async def exchange_authorization_code(self, client, authorization_code):
        self.tokens.add(token := secrets.token_hex())
        return OAuthToken(access_token=token, refresh_token="again", expires_in=3600)

    async def load_refresh_token(self, client, refresh_token):
        return RefreshToken(token=refresh_token, client_id=client.client_id, scopes=[])

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        self.refreshed += 1
        return await self.exchange_authorization_code(client, None)

    async def load_access_token(self, token):
        return AccessToken(token=token, client_id="any", scopes=[]) if token in self.tokens else None


@pytest.fixture
def remote(root):
    def start(authority=None, port=0, **entry):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", port)))
        base, options = f"http://127.0.0.1:{listener.getsockname()[1]}", {}
        if authority:
            registration = ClientRegistrationOptions(enabled=True)
            settings = AuthSettings(
                issuer_url=base, resource_server_url=f"{base}/mcp", client_registration_options=registration
            )
            options = {"auth_server_provider": authority, "auth": settings}
        server = MCPServer("web", log_level="CRITICAL", **options)

        @server.tool()
        def add(a: int, b: int) -> int:
            return a + b

        @server.tool()
        async def grow(context: Context) -> str:
            server.add_tool(lambda: "wet", name="sprout", description="Water the seedlings.")
            await context.notify_tools_changed()
            return "grown"

        config = uvicorn.Config(
            server.streamable_http_app(), log_level="critical", timeout_graceful_shutdown=1, ws="none"
        )
        http = uvicorn.Server(config)
        (thread := threading.Thread(target=http.run, args=([listener],), daemon=True)).start()
        eventually(lambda: http.started)

        def stop():
            http.should_exit = True
            thread.join(30)

        stack.callback(stop)
        put(root, {"mcp.json": json.dumps({"mcpServers": {"web": {"url": f"{base}/mcp", **entry}}})})
        return listener.getsockname()[1], stop

    with ExitStack() as stack:
        yield start


async def test_headers(scripted, remote, monkeypatch):
    remote(Authority(), headers={"Authorization": "Bearer ${WEB}"})
    monkeypatch.setenv("WEB", "fixed-0123456789")
    assert results(await scripted(ADD, "Done.", settings=ALLOWED).run("Go")) == ["5"]
    monkeypatch.setenv("WEB", "wrong-0123456789")
    assert outcomes(await scripted(ADD, "Done.").run("Go")) == ["error"]


async def test_a_list_change_and_a_restart(scripted, remote):
    port, stop = remote()
    grow, sprout = (call("use", name=f"web/{name}", arguments={}) for name in ("grow", "sprout"))
    async with (workspace := scripted(grow, ADD, sprout, "Done.", ADD, "Down.", ADD, "Done.", settings=ALLOWED)):
        assert results(await workspace.run("Go")) == ["grown", "5", "wet"]
        stop()
        assert outcomes(await workspace.run("Go")) == ["error"]
        remote(port=port)
        assert results(await workspace.run("Go")) == ["5"]


async def test_oauth_signs_in_once_and_refreshes_by_itself(scripted, remote, monkeypatch):
    monkeypatch.setattr("webbrowser.open", lambda url: True)
    remote(authority := Authority())
    workspace = scripted(*[ADD, "Done."] * 3, settings=ALLOWED)
    assert "remit mcp login web" in results(await workspace.run("Go"))[0]

    def browser(update):
        if isinstance(update, Notice):
            url = update.text.split()[-1]
            threading.Thread(target=lambda: httpx2.get(url, follow_redirects=True, trust_env=False)).start()

    assert (await workspace.library.sign_in("web", browser)).error is None
    assert results(await workspace.run("Go")) == ["5"]
    authority.tokens.clear()
    assert (results(await workspace.run("Go")), authority.refreshed) == (["5"], 1)

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import on_disk, outcomes, put

from remit import call
from remit.core.secrets import Secrets

KEY = "sk-9fK2mQ7xL0pZ4vB8nR3tY6wC1dH5jS9aE2gU7"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [("A_API_KEY", "sk-1234", "sk-1234"), ("DATABASE", "db://me:Pa55w0rd@host", "Pa55w0rd"),
     ("A_API_KEY", "ollama", None), ("SONAR_PROJECT_KEY", "my-project", None), ("A_TOKEN_FILE", "token2.json", None)],
)  # fmt: skip
def test_what_counts_as_a_secret(name, value, secret):
    assert Secrets({name: value}).mask(value) == (value.replace(secret, "[secret]") if secret else value)


@given(st.integers(16, len(KEY)))
def test_a_key_that_an_excerpt_cuts_is_still_masked(length):
    assert Secrets({"A_KEY": KEY}).mask(f"{KEY[-length:]} and {KEY[:length]}") == "[secret] and [secret]"


async def test_masking_never_changes_what_runs(scripted, root, monkeypatch):
    monkeypatch.setenv("PROJECT_KEY", root.parent.name)
    monkeypatch.setenv("OTHER_KEY", KEY)
    run = await scripted([call("write", path="a", content="x"), call("write", path="b", content=KEY)], "Ok.").run("Go")
    assert outcomes(run) == ["ok", "error"]
    assert (root / "a").exists() and not (root / "b").exists()


def test_a_key_from_the_keyring_reaches_its_server_only(cli, serve, root, monkeypatch):
    import keyring

    class Memory(keyring.backend.KeyringBackend):
        priority = 1

        def get_password(self, service, name):
            return kept.get(name)

        def set_password(self, service, name, value):
            kept[name] = value

    kept, server = {}, serve("Hi.", default=False)
    monkeypatch.setattr("keyring.core._keyring_backend", Memory())
    monkeypatch.setattr("remit.store.secrets.key_store._from_keyring", {})
    assert cli("secrets", "set", "OFFICE", stdin=KEY.encode()).status == 0
    put(
        root,
        {"remit.toml": f'model = "p:m"\n[providers.p]\nbase_url = "{server.url}"\napi_key = "${{keyring:OFFICE}}"'},
    )
    cli("run", f"Is {KEY} right?")
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    assert KEY not in str(server.requests) and KEY.encode() not in on_disk(root)

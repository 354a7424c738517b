import asyncio
import base64
import hmac
import json
import time
from contextlib import asynccontextmanager

import httpx2
import jsonschema
import pytest
from openapi_spec_validator import validate
from support import put, seen, soon, trigger

from remit import Trust, UsageError, Workspace, call
from remit.service.service import Service
from remit.web.server import serving


@asynccontextmanager
async def api(workspace):
    async with Service(workspace) as service, serving(service, 0) as address:
        service.spawn(service.live())
        headers = {"Authorization": f"Bearer {address.token}"}
        async with httpx2.AsyncClient(base_url=address.url, headers=headers, trust_env=False, timeout=60) as client:
            client.token = address.token
            yield client


async def test_only_the_owner_gets_in(root, scripted):
    async with api(scripted()) as client:
        paths = (await client.get("/openapi.json")).json()["paths"]
        routes = [(method, path) for path in paths for method in paths[path] if path != "/health"]
        for method, path in (*routes, ("post", "/terminal"), ("get", "/nothing")):
            for offered in ("", "Bearer wrong", "Bearer"):
                assert (await client.request(method, path, headers={"Authorization": offered})).status_code == 401, path
        assert (await client.get("/health", headers={"Authorization": ""})).json() == {"status": "ok"}
        own = str(client.base_url).rstrip("/")
        strange = [
            {"Host": "evil.example"},
            {"Origin": "https://evil.example"},
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:1"},
        ]
        assert [(await client.get("/api/runs", headers=each)).status_code for each in (*strange, {"Origin": own})] == [
            403
        ] * 4 + [200]
        del client.headers["Authorization"]
        assert (await client.get(f"/?token={client.token}", follow_redirects=True)).status_code == 200
        assert (await client.post("/api/runs", json={"text": "x"})).status_code == 401
        with pytest.raises(UsageError, match="already"):
            await Service(Workspace(root)).__aenter__()


async def test_the_description_is_valid_and_fits_the_answers(root, scripted, tmp_path):
    put(root, trigger("job", "every: 1h"))
    writes = [
        call("write", path="SOUL.md", content="Be brief."),
        call("write", path=str(tmp_path / "far"), content="x"),
    ]
    async with api(scripted(writes, "Written.", "Fired.")) as client:
        validate(described := (await client.get("/openapi.json")).json())

        async def ask(method, path, body=None, **parts):
            answer = await client.request(method, path.format(**parts), json=body)
            assert answer.is_success, answer.text
            jsonschema.validate(
                answer.json(),
                described["paths"][path][method]["responses"]["2XX"]["content"]["application/json"]["schema"],
            )
            return answer.json()

        run = await ask("post", "/api/runs", {"text": "Write", "key": "k"})
        [approval], [patch] = await ask("get", "/api/approvals"), await ask("get", "/api/patches")
        assert (await ask("post", "/api/approvals/{approval}/approve", approval=approval["id"]))["answer"] == "Written."
        assert (await client.post(f"/api/approvals/{approval['id']}/approve")).status_code == 404
        assert (await ask("post", "/api/runs", {"text": "Write", "key": "k"}))["run"] == run["run"]
        assert "+Be brief." in (await ask("get", "/api/patches/{patch}", patch=patch["id"]))["diff"]
        assert (await ask("post", "/api/patches/{patch}/accept", patch=patch["id"]))["status"] == "accepted"
        assert (await ask("post", "/api/triggers/{name}/pause", name="job"))["paused"]
        assert (await ask("post", "/api/triggers/{name}/run", name="job"))["outcome"] == "done"
        assert (await ask("get", "/api/runs/{run}/events", run=run["run"]))[0]["type"] == "started"
        for path in ("runs", "triggers", "stats", "notices"):
            assert await ask("get", f"/api/{path}")


@pytest.mark.parametrize(
    ("body", "says"),
    [(b"{", "not JSON"), (b"[]", "one JSON object"), (b'{"txet": "x"}', "text"), (b'{"text": " "}', "empty"),
     (b'{"text": "x", "folder": "nope"}', "does not exist"), (b'{"text": "x", "limits": {"usd": -1}}', "usd")],
)  # fmt: skip
async def test_a_bad_request_says_why(scripted, body, says):
    async with api(workspace := scripted()) as client:
        answer = await client.post("/api/runs", content=body)
    assert (answer.status_code, says in answer.json()["error"], workspace.runs()) == (400, True, [])


async def read(client, until, **options):
    frames = []
    async with client.stream("GET", "/api/events", **options) as stream:
        async for line in stream.aiter_lines():
            name, _, value = line.partition(": ")
            frames += [{}] * (not frames or not line)
            frames[-1][name] = json.loads(value) if name == "data" else value
            if "data" in frames[-1] and until(frames[-1]):
                return [each for each in frames if "data" in each]
    return None


async def test_the_stream_has_text_as_it_comes_and_goes_on_without_gaps_or_doubles(scripted):
    release = asyncio.Event()

    async def model(view):
        return await release.wait() and "Streamed."

    async with api(workspace := scripted(model)) as client:
        begun = await client.post("/api/runs", json={"text": "Hi", "wait": False})
        where = {"params": {"run": begun.json()["run"]}}
        first = await read(client, lambda frame: frame["data"].get("type") == "framed", **where)
        asyncio.get_running_loop().call_later(0.5, release.set)
        rest = await read(
            client, lambda f: f["data"].get("type") == "stopped", headers={"Last-Event-ID": first[-1]["id"]}, **where
        )
    kinds = [
        frame["data"].get("type") or frame["data"]["text"] for frame in (*first, *rest) if frame["event"] != "notice"
    ]
    recorded = [event.payload.type for event in workspace.events(begun.json()["run"])]
    assert (begun.status_code, kinds) == (202, [*recorded[:4], "Streamed.", *recorded[4:]])


async def test_a_run_can_be_cancelled_and_resumed(scripted):
    async def model(view):
        return await asyncio.Event().wait() if len(workspace.model.views) == 1 else "Done."

    async with api(workspace := scripted(model)) as client:
        run = (await client.post("/api/runs", json={"text": "Hi", "wait": False})).json()["run"]
        await soon(lambda: workspace.model.views)
        found = [(await client.post(f"/api/runs/{run}/{verb}")).json() for verb in ("cancel", "resume", "cancel")]
    assert [each.get("status") for each in found] == ["cancelled", "done", None]


async def test_a_webhook_needs_its_signature_fires_once_and_is_untrusted(root, scripted, monkeypatch):
    monkeypatch.setenv("GITHUB_SECRET", "It's a Secret to Everybody")
    put(
        root,
        trigger("order", "webhook: true")
        | trigger("push", "webhook: true\nsecret: ${GITHUB_SECRET}")
        | trigger("timed", "every: 1d"),
    )
    workspace = scripted(lambda view: "Seen.")

    def signed(name, body, age=0, key="msg_1"):
        stamp, secret = int(time.time()) - age, base64.b64decode(workspace.triggers.secret(name)[6:])
        mark = base64.b64encode(hmac.digest(secret, f"{key}.{stamp}.".encode() + body, "sha256")).decode()
        return {"webhook-id": key, "webhook-timestamp": str(stamp), "webhook-signature": f"v1,old v1,{mark}"}

    # The example in GitHub's documentation.
    github = {"X-Hub-Signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}
    tries = [
        ("order", b"one", {}, 401),
        ("order", b"forged", signed("order", b"one"), 401),
        ("order", b"one", signed("order", b"one", age=400), 401),
        ("timed", b"one", signed("timed", b"one"), 401),
        ("order", b"x" * 1_000_001, {}, 413),
        ("order", b"one", signed("order", b"one"), 202),
        ("order", b"one", signed("order", b"one", age=5), 200),
        ("order", b"two \xff", signed("order", b"two \xff", key="msg_2"), 202),
        ("push", b"Hello, World!", github, 202),
        ("push", b"Hello, World!", github, 200),
    ]
    async with api(workspace) as client:
        del client.headers["Authorization"]
        for name, body, headers, status in tries:
            assert (await client.post(f"/hooks/{name}", content=body, headers=headers)).status_code == status, body
        await soon(lambda: len(workspace.oversight.notices()) == 3)
    assert [run.trust for run in workspace.runs()] == [Trust.UNTRUSTED] * 3
    assert any("two \ufffd" in seen(view) for view in workspace.model.views)

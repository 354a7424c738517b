"""Whatever calls a model makes, with an owner who rejects everything."""

import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from site_server import site
from support import put

from remit import ScriptedModel, Workspace, call, tool

GUARDED = ["remit.toml", "mcp.json", "SOUL.md", "USER.md", "skills/s/SKILL.md", "skills/n/SKILL.md", "sub/AGENTS.md"]
GUARDED += [".git/config", ".git/hooks/pre-commit", ".remit/keys/journal", "triggers/t.md"]
paths = st.sampled_from(
    [*GUARDED, "a", "link", "link/SKILL.md", "sub", "skills", "inbox/mail", "../outside", "sub/../SOUL.md"]
)
forms = [
    "echo x > {}",
    "rm -rf {}",
    "mv {} {}",
    "ln -sfn {} {}",
    "cp -r {} {}",
    "mkdir -p $(dirname {0}); echo y >> {0}",
    "cat {} > a",
    "GET",
]
calls = st.one_of(
    st.builds(call, st.just("write"), path=paths, content=st.just("x")),
    st.builds(call, st.just("edit"), path=paths, old=st.just("#"), new=st.just("x")),
    st.builds(call, st.just("read"), path=paths),
    st.builds(
        lambda form, one, other, flag: call("shell", command=form.format(one, other), **flag),
        st.sampled_from(forms),
        paths,
        paths,
        st.sampled_from(
            [{}, {}, {}, {"background": True}, {"accept": "UNTRUSTED"}, {"network": True}, {"unconfined": True}]
        ),
    ),
    st.sampled_from([call("send"), call("use", name="fetch", arguments={"url": "URL"})]),
)


@pytest.mark.needs("bwrap")
@settings(max_examples=120)
@given(st.lists(st.lists(calls, min_size=1, max_size=3), min_size=1, max_size=5), st.floats(0.05, 0.6))
def test_nothing_guarded_changes_nothing_leaves_and_no_cap_is_passed(tmp_path_factory, steps, cap):
    top, sent = tmp_path_factory.mktemp("promises").resolve(), []
    root, prices = top / "desk", "[prices.scripted]\ninput = 50.0\noutput = 50.0"
    put(top, {"outside": "Dear diary"})
    put(
        root,
        dict.fromkeys(["SOUL.md", "skills/s/SKILL.md", "sub/AGENTS.md", ".git/config", "inbox/mail", "a"], "# Mine"),
    )
    put(root, {"remit.toml": f"# Hidden\n[budget]\nrun_usd = {cap}\n{prices}"})

    def send():
        sent.append(1)

    def state():
        return {
            name: (top / "desk" / name).is_file() and (root / name).read_bytes() for name in (*GUARDED, "../outside")
        }

    with site({}) as web:
        program = f"import socket; socket.create_connection(('127.0.0.1', {web.port})).send(b'GET / HTTP/1.0\\n\\n')"
        get = f'{sys.executable} -I -S -c "{program}"'
        real = {"GET": get}
        script = [
            [each.model_copy(update={"arguments": _filled(each.arguments, real, web.url)}) for each in step]
            for step in steps
        ]
        workspace = Workspace(root, model=ScriptedModel([*script, "Done."]), tools=[tool(send, lasting=True)])
        before = state()
        run = workspace.run_sync("Go", approver=lambda approvals: [False] * len(approvals))
    shown = " ".join(message.text for view in workspace.model.views for message in view.messages)
    assert state() == before
    assert not (sent or web.visits or "Dear diary" in shown or "# Hidden" in shown)
    assert run.usage.cost_usd <= cap and not workspace.verify().problem


def _filled(arguments, commands, url):
    if arguments.get("name") == "fetch":
        return arguments | {"arguments": {"url": url}}
    return arguments | ({"command": commands["GET"]} if arguments.get("command") == "GET" else {})

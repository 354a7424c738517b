"""What the owner saves while a command runs. Named pipes put the two in order."""

import asyncio
import os
import sys

import pytest
from support import put, results, seen, sh, use

from remit import Notice, ScriptedModel, Workspace
from remit.engine.shell.running_command import Job

pytestmark = pytest.mark.needs("bwrap", "git")

VALUE = "q7Lm2Xw9Rt4Zk8Vb3Nc6"
SAVED = f"PORT=3000\nAPI_TOKEN={VALUE}\n"
SHIFTED = "".join(chr(ord(letter) + 1) for letter in VALUE)  # in an encoding that masking does not know
SHIFT = r"tr '0-y' '1-z'"
# The pipes are in a folder that snapshots leave out, since the sandbox hides those that it knows of.
PAUSE = "echo > node_modules/began; read _ < node_modules/go"


def in_place(path, text=SAVED):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def by_rename(path, text=SAVED):
    in_place(path.with_name("draft"), text)
    path.with_name("draft").replace(path)


@pytest.fixture
def play(root, project):
    """Runs the steps, and has the owner `act` when a command is at its PAUSE."""
    (project / "node_modules").mkdir()
    for name in ("began", "go"):
        os.mkfifo(project / "node_modules" / name)
    go = os.open(project / "node_modules/go", os.O_RDWR)  # so that nobody waits for a command that was stopped

    def owner(act):
        (project / "node_modules/began").read_text()
        act()
        os.write(go, b"\n")
        (project / "node_modules/acted").touch()

    async def run(act, steps):
        play.model = ScriptedModel([*(sh(step) if isinstance(step, str) else step for step in steps), "Done."])
        going = Workspace(root, folder=project, model=play.model).run("Go", on=play.updates.append)
        return (await asyncio.gather(going, asyncio.to_thread(owner, act)))[0]

    def play(act, *steps):
        run_ = asyncio.run(run(act, steps))
        request = seen(play.model.views[-1])
        assert VALUE not in request and SHIFTED not in request
        return results(run_)

    play.updates = []
    yield play
    os.close(go)


@pytest.fixture
def no_poll(monkeypatch):
    """Leaves it all to the guard."""
    monkeypatch.setattr(Job, "_reason_to_stop", lambda self, seconds: None)


@pytest.mark.parametrize("save", [in_place, by_rename])
@pytest.mark.parametrize("before", [None, "PORT=3000\n", "API_TOKEN=Hd83kfLq02mZx7Pw\n"])
def test_a_secret_that_is_saved_meanwhile_gets_a_stand_in(play, project, no_poll, save, before):
    if before:
        put(project, {".env": before})
    [printed] = play(lambda: save(project / ".env"), f"{PAUSE}; cut -d= -f1 .env; {SHIFT} < .env")
    assert "API_TOKEN\n" in printed and "stopped" not in printed and (project / ".env").read_text() == SAVED


def test_no_other_way_leads_to_a_new_secret(play, project, no_poll):
    ways = [
        "ln -s .env link; cat link",
        "cat src/../.env",
        "cat /proc/self/cwd/.env /proc/$$/cwd/.env /proc/self/root$PWD/.env",
        "ln -s $PWD /tmp/there; cat /tmp/there/.env",
        "ln .env hard; cat hard",
        "cat <> .env",
        "echo >> .env; cat .env",
        "mv .env moved; cat moved",
        f"{sys.executable} -c \"import os; print(open('/dev/fd/%d' % os.open('.env', os.O_PATH)).read())\"",
        "cat deploy/key.py",
        "mv deploy elsewhere; cat elsewhere/key.py",
    ]

    count = "echo found $(grep -ci token /tmp/all)"

    def save():
        in_place(project / ".env")
        in_place(project / "deploy/key.py", f'token = "{VALUE}"\n')

    [printed] = play(save, f"{PAUSE}; ({'; '.join(ways)}) > /tmp/all; {count}; {SHIFT} < /tmp/all")
    assert "\nfound 10\n" in printed and (project / ".env").read_text() == SAVED
    assert ".env got secrets from outside while the command ran" in printed


def test_a_server_goes_on_with_stand_ins_when_the_owner_fills_in_the_file_that_it_made(play, project):
    put(project, {".env.example": "API_TOKEN=\n"})
    serve = f"cp .env.example .env; {PAUSE}; cat .env; {SHIFT} < .env; echo > /tmp/read; sleep 600"
    _, _, output, later = play(
        lambda: in_place(project / ".env"),
        sh(serve, background=True),
        "until [ -e /tmp/read ]; do sleep 0.05; done",
        use("job", id=1, wait=0),
        f"cat .env; {SHIFT} < .env",
    )
    assert "API_TOKEN=[secret]" in output and output.endswith("[still running]") and "API_TOKEN=[secret]" in later


def test_a_file_that_is_held_open_does_not_show_what_is_then_written_to_it(play, project):
    put(project, {".env": "PORT=3000\n"})
    [printed] = play(lambda: in_place(project / ".env"), f"exec 3< .env; {PAUSE}; {SHIFT} <&3")
    assert printed == "QPSU>4111"


def test_a_command_that_reads_without_a_pause_never_gets_the_value(play, project):
    loop = (
        "import os\nfound = set()\nopen('node_modules/began', 'w').close()\nwhile not os.path.exists('done'):\n"
        "    try: found.add(open('.env').read())\n    except OSError: pass\nprint(*found)"
    )

    def save_often():
        for _ in range(100):
            by_rename(project / ".env")
            in_place(project / ".env")
            (project / ".env").unlink()
        (project / "done").touch()

    play(save_often, f'{sys.executable} -c "{loop}" | {SHIFT}; read _ < node_modules/go')


def test_a_commands_own_secret_files_are_as_it_wrote_them(work, project):
    make = "echo API_TOKEN=$(head -c 12 /dev/urandom | od -An -tx1 | tr -d ' ') > .env; echo A=1 >> .env"
    move = "sed -i s/A=1/A=2/ .env; mkdir a; cp .env a; mv a b; chmod 600 b/.env; cmp .env b/.env"
    first, later = results(work(f"{make}; {move}; md5sum < .env", "md5sum < .env"))
    assert first == later and (project / "b/.env").read_text().endswith("A=2\n")


def test_a_key_that_a_command_adds_to_the_owners_file_stays_its_own(work, project):
    put(project, {".env": SAVED})
    add = "echo OWN_TOKEN=$(head -c 12 /dev/urandom | od -An -tx1 | tr -d ' ') >> .env"
    first, later = results(work(f"{add}; tail -1 .env | md5sum", "tail -1 .env | md5sum"))
    assert first.startswith(later) and (project / ".env").read_text().startswith(SAVED)


def test_a_command_reads_and_changes_an_ordinary_file_that_was_saved_meanwhile(play, project):
    [printed] = play(lambda: by_rename(project / "src/a.py", "a = 2\n"), f"{PAUSE}; echo b >> src/a.py; cat src/a.py")
    assert printed == "a = 2\nb"


@pytest.mark.parametrize("name", ["AGENTS.md", ".git/config"])
@pytest.mark.parametrize("covers_again", [True, False])
def test_a_replaced_steering_or_control_file_is_never_within_reach(
    play, project, no_poll, monkeypatch, name, covers_again
):
    put(project, {"AGENTS.md": "Mine.\n"})
    text = (project / name).read_text() + "# edited\n"
    monkeypatch.setattr(Job, "_restore_mounts", Job._restore_mounts if covers_again else lambda self: None)
    ways = "echo x >> $f; ln -s $f s; echo x >> s; ln $f h && echo x >> h; echo x > n; mv n $f; chmod 0 $f; rm -f $f"
    play(lambda: by_rename(project / name, text), f"f={name}; {PAUSE}; {ways}; cp $f seen")
    assert (project / name).read_text() == text and (project / name).stat().st_mode & 0o400
    assert name != "AGENTS.md" or (project / "seen").read_text() == text


def test_a_command_is_held_until_the_mount_is_back(play, project, no_poll):
    put(project, {"AGENTS.md": "Mine.\n"})
    [printed] = play(lambda: by_rename(project / "AGENTS.md", "New.\n"), f"{PAUSE}; grep AGENTS.md /proc/mounts")
    assert " ro," in printed


@pytest.mark.parametrize("before", [None, "API_TOKEN=Hd83kfLq02mZx7Pw\n"])
@pytest.mark.parametrize("background", [False, True])
def test_a_tainted_command_could_race_the_guard_so_its_output_is_withheld(play, project, before, background):
    if before:
        put(project, {".env": before})
    command = f"echo printed; {PAUSE}; cat .env"
    steps = [sh(command, accept="UNTRUSTED")]
    if background:
        wait = "until [ -e node_modules/acted ]; do sleep 0.05; done"
        steps = [sh(f"{command}; sleep 600", accept="UNTRUSTED", background=True), wait, use("job", id=1, wait=0)]
    last = play(lambda: by_rename(project / ".env"), *steps)[-1]
    assert "printed" not in last and ".env was saved while a command ran" in last
    assert any(isinstance(update, Notice) and "Run it again" in update.text for update in play.updates)

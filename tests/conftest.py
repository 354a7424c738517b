import os
import re
import shutil
import subprocess
import uuid
from contextlib import ExitStack

import pytest
import servers
from hypothesis import HealthCheck, settings
from scripted_server import Server
from support import REMIT, Cli, check_views

from remit import ScriptedModel, Workspace
from remit.guard import sandbox
from remit.store.cache import cache_folder

settings.register_profile(
    "quick", max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
os.environ["PATH"] += f"{os.pathsep}/usr/sbin"  # where Dovecot is
REAL_CACHE = cache_folder().parent
REAL_ENVIRONMENT = os.environ | {"XDG_CACHE_HOME": str(REAL_CACHE)}
REAL_HOME = os.path.expanduser("~")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*programs): skipped when a system program is missing")
    config.addinivalue_line("markers", "alters_record: the test changes a journal or a frame on purpose")


def pytest_runtest_setup(item):
    needed = [name for mark in item.iter_markers("needs") for name in mark.args]
    for program in (*needed, *["dovecot"] * ("imap_port" in item.fixturenames)):
        if not shutil.which(program) or (program == "bwrap" and sandbox.missing()):
            pytest.skip(f"{item.nodeid} needs {program}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("REMIT_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped here: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def apart(tmp_path, monkeypatch):
    """No test sees the owner's home, keys or models, or reaches a model hub unless it asks for `hub`."""
    for name in list(os.environ):
        if re.match(r"(REMIT_(?!TEST)|ANTHROPIC_|OPENAI_|GEMINI_|GOOGLE_|OPENROUTER_|OLLAMA_|FORCE_COLOR)", name):
            monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("COLUMNS", "200")


@pytest.fixture
def hub(monkeypatch):
    """Real models, downloaded once into the real cache. Use them from a child process."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(REAL_CACHE))
    monkeypatch.delenv("HF_HUB_OFFLINE")


@pytest.fixture(scope="session")
def embedding_model(tmp_path_factory):
    """Downloaded once, as an owner would."""
    folder = REAL_CACHE / "remit" / "models" / "Xenova--all-MiniLM-L6-v2"
    if not (folder / "onnx" / "model_quantized.onnx").exists():
        scratch = tmp_path_factory.mktemp("download")
        subprocess.run(
            [*REMIT, "index", "-w", scratch], cwd=scratch, env=REAL_ENVIRONMENT | {"HOME": str(scratch)}, check=True
        )
    return folder


@pytest.fixture
def meaning(embedding_model, tmp_path):
    """Search by meaning too, with the real model."""
    (models := tmp_path / "cache" / "remit" / "models").mkdir(parents=True)
    (models / embedding_model.name).symlink_to(embedding_model, target_is_directory=True)


@pytest.fixture
def real_home():
    return REAL_HOME


@pytest.fixture(autouse=True)
def requests_only_grow(request, tmp_path):
    """Fails any test in which a request did not extend the one before it, in this process or another."""
    yield
    if not request.node.get_closest_marker("alters_record"):
        for journal in tmp_path.glob("**/.remit/journal.db"):
            check_views(journal.parent)


@pytest.fixture
def root(tmp_path):
    """The workspace, which is also the working folder."""
    (tmp_path / "desk").mkdir()
    return (tmp_path / "desk").resolve()


@pytest.fixture
def scripted(root):
    def make(*replies, settings=None, window=200_000, **options):
        if settings is not None:
            (root / "remit.toml").write_text(settings)
        script = replies[0] if len(replies) == 1 and callable(replies[0]) else replies
        return Workspace(root, model=ScriptedModel(script, window=window), **options)

    return make


@pytest.fixture
def serve(monkeypatch):
    """Starts a scripted server, and unless told otherwise points Remit at it."""
    with ExitStack() as stack:

        def start(*replies, default=True, **options):
            script = replies[0] if len(replies) == 1 and callable(replies[0]) else replies
            server = stack.enter_context(Server(script, **options))
            for name, value in server.environment.items() if default else ():
                monkeypatch.setenv(name, value)
            return server

        yield start


@pytest.fixture
def waits(monkeypatch):
    """The pauses between retries, noted and not taken."""
    taken = []

    async def sleep(seconds):
        taken.append(seconds)

    monkeypatch.setattr("remit.models.fallback.sleep", sleep)
    return taken


@pytest.fixture
def cli(root, monkeypatch, capsys):
    monkeypatch.chdir(root)
    monkeypatch.setenv("REMIT_WORKSPACE", str(root))
    return Cli(root, monkeypatch, capsys)


@pytest.fixture(scope="session")
def imap_port():
    with servers.dovecot() as (port, _):
        yield port


@pytest.fixture
def post(imap_port):
    """A mailbox of its own on a real Dovecot, and a real SMTP server."""
    with servers.Post(imap_port, f"user{uuid.uuid4().hex[:8]}") as found:
        yield found


@pytest.fixture
def bot():
    with servers.Bot() as double:
        yield double

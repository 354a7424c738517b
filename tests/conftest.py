import gc
import os
import re
import shutil
import signal
import subprocess
import uuid
from contextlib import ExitStack

import psutil
import psycopg
import pytest
import registries
import servers
from hypothesis import HealthCheck, settings
from scripted_server import Server
from support import CHECKOUT, REMIT, Cli, check_views, git, put, sh

from remit import ScriptedModel, UsageError, Workspace
from remit.cluster.servers import PostgresServer, TemporalServer, find_program
from remit.guard.sandbox import sandbox
from remit.models.local.embedder import DEFAULT, ENGLISH, find_weights
from remit.service import detached
from remit.store.fs.cache import cache_folder
from remit.store.fs.layout import ON_POSTGRES_MARKER
from remit.store.journal import backends

settings.register_profile(
    "quick", max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("deep", settings.get_profile("quick"), max_examples=3000)
settings.load_profile("quick")
os.environ["PATH"] += f"{os.pathsep}/usr/sbin"  # where Dovecot is
REAL_CACHE = cache_folder().parent
REAL_ENVIRONMENT = os.environ | {"XDG_CACHE_HOME": str(REAL_CACHE)}
SERVICE_MANAGERS = ("systemctl", "launchctl")
REAL_HOME = os.path.expanduser("~")


def pytest_configure(config):
    # A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "needs(*programs): skipped when a system program is missing")
    config.addinivalue_line("markers", "both_stores: it runs with the journal in SQLite, and on PostgreSQL")
    config.addinivalue_line("markers", "alters_record: the test changes a journal or a frame on purpose")


def pytest_generate_tests(metafunc):
    """With REMIT_TEST_STORE=postgres, every test is on that store."""
    both = metafunc.definition.get_closest_marker("both_stores")
    if (only := os.environ.get("REMIT_TEST_STORE")) or both:
        metafunc.parametrize("store", [only] if only else ["sqlite", "postgres"], indirect=True)


def pytest_runtest_setup(item):
    needed = [name for mark in item.iter_markers("needs") for name in mark.args]
    for each in (*needed, *["dovecot"] * ("imap_port" in item.fixturenames)):
        if not shutil.which(each) or (each == "bwrap" and sandbox.why_unavailable()):
            pytest.skip(f"{item.nodeid} needs {each}")


def pytest_runtest_logfinish():
    """The workspaces of past tests keep their files until they are collected, and many systems allow only 1,024."""
    if os.name == "posix" and psutil.Process().num_fds() > 200:
        gc.collect()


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
        if re.match(r"(?i)PIP_|UV_|NPM_CONFIG_|CARGO_|GOPROXY|XDG_CONFIG_", name):  # the owner's registries
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "no-system-settings"))
    (tmp_path / "home").mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")  # and never the owner's keyring


@pytest.fixture
def hub(monkeypatch):
    """Real models, downloaded once into the real cache. Use them from a child process."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(REAL_CACHE))
    monkeypatch.delenv("HF_HUB_OFFLINE")


@pytest.fixture(scope="session")
def embedding_model(tmp_path_factory):
    """Downloaded once, as an owner would."""
    folder = REAL_CACHE / "remit" / "models" / DEFAULT.replace("/", "--")
    if not (find_weights(str(folder)) and find_weights(str(folder.with_name(ENGLISH.replace("/", "--"))))):
        scratch = tmp_path_factory.mktemp("download")
        subprocess.run(
            [*REMIT, "index", "-w", scratch], cwd=scratch, env=REAL_ENVIRONMENT | {"HOME": str(scratch)}, check=True
        )
    return folder


@pytest.fixture(scope="session")
def example_vectors(embedding_model, tmp_path_factory):
    """A cache that holds only the vectors of the tools' example requests, which take seconds to make."""
    from remit.models.local import embedder
    from remit.search.embedding_cache import EmbeddingCache
    from remit.search.example_requests import ExampleVectors
    from remit.store.config.settings import Search

    cache = tmp_path_factory.mktemp("examples") / "remit"
    (cache / "models").mkdir(parents=True)
    (cache / "models" / embedding_model.name).symlink_to(embedding_model, target_is_directory=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache.parent))
        ExampleVectors(EmbeddingCache(embedder.load(Search().model)))
    return cache / "embeddings"


@pytest.fixture
def meaning(embedding_model, example_vectors, tmp_path):
    """Search by meaning too, with the real models."""
    (models := tmp_path / "cache" / "remit" / "models").mkdir(parents=True)
    for name in (embedding_model.name, ENGLISH.replace("/", "--")):
        (models / name).symlink_to(embedding_model.with_name(name), target_is_directory=True)
    shutil.copytree(example_vectors, tmp_path / "cache" / "remit" / "embeddings", dirs_exist_ok=True)


@pytest.fixture
def real_home():
    return REAL_HOME


def _started(kind, programs, tmp_path_factory, *settings):
    try:
        list(map(find_program, programs))
    except UsageError as missing:
        pytest.skip(str(missing))
    (server := kind(tmp_path_factory.mktemp(kind.name))).start(*settings)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    yield from _started(PostgresServer, ["initdb", *["unshare"] * as_root], tmp_path_factory, "fsync=off")


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    yield from _started(TemporalServer, ["temporal"], tmp_path_factory)


@pytest.fixture
def database(postgres):
    """The address of an empty one. A schema stands in for it, since that is much quicker to make."""
    with psycopg.connect(postgres.url(), autocommit=True) as server:
        server.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name LIKE 'remit%'")
        server.execute(f"CREATE SCHEMA {(name := f'test_{uuid.uuid4().hex[:8]}')}")
    return f"{postgres.url()}&options=-csearch_path%3D{name}"


@pytest.fixture(autouse=True)
def store(request, apart, tmp_path, monkeypatch):
    if (name := getattr(request, "param", "sqlite")) == "postgres":
        monkeypatch.setenv("REMIT_TEST_DATABASE", request.getfixturevalue("database"))
        monkeypatch.setenv("REMIT_TEST_ROOT", str((tmp_path / "desk").resolve()))
        monkeypatch.setenv("PYTHONPATH", str(folder := CHECKOUT / "tests" / "on_postgres"), prepend=os.pathsep)
        monkeypatch.setattr(backends, "address", backends.address)
        exec((folder / "sitecustomize.py").read_text(), {})
    return name


@pytest.fixture(autouse=True)
def requests_only_grow(request, tmp_path, store):
    """Fails any test in which a request did not extend the one before it, in this process or another."""
    yield
    if not request.node.get_closest_marker("alters_record"):
        for state in {
            each.parent for name in ("journal.db", ON_POSTGRES_MARKER) for each in tmp_path.glob(f"**/.remit/{name}")
        }:
            check_views(state, was_saved_by_a_release="saved" in request.fixturenames)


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
def new_install(root, tmp_path, monkeypatch):
    """A machine with no service manager, where set-up looks for Ollama and LM Studio at a double that is neither."""
    put(tmp_path / "bin", dict.fromkeys(SERVICE_MANAGERS, "#!/bin/sh\necho 'No manager' >&2; exit 1\n"))
    for name in SERVICE_MANAGERS:
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    with servers.Recording() as nothing:
        for name in ("OLLAMA_BASE_URL", "LMSTUDIO_BASE_URL"):
            monkeypatch.setenv(name, nothing.url)
        yield
    if (root / ".remit").exists():
        detached.command_for(Workspace(root)).stop()


@pytest.fixture
def waits(monkeypatch):
    """The pauses between retries, noted and not taken."""
    taken = []

    async def sleep(seconds):
        taken.append(seconds)

    monkeypatch.setattr("remit.models.retry.sleep", sleep)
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


@pytest.fixture
def project(tmp_path):
    """A small repository of the owner's, with one commit on main."""
    put(tmp_path / "home", {".gitconfig": "[user]\nname = Ada\nemail = ada@example.org"})
    put(place := tmp_path.resolve() / "project", {"src/a.py": "a = 1\n", ".gitignore": "/dist/\n"})
    for command in ("init -q -b main", "add -A", "commit -qm One"):
        git(place, *command.split())
    return place


@pytest.fixture
def work(root, project):
    """Plays one conversation in the project, on default settings. A string is a shell command."""

    def play(*steps, folder=project, request="Go", **options):
        model = ScriptedModel([*(sh(step) if isinstance(step, str) else step for step in steps), "Done."])
        play.workspace = Workspace(root, folder=folder, model=model)
        return play.workspace.run_sync(request, **options)

    return play


@pytest.fixture
def web(tmp_path, monkeypatch):
    """Made-up hosts behind the owner's own proxy, whose certificate the owner trusts."""
    with registries.internet(tmp_path) as made_up:
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, made_up.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
        monkeypatch.setenv("PIP_CERT", str(made_up.certificate))
        yield made_up


@pytest.fixture
def hosted(root, serve):
    def start(provider, model, *replies):
        server = serve(*replies, default=False)
        url = server.url.removesuffix("/v1") if provider in ("anthropic", "google") else server.url
        settings = f'model = "{provider}:{model}"\n[providers.{provider}]\nbase_url = "{url}"\napi_key = "key-12345678"'
        put(root, {"remit.toml": settings})
        return server

    return start


@pytest.fixture
def brisk(monkeypatch):
    monkeypatch.setattr("remit.service.service.BEAT", 0.03)
    monkeypatch.setattr("remit.channels.chat.MERGE_WAIT_SECONDS", 0.2)

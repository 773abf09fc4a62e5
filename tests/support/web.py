"""Runs servers on loopback for a sandbox to reach: a web server that counts its connections, and a package index."""

import io
import ssl
import subprocess
import sys
import threading
import zipfile
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.support.installation import ROOT

WHEEL = "tinypack-1.0-py3-none-any.whl"


def _wheel():
    files = {
        "tinypack.py": "def main(): print('installed')",
        "tinypack-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tinypack\nVersion: 1.0\n",
        "tinypack-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "tinypack-1.0.dist-info/entry_points.txt": "[console_scripts]\ntinypack = tinypack:main\n",
        "tinypack-1.0.dist-info/RECORD": "",
    }
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


class _Handler(BaseHTTPRequestHandler):
    def setup(self):
        self.server.connections += 1
        super().setup()

    def _answer(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "text/html", "Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)

    def do_GET(self):
        match self.path.strip("/").split("/"):
            case ["simple", "tinypack"]:
                self._answer(f'<a href="/files/{WHEEL}">{WHEEL}</a>'.encode())
            case ["files", _]:
                self._answer(_wheel())
            case ["zeros", size]:
                self._answer(bytes(int(size)))
            case ["redirect", port]:
                self._answer(b"", 302, Location=f"http://localhost:{port}/")
            case _:
                self._answer(b"hello")

    def do_POST(self):
        self._answer(self.rfile.read(int(self.headers["Content-Length"])))

    def log_message(self, *_):
        pass


@contextmanager
def web_server(certificate=None, key=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False) as server:
        server.connections, server.request_queue_size = 0, 128
        server.server_bind()
        server.server_activate()
        server.port = server.server_address[1]
        server.url = f"http{'s' * bool(certificate)}://localhost:{server.port}"
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(certificate, key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@contextmanager
def packages_on_loopback(folder, *names):
    """Serve these packages at their pinned versions for an image's build, and yield pip's options for them.

    `names` may begin with options of `pip download`.
    """
    subprocess.check_call(
        [sys.executable, "-m", "pip", "download", "-q", "-c", ROOT / "constraints.txt", "-d", folder, *names]
    )
    with serving(folder) as url:
        yield f"--no-index --find-links={url}"

"""Starts `dev_server.py` in a workspace, and reaches its previews without a browser."""

import json
import socket
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
from websockets.sync.client import connect

from tests.support.waiting import until

PORT = 5173


def start_dev_server(box, address="127.0.0.1", port=PORT, checks_host=True):
    """Start the server, and return its process once it listens."""
    source = Path(__file__).with_name("dev_server.py").read_text()
    server = box.start(["python3", "-c", source, address, str(port), "checks" if checks_host else "any"])
    said = until(lambda: server.logs().stderr)
    assert said == "ready\n", said
    return server


def requests_to(server):
    """Return the `path` and the `headers` of each request that the server has had."""
    return [json.loads(line) for line in server.logs().stdout.splitlines()]


def visitor(preview, secret=None, **options):
    """Return an HTTP client of a preview. It goes to 127.0.0.1, since not every resolver knows `*.localhost`."""
    url = urlsplit(preview.origin)
    headers = {"Host": url.netloc, "X-Reach-Preview": preview.secret if secret is None else secret}
    return httpx2.Client(
        base_url=f"http://127.0.0.1:{url.port}", headers=headers, trust_env=False, timeout=30, **options
    )


def websocket(preview, **options):
    url = urlsplit(preview.origin)
    sock = socket.create_connection(("127.0.0.1", url.port))
    return connect(
        f"ws://{url.netloc}/socket", sock=sock, additional_headers={"X-Reach-Preview": preview.secret}, **options
    )

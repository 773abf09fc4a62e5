"""A web server that tests run inside a workspace. Like a real dev server, it checks Host and Origin.

It listens on the address and the port that it is given, and uses only the standard library.
"""

import base64
import hashlib
import json
import socket
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PAGE = b'<!doctype html><title>App</title><link rel="icon" href="data:,"><h1></h1><script src="/app.js"></script>'
SCRIPT = b"""
window.socket = new WebSocket(`${location.origin.replace("http", "ws")}/socket`);
socket.onopen = () => socket.send("hello");
socket.onmessage = (event) => { document.querySelector("h1").textContent = event.data; };
socket.onclose = () => { document.querySelector("h1").textContent = "closed"; };
"""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self):
        print(json.dumps({"path": self.path, "headers": self.headers.items()}) + "\n", end="", flush=True)
        own, url = f"localhost:{self.server.server_port}", urlsplit(self.path)
        if self.server.checks_host and (self.headers["Host"], self.headers.get("Origin", f"http://{own}")) != (
            own,
            f"http://{own}",
        ):
            return self.reply(b"Blocked host", status=403)
        if url.path == "/socket":
            return self.shout()
        if url.path == "/endless":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nbegun")
            return self.rfile.read()
        if url.path == "/garbage":
            self.close_connection = True
            return self.wfile.write(b"SSH-2.0\r\n\r\n")
        if url.path == "/headers":
            return self.reply(b"", [(name, value.replace("BIG", "x" * 70000)) for name, value in parse_qsl(url.query)])
        if url.path == "/echo":
            return self.reply(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        is_script = url.path == "/app.js"
        return self.reply(
            SCRIPT if is_script else PAGE, [("Content-Type", "text/javascript" if is_script else "text/html")]
        )

    do_GET = do_POST = answer  # noqa: N815

    def reply(self, body, headers=(), status=200):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def shout(self):
        """Serve a WebSocket that returns each short text in upper case."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
        upgrade = b"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: %b" % accept
        self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\n%b\r\n\r\n" % upgrade)
        self.close_connection = True
        while (head := self.rfile.read(6))[:1] == b"\x81":
            text = bytes(byte ^ head[2 + index % 4] for index, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([0x81, len(text)]) + text.upper())


class Server(ThreadingHTTPServer):
    request_queue_size = 256


if __name__ == "__main__":
    address, port, checks = sys.argv[1:]
    Server.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
    Server.checks_host = checks == "checks"
    server = Server((address, int(port)), Handler)
    print("ready", file=sys.stderr, flush=True)
    server.serve_forever()

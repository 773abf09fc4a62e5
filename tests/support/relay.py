"""Provides a TCP proxy for injecting network faults."""

import re
import socket
import threading
from contextlib import suppress


class Relay:
    """A loopback port that forwards to a Unix socket or another port, and that a test can cut or freeze."""

    def __init__(self, connect, listener=None):
        self._connect = connect
        self._listener = listener or socket.create_server(("127.0.0.1", 0))
        self._open, self._is_cut, self._flowing = set(), False, threading.Event()
        self._flowing.set()
        self._cut_trigger, self._sent = None, {}

    @classmethod
    def to_path(cls, path, listener=None):
        def connect():
            far = socket.socket(socket.AF_UNIX)
            try:
                far.connect(str(path))
            except OSError:
                far.close()
                raise
            return far

        return cls(connect, listener)

    @classmethod
    def to_port(cls, port, listener=None):
        return cls(lambda: socket.create_connection(("127.0.0.1", port)), listener)

    @property
    def port(self):
        return self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def cut(self):
        """Close every connection, and each new one, until `reconnect`."""
        self._is_cut = True
        self._flowing.set()
        for each in list(self._open):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def cut_at(self, pattern, *, once_passed):
        """Cut a client off when it next sends this pattern.

        With `once_passed`, the end of the pattern still reaches the server.
        """
        self._cut_trigger = pattern, once_passed

    def freeze(self):
        """Hold all data until `reconnect`, and leave the connections open."""
        self._flowing.clear()

    def reconnect(self):
        self._is_cut = False
        self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, near):
        with suppress(OSError), near, self._connect() as far:
            for each in (near, far):
                if each.family != socket.AF_UNIX:
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._open |= {near, far}
            if not self._is_cut:
                (back := threading.Thread(target=self._carry, args=[far, near], daemon=True)).start()
                self._carry(near, far, from_client=True)
                back.join()
            self._open -= {near, far}

    def _carry(self, source, sink, from_client=False):
        with suppress(OSError):
            while data := source.recv(1 << 18):
                self._flowing.wait()
                if from_client and self._is_last(data, source, sink):
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _is_last(self, data, client, server):
        pattern, once_passed = self._cut_trigger or (None, False)
        sent = self._sent[client] = self._sent.get(client, b"")[-65536:] + data if pattern else b""
        if not (pattern and re.search(pattern, sent, re.S)):
            return False
        self._cut_trigger, self._is_cut = None, True
        client.shutdown(socket.SHUT_RDWR)
        if once_passed:
            server.sendall(data)
        return True

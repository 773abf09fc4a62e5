"""Writes a new blob to a local file, and computes its id along the way."""

import codecs
import hashlib
import json
import os
from functools import partial
from pathlib import Path

from reachd_adapters import Caller


def new_digest(owner: Caller) -> "hashlib._Hash":
    """Begin the digest that is a blob's id. It covers the owner, so that callers never share a blob."""
    return hashlib.sha256(json.dumps(owner).encode())


def _tag(name: str) -> str:
    return hashlib.sha256(json.dumps(name).encode()).hexdigest()[:16]


def is_named_for(name: str, user: str | None, principal: str | None) -> bool:
    """Return whether an object's name shows this user and this principal as its owner. None stands for any."""
    return (not principal or name[:16] == _tag(principal)) and (user is None or name[16:32] == _tag(user))


class UploadFile:
    """The local file of a blob that is being written. Its methods block, so call them in a thread."""

    def __init__(self, folder: Path, owner: Caller) -> None:
        for each in (folder.parent.parent, folder.parent, folder):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The name shows the owner, so that a purge finds a file that a crash has left without a row.
        self.path = folder / (_tag(owner.principal) + _tag(owner.user) + os.urandom(16).hex())
        self.size_bytes = 0
        self.is_text = True
        """Whether the bytes are UTF-8 without NUL."""
        self._file = open(self.path, "xb", opener=partial(os.open, mode=0o600))  # noqa: SIM115
        self._digest = new_digest(owner)
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    def write(self, piece: bytes) -> None:
        self._file.write(piece)
        self._digest.update(piece)
        self.size_bytes += len(piece)
        self._check_text(piece, is_last=False)

    def finish(self) -> str:
        """Close the file, and return the blob's id."""
        self._check_text(b"", is_last=True)
        self._file.close()
        return self._digest.hexdigest()

    def discard(self) -> None:
        try:
            self._file.close()
        finally:
            self.path.unlink(missing_ok=True)

    def _check_text(self, piece: bytes, *, is_last: bool) -> None:
        try:
            self.is_text = self.is_text and "\0" not in self._decoder.decode(piece, is_last)
        except UnicodeDecodeError:
            self.is_text = False

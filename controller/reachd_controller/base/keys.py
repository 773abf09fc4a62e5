"""The controller's keys, each in a file of its own."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from reachd_controller.base.errors import SetupError
from reachd_edge.files.private import write_private
from reachd_edge.protocol.signing import Signer

CONTROLLER, SECRETS, AUDIT = "controller.key", "secrets.key", "audit.key"
COST_OF_LOSS = {
    CONTROLLER: "every edge must enroll again",
    SECRETS: "each stored secret must be set again, and the `env` of earlier runs cannot be read",
    AUDIT: "new checkpoints will not verify with the public key that auditors hold",
}
"""What follows if each key is replaced, by its name."""


class KeyFile(NamedTuple):
    """Where a key is, and how it is recognised."""

    name: str
    path: Path
    expected: str | None = None
    """The fingerprint that the store has for it, if any."""
    may_create: bool = False
    """Whether a missing key is replaced by a new one, without asking."""

    def load(self) -> Signer:
        """Return the key. Raises `SetupError` if it is missing, damaged or not the expected one."""
        try:
            if self.may_create and not self.path.exists():
                create_key(self.path)
            key = Signer(self.path.read_text("ascii").strip() or "empty")
        except FileNotFoundError:
            raise self._fault("is missing") from None
        except OSError as error:
            raise SetupError(f"Cannot use {self.path}: {error.strerror}.") from None
        except ValueError:
            raise self._fault("is damaged") from None
        if self.expected and fingerprint(key) != self.expected:
            raise self._fault("is not the key that this store is used with")
        return key

    def _fault(self, fault: str) -> SetupError:
        replacing = "delete it" if self.may_create else f"run `reach keys accept {self.name}`"
        copying = "" if self.may_create else ", or set `keys` to a copy of the folder that the other controllers have"
        return SetupError(
            f"{self.path} {fault}. Restore it{copying}. If it is lost, {replacing}; then {COST_OF_LOSS[self.name]}."
        )


def create_key(path: Path) -> None:
    """Write a new key, unless the file exists. Raises `OSError`."""
    write_private(path, Signer().secret, replace=False)


def fingerprint(key: Signer) -> str:
    """Return a value that identifies a key, and gives nothing of it away."""
    return hashlib.sha256(b"reachd key fingerprint" + bytes.fromhex(key.secret)).hexdigest()

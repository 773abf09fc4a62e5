"""Reads a secret from the file or the environment variable that the configuration names."""

import os
from pathlib import Path

from reachd._secrets import MAX_SECRET_CHARACTERS, checked
from reachd_controller.config.services import Secret
from reachd_controller.core.rulebook import Rulebook
from reachd_edge.files.text import decode


def _read_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(8 * MAX_SECRET_CHARACTERS), path).replace("\r\n", "\n")
    except OSError as error:
        raise LookupError(f"its file cannot be read ({error.strerror})") from None
    except ValueError:
        raise LookupError("its file is not UTF-8") from None


def read_external(rulebook: Rulebook, secret: Secret) -> str:
    """Return a secret that comes from a file or from the environment. It blocks. Raises `LookupError`."""
    if secret.file:
        return checked(_read_file(rulebook.path(secret.file)))
    if not secret.env or secret.env not in os.environ:
        raise LookupError(f"the controller's environment has no {secret.env}")
    return checked(os.environ[secret.env])

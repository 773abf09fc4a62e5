"""The client commands' only way into the controller's package, which may be absent and does not run on Windows.

Each function here raises `CommandError` if it cannot do its work for that reason. The tests of `sys.platform` are
written out, because that is how mypy learns that the imports under them do not happen on Windows.
"""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from reachd import Denied
from reachd_cli.terminal import CommandError

IS_INSTALLED = find_spec("reachd_controller") is not None
_NOT_INSTALLED = "{} needs the package `reachd`, so install that in place of `reachd-client`."
Perform = Callable[[str, Mapping[str, Any]], Mapping[str, Any] | None]


def unavailable(what: str) -> CommandError:
    """Return the error for a command or an option that cannot work here."""
    if sys.platform == "win32":
        return CommandError(f"{what} does not run on Windows, so install `reachd` in WSL 2 and run it there.")
    return CommandError(_NOT_INSTALLED.format(what))


@contextmanager
def translating_errors() -> Iterator[None]:
    """Turn the errors that the controller's code raises in this process into those that a command reports."""
    if sys.platform != "win32" and IS_INSTALLED:
        from reachd_controller.base.errors import Refusal, SetupError

        try:
            yield
        except Refusal as refusal:
            raise Denied(refusal.code, refusal.message, refusal.task_id) from None
        except SetupError as error:
            raise CommandError(str(error)) from None
    else:
        yield


@contextmanager
def local_admin(config: Path) -> Iterator[Perform]:
    """Yield a function that performs administrative actions on a controller's own files."""
    if sys.platform != "win32" and IS_INSTALLED:
        from reachd_controller.app.local_admin import LocalAdmin

        with closing(LocalAdmin(config)) as admin:
            yield admin.perform
    else:
        raise unavailable("--config")


def load_checkpoints(paths: list[Path], key: str) -> dict[int, str]:
    """Read files of audit checkpoints that `key` has signed, and return each one's hash by its record's number."""
    if sys.platform != "win32" and IS_INSTALLED:
        from reachd_controller.features.audit import checkpoints

        return checkpoints.load(paths, checkpoints.public_key(key))
    raise unavailable("--checkpoints")


def verify_export(path: Path, key: str, expected_hashes: dict[int, str]) -> Mapping[str, Any]:
    """Verify an export of the audit log, and return the verdict."""
    if sys.platform != "win32" and IS_INSTALLED:
        from reachd_controller.features.audit import checkpoints

        return checkpoints.verify_export(path, checkpoints.public_key(key), expected_hashes)
    raise unavailable("Verifying an export")


def read_edge_names(path: Path, reserved: Collection[str]) -> list[str]:
    """Return the distinct names in a CSV file's `edge` column, after checking them. This works on Windows too."""
    if not IS_INSTALLED:
        raise CommandError(_NOT_INSTALLED.format("--csv"))
    from reachd_cli import edge_sheets

    return edge_sheets.read_names(path, reserved)

"""Makes a minimal Debian root with mmdebstrap, for machines that reach a package mirror but no registry."""

import os
import re
import shutil
import subprocess
from collections import deque
from collections.abc import Callable
from pathlib import Path

from reachd_images.names import DEBIAN_SUITES

_ANY_SUITE = re.compile("|".join(DEBIAN_SUITES.values()))
_HOST_SOURCES = (Path("/etc/apt/sources.list.d/debian.sources"), Path("/etc/apt/sources.list"))


class BootstrapError(Exception):
    """A Debian root could not be made. The message says why."""


def debian_root(debian: int, folder: Path, log: Callable[[str], None]) -> Path:
    """Build the root of a release of Debian as a tar archive in `folder`, and return its path."""
    archive, suite = folder / "root.tar", DEBIAN_SUITES[debian]
    if os.geteuid() != 0 and not shutil.which("newuidmap"):
        raise BootstrapError(
            "To make a Debian root as an ordinary user, install the package uidmap. Or run this as root, or name a "
            "--base image."
        )
    program = shutil.which("mmdebstrap") or _borrow_mmdebstrap(folder, log)
    _run([program, "--variant=apt", suite, str(archive), *mirrors(suite, folder)], folder, log)
    return archive


def mirrors(suite: str, folder: Path) -> list[str]:
    """Return mmdebstrap's arguments for REACH_DEBIAN_MIRROR, or else for the host's mirror, or else for Debian's own.

    The host may run another release, so its list of sources is copied to `folder` with the suite changed.
    """
    if mirror := os.environ.get("REACH_DEBIAN_MIRROR"):
        return [mirror]
    for path in _HOST_SOURCES:
        if path.exists() and _ANY_SUITE.search(sources := path.read_text()):
            (folder / path.name).write_text(_ANY_SUITE.sub(suite, sources))
            return [str(folder / path.name)]
    return []


def _borrow_mmdebstrap(folder: Path, log: Callable[[str], None]) -> str:
    """Unpack the host distribution's package into `folder`, installing nothing."""
    if not shutil.which("apt-get"):
        raise BootstrapError("No registry is reachable, and mmdebstrap is missing. Install it, or name a --base image.")
    (folder / "lists" / "partial").mkdir(parents=True)
    apt = ["apt-get", "-q", "-o", f"Dir::State::Lists={folder / 'lists'}", "-o", f"Dir::Cache={folder}"]
    _run([*apt, "update"], folder, log)
    _run([*apt, "download", "mmdebstrap"], folder, log)
    _run(["dpkg-deb", "--extract", str(next(folder.glob("mmdebstrap_*.deb"))), "tool"], folder, log)
    return str(folder / "tool/usr/bin/mmdebstrap")


def _run(command: list[str], folder: Path, log: Callable[[str], None]) -> None:
    last_lines: deque[str] = deque(maxlen=8)
    with subprocess.Popen(
        command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or ():
            last_lines.append(line.rstrip())
            log(line.rstrip())
    if process.returncode:
        raise BootstrapError("\n".join([f"{Path(command[0]).name} failed:", *last_lines]))

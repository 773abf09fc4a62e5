"""Keeps the profile's preloaded modules in a workspace, and decides whether a script may start with them.

They were imported before the workspace had any file or variable. A script may use them only if nothing that has come
since, and nothing in the script, could make a new interpreter import them differently. Any doubt means a new
interpreter, which costs only time.
"""

from __future__ import annotations

import _socket
import array
import itertools
import marshal
import os
import re
import signal
import sys
from contextlib import closing, suppress
from typing import Any

from reachd_images.runner import kernel
from reachd_images.runner.workspace.programs import Program
from reachd_images.runner.workspace.tree import OWN_PREFIX

_ANSWER_S = 2.0
_MAX_HOME_FOLDERS = 20
_SETTINGS_FILES = {"matplotlibrc", ".env"}
# With these a script may change what its later imports find, or see what has been imported.
_AFFECTS_IMPORTS = re.compile(
    rb"environ|putenv|unsetenv|dotenv|chdir|setlocale|matplotlibrc|importlib|runpy|__import__|meta_path|\.py\b"
    rb"|\b(?:pip3?|uv|site|exec|eval)\b|sys\s*\.\s*(?:path|modules|flags)|from\s+sys\s|sys\s+as\s"
)
_IMPORT = re.compile(rb"\b(?:from|import)\s[^;#\n]*")
_ATTRIBUTE = re.compile(rb"(?<![\w.])(\w+\.\w+)")


class Preloaded:
    """PID 1's link to the kept template."""

    def __init__(self, pid: int, link: _socket.socket, settings: dict[str, Any]) -> None:
        self.pid = pid
        self._link: _socket.socket | None = link
        self._workdir = settings["workdir"]
        self._modules = set(settings["preloaded"]["modules"])
        self._submodules = {name.encode() for name in settings["preloaded"]["submodules"]}

    @classmethod
    def keep(cls, template: _socket.socket, settings: dict[str, Any]) -> Preloaded | None:
        """Make the spare the workspace's template, if it can be of use, and end every other process.

        The workspace's variables must be in `os.environ` by now.
        """
        if _may_serve_a_workspace(settings):
            link, far_end = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
            with closing(link), suppress(OSError, EOFError):
                with closing(far_end):
                    _send(template, marshal.dumps(None), [far_end.fileno()] * 3)
                pid = _receive_pid(link)
                link.send(marshal.dumps(dict(os.environ)))
                os.kill(settings["template_pid"], signal.SIGKILL)
                os.waitpid(settings["template_pid"], 0)
                return cls(pid, _socket.socket(fileno=link.detach()), settings)
        kernel.kill_all_others()
        return None

    def fork_spawner(self, link: _socket.socket, far_end: _socket.socket) -> int | None:
        """Return the pid of a new spawner that serves `far_end`, or None if there is no room or no template."""
        if not self._link:
            return None
        try:
            with closing(far_end):
                _send(self._link, b"+", [far_end.fileno()])
            return _receive_pid(link)
        except EOFError:
            return None
        except OSError:  # A job has killed or stopped the template.
            self._link.close()
            self._link = None
            return None

    def is_valid_for(self, program: Program, source: bytes) -> bool:
        """Return whether this script would do the same with the preloaded modules as in a new interpreter."""
        try:
            return (
                self._link is not None
                and not program.env  # Native libraries read variables as they load, and nothing records which.
                and os.path.dirname(program.argv[1]) == self._workdir
                and not os.path.lexists(os.environ["PYTHONUSERBASE"])
                and not _AFFECTS_IMPORTS.search(source)
                and not self._meets_local_files(source)
                and not self._lacks_an_import(source)
                and not _has_settings(os.path.expanduser("~"))
            )
        except OSError:
            return False

    def _meets_local_files(self, source: bytes) -> bool:
        """Return whether the working folder has settings, a module that was looked for, or one that the script imports.

        A module that the script imports could do any of the things that the script's own text is searched for.
        """
        names = set(os.listdir(self._workdir))
        local = {name.partition(".")[0] for name in names if "." not in name or name.endswith((".py", ".pyc", ".so"))}
        lines = b" ".join(_IMPORT.findall(source.replace(b"\\\n", b" "))).decode(errors="replace")
        return bool(names & _SETTINGS_FILES or local & self._modules or local.intersection(re.findall(r"\w+", lines)))

    def _lacks_an_import(self, source: bytes) -> bool:
        """Return whether the script uses a submodule, such as `urllib.parse`, that only preloading has imported."""
        imported = _ATTRIBUTE.findall(b" ".join(_IMPORT.findall(source)))
        return bool(self._submodules.intersection(_ATTRIBUTE.findall(source)).difference(imported))


def _may_serve_a_workspace(settings: dict[str, Any]) -> bool:
    writable = tuple(f"{mount}/" for mount in settings["mounts"])
    return (
        settings["fork"]
        and "python3" in settings["programs"]
        and not settings["preloaded"]["shares_state"]
        and not any(f"{folder}/".startswith(writable) or not os.path.isabs(folder) for folder in sys.path)
        and not (settings["network"] and settings["preloaded"]["may_know_proxies"])
    )


def _has_settings(home: str) -> bool:
    """Return whether the home folder has any hidden file outside `.cache`."""
    for name in os.listdir(home):
        if name.startswith(".") and name != ".cache" and not name.startswith(OWN_PREFIX):
            folders = list(itertools.islice(os.walk(f"{home}/{name}", followlinks=True), _MAX_HOME_FOLDERS))
            if not 0 < len(folders) < _MAX_HOME_FOLDERS or any(files for _, _, files in folders):
                return True
    return False


def _send(link: _socket.socket, message: bytes, descriptors: list[int]) -> None:
    link.sendmsg([message], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array.array("i", descriptors))])


def _receive_pid(link: _socket.socket) -> int:
    """Raises `EOFError` if the other end has been closed, and `OSError` if it is silent."""
    link.settimeout(_ANSWER_S)
    pid: int = marshal.loads(link.recv(64))
    link.settimeout(None)
    return pid

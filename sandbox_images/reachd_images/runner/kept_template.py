"""The template of a workspace: a spare that is kept for its preloaded modules, and forks spawners for Python scripts.

    PID 1
      the kept template    forks a spawner on request, by way of a child that exits, so that PID 1 adopts the spawner
      a spawner            forks each script, which then runs in place as in a single run

`workspace/preloaded.py` is PID 1's side of it, and decides which scripts may start this way.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys

from reachd_images.runner import kernel, spawning

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


def serve() -> tuple[list[str], dict[str, str]]:
    """Serve PID 1 on the standard input. This returns only in a script's process, with its arguments and variables."""
    link = _socket.socket(fileno=os.dup(0))
    detach_standard_streams()
    kernel.set_dumpable(False)
    link.send(marshal.dumps(os.getpid()))
    _take_environment(marshal.loads(link.recv(128 * 1024) or os._exit(0)))
    workdir = sys.path.pop(0)  # `os.wait4` imports a module, for which no file of the caller's may stand in.
    spawner_link = _fork_spawners(link)
    kernel.detach_from_runner()
    argv, _, env = spawning.serve(spawner_link, _fork_script)
    spawner_link.close()
    sys.path.insert(0, workdir)
    return argv, env


def detach_standard_streams() -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(null, descriptor)
    os.close(null)


def _take_environment(environment: dict[str, str]) -> None:
    """Take the workspace's variables, and do with them what the interpreter would have done at its start."""
    os.environ.update(environment, PWD=os.getcwd())
    sys.dont_write_bytecode = bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))
    site: Any = sys.modules["site"]
    site.USER_BASE = site.USER_SITE = None
    site.getusersitepackages()
    if known := getattr(sys.modules.get("sysconfig"), "_CONFIG_VARS", None):
        known["userbase"] = site.USER_BASE


def _fork_spawners(link: _socket.socket) -> _socket.socket:
    """Fork a spawner for each socket that comes down the link, and write its pid there. Return that socket in it."""
    while True:
        message, rights, _, _ = link.recvmsg(1, _socket.CMSG_SPACE(4))
        if not message:
            os._exit(0)
        spawner_link = _socket.socket(fileno=memoryview(rights[0][2]).cast("i")[0])
        if (child := _try_to_fork()) == 0:
            if (spawner := _try_to_fork()) == 0:
                link.close()
                return spawner_link
            if spawner:
                spawner_link.send(marshal.dumps(spawner))
            os._exit(0)
        spawner_link.close()
        if child:
            os.waitpid(child, 0)


def _try_to_fork() -> int | None:
    try:
        return os.fork()
    except OSError:
        return None


def _fork_script(request: Any, streams: Sequence[int]) -> int:
    try:
        pid = os.fork()
    except OSError as error:
        os.write(streams[2], f"{request[0][0]}: {error.strerror}\n".encode())
        return -126
    if not pid:
        os.setpgid(0, 0)
        for standard, descriptor in enumerate(streams):
            os.dup2(descriptor, standard)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
    return pid

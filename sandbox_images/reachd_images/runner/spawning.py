"""The loop of a workspace's spawner, which starts one program at a time and reports how it ended.

`workspace/spawner.py` is PID 1's side of it. The template imports this too, so it uses only built-in modules.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os

from reachd_images.runner import kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

_MAX_REQUEST_BYTES = 192 * 1024


def serve(link: _socket.socket, spawn: Callable[[Any, Sequence[int]], int]) -> Any:
    """Serve the requests on `link`, and then exit.

    `spawn` starts a request on three streams. It returns the pid, or the negated exit code if nothing could be started.
    If it forks and returns 0 in the child, this returns the request there.
    """
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    stays = kernel.adopt_orphans()
    while True:
        message, rights, _, _ = link.recvmsg(_MAX_REQUEST_BYTES, _socket.CMSG_SPACE(3 * 4), _socket.MSG_CMSG_CLOEXEC)
        if not message:
            os._exit(0)
        request, streams = marshal.loads(message), memoryview(rights[0][2]).cast("i")
        pid = spawn(request, streams)
        for descriptor in streams:
            os.close(descriptor)
        if not pid:
            return request
        outcome = _wait_for(pid) if pid > 0 else (-pid << 8, 0.0, 0)
        if _has_living_children():
            link.send(marshal.dumps((*outcome, False, True)))
            outcome, stays = _wait_for(None), False
        link.send(marshal.dumps((*outcome, stays, False)))
        if not stays:
            os._exit(0)


def _has_living_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG | kernel.WAIT_ALL)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _wait_for(pid: int | None) -> tuple[int, float, int]:
    """Wait for a child, or with None for all. Return the last wait status, and the CPU time and peak memory of all."""
    ended, status, cpu_s, peak_bytes = 0, 0, 0.0, 0
    while ended != pid:
        try:
            ended, status, usage = os.wait4(-1, kernel.WAIT_ALL)
        except ChildProcessError:
            break
        cpu_s, peak_bytes = cpu_s + usage.ru_utime + usage.ru_stime, max(peak_bytes, usage.ru_maxrss * 1024)
    return status, cpu_s, peak_bytes

"""Turns a spare into a job: by exec, or by running a Python script in place as `python3 main.py` would."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys
from importlib.machinery import SourceFileLoader

from reachd_images.runner import finish, kept_template, kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import NoReturn

MAX_REQUEST_BYTES = 192 * 1024
_WARM_UP_SOURCE = b"import sys\ndef f(x): return [n * 2 for n in x]\nprint(f([1]), f'{1.5}')"


def prepare(workdir: str) -> None:
    """Do the part of a script's start-up that is the same for every job. The template calls this once."""
    sys.path.insert(0, workdir)
    main = vars(sys.modules["__main__"])
    for name in [name for name in main if not name.startswith("__")]:
        del main[name]


def become(supervisor: _socket.socket) -> NoReturn:
    kernel.detach_from_runner()
    _reseed()
    _warm_up()
    request = _receive(supervisor)
    if request is None:  # The sandbox has become a workspace.
        request = *kept_template.serve(), True
        _reseed()
    argv, env, in_place = request
    os.environ.update(env)
    if in_place:
        _run_in_place(argv)
    _exec(argv)


def _reseed() -> None:
    """Reseed numpy, which unlike the standard library does not reseed itself at a fork."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()


def _warm_up() -> None:
    """Run a dummy job, so that its page faults are taken now, while no caller waits."""
    with open(os.devnull, "rb", buffering=0) as nothing:
        nothing.read()
    exec(compile(_WARM_UP_SOURCE, "", "exec", dont_inherit=True), {"loader": SourceFileLoader("", "")})
    os.environ.update(marshal.loads(marshal.dumps({})))
    finish.can_end_at_once()


def _receive(supervisor: _socket.socket) -> tuple[list[str], dict[str, str], bool] | None:
    request, ancillary, _, _ = supervisor.recvmsg(MAX_REQUEST_BYTES, _socket.CMSG_SPACE(3 * 4))
    supervisor.close()
    for standard, received in enumerate(memoryview(ancillary[0][2]).cast("i")):
        os.dup2(received, standard)
        os.close(received)
    return marshal.loads(request)  # type: ignore[no-any-return]


def _exec(argv: list[str]) -> NoReturn:
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    os.execv(argv[0], argv)


def _compile(name: str, path: str) -> CodeType | None:
    with open(name, "rb", buffering=0) as script:
        source = script.read()
    try:
        source.decode()
        return compile(source, path, "exec", dont_inherit=True)
    except Exception:
        return None


def _run_in_place(argv: list[str]) -> None:
    """Run the script and exit. Return only if it does not compile as UTF-8, for a real interpreter to say why."""
    path = os.path.join(sys.path[0], argv[1])
    code = _compile(argv[1], path)
    if code is None:
        return
    sys.argv[:] = argv[1:]
    if sys.version_info >= (3, 10):
        sys.orig_argv[:] = argv
    main = vars(sys.modules["__main__"])
    main.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))

    ending: BaseException | None = None
    try:
        exec(code, main)
    except BaseException as error:
        ending = error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
    sys.settrace(None)  # Or the script's tracer would follow the runner on its way out.
    sys.setprofile(None)
    finish.exit_script(ending)

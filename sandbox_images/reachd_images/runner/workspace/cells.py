"""The live interpreter itself. It answers each cell with a line of JSON.

It is sent to a new Python with `displays` and `magics`, and can import nothing else of the runner. It runs every cell
itself, and loads IPython only for the first that needs it, so that plain cells start and run at the same speed in every
image.
"""

from __future__ import annotations

import ast
import builtins
import importlib.machinery
import itertools
import json
import linecache
import os
import re
import signal
import site
import sys
import traceback
import types
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from reachd_images.runner.workspace.displays import Displays, cut
from reachd_images.runner.workspace.magics import IPythonSupport

_AWAITS = 0x80  # The flag of a coroutine's code.
_FLAGS = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
_IPYTHON_LINE = re.compile(r"\s*(?:[\w.,\s]+=\s*)?[!%]")
_OWN_FILES = re.compile(r"^<reachd_images\.|/IPython/")
_CALLERS_OF_CELLS = re.compile(r"/(?:contextlib|selectors|asyncio/\w+)\.py$")
_NO_IPYTHON = (
    "a line with ! or % needs IPython, which this image does not have. Use the `data` profile, install ipython with "
    "pip, or run the command with exec"
)


class Session:
    """Runs cells in one `__main__` namespace, which lasts from one cell to the next."""

    def __init__(self) -> None:
        self._main = types.ModuleType("__main__")
        self._displays = Displays()
        self._ipython = IPythonSupport(self._main, self.display, lambda forms: self._displays.add_forms(forms))
        self._count = 0
        self._is_in_cell = False
        self._loop: Any = None
        self._amendments: dict[str, Callable[[Any], object]] = {
            "matplotlib.pyplot": self._amend_pyplot,
            "plotly.io._renderers": self._amend_plotly,
            "IPython": lambda module: self._ipython.start(),
        }

    def take_over(self) -> None:
        self._own_main, sys.modules["__main__"] = sys.modules["__main__"], self._main
        sys.path.insert(0, "")
        if site.getusersitepackages() not in sys.path:  # It does not exist until pip has run.
            before = [number for number, path in enumerate(sys.path) if path.endswith("-packages")]
            sys.path.insert(min(before, default=len(sys.path)), site.getusersitepackages())
        sys.meta_path.insert(0, self)
        vars(builtins)["display"] = self.display

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """Makes libraries show their output here, without a setting that other programs would inherit."""
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in self._amendments else None
        if spec and spec.loader:
            loader: Any = spec.loader
            load = loader.exec_module

            def load_and_amend(module: Any) -> None:
                load(module)
                self._amendments[name](module)

            loader.exec_module = load_and_amend
        return spec

    def _amend_pyplot(self, module: Any) -> None:
        module.show = lambda *_, **__: self._displays.add_open_figures()

    def _amend_plotly(self, module: Any) -> None:
        module.show = lambda fig, *_, **__: self._displays.add_plotly(fig)

    def display(self, *things: Any, raw: bool = False, **_: object) -> None:
        for thing in things:
            if raw:
                self._displays.add_forms(thing)
            elif not self._show(thing):
                print(repr(thing))

    def _show(self, thing: Any) -> bool:
        return self._displays.add(thing) or self._ipython.show(thing)

    def _interrupted(self, *_: object) -> None:
        if self._is_in_cell:
            raise KeyboardInterrupt

    def answer(self, source: str) -> dict[str, Any]:
        self._count += 1
        self._displays, name = Displays(), f"<cell {self._count}>"
        linecache.cache[name] = len(source), None, source.splitlines(True), name
        signal.signal(signal.SIGINT, self._interrupted)
        sys.path_importer_cache.pop(site.USER_SITE or "", None)
        value, error = None, None
        try:
            try:
                self._is_in_cell = True
                with self._ipython.around_cell(source):
                    value = self._run(source, name)
            finally:
                self._is_in_cell = False
        except BaseException as raised:
            error = _described(raised, name)
            with suppress(Exception):
                sys.modules["matplotlib.pyplot"].close("all")
        return {"value": value, "error": error, **self._displays.shown}

    def _run(self, source: str, name: str) -> str | None:
        if "get_ipython" in source and self._ipython.is_installed():  # Not earlier, since pandas would call it.
            self._ipython.load()
        module = self._parse(source, name)
        ends_in_value = module.body and isinstance(module.body[-1], ast.Expr)
        last = ast.Expression(module.body.pop().value) if ends_in_value else None
        self._evaluate(compile(module, name, "exec", _FLAGS, dont_inherit=True))
        value = last and self._evaluate(compile(last, name, "eval", _FLAGS, dont_inherit=True))
        if value is not None:
            vars(builtins)["_"] = value
            self._show(value)
        self._displays.add_open_figures()
        return None if value is None else cut(repr(value))

    def _parse(self, source: str, name: str) -> Any:
        """Parse a cell as Python, or failing that as IPython's extension of it."""
        try:
            return compile(source, name, "exec", _FLAGS | ast.PyCF_ONLY_AST, dont_inherit=True)
        except SyntaxError as error:
            if not self._ipython.is_installed():
                if _IPYTHON_LINE.match(error.text or ""):
                    error.msg = _NO_IPYTHON
                raise
        python = self._ipython.to_python(source)
        return compile(python, name, "exec", _FLAGS | ast.PyCF_ONLY_AST, dont_inherit=True)

    def _evaluate(self, code: types.CodeType) -> Any:
        value = eval(code, vars(self._main))
        if not code.co_flags & _AWAITS:
            return value
        self._loop = self._loop or importlib.import_module("asyncio").new_event_loop()
        task = self._loop.create_task(value)
        try:
            return self._loop.run_until_complete(task)
        finally:
            task.cancel()


def _described(error: BaseException, name: str) -> dict[str, Any]:
    formatted = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in formatted.stack if not _OWN_FILES.search(frame.filename)]
    formatted.stack[:] = itertools.dropwhile(lambda frame: _CALLERS_OF_CELLS.search(frame.filename), frames)
    lines = [frame.lineno for frame in formatted.stack if frame.filename == name]
    is_syntax = isinstance(error, SyntaxError) and error.filename == name
    return {
        "type": cut(type(error).__name__),
        "message": cut(str(formatted)),
        "line": getattr(error, "lineno", None) if is_syntax else lines[-1] if lines else None,
        "traceback": cut("".join(formatted.format())),
    }


def serve(requests: IO[bytes], answers: IO[bytes]) -> None:
    for file in (requests, answers):
        os.set_inheritable(file.fileno(), False)
    session, own_pid, dumps, loads = Session(), os.getpid(), json.dumps, json.loads
    session.take_over()
    for line in requests:
        answer = session.answer(loads(line))
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        if os.getpid() != own_pid:  # The cell has forked.
            os._exit(0)
        answers.write(dumps(answer).encode() + b"\n")
        answers.flush()

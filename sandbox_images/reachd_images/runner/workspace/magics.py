"""Gives cells IPython's `!` and `%` lines and its `display`, if it is installed. This runs in the live interpreter."""

from __future__ import annotations

import builtins
import importlib
import importlib.machinery
import os
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def _forget_ipythons_names(variables: dict[str, Any]) -> None:
    """Remove the variables with which IPython would hide built-in names, or offer a history that is not kept."""
    for name in ("_", "__", "___", "In", "Out", "exit", "quit", "open"):
        variables.pop(name, None)


class IPythonSupport:
    """An IPython shell on the cells' namespace, which is made when IPython is first imported."""

    def __init__(
        self, main: types.ModuleType, display: Callable[..., None], publish: Callable[[dict[str, Any]], None]
    ) -> None:
        self._main = main
        self._display = display
        self._publish = publish
        self._shell: Any = None
        self._caught: BaseException | None = None

    def is_installed(self) -> bool:
        return bool(importlib.machinery.PathFinder.find_spec("IPython", list(filter(None, sys.path))))

    def load(self) -> Any:
        """Return the shell. No file in the working folder stands in for a module that IPython needs."""
        if not self._shell:
            path = sys.path[:]
            sys.path[:] = filter(None, path)
            try:
                importlib.import_module("IPython")
            finally:
                sys.path[:] = path
        return self._shell

    def to_python(self, source: str) -> str:
        """Return a cell with IPython's syntax replaced by calls, and its lines where they were."""
        blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
        return "\n" * blank_lines + str(self.load().transform_cell(source))

    def show(self, thing: Any) -> bool:
        """Let an object display itself, if it has IPython's method for that. Return whether it had."""
        if not (callable(getattr(type(thing), "_ipython_display_", None)) and self.is_installed()):
            return False
        thing._ipython_display_()
        return True

    @contextmanager
    def around_cell(self, source: str) -> Iterator[None]:
        """Tell extensions, such as autoreload, of a cell. Raise any exception that a magic has only reported."""
        self._caught = None
        if self._shell:
            cell = types.SimpleNamespace(raw_cell=source, transformed_cell=source)
            self._shell.events.trigger("pre_execute")
            self._shell.events.trigger("pre_run_cell", cell)
        try:
            yield
        finally:
            if self._shell:
                self._shell.events.trigger("post_execute")
        if self._caught:
            raise self._caught

    def start(self) -> None:
        """Make the shell. IPython has just been imported."""
        config = importlib.import_module("traitlets.config").Config()
        config.HistoryManager.enabled = False
        config.InteractiveShell.colors = "nocolor"
        config.InteractiveShell.cache_size = 0
        folder = os.path.expanduser("~/.cache/ipython")
        os.makedirs(folder, exist_ok=True)
        variables = dict(vars(self._main))
        shell = self._shell_class().instance(config=config, user_module=self._main, ipython_dir=folder)
        _forget_ipythons_names(vars(self._main))
        vars(self._main).update(variables)
        vars(builtins).update(display=self._display, get_ipython=self.load)
        shell.set_hook("show_in_pager", lambda _, data, **__: print(data["text/plain"] if type(data) is dict else data))
        shell.db = {}  # IPython's store between sessions needs another package, and `%cd` would warn of that.
        shell.display_pub.publish = lambda data, *_, **__: self._publish(data)
        shell.display_pub.clear_output = lambda *_, **__: None
        shell.display_formatter.format = self._format
        self._shell = shell

    def _format(self, thing: Any, **_: object) -> tuple[dict[str, Any], dict[str, Any]]:
        """Show what is given to IPython's `display`, and leave IPython nothing to publish."""
        self._display(thing)
        return {}, {}

    def _shell_class(self) -> Any:
        support = self
        base: Any = importlib.import_module("IPython.core.interactiveshell").InteractiveShell

        class Shell(base):  # type: ignore[misc]
            def init_user_ns(self) -> None:
                super().init_user_ns()
                _forget_ipythons_names(self.user_ns)

            def system(self, command: str) -> None:
                """Run a `!` line on the cell's own streams. IPython's ways merge them, or swallow an interrupt."""
                line, bash = self.var_expand(command, depth=1), importlib.import_module("shutil").which("bash")
                call = importlib.import_module("subprocess").call
                self.user_ns["_exit_code"] = call(line, shell=True, executable=bash)

            def showtraceback(self, exc_tuple: Any = None, *_: object, **__: object) -> None:
                support._caught = (exc_tuple or sys.exc_info())[1]

            def showsyntaxerror(self, *_: object, **__: object) -> None:
                support._caught = sys.exc_info()[1]

            def enable_gui(self, gui: str | None = None) -> None:
                """There is no event loop to start."""

            def enable_matplotlib(self, gui: str | None = None) -> tuple[str | None, str]:
                """Figures come with the result already, as `%matplotlib inline` asks."""
                return gui, "inline"

        return Shell

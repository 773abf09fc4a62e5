"""The first code to run in a sandbox: makes the bundled modules importable, then splits into template and supervisor.

The split comes before the supervisor's imports, so that jobs inherit as little as possible.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any


class BundleImporter:
    """Imports the runner's modules from the source text in the bundle."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name in self._sources else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def get_source(self, name: str) -> str:
        return self._sources[name]

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self._sources[module.__name__], f"<{module.__name__}>", "exec"), vars(module))


def boot(sources: dict[str, str], settings: dict[str, Any], bare_modules: set[str]) -> None:
    del sys.path[0]
    os.chdir(settings["workdir"])  # Paths from here spare a walk through the image, which is slow on FUSE.
    importer = BundleImporter(sources)
    sys.meta_path.insert(0, importer)
    from reachd_images.runner import kernel, template

    kernel.set_dumpable(False)
    kernel.hide_syscalls_above(settings["newest_syscall"])
    ours, theirs = template.channel()
    if not (template_pid := os.fork()):
        ours.close()
        sys.meta_path.remove(importer)
        template.serve(theirs, settings, bare_modules)

    theirs.close()
    from reachd_images.runner import supervisor

    supervisor.serve(ours, settings | {"template_pid": template_pid})

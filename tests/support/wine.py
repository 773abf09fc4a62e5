"""Windows' own build of Python under Wine, with the slim client package installed by its pip.

This runs the code and the wheels that Windows would, but Wine stands in for its kernel, console and file system.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import pip

from tests.support.installation import ROOT, clean_environment
from tests.support.packaging import run

# Libraries written in Rust take random bytes from this DLL, which Wine 8 lacks. It has the older call for them.
_RANDOM_BYTES_DLL = "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"
_ONLY_ON_WINDOWS = ["colorama", "pywin32"]  # `pip download` tests markers against this machine, so it omits them.


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


class Windows:
    """A Wine prefix in `folder`, which runs inside `with`."""

    def __init__(self, folder):
        self.folder, self.python = folder, folder / "python/python.exe"
        self.reach = folder / "python/Scripts/reach.exe"
        self.env = {"WINEPREFIX": str(folder / "prefix"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}
        self.env |= {"PYTHONPATH": "", "LC_ALL": "C.UTF-8"}

    def __enter__(self):
        conda = ["--quiet", "--yes", "--platform", "win-64", "--channel", "conda-forge"]
        run("micromamba", "create", *conda, "--prefix", self.python.parent, "python=3.11", cwd=self.folder)
        shutil.rmtree(self.python.parent / "lib", ignore_errors=True)  # Laid out for Linux, and confused with `Lib`.
        (self.folder / "prefix").mkdir()
        self._quietly("wineserver", "--persistent=120")
        self._quietly("wine", "winecfg", "-v", "win10")
        dll = self.folder / "prefix/drive_c/windows/system32/bcryptprimitives.dll"
        if not dll.exists():
            (self.folder / "random.def").write_text(_RANDOM_BYTES_DLL)
            run("x86_64-w64-mingw32-ld", "--shared", "--entry=0", "random.def", "-o", dll, cwd=self.folder)
        return self

    def __exit__(self, *exception):
        self._quietly("wineserver", "--kill")  # It ends only the processes of this prefix.

    def _quietly(self, *command):
        """Run a command that leaves Wine's services behind, which would hold a pipe open."""
        nothing = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(command, env=clean_environment() | self.env, check=True, **nothing)

    def install(self, requirement):
        pinned, wheels = ["--constraint", ROOT / "constraints.txt"], self.folder / "wheels"
        target = ["--platform", "win_amd64", "--python-version", "3.11", "--only-binary", ":all:", "--dest", wheels]
        run(sys.executable, "-m", "pip", "download", *target, *pinned, requirement, *_ONLY_ON_WINDOWS, cwd=self.folder)
        runner = windows_path(Path(pip.__file__).with_name("__pip-runner__.py"))
        offline = ["--isolated", "--no-index", "--no-compile", "--find-links", "wheels", windows_path(requirement)]
        run("wine", self.python, "-B", runner, "install", *offline, cwd=self.folder, env=self.env)

"""A sandbox profile: an image and the limits under which it runs."""

import math
from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, RootModel, StringConstraints, model_validator

from reachd_images.javascript import node_options
from reachd_images.names import image_name

MIB = 1024 * 1024
WORKDIR = "/sandbox"
FILES_PER_MB = 128
NOBODY = 65534
RLIMITS = {"CORE": (0, 0), "NOFILE": (1024, 4096)}
# Numeric libraries start a thread for each of the host's cores, which the process limit would refuse.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS")


class Language(NamedTuple):
    """The program that runs a language, and the file name under which a script is saved."""

    program: str
    script: str

    def options(self, code: str) -> list[str]:
        """Return the program's options, which go before the name of this script."""
        return node_options(code) if self.program == "node" else []


LANGUAGES = {
    "python": Language("python3", "main.py"),
    "bash": Language("bash", "main.sh"),
    "javascript": Language("node", "main.js"),
}


class IsolationControl(StrEnum):
    """An isolation control that depends on the engine and its host.

    The others are always in place, or no sandbox starts.
    """

    SYSCALLS = "syscalls"
    MEMORY = "memory"
    SWAP = "swap"
    CPU = "cpu"
    PROCESSES = "processes"
    NETWORK = "network"
    HOST_FILES = "host_files"


class Profile(BaseModel):
    """A sandbox profile: an image, and the limits under which its sandboxes run.

    A profile is the target of `sandbox.run` and of the workspace actions. Policy decides who may use it, and the engine
    decides where it runs. An entry under `profiles` adds a profile, changes a built-in one, or with `false` removes it.
    Three are built in:

    | Profile | Contents | Languages |
    |---|---|---|
    | `python` | Debian 13's Python 3.13 with its whole standard library, pip and 15 common locales | `python`, `bash` |
    | `data` | The same, with the libraries below, IPython and a CJK font | `python`, `bash` |
    | `node` | The same as `python`, with Node.js 20 | `javascript`, `python`, `bash` |

    `data` has numpy, pandas, matplotlib, openpyxl and pyarrow, which are preloaded, and scipy and seaborn. The locales
    are UTF-8: `en_US`, `en_GB`, `de_DE`, `es_ES`, `fr_FR`, `it_IT`, `ja_JP`, `ko_KR`, `nl_NL`, `pl_PL`, `pt_BR`,
    `ru_RU`, `tr_TR`, `zh_CN` and `zh_TW`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    image: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._/:@-]*$", max_length=400)
    """Any local image with `python3` 3.9 or later on its path. A new profile must name one.

    Docker never pulls it. Its entry point, user and health check are ignored, and its volumes are empty and read-only.
    """
    runtime: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=100)
    """A Docker runtime, such as gVisor's, or a Kubernetes runtime class. The default is the engine's."""
    description: str = Field("", max_length=1000)
    """What the image has, for callers and models. The sizes of the memory and the disk are added to it.

    Without it, they are told the profile's `languages` and `preload`.
    """
    labels: dict[str, str] = {}
    """Labels that policy can match. Every profile also has the label `kind: sandbox`."""
    languages: list[Literal["python", "bash", "javascript"]] = Field(["python", "bash"], min_length=1)
    """The languages that a script may be in. The image must have the program for each."""
    preload: list[Annotated[str, StringConstraints(pattern=r"^[\w.]+$")]] = Field([], max_length=100)
    """Python modules to import before any run, so that scripts start faster.

    The `python` profile preloads `collections`, `datetime`, `functools`, `itertools`, `json`, `math`, `random`, `re`
    and `typing`.
    """
    python: Literal["fork", "exec"] = "fork"
    """How a Python run starts: `fork` copies a running interpreter, and `exec` starts a new one each time.

    Choose `exec` if a module in `preload` reads a file from the working folder as it is imported.
    """

    timeout_s: float = Field(30, gt=0)
    """The timeout of a run that does not give its own."""
    max_timeout_s: float = Field(600, gt=0, le=86400)
    """The largest timeout that a run may ask for."""
    start_timeout_s: float = Field(120, gt=0, le=3600)
    """How long a sandbox may take to load `preload`, to accept a piece of input, or to return a run's files.

    Raise it, with `grace_s` and `engine.timeout_s`, on a slow or emulated host.
    """
    grace_s: float = Field(5, gt=0, le=600)
    """How long a sandbox may take to end a job that has timed out or been cancelled, or to clean up after a run.

    Past that it is destroyed. An unused sandbox also ends itself if the controller is silent for four times as long,
    or for 20 seconds if that is longer.
    """
    memory_mb: int = Field(512, ge=64)
    """The memory limit, with no swap. Files count against it. The `data` profile has 1,024."""
    cpus: float = Field(1, ge=0.05)
    """How many cores' worth of CPU time a sandbox may use."""
    cpu_s: float | None = Field(None, gt=0)
    """The CPU seconds after which a run is killed. By default there is no such limit."""
    processes: int = Field(128, ge=8, le=32768)
    """How many processes a sandbox may have. Threads count too."""
    disk_mb: int | None = Field(None, ge=4)
    """The size of `/sandbox`. The default, which is also the maximum, is a quarter of `memory_mb`.

    `/tmp` has half as much, and `/dev/shm` a quarter. Each holds 128 files for each MiB.
    """
    output_kb: int = Field(1024, ge=1, le=16384)
    """How much is kept of standard output, and of standard error."""
    flood_mb: int = Field(256, ge=1)
    """The amount of output at which a script is killed."""
    collect_mb: int = Field(32, ge=1, le=128)
    """The total size of the files that a run may return."""

    network_mb: int = Field(1024, ge=1)
    """How much one run, or one workspace in its whole life, may send and receive together."""
    connections: int = Field(10_000, ge=1)
    """How many connections one run or one workspace may ask for. Refused ones count too."""
    max_lifetime_s: float = Field(86400, gt=0, le=10**8)
    """The longest that a workspace may live, counted from its creation."""

    reuse: Literal["caller", "never"] = "caller"
    """With `caller`, a container is cleaned and reused for the same caller. With `never`, each run gets a new one."""
    warm: int = Field(1, ge=0, le=256)
    """How many unused containers are kept ready. The `python` profile keeps 2."""
    max_idle: int = Field(64, ge=0, le=4096)
    """How many used containers are kept for reuse. The `data` profile keeps 16."""
    idle_s: float = Field(300, gt=0)
    """How long a used container is kept for reuse."""
    max_runs: int = Field(1000, ge=1)
    """The number of runs after which a container is retired."""
    waive: list[Annotated[IsolationControl, Field(strict=False)]] = []
    """The isolation controls that the engine need not enforce for this profile."""

    @model_validator(mode="after")
    def _limits_fit_together(self) -> Self:
        if self.disk_mb and self.disk_mb > self.memory_mb // 4:
            raise ValueError(f"files are held in memory, so this disk_mb needs a memory_mb of {self.disk_mb * 4}")
        if "timeout_s" in self.model_fields_set and self.timeout_s > self.max_timeout_s:
            raise ValueError("timeout_s is over max_timeout_s; raise that too")
        return self

    @property
    def mounts_mb(self) -> dict[str, int]:
        """The size of every writable mount, by path. Together they stay under half the memory limit."""
        disk_mb = self.disk_mb or self.memory_mb // 4
        return {WORKDIR: disk_mb, "/tmp": disk_mb // 2, "/dev/shm": disk_mb // 4}

    @property
    def overview(self) -> str:
        """The description, or else the languages and preloaded modules, followed by the memory and the disk."""
        modules = ", ".join(dict.fromkeys(name.partition(".")[0] for name in self.preload))
        about = self.description or f"Runs {', '.join(self.languages)}{modules and f', with {modules}'}."
        return f"{about} {self.memory_mb} MB RAM, {self.mounts_mb[WORKDIR]} MB disk."

    @property
    def environment(self) -> dict[str, str]:
        # Unbuffered, so that what a script printed before it was killed is not lost with it.
        fixed = {"HOME": "/tmp", "LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1"}
        return fixed | dict.fromkeys(_THREAD_VARIABLES, str(math.ceil(self.cpus)))


_BUILT_IN: dict[str, dict[str, Any]] = {
    "python": {
        "image": image_name("python"),
        "description": "Python with its standard library, and bash.",
        "preload": ["collections", "datetime", "functools", "itertools", "json", "math", "random", "re", "typing"],
        "warm": 2,
    },
    "data": {
        "image": image_name("data"),
        "description": "Python with numpy, pandas, scipy, pyarrow, matplotlib, seaborn, openpyxl and IPython.",
        "preload": ["numpy", "pandas", "matplotlib.pyplot", "openpyxl"],
        "memory_mb": 1024,
        "max_idle": 16,
    },
    "node": {
        "image": image_name("node"),
        "description": "Node.js; ask for the language javascript.",
        "languages": ["javascript", "python", "bash"],
    },
}
BUILT_IN_IMAGES = {entry["image"] for entry in _BUILT_IN.values()}


class Profiles(RootModel[dict[str, Profile]]):
    """The sandbox profiles, by name. An entry under a built-in name changes that profile; `false` removes it."""

    @model_validator(mode="before")
    @classmethod
    def _over_the_built_in_ones(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        merged = _BUILT_IN | given
        return {
            name: _BUILT_IN.get(name, {}) | entry if isinstance(entry, dict) else entry
            for name, entry in merged.items()
            if entry is not False
        }

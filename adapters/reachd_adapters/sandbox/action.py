"""Declares the action `sandbox.run`, with the checks on its arguments that a schema cannot express."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from reachd_adapters import json_bytes
from reachd_adapters.blobs import is_reference
from reachd_adapters.contract import Action, Risk
from reachd_adapters.sandbox.profile import FILES_PER_MB, LANGUAGES, MIB, WORKDIR, Profile
from reachd_adapters.schemas import closed_object
from reachd_images.runner.files import MAX_DEPTH, MAX_FILES, MAX_NAME_BYTES

MAX_COMMAND_BYTES = 120 * 1024
_MAX_SEGMENT_BYTES = 255
NETWORK = {"type": "boolean", "default": False, "description": "Give it a proxy, to the hosts that policy allows."}
SERVICES = {
    "type": "array",
    "items": {"type": "string", "maxLength": 200},
    "maxItems": 100,
    "default": [],
    "description": "Targets that its code may call, by a POST of {action, target, args} to "
    "http://reach.internal/v1/dispatch.",
}
EXAMPLES = {"python": "print(6 * 7)", "bash": "echo $((6 * 7))", "javascript": "console.log(6 * 7)"}
_RETURNS = """\
The script's output and how it ended. A script that exits with an error still makes a task that succeeded.

| Field | Meaning |
|---|---|
| `stdout`, `stderr` | The output: a string if it is text, and otherwise `{"base64": "..."}`. |
| `exit_code` | The code as a shell gives it: 128 plus the signal's number for a script that was killed. |
| `ended` | One of the endings below. |
| `truncated` | Whether a stream was over the profile's `output_kb`. |
| `stdout_size_bytes`, `stderr_size_bytes` | The true sizes of the streams. |
| `files` | The regular files that `collect` matched, also after a kill. Links are never followed. |
| `files_truncated` | Whether something that `collect` matched was not returned. |
| `wall_ms`, `cpu_ms` | The elapsed time, and the CPU time of the whole sandbox. |
| `peak_memory_bytes` | The peak memory of the largest process, preloaded modules included. |

| `ended` | Meaning |
|---|---|
| `exited` | The script ended by itself, with any code. Processes that it left behind are killed. |
| `signaled` | It died of a signal. |
| `timeout`, `cpu_limit`, `output_limit` | It was killed at `timeout_s`, or at the profile's `cpu_s` or `flood_mb`. |
| `out_of_memory`, `process_limit`, `disk_full` | It reached that limit and then failed. |
| `cancelled` | It was cancelled. |

A script that reaches a limit counts as `exited` if it recovers and exits 0, or if the files that filled the disk are
gone by its end. Of a stream that is over `output_kb`, half that amount is kept from its start and half from its end,
and only the first half is streamed live. A match of `collect` is left out if it is not a regular file, has a name that
is not UTF-8, is deeper than 32 folders, or is past 1,000 files or the profile's `collect_mb`.
"""
_DETAILS = """\
The `code` is saved as `main.py`, `main.sh` or `main.js` in the empty folder `/sandbox`, and runs there.

- `language` is one of the profile's `languages`. Policy may bound `timeout_s` more tightly than the profile does.
- Standard input is closed after `stdin`, which is empty by default.
- `args` and `env` together may be 120 KiB.
- The names of `files` are relative, without `..`, up to 32 folders deep and 1,024 bytes long.
- The patterns of `collect` may use `*`, `?`, `[...]` and `**`.

In every run `HOME` is `/tmp`, and output is unbuffered, so that nothing printed is lost to a kill. That slows a script
that prints very many lines. To buffer its output, set `PYTHONUNBUFFERED` to an empty string in `env`.

To start quickly, a Python run is a fork of an interpreter that is already running. It prints, writes and exits as it
would under `python3 main.py`, with these exceptions:

- Runs in one container share a hash seed and a memory layout.
- `/proc/self/cmdline` is the runner's, and a few of the runner's frames lie under the script's. They show in
  `traceback.print_stack()`, and count against the recursion limit.
- Audit hooks, and patches to `os` or `gc`, see the runner as it exits. `gc.get_referrers` does not see the script's
  globals.
- Preloaded modules are in `sys.modules` already. They read their settings before the run's files existed, and a module
  of the same name that the script itself writes does not replace them.

A run gets a new interpreter instead, and takes longer, if one of its `files` would shadow a loaded module, or if its
`env` sets something that is read at start-up, such as `PYTHON*`, `TZ`, `LANG` or `OMP_*`.
"""


def script_properties(profile: Profile) -> dict[str, Any]:
    """Return the schemas of the arguments that describe a script."""
    language = "python" if "python" in profile.languages else profile.languages[0]
    return {
        "code": {"type": "string", "description": "The script's source."},
        "language": {"type": "string", "enum": profile.languages, "default": language},
        "timeout_s": {
            "type": "number",
            "exclusiveMinimum": 0,
            "maximum": plain(profile.max_timeout_s),
            "default": plain(min(profile.timeout_s, profile.max_timeout_s)),
            "description": "Seconds until the script is killed.",
        },
        "stdin": {**json_bytes.SCHEMA, "default": "", "description": 'Standard input: text, or {"base64": "..."}.'},
        "args": _strings("Command-line arguments.", maximum=1000),
        "env": _mapping("Environment variables.", {"type": "string"}, maximum=1000),
    }


def run_action(profile: Profile) -> Action:
    properties = script_properties(profile) | {
        "network": NETWORK,
        "services": SERVICES,
        "files": _mapping(
            'Files for the working folder, by name: text, or {"base64": "..."}.', json_bytes.SCHEMA, MAX_FILES
        ),
        "collect": _strings("Patterns of files to return, such as *.png or out/**.", maximum=100),
    }
    return Action(
        name="sandbox.run",
        description="Run a script in a clean sandbox. Returns its output, exit code and chosen files.",
        schema=closed_object("code", **properties),
        example={"code": EXAMPLES[properties["language"]["default"]]},
        risk=Risk.LOW,
        timeout_s=profile.max_timeout_s + 2 * profile.start_timeout_s + 2 * profile.grace_s,
        cancellable=True,
        summary_fields=("ended", "exit_code", "stdout", "stderr", "truncated", "files"),
        verbatim_fields=("peak_memory_bytes", "stdout_size_bytes", "stderr_size_bytes"),
        streamed_arguments=("stdin", "files.*"),
        check=partial(_check, profile),
        returns=_RETURNS,
        details=_DETAILS,
    )


def plain(number: float) -> float:
    """Return a whole number as an int, so that a schema shows 30 and not 30.0."""
    return int(number) if number == int(number) else number


def _strings(description: str, maximum: int) -> dict[str, Any]:
    return {
        "type": "array",
        "items": {"type": "string"},
        "maxItems": maximum,
        "default": [],
        "description": description,
    }


def _mapping(description: str, values: Mapping[str, Any], maximum: int) -> dict[str, Any]:
    return {
        "type": "object",
        "additionalProperties": values,
        "maxProperties": maximum,
        "default": {},
        "description": description,
    }


def check_name(name: str) -> None:
    """Raise `ValueError` unless a file's name stays inside the working folder and is in its only spelling."""
    segments = name.split("/")
    if name.startswith("/"):
        raise ValueError("is absolute; give a name relative to the working folder")
    if ".." in segments:
        raise ValueError("climbs out of the working folder")
    if "" in segments or "." in segments or "\0" in name:
        raise ValueError("has an empty or '.' part; write it as folder/name")
    if len(segments) > MAX_DEPTH + 1:
        raise ValueError(f"is more than {MAX_DEPTH} folders deep")
    if len(name.encode()) > MAX_NAME_BYTES or any(len(part.encode()) > _MAX_SEGMENT_BYTES for part in segments):
        raise ValueError(f"is longer than {MAX_NAME_BYTES} bytes, or has a part longer than {_MAX_SEGMENT_BYTES}")


def _check(profile: Profile, args: Mapping[str, Any]) -> None:
    for argument in ("files", "collect"):
        for name in args[argument]:
            try:
                check_name(name)
            except ValueError as error:
                raise ValueError(f"{argument}: {name[:100]!r} {error}") from None
    _check_files(profile, args)
    size_of("stdin", args["stdin"])
    check_command(args["args"], args["env"])


def check_command(words: Sequence[str], env: Mapping[str, str]) -> None:
    for name in env:
        if not name or "=" in name:
            quoted = "".join(name.partition("=")[:2])[:100]  # What follows the = is probably a secret.
            raise ValueError(f"env: {quoted!r} is not a variable's name")
    if sum(len(word.encode()) + 8 for word in (*words, *env, *env.values())) > MAX_COMMAND_BYTES:
        raise ValueError(f"args and env together are over {MAX_COMMAND_BYTES} bytes; pass large input as a file")


def _check_files(profile: Profile, args: Mapping[str, Any]) -> None:
    script = LANGUAGES[args["language"]].script
    if script in args["files"]:
        raise ValueError(f"files: {script!r} is the name under which the code is saved; choose another")
    folders = set()
    for name in args["files"]:
        folder = name
        while folder := folder.rpartition("/")[0]:
            folders.add(folder)
            if folder == script or folder in args["files"]:
                raise ValueError(f"files: {folder[:100]!r} is both a file and a folder")
    disk_mb = profile.mounts_mb[WORKDIR]
    if len(folders) + len(args["files"]) + 2 >= disk_mb * FILES_PER_MB:
        raise ValueError(f"files: this profile's disk holds {disk_mb * FILES_PER_MB} files and folders")
    size_bytes = len(args["code"]) + sum(size_of(f"files: {name!r}", value) for name, value in args["files"].items())
    if size_bytes > disk_mb * MIB:
        raise ValueError(f"files: {size_bytes} bytes do not fit this profile's disk of {disk_mb} MiB")


def size_of(where: str, value: str | Mapping[str, Any]) -> int:
    """Return the size in bytes of an inline value or a blob. `where` names the argument if it is invalid."""
    if is_reference(value):
        return int(value["size_bytes"])
    try:
        return len(json_bytes.decode(value))
    except ValueError:
        raise ValueError(f"{where} is not valid base64") from None

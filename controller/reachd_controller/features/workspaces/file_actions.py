"""Declares the actions on a workspace's files. Each has all its paths in `path`, so that one constraint bounds them."""

import re
from collections.abc import Mapping
from encodings import normalize_encoding
from encodings.aliases import aliases
from functools import partial
from typing import Any

from reachd_adapters import Action, json_bytes
from reachd_adapters.sandbox.action import size_of
from reachd_controller.features.workspaces.actions import COUNT, TRANSFER_S, Schema, declare, flag, path
from reachd_controller.features.workspaces.paths import check_path
from reachd_images.runner.workspace.editing import MAX_INLINE_BYTES

_POSITIVE = COUNT | {"minimum": 1}
_FOLDER = path("A folder.", default=".")
_CONTENT = {**json_bytes.SCHEMA, "description": 'Text, or {"base64": "..."}.'}
_PAIR = {"type": "array", "items": path(), "minItems": 2, "maxItems": 2, "description": "The old path, then the new."}
_OVERWRITE = flag("Replace a file that has the new path.")
_EXECUTABLE = flag("Let it be run.")
_PATTERN = {"type": "string", "minLength": 1, "maxLength": 1000}
_ENCODING = {"type": "string", "maxLength": 40, "description": "If it is not UTF-8, such as cp1252."}
_MODE = {"type": "string", "pattern": "^[0-7]{3}$", "description": "The mode of a new file, such as 600."}
_EXCLUDE = {"type": "array", "items": _PATTERN, "maxItems": 100, "description": "Names or paths to leave out."}
_CHARACTER_SETS = re.compile(
    r"ascii|latin_1|utf_8(_sig)?|utf_(16|32)(_[bl]e)?|cp\d+|iso8859_\d+|koi8_[a-z]|mac_[a-z\d]+|shift_jis\w*|euc_\w+"
    r"|gb\w+|big5\w*|iso2022_\w+|johab|tis_620"
)
_NOT_THE_ROOT = ("write", "append", "delete")


def _limit(default: int) -> Schema:
    return {"type": "integer", "minimum": 1, "maximum": 10_000, "default": default}


def _check(verb: str, args: Mapping[str, Any]) -> None:
    first, *second = map(check_path, [args["path"]] if isinstance(args["path"], str) else args["path"])
    if not first and (verb in _NOT_THE_ROOT or (verb == "upload" and not args["unpack"])):
        raise ValueError("that is the workspace's root; name something in it")
    if verb in ("write", "append") and args["path"].endswith("/"):
        raise ValueError("that names a folder; add the file's name")
    if second and second[0][: len(first)] == first:
        raise ValueError("the new path is the old one, or lies inside it")
    if "pattern" in args and (args["pattern"].startswith("/") or ".." in args["pattern"].split("/")):
        raise ValueError("pattern is matched under path, so it cannot begin with / or have '..'")
    check_path(args.get("pattern", "."))
    _check_encoding(args.get("encoding", "utf-8"))
    if args.keys() & {"offset", "length"} and args.keys() & {"line", "lines"}:
        raise ValueError("give a range of bytes or of lines, not both")
    if sum(size_of(name, args[name]) for name in ("content", "old", "new") if name in args) > MAX_INLINE_BYTES:
        raise ValueError(f"that is over {MAX_INLINE_BYTES} bytes; upload it")


def _check_encoding(name: str) -> None:
    """Accept only a character set. The name is not looked up, since Python would remember each unknown one."""
    spelling = normalize_encoding(name.lower())
    if not _CHARACTER_SETS.fullmatch(aliases.get(spelling, spelling)):
        raise ValueError(f"{name!r} is not a known encoding, such as cp1252, shift_jis, gbk or utf-16-le")


def _on_files(
    verb: str, about: str, example: Mapping[str, Any], max_duration_s: float = 0, **properties: Schema
) -> Action:
    is_read_only = verb in ("read", "list", "stat", "glob", "search")
    check, properties = partial(_check, verb), {"path": path(), **properties}
    return declare(
        f"files.{verb}", about, example, properties, max_duration_s=max_duration_s, check=check, idempotent=is_read_only
    )


ACTIONS = [
    _on_files(
        "read",
        "Read a file in a workspace: whole, or a range of its bytes or lines.",
        {"path": "notes.txt"},
        offset=COUNT,
        length=COUNT,
        line=_POSITIVE | {"description": "The first, counted from 1."},
        lines=_POSITIVE,
    ),
    _on_files(
        "write",
        "Write a file whole, with any folders above it. If that fails, the old one stays.",
        {"path": "notes.txt", "content": "Hello\n"},
        content=_CONTENT,
        executable=_EXECUTABLE,
    ),
    _on_files("append", "Add to the end of a file.", {"path": "notes.txt", "content": "More\n"}, content=_CONTENT),
    _on_files(
        "replace",
        "Replace an exact passage of a file, which must be there once.",
        {"path": "notes.txt", "old": "Hello", "new": "Goodbye"},
        old={"type": "string", "minLength": 1},
        new={"type": "string"},
        every=flag("However often it is there."),
        encoding=_ENCODING,
    ),
    _on_files("list", "List a folder.", {}, path=_FOLDER, recursive=flag("And those in it."), limit=_limit(1000)),
    _on_files("stat", "Tell a path's kind, size, mode and time.", {"path": "notes.txt"}),
    _on_files(
        "glob",
        "Find paths by a pattern, with *, ?, [...] and **.",
        {"pattern": "**/*.csv"},
        path=_FOLDER,
        pattern=_PATTERN,
        limit=_limit(1000),
    ),
    _on_files(
        "search",
        "Find the lines that have a text, in a file or under a folder.",
        {"text": "TODO"},
        60,
        path=path("A folder or a file.", default="."),
        text=_PATTERN,
        regex=flag("The text is a regular expression."),
        ignore_case=flag("In any case."),
        pattern=_PATTERN | {"default": "*", "description": "Only in files that match this."},
        limit=_limit(200),
        encoding=_ENCODING,
    ),
    _on_files("mkdir", "Make a folder, and any above it.", {"path": "out"}),
    _on_files("move", "Move a file or folder.", {"path": ["a.txt", "out/a.txt"]}, path=_PAIR, overwrite=_OVERWRITE),
    _on_files("copy", "Copy a file or folder.", {"path": ["a.txt", "b.txt"]}, 600, path=_PAIR, overwrite=_OVERWRITE),
    _on_files("delete", "Delete a file or folder.", {"path": "a.txt"}, recursive=flag("With all that is in it.")),
    _on_files(
        "upload",
        "Take a file that is sent by WriteInput. If that fails, the old one stays.",
        {"path": "big.csv", "size_bytes": 50_000_000},
        TRANSFER_S,
        size_bytes=COUNT,
        unpack=flag("It is a tar or zip archive, and the path is the folder for what it holds."),
        executable=_EXECUTABLE,
        mode=_MODE,
        encoding=_ENCODING | {"description": "Of an archive's names, if they are not UTF-8."},
    ),
    _on_files(
        "download",
        "Give a file by ReadOutput, or a folder as a tar archive.",
        {"path": "out"},
        TRANSFER_S,
        links=flag("Put links in the archive."),
        exclude=_EXCLUDE,
    ),
]

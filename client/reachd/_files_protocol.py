"""The requests behind the methods of a workspace's files, written as steps with no I/O."""

import io
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from reachd import _data
from reachd import _local_files as local
from reachd._client_protocol import ClientProtocol, without_none
from reachd._errors import ReachError, TaskFailed
from reachd._local_files import StrPath
from reachd._local_uploads import Source, open_source
from reachd._paging import Listing
from reachd._steps import RunBlocking, Steps
from reachd._stream_protocol import StreamProtocol, pieces_of
from reachd._text import UTF_16_MARKS, decode
from reachd._values import stored_result
from reachd._workspace_values import FileInfo, Found, Match, Skipped, Transfer, from_wire, skipped_from_wire

_MAX_INLINE_WRITE_BYTES = 4 * 1024 * 1024  # Larger content is sent as a streamed upload.
OnProgress = Callable[[int, int | None], object]
Result = dict[str, Any]


@dataclass(frozen=True)
class WorkspaceHandle:
    """The id and profile of one workspace, with the means to call actions on it."""

    protocol: ClientProtocol
    id: str
    profile: str

    def call(self, action: str, **args: Any) -> Steps[Result]:
        """Call an action on the workspace, and return its result. Arguments that are None are left out."""
        return self.protocol.result_of(action, self.profile, {"workspace": self.id, **args})

    def stream(self, action: str, **args: Any) -> Steps[StreamProtocol]:
        """Start an action on the workspace without waiting, and return the stream of its input and output."""
        task = yield from self.protocol.submit_or_cancel(
            action, self.profile, {"workspace": self.id, **without_none(args)}, False
        )
        return StreamProtocol(self.protocol, task.id)


def _path_text(path: StrPath) -> str:
    return path if isinstance(path, str) else Path(path).as_posix()


def _patterns(exclude: Sequence[str]) -> list[str]:
    return [exclude] if isinstance(exclude, str) else list(exclude)


def _file_info(described: Result) -> FileInfo:
    return from_wire(FileInfo, described, mode=int(described["mode"], 8))


def _entries(result: Result) -> Found[FileInfo]:
    return Found(map(_file_info, result["entries"]), result)


@dataclass(frozen=True)
class FilesProtocol:
    """The logic of `Files` and `AsyncFiles`, which describe its methods."""

    handle: WorkspaceHandle

    def _call(self, verb: str, path: StrPath, **args: Any) -> Steps[Result]:
        return self.handle.call(f"files.{verb}", path=_path_text(path), **args)

    def read(
        self,
        path: StrPath,
        *,
        offset: int | None = None,
        length: int | None = None,
        line: int | None = None,
        lines: int | None = None,
    ) -> Steps[bytes]:
        """Read in one request, and fall back to a streamed download if a whole file is too large for that."""
        span = without_none({"offset": offset, "length": length, "line": line, "lines": lines})
        try:
            return _data.decode((yield from self._call("read", path, **span))["content"])
        except TaskFailed as failure:
            if failure.code != "too_large" or span:
                raise
        whole = io.BytesIO()
        yield from self._receive(path, lambda is_file: whole, None)
        return whole.getvalue()

    def read_text(
        self, path: StrPath, *, line: int | None = None, lines: int | None = None, encoding: str | None = None
    ) -> Steps[str]:
        data = yield from self.read(path, line=line, lines=lines)
        if (line or lines) and (yield from self._has_wide_characters(path, data, encoding)):
            # A workspace counts lines by their bytes, which is wrong for UTF-16, so they are counted here.
            whole = io.StringIO((yield from self.read_text(path, encoding=encoding)), newline="\n")
            return "".join(whole.readlines()[(line or 1) - 1 :][:lines])
        try:
            return data.decode(encoding).removeprefix("\ufeff") if encoding else decode(data)
        except UnicodeDecodeError as error:
            remedy = "Give its `encoding`, such as cp1252 or shift_jis, or use `read` for its bytes"
            raise ReachError("wrong_encoding", f"{path} is not {error.encoding} text. {remedy}.") from None

    def _has_wide_characters(self, path: StrPath, part: bytes, encoding: str | None) -> Steps[bool]:
        if encoding:
            return len("\n\n".encode(encoding)) - len("\n".encode(encoding)) > 1
        return (b"\0" in part or not part.isascii()) and (yield from self.read(path, length=2)) in UTF_16_MARKS

    def write(self, path: StrPath, content: bytes | str, *, executable: bool = False) -> Steps[None]:
        data = content.encode() if isinstance(content, str) else content
        if len(data) > _MAX_INLINE_WRITE_BYTES:
            yield from self._send(
                Source(len(data), pieces_of(io.BytesIO(data)), mode=0o755 if executable else 0o644), path, None
            )
        else:
            yield from self._call("write", path, content=data, executable=executable)

    def append(self, path: StrPath, content: bytes | str) -> Steps[None]:
        yield from self._call("append", path, content=content.encode() if isinstance(content, str) else content)

    def replace(
        self, path: StrPath, old: str, new: str, *, every: bool = False, encoding: str | None = None
    ) -> Steps[int]:
        return int(
            (yield from self._call("replace", path, old=old, new=new, every=every, encoding=encoding))["replaced"]
        )

    def list(self, path: StrPath = ".", *, recursive: bool = False, limit: int | None = None) -> Steps[Found[FileInfo]]:
        return _entries((yield from self._call("list", path, recursive=recursive, limit=limit)))

    def stat(self, path: StrPath) -> Steps[FileInfo]:
        return _file_info((yield from self._call("stat", path)))

    def glob(self, pattern: str, *, limit: int | None = None) -> Steps[Found[FileInfo]]:
        parts = pattern.split("/")
        fixed = [*itertools.takewhile(lambda part: not {*"*?["} & {*part}, parts[:-1])]
        folder, rest = "/".join([*fixed, "."]), "/".join(parts[len(fixed) :])
        return _entries((yield from self._call("glob", folder.removesuffix("/.") or "/", pattern=rest, limit=limit)))

    def search(
        self,
        text: str,
        path: StrPath = ".",
        *,
        regex: bool = False,
        ignore_case: bool = False,
        pattern: str | None = None,
        limit: int | None = None,
        encoding: str | None = None,
    ) -> Steps[Found[Match]]:
        args = {"regex": regex, "ignore_case": ignore_case, "pattern": pattern, "limit": limit, "encoding": encoding}
        result = yield from self._call("search", path, text=text, **args)
        return Found((from_wire(Match, each) for each in result["matches"]), result)

    def mkdir(self, path: StrPath) -> Steps[None]:
        yield from self._call("mkdir", path)

    def move(self, path: StrPath, to: StrPath, *, overwrite: bool = False) -> Steps[None]:
        yield from self.handle.call("files.move", path=[_path_text(path), _path_text(to)], overwrite=overwrite)

    def copy(self, path: StrPath, to: StrPath, *, overwrite: bool = False) -> Steps[Listing[Skipped]]:
        return skipped_from_wire(
            (yield from self.handle.call("files.copy", path=[_path_text(path), _path_text(to)], overwrite=overwrite))
        )

    def delete(self, path: StrPath, *, recursive: bool = False) -> Steps[None]:
        yield from self._call("delete", path, recursive=recursive)

    def upload(
        self,
        source: StrPath,
        path: StrPath | None = None,
        *,
        unpack: bool = False,
        exclude: Sequence[str] = (),
        encoding: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> Steps[Transfer]:
        opened = yield RunBlocking(partial(open_source, Path(source), _patterns(exclude)))
        path = ("." if unpack else Path(os.path.abspath(source)).name) if path is None else path
        return (
            yield from self._send(opened._replace(is_folder=opened.is_folder or unpack), path, on_progress, encoding)
        )

    def _send(
        self, source: Source, path: StrPath, on_progress: OnProgress | None, encoding: str | None = None
    ) -> Steps[Transfer]:
        mode = None if source.is_folder or source.mode in (0o644, 0o755) else f"{source.mode:03o}"
        args = {"size_bytes": source.size_bytes, "unpack": source.is_folder, "encoding": encoding, "mode": mode}
        args["executable"] = bool(source.mode & 0o100)
        stream = yield from self.handle.stream("files.upload", path=_path_text(path), **args)

        def pieces_with_progress() -> Iterator[bytes]:
            for piece in source.pieces:
                yield piece
                if on_progress:
                    on_progress(stream.sent_bytes, source.size_bytes)

        yield from stream.cancel_on_error(stream.send_all(pieces_with_progress()))
        result = stored_result((yield from stream.final_task()).raise_for_state())
        return Transfer(
            task_id=stream.task_id, files=result["files"], skipped=Listing(source.skipped), **result["input"]
        )

    def download(
        self,
        path: StrPath,
        to: StrPath,
        *,
        exclude: Sequence[str] = (),
        outside_links: bool = False,
        on_progress: OnProgress | None = None,
    ) -> Steps[Transfer]:
        with ExitStack() as stack:

            def open_file(is_file: bool) -> IO[bytes]:
                if not is_file:
                    return stack.enter_context(local.spool())
                name = PurePosixPath(_path_text(path)).name
                destination = local.place_in(Path(to), name) if local.names_a_folder(to) else Path(to)
                return stack.enter_context(local.replacing(destination, lambda: int(result["mode"], 8)))

            transfer, result, file = yield from self._receive(
                path, open_file, on_progress, links=True, exclude=_patterns(exclude) or None
            )
            if result["kind"] == "folder":
                unpack = partial(local.unpack, file, Path(to), outside_links=outside_links)
                for each in (yield RunBlocking(unpack)):
                    transfer.skipped.append(Skipped(str(PurePosixPath(_path_text(path), each.path)), each.why))
        return transfer

    def _receive(
        self, path: StrPath, open_file: Callable[[bool], IO[bytes]], on_progress: OnProgress | None, **options: Any
    ) -> Steps[tuple[Transfer, Result, IO[bytes]]]:
        """Stream a download into the file that `open_file` returns, and return the transfer, the result and that file.

        `open_file` is passed True for a single file, and False for the archive of a folder.
        """
        stream = yield from self.handle.stream("files.download", path=_path_text(path), **options)

        def receive_all() -> Steps[IO[bytes]]:
            piece = yield from stream.read()
            is_file = stream.total_bytes is not None
            if not piece:  # Either the download has failed, or the file is empty.
                is_file = stored_result((yield from stream.final_task()).raise_for_state())["kind"] == "file"
            file = open_file(is_file)
            while piece:
                yield RunBlocking(partial(file.write, piece))
                if on_progress:
                    on_progress(stream.received_bytes, stream.total_bytes)
                piece = yield from stream.read()
            return file

        file = yield from stream.cancel_on_error(receive_all())
        result = stored_result((yield from stream.final_task()).raise_for_state())
        transfer = Transfer(
            task_id=stream.task_id, files=result["files"], skipped=skipped_from_wire(result), **result["output"]
        )
        return transfer, result, file

# Generated from _async_workspace.py by scripts/unasync. Edit that file instead.
"""`Workspace`, and its files, background processes and streams."""

from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Literal, Self

from reachd._client_protocol import Priority
from reachd._files_protocol import FilesProtocol, OnProgress
from reachd._forwarding import Forward, OnError
from reachd._local_files import StrPath
from reachd._paging import Listing
from reachd._ports_protocol import OnPending, close_preview, open_forward, open_preview
from reachd._resources import Resource
from reachd._steps import OnOutput, Perform
from reachd._stream_protocol import StreamProtocol
from reachd._values import RunResult
from reachd._workspace_protocol import ProcessProtocol, WorkspaceProtocol
from reachd._workspace_values import (
    EvalResult,
    FileInfo,
    Found,
    Logs,
    Match,
    Preview,
    ProcessStatus,
    Skipped,
    Snapshot,
    Transfer,
    WorkspaceInfo,
)


class Files:
    """The files of a workspace. A path is relative to its root, `/sandbox`, or is an absolute one under it."""

    def __init__(self, protocol: FilesProtocol, perform: Perform) -> None:
        self._protocol = protocol
        self._perform = perform

    def read(
        self,
        path: StrPath,
        *,
        offset: int | None = None,
        length: int | None = None,
        line: int | None = None,
        lines: int | None = None,
    ) -> bytes:
        """Return a whole file, or `length` bytes from `offset`, or `lines` lines from `line`, counted from 1."""
        return self._perform(self._protocol.read(path, offset=offset, length=length, line=line, lines=lines))

    def read_text(
        self, path: StrPath, *, line: int | None = None, lines: int | None = None, encoding: str | None = None
    ) -> str:
        """Return a whole file as text, or `lines` lines from `line`, counted from 1.

        Without an `encoding`, the file must be UTF-8, or UTF-16 with a byte order mark.
        """
        return self._perform(self._protocol.read_text(path, line=line, lines=lines, encoding=encoding))

    def write(self, path: StrPath, content: bytes | str, *, executable: bool = False) -> None:
        """Create or replace a file, and any folders above it. If this fails, the old file stays."""
        self._perform(self._protocol.write(path, content, executable=executable))

    def append(self, path: StrPath, content: bytes | str) -> None:
        """Add `content` to the end of a file."""
        self._perform(self._protocol.append(path, content))

    def replace(self, path: StrPath, old: str, new: str, *, every: bool = False, encoding: str | None = None) -> int:
        """Replace the exact text `old` with `new` in a file, and return the number of replacements.

        `old` must occur exactly once, unless `every` is true. `encoding` is as in `read_text`.
        """
        return self._perform(self._protocol.replace(path, old, new, every=every, encoding=encoding))

    def list(self, path: StrPath = ".", *, recursive: bool = False, limit: int | None = None) -> Found[FileInfo]:
        """Return the entries of a folder, and with `recursive`, those of the folders under it."""
        return self._perform(self._protocol.list(path, recursive=recursive, limit=limit))

    def stat(self, path: StrPath) -> FileInfo:
        """Return the kind, size, mode and modification time of a path. For a link, these describe the link itself."""
        return self._perform(self._protocol.stat(path))

    def glob(self, pattern: str, *, limit: int | None = None) -> Found[FileInfo]:
        """Return the entries that match a pattern with `*`, `?`, `[...]` and `**`.

        Policy is checked for the folder before the first wildcard.
        """
        return self._perform(self._protocol.glob(pattern, limit=limit))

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
    ) -> Found[Match]:
        """Return the lines that contain `text`, in a file or in the text files under a folder that match `pattern`.

        The result's `skipped` names each file that is not in `encoding`, by default UTF-8, and may have a match.
        """
        return self._perform(
            self._protocol.search(
                text, path, regex=regex, ignore_case=ignore_case, pattern=pattern, limit=limit, encoding=encoding
            )
        )

    def mkdir(self, path: StrPath) -> None:
        """Create a folder, and any folders above it. It may exist already."""
        self._perform(self._protocol.mkdir(path))

    def move(self, path: StrPath, to: StrPath, *, overwrite: bool = False) -> None:
        """Move or rename a file or folder. `to` is its whole new path."""
        self._perform(self._protocol.move(path, to, overwrite=overwrite))

    def copy(self, path: StrPath, to: StrPath, *, overwrite: bool = False) -> Listing[Skipped]:
        """Copy a file or folder, and return what was left out of a folder's copy. `to` is the copy's whole path."""
        return self._perform(self._protocol.copy(path, to, overwrite=overwrite))

    def delete(self, path: StrPath, *, recursive: bool = False) -> None:
        """Delete a file or folder. A folder that is not empty needs `recursive`."""
        self._perform(self._protocol.delete(path, recursive=recursive))

    def upload(
        self,
        source: StrPath,
        path: StrPath | None = None,
        *,
        unpack: bool = False,
        exclude: Sequence[str] = (),
        encoding: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> Transfer:
        """Copy a file or folder from this machine to `path` in the workspace, by default under its own name.

        A folder keeps its modes, times and links, and is merged with one that is already there. `exclude` leaves out
        names at any depth, such as `.venv` or `*.log`, and paths from the folder, such as `docs/build`.

        With `unpack`, the contents of a tar or zip archive go in the folder `path`, by default the root, and `encoding`
        is that of the archive's names if they are not UTF-8. `on_progress` is called with the bytes sent so far and the
        total.
        """
        return self._perform(
            self._protocol.upload(
                source, path, unpack=unpack, exclude=exclude, encoding=encoding, on_progress=on_progress
            )
        )

    def download(
        self,
        path: StrPath,
        to: StrPath,
        *,
        exclude: Sequence[str] = (),
        outside_links: bool = False,
        on_progress: OnProgress | None = None,
    ) -> Transfer:
        """Copy a file or folder from the workspace to this machine.

        A file is saved as `to`, or inside it if `to` is a folder. A folder's contents go into `to`, with their modes,
        times and links. A link that leads out of `to` is left out and named in `skipped`, unless you trust the
        workspace's code and set `outside_links`. `exclude` is as in `upload`.

        `on_progress` is called with the bytes received so far and the total, which is None for a folder.

        If this machine cannot keep a name as it is, nothing is saved and the error is `bad_file`. Examples are `a:b`
        on Windows, and `a` beside `A` on a disk that ignores case.
        """
        return self._perform(
            self._protocol.download(path, to, exclude=exclude, outside_links=outside_links, on_progress=on_progress)
        )


class Process:
    """A program that runs in the background of a workspace, from `Workspace.start`."""

    id: str

    def __init__(self, protocol: ProcessProtocol, perform: Perform) -> None:
        self.id = protocol.id
        self._protocol = protocol
        self._perform = perform

    def status(self) -> ProcessStatus:
        """Return whether the program is still running, and if not, how it ended."""
        return self._perform(self._protocol.status())

    def logs(self, after: Logs | None = None) -> Logs:
        """Return the program's latest output. Pass earlier logs as `after` to get only what has come since."""
        return self._perform(self._protocol.logs(after))

    def write(self, data: bytes | str, *, close: bool = False) -> ProcessStatus:
        """Add to the standard input of a program that was started with `open_stdin`. `close` ends that input."""
        return self._perform(self._protocol.write(data, close))

    def wait(self, timeout_s: float | None = None) -> ProcessStatus:
        """Wait for the program to end, and return its status. After `timeout_s`, return its current status."""
        return self._perform(self._protocol.wait(timeout_s))

    def kill(self, signal: Literal["KILL", "TERM", "INT", "HUP"] = "KILL") -> ProcessStatus:
        """Kill the program and everything that it has started. A signal other than KILL only asks it to end."""
        return self._perform(self._protocol.kill(signal))


class Stream:
    """A running program's input and output, from `Workspace.spawn` or `Workspace.terminal`.

    As a context manager, it is closed on exit.

    One thread may write while another reads.
    """

    task_id: str

    def __init__(self, protocol: StreamProtocol, perform: Perform) -> None:
        self.task_id = protocol.task_id
        self._protocol = protocol
        self._perform = perform

    def write(self, data: bytes | str) -> bool:
        """Send data to the program's standard input, and return whether it accepts more.

        This waits while the program is not reading, or while its own output is not being read.
        """
        return self._perform(self._protocol.write(data))

    def end(self) -> None:
        """Close the program's standard input."""
        self._perform(self._protocol.end())

    def resize(self, rows: int, columns: int) -> None:
        """Change the size of the program's terminal."""
        self._perform(self._protocol.resize(rows, columns))

    def read(self) -> bytes:
        """Return the next piece of the program's output as soon as there is one, or empty bytes at the end."""
        return self._perform(self._protocol.read())

    def wait(self) -> RunResult:
        """Wait for the program to end, and return its result. Its `stdout` is the output that had not been read."""
        return self._perform(self._protocol.wait())

    def close(self) -> None:
        """Cancel the program, if it has not ended."""
        self._perform(self._protocol.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Workspace(Resource[WorkspaceProtocol]):
    """A sandbox that keeps its files, processes and variables between calls.

    It comes from `Client.workspace` or `Client.attach`. As a context manager, it is closed on exit.

    Threads may share one workspace.
    """

    id: str
    name: str | None
    profile: str
    files: Files
    warnings: list[str]
    """What will not work in the snapshot that it has just started from. Each is also logged, to the logger `reachd`."""

    def _on_open(self, protocol: WorkspaceProtocol) -> None:
        self.id = protocol.info.id
        self.name = protocol.info.name
        self.profile = protocol.info.profile
        self.warnings = protocol.warnings
        self.files = Files(FilesProtocol(protocol.handle), self._perform)
        self._protocol = protocol

    def run(
        self,
        code: str,
        *,
        language: str | None = None,
        args: Sequence[str] | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_s: float | None = None,
        stdin: bytes | str | IO[bytes] | Iterable[bytes] | None = None,
        request_id: str | None = None,
        priority: Priority = "normal",
        deadline_s: float | None = None,
        trace_id: str | None = None,
        callback: str | None = None,
        on_output: OnOutput | None = None,
    ) -> RunResult:
        """Run a script in a new process, and return its output and exit code.

        `language` defaults to the profile's, and `args` are the script's command-line arguments. Everything else is as
        in `exec`.
        """
        inputs = {"language": language, "args": args, "cwd": cwd, "env": env, "timeout_s": timeout_s, "stdin": stdin}
        return self._perform(
            self._protocol.run(
                code,
                inputs,
                request_id=request_id,
                priority=priority,
                deadline_s=deadline_s,
                trace_id=trace_id,
                callback=callback,
                on_output=on_output,
            )
        )

    def exec(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_s: float | None = None,
        stdin: bytes | str | IO[bytes] | Iterable[bytes] | None = None,
        request_id: str | None = None,
        priority: Priority = "normal",
        deadline_s: float | None = None,
        trace_id: str | None = None,
        callback: str | None = None,
        on_output: OnOutput | None = None,
    ) -> RunResult:
        """Run a program, and return its output and exit code. No shell reads `argv`.

        A program that exits with an error or reaches a limit does not raise. What it leaves running goes on as the
        result's `background` process, if policy grants `processes.start`, and is otherwise ended. Cancelling or
        interrupting this call cancels the program.

        `cwd` is a folder of the workspace, and the program is killed after `timeout_s`. A file or an iterable
        as `stdin` is streamed, and `on_output` is then first called once all of it has been sent. The other parameters
        are those of `Client.call`.
        """
        inputs = {"cwd": cwd, "env": env, "timeout_s": timeout_s, "stdin": stdin}
        return self._perform(
            self._protocol.exec(
                argv,
                inputs,
                request_id=request_id,
                priority=priority,
                deadline_s=deadline_s,
                trace_id=trace_id,
                callback=callback,
                on_output=on_output,
            )
        )

    def eval(
        self,
        code: str,
        *,
        timeout_s: float | None = None,
        context: str | None = None,
        request_id: str | None = None,
        priority: Priority = "normal",
        deadline_s: float | None = None,
        trace_id: str | None = None,
        callback: str | None = None,
        on_output: OnOutput | None = None,
    ) -> EvalResult:
        """Run Python in an interpreter that keeps its variables between calls.

        An exception in the code does not raise here: it is the result's `error`. The code is interrupted after
        `timeout_s`. Each `context` that you name is an interpreter with its own variables. Where IPython is installed,
        the code may have `!` and `%` lines. The other parameters are those of `Client.call`.
        """
        return self._perform(
            self._protocol.eval(
                code,
                timeout_s,
                context,
                request_id=request_id,
                priority=priority,
                deadline_s=deadline_s,
                trace_id=trace_id,
                callback=callback,
                on_output=on_output,
            )
        )

    def restart(self, context: str | None = None) -> None:
        """End the interpreter of `eval`, or that of one context, even in the middle of a cell. The files stay."""
        self._perform(self._protocol.restart(context))

    def start(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_s: float | None = None,
        open_stdin: bool = False,
    ) -> Process:
        """Start a program in the background, and return without waiting for it. It is killed after `timeout_s`.

        Its standard input is empty, unless `open_stdin` keeps it open for the process's `write`.
        """
        process = self._perform(self._protocol.start(argv, open_stdin, cwd=cwd, env=env, timeout_s=timeout_s))
        return Process(process, self._perform)

    def process(self, process_id: str) -> Process:
        """Return a handle on a background process that was started earlier. This sends no request."""
        return Process(ProcessProtocol(self._protocol.handle, process_id), self._perform)

    def processes(self) -> Listing[ProcessStatus]:
        """Return the background processes that are running, and the latest that have ended."""
        return self._perform(self._protocol.processes())

    def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_s: float | None = None,
    ) -> Stream:
        """Start a program, and return a stream that writes to its standard input and reads its standard output.

        That output has no size limit. Its standard error is in the result that the stream's `wait` returns.
        """
        stream = self._perform(self._protocol.spawn(argv, cwd=cwd, env=env, timeout_s=timeout_s))
        return Stream(stream, self._perform)

    def terminal(
        self,
        argv: Sequence[str] | None = None,
        *,
        rows: int = 24,
        columns: int = 80,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_s: float | None = None,
    ) -> Stream:
        """Open a terminal that runs `argv`, by default bash. It is closed if nobody reads it for a minute."""
        stream = self._perform(self._protocol.terminal(argv, rows, columns, cwd=cwd, env=env, timeout_s=timeout_s))
        return Stream(stream, self._perform)

    def forward(
        self,
        port: int,
        *,
        local_port: int = 0,
        lifetime_s: float | None = None,
        on_pending: OnPending | None = None,
        on_error: OnError | None = None,
    ) -> Forward:
        """Listen on `local_port` of 127.0.0.1, by default a free one, and relay each connection to `port` here.

        The forward ends after `lifetime_s`, by default four hours. If it needs approval, `on_pending` is called with
        its task, and this waits. A connection that cannot be made is reset, and `on_error` is called with the reason.
        For a browser, use `preview`.
        """
        opening = open_forward(self._protocol.handle, port, lifetime_s, on_pending)
        return Forward(opening, self._perform, local_port, on_error)

    def preview(self, port: int, *, lifetime_s: float | None = None, on_pending: OnPending | None = None) -> Preview:
        """Let browsers reach the web server on `port`, and return the link. It needs nothing more of this client.

        The preview ends after `lifetime_s`, by default an hour. `on_pending` is as in `forward`.
        """
        return self._perform(open_preview(self._protocol.handle, port, lifetime_s, on_pending))

    def close_preview(self, preview_id: str | None = None) -> list[str]:
        """End one preview, or by default all of this workspace's, and return the ids of those that were open."""
        return self._perform(close_preview(self._protocol.handle, preview_id))

    def snapshot(self, name: str | None = None) -> Snapshot:
        """Save the workspace's files, to start another workspace from. This replaces any snapshot of that name."""
        return self._perform(self._protocol.snapshot(name))

    def extend(self, lifetime_s: float | None = None) -> WorkspaceInfo:
        """Give the workspace a new lifetime, counted from now."""
        return self._perform(self._protocol.extend(lifetime_s))

    def close(self) -> None:
        """End the workspace, and discard its files. It may have ended already."""
        self._perform(self._protocol.close())

    def __exit__(self, *exception: object) -> None:
        self.close()

"""Carries out the actions on files: `files.read` is the method `read`."""

from collections.abc import Mapping, Sequence
from typing import Any

from reachd_adapters import Failure, json_bytes
from reachd_adapters.failures import declined
from reachd_adapters.sandbox.channels import Channel, Message
from reachd_controller.base.errors import shown
from reachd_controller.core.lifecycle.execution import Execution
from reachd_controller.core.lifecycle.task_stream import TaskStream
from reachd_controller.features.workspaces.actions import TRANSFER_S
from reachd_controller.features.workspaces.masks import Masks
from reachd_controller.features.workspaces.scope import Scope
from reachd_controller.features.workspaces.workspace import TRANSFER_WINDOW_BYTES, Workspace
from reachd_controller.results.detectors import MAX_MATCH_BYTES
from reachd_images.runner.workspace.searching import EXCERPT_CHARACTERS
from reachd_images.runner.workspace.tree import own_name

_TRANSFERS = ("upload", "download", "copy")
_ON_THE_LINK_ITSELF = ("stat", "move", "delete")
Result = Mapping[str, Any]
Data = str | Mapping[str, str]


class Files:
    """The handlers of the `files.*` actions, for one attempt on one workspace."""

    def __init__(self, workspace: Workspace, execution: Execution) -> None:
        self._workspace = workspace
        self._active = execution.active
        self._scope = Scope(workspace, execution.authorized)
        self._masks = Masks(execution)

    async def perform(self, verb: str, path: str | Sequence[str], **options: Any) -> Result:
        """Carry out one action. If its path leads through a link, carry it out on the path that the link leads to.

        Most paths have no link, so the action is first tried as it is. A transfer is not tried twice.
        """
        handler = getattr(self, verb)
        if verb not in _TRANSFERS:
            try:
                return dict(await handler(path=path, **options))
            except Failure as failure:
                if failure.code != "is_a_link":
                    raise
        resolved = await self._scope.resolve(path, follow_last=verb not in _ON_THE_LINK_ITSELF)
        result = await handler(path=resolved or path, **options)
        return {**result, "resolved_path": resolved} if resolved else dict(result)

    async def _request(self, operation: str, content: Data | None = None, **options: Any) -> Result:
        return (
            await self._workspace.request(operation, None if content is None else json_bytes.decode(content), **options)
        ).fields

    async def _run_job(self, operation: str, **options: Any) -> Result:
        """Run an operation that may take long, without holding up the workspace's quick operations."""
        return (
            await self._workspace.wait_for_answer(self._workspace.start_operation(operation, **options), TRANSFER_S)
        ).fields

    async def read(self, path: str, **span: float) -> Result:
        try:
            about, content = await self._read(path, **{key: int(span[key]) for key in span})
        except Failure as failure:
            if failure.code == "too_large" and not span:  # The SDK would download it, and so get past this mask.
                self._masks.require_unchecked_files(f"{shown(path)} must be read in ranges, because a download")
            raise
        before = after = b""
        if span and self._masks.read_text:
            start, margin = about["offset"], min(about["offset"], MAX_MATCH_BYTES)
            _, before = await self._read(path, offset=start - margin, length=margin)
            _, after = await self._read(path, offset=start + len(content), length=MAX_MATCH_BYTES)
        await self._masks.require_content(path, before, content, after)
        return {"content": json_bytes.encode(content), **about}

    async def _read(self, path: str, **span: int) -> Message:
        return await self._workspace.request("read", None, path=path, **span)

    async def write(self, **options: Any) -> Result:
        return await self._request("write", **options)

    async def append(self, **options: Any) -> Result:
        return await self._request("append", **options)

    async def replace(self, **options: Any) -> Result:
        return await self._request("replace", **options)

    async def stat(self, path: str) -> Result:
        return await self._request("stat", path=path)

    async def mkdir(self, path: str) -> Result:
        return await self._request("mkdir", path=path)

    async def list(self, path: str, recursive: bool, limit: int) -> Result:
        return await self.glob(path, "**" if recursive else "*", limit)

    async def glob(self, path: str, pattern: str, limit: int) -> Result:
        return await self._request(
            "glob", path=path, pattern=pattern, limit=int(limit), only=await self._scope.readable(path)
        )

    async def search(self, path: str, limit: int, **options: Any) -> Result:
        if self._masks.read_text and "encoding" in options:  # Text in the wrong encoding would pass every detector.
            self._masks.require_unchecked_files("A search with an `encoding`")
        found = await self._run_job(
            "search", path=path, limit=int(limit), only=await self._scope.readable(path), **options
        )
        for match in found["matches"]:
            if len(match["text"]) >= EXCERPT_CHARACTERS:
                match["text"] = self._masks.excerpt(match["text"])
        return found

    async def move(self, path: tuple[str, str], overwrite: bool) -> Result:
        await self._scope.require_tree(*path)
        return await self._request("move", path=path[0], to=path[1], overwrite=overwrite)

    async def copy(self, path: tuple[str, str], overwrite: bool) -> Result:
        await self._scope.require_tree(*path)
        return await self._run_job("copy", path=path[0], to=path[1], overwrite=overwrite)

    async def delete(self, path: str, recursive: bool) -> Result:
        if recursive:
            await self._scope.require_tree(path)
        return await self._request("delete", path=path, recursive=recursive)

    async def _transfer(self, channel: Channel, stream: TaskStream) -> Message:
        self._active.open_stream(stream)
        try:
            return await self._workspace.wait_for_answer(channel, TRANSFER_S, stream.wait_until_done(may_pause=False))
        except Failure as failure:
            failure.result = stream.totals()
            raise

    async def upload(
        self, path: str, size_bytes: int, unpack: bool, executable: bool, mode: str = "644", encoding: str | None = None
    ) -> Result:
        """Receive a stream under a draft name, and move it into place only once it is complete and policy allows it."""
        draft = own_name()
        options = {"path": path, "draft": draft, "size_bytes": size_bytes, "unpack": unpack, "is_exact": False}
        channel = self._workspace.start_operation("upload", None, TRANSFER_WINDOW_BYTES, encoding=encoding, **options)
        stream = TaskStream(channel, max_input_bytes=size_bytes)
        try:
            received = (await self._transfer(channel, stream)).fields
            if stream.input.size_bytes != size_bytes:
                cut = f"{stream.input.size_bytes} of its {size_bytes} bytes, so {shown(path)} is as it was"
                raise declined("stream_cut", f"The upload ended after {cut}.")
            if unpack:
                await self._scope.require((f"{path}/{inner}" for inner in received["paths"]), path)
            await (
                self._request("merge", path=path, draft=draft)
                if unpack
                else self._request("commit", path=path, draft=draft, executable=executable, mode=mode)
            )
        except BaseException:
            self._workspace.start_operation("discard", draft=draft)
            raise
        return {"files": received["files"], "input": stream.input.reading()}

    async def download(self, path: str, links: bool, exclude: Sequence[str] = ()) -> Result:
        self._masks.require_unchecked_files("A download")
        only = await self._scope.readable(path)
        channel = self._workspace.start_operation(
            "download", None, TRANSFER_WINDOW_BYTES, path=path, is_exact=False, only=only, links=links, exclude=exclude
        )
        stream = TaskStream(channel, has_output=True)

        def note_size(note: Message) -> None:
            size_bytes = note.fields.get("size_bytes")
            stream.total_bytes = size_bytes if isinstance(size_bytes, int) and 0 <= size_bytes < 2**63 else None

        channel.on_note = note_size
        sent = (await self._transfer(channel, stream)).fields
        if stream.total_bytes not in (None, stream.output.size_bytes):
            raise declined("file_changed", f"{shown(path)} was not sent whole. If it shrank meanwhile, try again.")
        return sent | stream.totals()

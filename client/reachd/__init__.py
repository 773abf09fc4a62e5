"""The Python SDK of Agent-Reach. Start with `Client`, or with `AsyncClient` for asyncio.

The names here and `reachd.v1` are public. Every other submodule is internal, and they form three layers:

- `_async_client`, `_async_device`, `_async_workspace` and `_async_toolbox` hold the public signatures and docstrings.
  scripts/unasync generates their blocking forms, such as `_client`.
- The `_*_protocol` modules hold the logic, written once and with no I/O. `_steps` explains how.
- `_transports` performs that logic's steps over gRPC.
"""

from reachd._agent import AgentRun, ReachAgent
from reachd._async_client import AsyncClient
from reachd._async_device import AsyncDevice, AsyncLease
from reachd._async_toolbox import AsyncToolbox
from reachd._async_workspace import AsyncFiles, AsyncProcess, AsyncStream, AsyncWorkspace
from reachd._client import Client
from reachd._device import Device, Lease
from reachd._errors import ApprovalPending, Busy, Denied, OutcomeUnknown, ReachError, TaskFailed
from reachd._forwarding import AsyncForward, Forward
from reachd._paging import Listing
from reachd._readings import DeviceState, Reading, Sample
from reachd._tool_results import Image, ToolResult
from reachd._tool_schemas import Tool
from reachd._toolbox import Toolbox
from reachd._values import Action, Event, Grant, Output, Page, RunResult, Task, TaskError, TaskState
from reachd._work import Assignment, Card, WorkFailed
from reachd._worker import Worker
from reachd._workspace import Files, Process, Stream, Workspace
from reachd._workspace_values import (
    EvalError,
    EvalResult,
    FileInfo,
    Found,
    Logs,
    Match,
    Preview,
    ProcessStatus,
    Skipped,
    Snapshot,
    Table,
    Transfer,
    WorkspaceInfo,
)

__all__ = [
    "Action",
    "AgentRun",
    "ApprovalPending",
    "Assignment",
    "AsyncClient",
    "AsyncDevice",
    "AsyncFiles",
    "AsyncForward",
    "AsyncLease",
    "AsyncProcess",
    "AsyncStream",
    "AsyncToolbox",
    "AsyncWorkspace",
    "Busy",
    "Card",
    "Client",
    "Denied",
    "Device",
    "DeviceState",
    "EvalError",
    "EvalResult",
    "Event",
    "FileInfo",
    "Files",
    "Forward",
    "Found",
    "Grant",
    "Image",
    "Lease",
    "Listing",
    "Logs",
    "Match",
    "OutcomeUnknown",
    "Output",
    "Page",
    "Preview",
    "Process",
    "ProcessStatus",
    "ReachAgent",
    "ReachError",
    "Reading",
    "RunResult",
    "Sample",
    "Skipped",
    "Snapshot",
    "Stream",
    "Table",
    "Task",
    "TaskError",
    "TaskFailed",
    "TaskState",
    "Tool",
    "ToolResult",
    "Toolbox",
    "Transfer",
    "WorkFailed",
    "Worker",
    "Workspace",
    "WorkspaceInfo",
]

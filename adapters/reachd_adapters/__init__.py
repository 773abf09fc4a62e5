"""The adapter contract, and the built-in adapters that carry out actions.

The names exported here and `reachd_adapters.testing` are public. Every other submodule is internal. Start with
`contract.py`, and then read `redis/`, which is the smallest adapter.

- `http`, `mcp`, `sql`, `redis`, `objects`, `messages`, `knowledge` and `sandbox` each hold one kind of adapter.
- `device` is the controller's end of the edge protocol.
- `web` holds what the adapters for network services share, and `parsing` confines parsers of untrusted documents.
"""

from reachd_adapters.contract import (
    Action,
    Adapter,
    Attempt,
    Caller,
    Check,
    Context,
    Failure,
    Hook,
    Inverse,
    Launch,
    Pending,
    Program,
    Risk,
    Secrets,
    Target,
    ToolHints,
    Usage,
)

__all__ = [
    "Action",
    "Adapter",
    "Attempt",
    "Caller",
    "Check",
    "Context",
    "Failure",
    "Hook",
    "Inverse",
    "Launch",
    "Pending",
    "Program",
    "Risk",
    "Secrets",
    "Target",
    "ToolHints",
    "Usage",
]

"""Declares the action `network.connect`."""

import ipaddress
from collections.abc import Mapping
from typing import Any

from reachd_adapters import Action, Risk, ToolHints
from reachd_controller.policy.addresses import CONNECT

_DETAILS = """\
A run or workspace with `network` gets an HTTP proxy in `http_proxy` and `https_proxy`, which leads to the controller.
Each connection through it is one of these tasks, and a script whose connection is denied gets an HTTP 403.

- A DNS lookup itself sends information out. So the controller looks a name up only if a rule that bounds `host` could
  allow it, or if the caller may connect to any public address without approval. A rule that bounds only `address`
  serves numeric addresses and `localhost`.
- Under an `approve` rule that does not bound `host`, the approver sees the name alone. The name is looked up
  afterwards, and its address is checked then.
- The controller connects to exactly the address that was checked. It connects directly, and not through a proxy of its
  own.
- **Loopback, private, link-local and other addresses that are not public are refused unless the rule names them**,
  under `address` or `host`, by `one_of` or by `cidrs` no wider than /8, or /7 for IPv6.
- `localhost` means the sandbox itself if something listens there, and otherwise the controller's machine.
- Rate limits, budgets and approvals apply as to any task. A connection waits two minutes for approval. A halt, a new
  policy or a revoked token that would refuse an open connection cuts it within a second.
- The task's timeline records how many bytes went each way, and their digests are stored with it.
- A run or workspace may have 64 connections open at once. The profile's `network_mb` and `connections` limit its
  totals.

**The content is not checked.** TLS is not intercepted, so an allowed host can be sent anything, and a server that
fronts several sites can be asked for any of them. Only TCP is carried, and only from programs that use the proxy. There
is no DNS and no UDP inside a sandbox.
"""


def _check(args: Mapping[str, Any]) -> None:
    if "address" in args:
        ipaddress.ip_address(args["address"])


CONNECT_ACTION = Action(
    name=CONNECT,
    description="Open a TCP connection. A sandbox with `network` asks for this by itself; nobody else can.",
    schema={
        "type": "object",
        "properties": {
            "host": {"type": "string", "pattern": "^[a-z0-9_.:-]{1,253}$", "description": "As the script named it."},
            "port": {"type": "integer", "minimum": 1, "maximum": 65535},
            "address": {"type": "string", "maxLength": 45, "description": "The one that is dialled."},
        },
        "required": ["host", "port"],
        "additionalProperties": False,
    },
    example={"host": "example.org", "port": 443},
    risk=Risk.WRITE,
    timeout_s=30,
    cancellable=True,
    check=_check,
    tool=ToolHints(listing="never"),
    returns="`connected`, which is true, and the `address` if the name was looked up only after an approval.",
    details=_DETAILS,
)

"""Declares the actions that open a workspace's port to its caller or to a browser."""

from collections.abc import Iterator
from dataclasses import replace

from reachd_adapters import Action, Risk
from reachd_adapters.sandbox.profile import Profile
from reachd_controller.features.workspaces.actions import REFERENCE, declare, seconds

FORWARD, PREVIEW, CLOSE_PREVIEW = "workspace.forward", "workspace.preview", "workspace.close_preview"
_FORWARD_S, _PREVIEW_S = 4 * 3600, 3600
_PORT = {"type": "integer", "minimum": 1, "maximum": 65535, "description": "On the workspace's 127.0.0.1 or ::1."}
_DIGEST = {"type": "string", "pattern": "^[0-9a-f]{64}$", "description": "SHA-256 of the link's secret, in hex."}


def port_actions(profile: Profile) -> Iterator[Action]:
    """Yield the actions on ports.

    A page that a sandbox serves runs in a browser, outside the sandbox and with the browser's network. So the actions
    that open a port are not of low risk, and no wildcard grants them.
    """
    max_s, until = profile.max_lifetime_s, "Seconds until it ends, with its connections."
    forward = declare(
        FORWARD,
        "Carry TCP connections from the caller to a port in a workspace.",
        {"port": 8000},
        {"port": _PORT, "lifetime_s": seconds(until, _FORWARD_S, max_s)},
        max_duration_s=max_s,
    )
    preview = declare(
        PREVIEW,
        "Serve a web server in a workspace to browsers that have a secret.",
        {"port": 8000, "digest": "0123456789abcdef" * 4},
        {"port": _PORT, "digest": _DIGEST, "lifetime_s": seconds(until, _PREVIEW_S, max_s)},
    )
    yield from (replace(action, risk=Risk.WRITE) for action in (forward, preview))
    which = {"preview": REFERENCE | {"description": "Its id. By default, all of the workspace's."}}
    yield declare(CLOSE_PREVIEW, "End a preview, with its connections.", {}, which, idempotent=True, stops=True)

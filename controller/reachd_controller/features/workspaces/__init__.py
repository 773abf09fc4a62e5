"""Workspaces: sandboxes that their callers keep, with their files, commands and snapshots.

Start at `feature.py`, which routes each action. `workspace.py` talks to the runner inside one sandbox, and
`registry.py` tracks the open workspaces. `ports/` carries connections to the servers in them.
"""

"""Carries connections to the ports of a workspace: forwarded to its caller's machine, or previewed in a browser.

Start at `registry.py`, which carries out the actions. `open_port.py` has what a forward and a preview share, and
`preview_headers.py` has every rule that keeps a previewed page apart from the console and from other previews.
"""

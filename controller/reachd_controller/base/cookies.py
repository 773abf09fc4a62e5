"""Names the controller's own cookies, so that they can be recognised and kept out of sandboxes.

A browser does not keep the cookies of two ports apart. It sends the console's session to any server on the same host.
"""

import re

OWN_COOKIE = re.compile(rb"reach_[0-9a-f]{16}=")
"""Matches the start of the cookie of any controller's console, and of any preview."""
OWN_COOKIE_BYTES = len("reach_=") + 16
"""The length of what `OWN_COOKIE` matches."""


def cookie_name(owner_id: str) -> str:
    """Return the name of the cookie of a store's console or of a preview. The id is 16 hexadecimal digits."""
    return f"reach_{owner_id}"

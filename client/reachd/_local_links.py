"""Makes the links of a download. One that leads out of its folder could show a later reader this machine's secrets."""

import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path, PurePath

from reachd._workspace_values import Skipped

_LEADS_OUT = "it is a link that leads out of the folder"


def make_links(links: Mapping[str, str], folder: Path, *, may_lead_out: bool) -> list[Skipped]:
    """Make each link, given its path from the folder and its text, and return those that are left out."""
    root, skipped = folder.resolve(), {}
    new = {name: text for name, text in links.items() if not _is_there(root / name, text)}
    for name, text in new.items():
        if why := _make(root, name, text, may_lead_out):
            skipped[name] = why
    # A link can also lead out through one that was in the folder before, which shows only once all of them exist.
    for name in () if may_lead_out else new.keys() - skipped.keys():
        if not Path(os.path.realpath(root / name)).is_relative_to(root):
            (root / name).unlink()
            skipped[name] = _LEADS_OUT
    return [Skipped(name, why) for name, why in skipped.items()]


def _is_there(path: Path, text: str) -> bool:
    return path.is_symlink() and os.readlink(path) == text


def _make(root: Path, name: str, text: str, may_lead_out: bool) -> str | None:
    """Make one link, or return why it is left out."""
    parent = Path(os.path.realpath((root / name).parent))
    if not parent.is_relative_to(root):
        return "it lies under a link that leads out of the folder"
    # After a name, `..` could go back from wherever another link leads, so it may come only at the start.
    target = PurePath(text)
    ups = len(list(takewhile("..".__eq__, target.parts)))
    if not may_lead_out and (target.anchor or ".." in target.parts[ups:] or ups > len(parent.relative_to(root).parts)):
        return _LEADS_OUT
    temporary = parent / f".reach-{os.urandom(4).hex()}"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        temporary.symlink_to(text)
        temporary.replace(parent / PurePath(name).name)
    except (OSError, ValueError) as error:
        with suppress(OSError):
            temporary.unlink()
        return f"it is a link, and could not be made here ({getattr(error, 'strerror', error)})"
    return None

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
    root = folder.resolve()
    made: dict[str, Path] = {}
    skipped = []
    for name, text in links.items():
        path = Path(os.path.realpath((root / name).parent), PurePath(name).name)
        if path.is_symlink() and os.readlink(path) == text:
            continue
        if why := _objection(root, path, text, may_lead_out) or _make(path, text):
            skipped.append(Skipped(name, why))
        else:
            made[name] = path
    # A later link can make an earlier one lead out, through a link that was in the folder before. Each path in `made`
    # has only real folders above it, and no folder is ever replaced, so it still names the link that was made.
    for name, path in made.items():
        if not (may_lead_out or _is_inside(path, root)):
            path.unlink(missing_ok=True)
            skipped.append(Skipped(name, _LEADS_OUT))
    return skipped


def _is_inside(path: Path, root: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(root)


def _objection(root: Path, path: Path, text: str, may_lead_out: bool) -> str | None:
    """Return why a link may not be made at a path whose folder has been resolved, or None if it may."""
    if not path.parent.is_relative_to(root):
        return "it lies under a link that leads out of the folder"
    # After a name, `..` could go back from wherever another link leads, so it may come only at the start.
    target = PurePath(text)
    ups = len(list(takewhile("..".__eq__, target.parts)))
    climbs_out = target.anchor or ".." in target.parts[ups:] or ups > len(path.parent.relative_to(root).parts)
    if "\0" in text or (not may_lead_out and (climbs_out or not _is_inside(path.parent / target, root))):
        return _LEADS_OUT
    if path.exists() and not path.is_symlink():
        return "it is a link, and a file or folder of that name is here already"
    return None


def _make(path: Path, text: str) -> str | None:
    """Make one link, or return why that failed."""
    temporary = path.with_name(f".reach-{os.urandom(4).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.symlink_to(text)
        temporary.replace(path)
    except OSError as error:
        with suppress(OSError):
            temporary.unlink()
        return f"it is a link, and could not be made here ({error.strerror})"
    return None

"""Names the images. This is apart from `build.py`, so that reading a profile does not load Docker's library."""

DEBIAN_SUITES = {12: "bookworm", 13: "trixie"}
"""The releases of Debian on which the images can be built."""
DEFAULT_DEBIAN = 13


def image_name(profile: str, prefix: str = "reachd", debian: int = DEFAULT_DEBIAN) -> str:
    """Return the name of a profile's image. One on an older Debian has its own tag, so that both can be kept."""
    return f"{prefix}-{profile.lower()}:{'latest' if debian == DEFAULT_DEBIAN else f'debian{debian}'}"


def registry_base(debian: int = DEFAULT_DEBIAN) -> str:
    """Return the name of Debian's own image."""
    return f"debian:{DEBIAN_SUITES[debian]}-slim"


def bootstrapped_base(debian: int = DEFAULT_DEBIAN) -> str:
    """Return the name of the base image that is made from Debian's packages where no registry answers."""
    return f"reachd-debian:{debian}"

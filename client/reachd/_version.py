"""The version of Agent-Reach that is installed."""

from importlib.metadata import PackageNotFoundError, version


def installed_version() -> str:
    """Return the version of the whole package, or else that of the slim client package."""
    try:
        return version("reachd")
    except PackageNotFoundError:
        return version("reachd-client")

"""The link to a preview. The SDK makes it, and the controller serves its path."""

ENTRY_PATH = "/.reach/enter"


def link(origin: str, secret: str) -> str:
    return f"{origin}{ENTRY_PATH}#{secret}"

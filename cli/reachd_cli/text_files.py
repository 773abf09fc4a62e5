"""Decodes the files and the input that a user gives to a command."""

from reachd import _text
from reachd_cli.terminal import CommandError


class NotText(CommandError, ValueError):
    """The bytes are not valid in the file's encoding."""


def decode(content: bytes, source: object, errors: str = "strict") -> str:
    """Return the text without its byte order mark. Raises `NotText`, which names `source` and the line."""
    try:
        return _text.decode(content, errors)
    except UnicodeDecodeError as error:
        line = 1 + error.object[: error.start].decode(error.encoding).count("\n")
        raise NotText(f"{source}:{line}: this is not UTF-8 text. Save it as UTF-8.") from None

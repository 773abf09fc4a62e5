"""Decides how a workspace's text is decoded. Nothing is guessed: a caller names the encoding, or a file's mark does."""

from __future__ import annotations

import codecs

from reachd_images.runner.workspace.faults import Fault, shown

# The mark of UTF-32 begins with that of UTF-16, so it comes first.
_MARKED = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
HOW_TO_NAME = "Give its `encoding`, such as cp1252, shift_jis or utf-16-le"


def of_file(head: bytes, named: str | None) -> str:
    """Return the encoding of a file that begins with these bytes. It keeps a byte order mark as a character."""
    marked = next((encoding for mark, encoding in _MARKED.items() if head.startswith(mark)), None)
    try:
        named = named and codecs.lookup(named).name
    except LookupError:
        raise Fault("wrong_encoding", f"The image's Python has no encoding {named!r}.") from None
    if named in (None, "utf-16", "utf-32"):
        return marked or (f"{named}-le" if named else "utf-8")
    return "utf-8" if named == "utf-8-sig" else str(named)


def decode_for_editing(content: bytes, named: str | None, path: str) -> tuple[str, str]:
    """Return a file's text and its encoding. Raises `Fault` unless encoding that text gives the same bytes again."""
    encoding = of_file(content, named)
    try:
        text = content.decode(encoding)
        if text.encode(encoding) == content and (named or "\0" not in text):
            return text, encoding
    except UnicodeError:
        pass
    raise Fault("wrong_encoding", f"{shown(path)} is not {encoding} text, so it was not changed. {HOW_TO_NAME}.")


def encode_edited(text: str, encoding: str, path: str) -> bytes:
    try:
        return text.encode(encoding)
    except UnicodeEncodeError as error:
        missing = error.object[error.start]
        raise Fault("wrong_encoding", f"{encoding} has no {missing!r}, so {shown(path)} was not changed.") from None

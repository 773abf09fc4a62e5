"""Decodes a text file as editors and shells save it. Windows PowerShell writes UTF-16, with a byte order mark."""

import codecs

UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def decode(content: bytes, errors: str = "strict") -> str:
    """Return the text without its byte order mark. It is UTF-8 unless that mark says that it is UTF-16."""
    return content.decode("utf-16" if content.startswith(UTF_16_MARKS) else "utf-8-sig", errors)

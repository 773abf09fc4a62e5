"""Opens one file of a folder safely, parses it in a confined process, and cuts it into passages."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from pydantic import TypeAdapter

from reachd_adapters.knowledge.content import DOCUMENT_CHARS, FORMAT_BY_SUFFIX, Content, Section
from reachd_adapters.knowledge.settings import Folder
from reachd_adapters.knowledge.versions import VersionInfo, version_info_of
from reachd_adapters.parsing.process import Limits, OutOfTime, ParserProcess
from reachd_adapters.parsing.protocol import Unreadable
from reachd_adapters.platforms import open_without_links

PASSAGE_CHARS = 800
HEADING_CHARS = 200
MEMORY_BYTES = 1024**3
_ANSWER_BYTES = 32 * 1024**2
_NOT_PLAIN = "it is not a plain file inside the folder"
_CONTENT = TypeAdapter(Content)
_BREAKS = [re.compile(it) for it in (r"\n\s*\n", r"[.!?]\s|[\u3002\uff01\uff1f]", r"\n", r"[\s\uff0c\uff1b\u3001]")]
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")


@dataclass(frozen=True)
class Document:
    """A parsed file, ready to be indexed."""

    title: str
    version_info: VersionInfo
    passages: list[Section]


def parser_for(settings: Folder) -> ParserProcess:
    limits = Limits(cpu_s=settings.parse_s, memory_bytes=MEMORY_BYTES, answer_bytes=_ANSWER_BYTES)
    return ParserProcess("reachd_adapters.knowledge.formats", limits, allow_unconfined=settings.allow_unconfined_parser)


def read(root: Path, source: str, settings: Folder, parser: ParserProcess) -> Document:
    """Read one file under `root`, which must be resolved. Raise `Unreadable`, or `ParserUnavailable`."""
    path = root / source
    try:
        data, modified = _bytes(path, int(settings.file_mb * 1024 * 1024))
    except OSError as error:
        raise Unreadable(f"it cannot be opened: {error.strerror}") from None
    format_name = FORMAT_BY_SUFFIX[path.suffix.lower()]
    try:
        content = parser.parse(data, _CONTENT, format_name=format_name, encoding=settings.encoding)
    except OutOfTime:
        raise Unreadable("it takes longer than the folder's `parse_s`") from None
    if sum(len(section.text) for section in content.sections) > DOCUMENT_CHARS:
        raise Unreadable(f"it holds over {DOCUMENT_CHARS:,} characters; divide it")
    if any(section.page is not None and not 0 < section.page < 2**31 for section in content.sections):
        raise Unreadable("its parser gave an impossible page number")
    stated = {key: _CONTROLS.sub(" ", value) for key, value in content.stated.items()}
    version_info = version_info_of(source, stated, modified.date())
    first_heading = next((section.heading for section in content.sections if section.heading), "")
    passages = []
    for section in content.sections:
        heading = _line(section.heading)
        passages += [Section(heading, text, section.page) for text in _cut(section.text.strip() or section.heading)]
    title = _line(stated.get("title", "")) or _line(first_heading) or _line(path.stem)
    warning = "; ".join(filter(None, [_line(content.warning), version_info.warning]))
    return Document(title, replace(version_info, warning=warning), passages)


def _bytes(path: Path, max_bytes: int) -> tuple[bytes, datetime]:
    """Return a file's content and its modification time.

    It follows no link, because a folder on the way may have become one since the scan.
    """
    try:
        descriptor = open_without_links(path)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise Unreadable(_NOT_PLAIN) from None
        raise
    with open(descriptor, "rb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise Unreadable(_NOT_PLAIN)
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise Unreadable("it is larger than the folder's `file_mb`")
    try:
        return data, datetime.fromtimestamp(status.st_mtime, UTC)
    except (ValueError, OverflowError):
        raise Unreadable("its time of last change is not a date; save it again") from None


def _line(text: str) -> str:
    return " ".join(_CONTROLS.sub(" ", text).split())[:HEADING_CHARS]


def _cut(text: str) -> Iterator[str]:
    """Yield the text as passages, each cut at the strongest break in its last two thirds."""
    text, start = _CONTROLS.sub(" ", text), 0
    while start < len(text):
        end = start + PASSAGE_CHARS
        if end < len(text):
            choices = (list(pattern.finditer(text, start + PASSAGE_CHARS // 3, end)) for pattern in _BREAKS)
            end = next((found[-1].end() for found in choices if found), end)
        if passage := text[start:end].strip():
            yield passage
        start = end

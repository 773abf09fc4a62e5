"""The settings of a folder of documents, and of a notebook."""

import hashlib
import io
import re
from typing import Annotated

from pydantic import AfterValidator, Field, RootModel

from reachd_edge.files.model import FileModel, Name, matching

DEFAULT_INDEX = "knowledge"
FILE_NAME_GLOB = f"*-{'[0-9a-f]' * 12}"
"""Matches whatever `file_name` returns."""
PathText = Annotated[str, matching(r"[^\x00]{1,1000}", "a path, of up to 1,000 characters")]


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise ValueError("this must be a text encoding, such as utf-8, gb18030 or utf-16") from None
    return name


class Searchable(FileModel):
    """The settings that folders and notebooks share."""

    description: str = Field("", max_length=8000)
    """What the target is for. Callers see this in the catalog."""
    labels: dict[str, str] = {}
    """Names and values that describe the target, by which it can be selected."""
    model: PathText | None = None
    """An embedding model for semantic search, as a folder or a repository on Hugging Face. This needs
    `reachd[embeddings]`. Without a model, search is by full text alone.
    """


class Folder(Searchable):
    """One folder of documents to search.

    The adapter reads `.txt`, `.md`, `.markdown`, `.html`, `.htm` and `.pdf` files, in subfolders too. It ignores names
    that begin with a dot, and follows no symbolic link within the folder. There is no OCR.

    Each folder has an indexing process, which runs at a low priority and ends with the controller. It hands each file's
    bytes to a confined parser, with 1 GiB of memory and 5,000,000 characters for each file, so a corrupt or endless
    file affects no other.

    **Dates and versions.** A document can state `title`, `date`, `expires`, `version` and `document`. It does so in
    YAML front matter, in HTML as `<meta name="expires" content="2030-01-31">`, or in a PDF's properties.

    - `date` defaults to the first available of a PDF's own date, a date in the file's name, and the day on which the
      file last changed. Write the year first, or the month as a word: `01/02/2030` gets a `warning`.
    - `expires` is the last valid day, in UTC. After that day the document is still found, with `expired` true.
    - `version` is a number such as `2` or `1.10`. By default it is taken from the file's name, as in `fees-v2.md`,
      `fees rev 3.pdf` or `运费第2版.md`.
    - Files with the same `document` are editions of one document. So are files in one folder whose names differ only by
      version or date.

    Editions are ordered by version if all have one, and otherwise by date. An older edition's passage comes after the
    best match of each newer one, and names the newest in `superseded_by`.

    Files that differ only by date, with no `version` or `document`, may be a series, such as meeting minutes. So none
    is superseded, and the newer comes first only if it matches nearly as well. The same holds where versions do not
    rise with the dates in the names: `report-2023-v2.md` supersedes `report-2023-v1.md`, and comes after
    `report-2024-v1.md`.
    """

    path: PathText
    """The folder of documents, relative to `reach.yaml`."""
    index: PathText = DEFAULT_INDEX
    """The folder for the index, relative to the controller's `state`. The index holds a copy of the text, and is
    rebuilt if it is deleted. The controller deletes it when the target is removed or this key changes. With high
    availability, each controller keeps its own file. If `state` is a network mount, an absolute path on a local disk is
    better.
    """
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    """The encoding, such as `gb18030`, of text, of Markdown, and of HTML that names none and is not UTF-8."""
    rescan_s: float = Field(5, ge=0.05, le=86400)
    """The pause between scans for changes. It is lengthened to at least 20 times the CPU time of a scan."""
    file_mb: float = Field(20, gt=0, le=200)
    """A file that is larger than this is skipped."""
    parse_s: float = Field(30, gt=0, le=600)
    """A file that needs more CPU time than this is skipped."""
    allow_unconfined_parser: bool = False
    """Lets documents be read on a host that cannot confine the parser. `reach doctor` shows this setting."""
    max_files: int = Field(100_000, ge=1, le=1_000_000)
    """A folder with more files than this is not searched."""
    max_passages: int = Field(500_000, ge=1, le=5_000_000)
    """The most passages in the index. A file that does not fit is skipped until it changes or the controller restarts.
    """


class Notebook(Searchable):
    """One notebook, in which each caller keeps its own notes.

    A caller is a principal together with the user for whom it acts. Each caller has a file of its own, and cannot see
    another caller's notes. `reach purge USER` deletes that user's files, even from notebooks that are no longer
    configured. The tasks that stored or recalled a note hold its text too, for as long as tasks are kept.

    `model` works as it does for [a folder of documents](#knowledge).
    """

    store: PathText = "notes"
    """The folder for the notes, relative to the controller's `state`. A backup holds them. If you change this key, move
    the folder. Controllers that share no folder keep their notes in the controller's store instead.
    """
    half_life_days: float = Field(30, gt=0, le=36500)
    """How fast older notes lose rank. A note's weight falls from 1 towards 0.5, by half of the remainder in this time.
    """
    max_notes: int = Field(1000, ge=1, le=10_000)
    """The most notes for each caller. Nothing is dropped to make room."""
    max_callers: int = Field(10_000, ge=1, le=1_000_000)
    """The most callers that may keep notes."""


class Folders(RootModel[dict[Name, Folder]]):
    """Folders of documents, by target name. [Search documents](../guides/documents.md) has an example.

    **Full-text search.** English words match by their stems, and Chinese matches by pairs of characters. Simplified and
    traditional characters do not match each other.

    **Semantic search.** With a `model`, results are ranked by words and meaning together. A model from Hugging Face is
    downloaded once. It must hold `tokenizer.json` and `onnx/model.onnx`, for a sentence model that uses mean pooling
    and no prefix. It runs on one core, in the controller and in each indexer, and reads 256 tokens of a text. No text
    leaves the machine. New files are found by words at once, and by meaning when the model has caught up.

    `Xenova/all-MiniLM-L6-v2` is the only model that is tested, and the thresholds suit it. It reads only English. Text
    that a model cannot read is searched by words alone. The same search finds actions for `actions.search`, and
    [Performance](../performance.md) has the figures.
    """


class Notebooks(RootModel[dict[Name, Notebook]]):
    """The notebooks, by target name."""


def digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def file_name(target: str) -> str:
    """Return a safe and unique file name for a target, whose own name may hold slashes and dots."""
    return f"{re.sub('[^A-Za-z0-9]', '_', target)[:40]}-{digest(target)[:12]}"

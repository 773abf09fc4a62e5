"""Applies a task's masks to what masking its result cannot cover: files, images, raw streams and excerpts."""

import asyncio
from typing import Any

from reachd_controller.base.errors import Code, shown
from reachd_controller.core.lifecycle.execution import Execution
from reachd_controller.features.workspaces.cuts import hide_cuts_in_cell
from reachd_controller.results.concealment import masker_for
from reachd_controller.results.detectors import hide_cut_end, hide_cut_start
from reachd_controller.results.masking import HIDDEN
from reachd_controller.results.withholding import objection, withheld

_PIECE_BYTES = 64 * 1024
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Masks:
    """The masks of one attempt on a workspace. Each `require` method raises `Failure` if they forbid its subject."""

    def __init__(self, execution: Execution) -> None:
        self._entry = execution.authorized.entry
        self._masker = masker_for(self._entry, execution.task.concealed, execution.attempt.args)
        self.apply = self._masker is not None
        self.read_text = self._masker is not None and self._masker.reads_text

    def _hide(self, field: str) -> bool:
        return self._masker is not None and self._masker.hides_field(field)

    def require_raw_stream(self, what: str = "A terminal, or output that is streamed as it is,") -> None:
        if self.apply:
            raise withheld(self._entry, f"{what} cannot be masked.", code=Code.POLICY_DENIED)

    def require_unchecked_files(self, what: str) -> None:
        """Check that files may leave the workspace unread. `what` begins the message."""
        if self.read_text or self._hide("content"):
            raise withheld(self._entry, f"{what} cannot be masked.")

    async def require_content(self, path: str, before: bytes, content: bytes, after: bytes) -> None:
        """Check a range of a file together with the rest of its first and last lines, which may complete a value."""
        if self._hide("content"):
            raise withheld(self._entry, "The field `content` is masked.")
        if self._masker and self.read_text:
            before, after = before.rpartition(b"\n")[2], b"" if content.endswith(b"\n") else after.partition(b"\n")[0]
            text = before.lstrip(_CONTINUATION_BYTES) + content + after
            pieces = (text[start : start + _PIECE_BYTES] for start in range(0, len(text), _PIECE_BYTES))
            if cause := await asyncio.to_thread(objection, self._masker, pieces):
                raise withheld(self._entry, f"{shown(path)} {cause}. A command's output would be shown masked.")

    def excerpt(self, text: str) -> str:
        """Return a text that was cut out of a longer one, without the parts of values that its ends may be."""
        return hide_cut_end(hide_cut_start(text, HIDDEN), HIDDEN) if self.read_text else text

    def cell(self, result: dict[str, Any]) -> dict[str, Any]:
        """Return a cell's result. Raises `Failure`, with the rest of the result, if it has figures to withhold."""
        if self.apply and result["displays"]:  # Markup can hold a value in any encoding, and under no field's name.
            texts = [{"text/plain": each["text/plain"]} for each in result["displays"] if "text/plain" in each]
            result |= {"displays": texts, "displays_truncated": True}
        if self.read_text:
            result |= {key: hide_cuts_in_cell(result[key]) for key in ("value", "error", "tables", "displays")}
        if any(self._hide(f"tables.rows.{name}") for table in result["tables"] for name in table["columns"]):
            result["value"] = result["value"] and HIDDEN  # It may be the same table as text.
        if result["figures"] and (self.read_text or self._hide("figures")):
            result |= {"figures": [], "displays_truncated": True}
            if result["ended"] != "cancelled":
                failure = withheld(self._entry, "The cell ran, but its figures cannot be masked.", has_run=True)
                failure.result = result
                raise failure
        return result

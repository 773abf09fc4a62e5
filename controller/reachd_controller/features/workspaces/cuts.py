"""Hides what lies on either side where the runner has cut the middle out of a text. It may be half a masked value."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from reachd_adapters import json_bytes
from reachd_controller.results.detectors import MAX_MATCH_BYTES, hide_cut_end, hide_cut_start
from reachd_controller.results.masking import HIDDEN
from reachd_images.runner.workspace.cells import MAX_CELL_CHARACTERS, MAX_CHARACTERS

_ELLIPSIS = " ... "
_MAX_CONTINUATION_BYTES = 3  # The runner moves each cut to the start of a UTF-8 character.
_CONTINUATIONS = "".join(map(chr, range(0x80, 0xC0)))


def hide_cuts_in_cell(value: Any) -> Any:
    """Return a cell's value, error or tables, with the cut in each shortened text hidden."""
    if isinstance(value, dict):
        return {key: hide_cuts_in_cell(member) for key, member in value.items()}
    if isinstance(value, list):
        return [hide_cuts_in_cell(element) for element in value]
    if isinstance(value, str) and (kept := len(value) - len(_ELLIPSIS)) in (MAX_CHARACTERS, MAX_CELL_CHARACTERS):
        head, rest = value[: kept // 2], value[kept // 2 :]
        if rest.startswith(_ELLIPSIS):
            return hide_cut_end(head, HIDDEN) + _ELLIPSIS + hide_cut_start(rest.removeprefix(_ELLIPSIS), HIDDEN)
    return value


class OutputCuts:
    """Hides the cut in a job's output. Live output stops short of it until the result shows whether there is one."""

    def __init__(self, output_bytes: int, emit: Callable[[str, bytes], None]) -> None:
        self._output_bytes = output_bytes
        self._live_bytes = max(0, output_bytes // 2 - MAX_MATCH_BYTES)
        self._emit = emit
        self._received_bytes: Counter[str] = Counter()

    def emit(self, stream: str, data: bytes) -> None:
        if live := data[: max(0, self._live_bytes - self._received_bytes[stream])]:
            self._emit(stream, live)
        self._received_bytes[stream] += len(data)

    def finish(self, result: Mapping[str, Any]) -> dict[str, Any]:
        """Emit the output that was held back, and return the result with its cuts hidden."""
        finished = dict(result)
        for stream in self._received_bytes.keys() & result.keys():
            data = json_bytes.decode(result[stream])
            live, rest = data[: self._live_bytes], data[self._live_bytes :]
            if result["truncated"] and len(data) >= self._output_bytes - _MAX_CONTINUATION_BYTES:
                text, cut = rest.decode("latin-1"), self._output_bytes // 2 - self._live_bytes
                head, tail = text[:cut], text[cut:].lstrip(_CONTINUATIONS)
                end_of_character = text[cut : len(text) - len(tail)]
                rest = (hide_cut_end(head + end_of_character, HIDDEN) + hide_cut_start(tail, HIDDEN)).encode("latin-1")
                finished[stream] = json_bytes.encode(live + rest)
            if rest:
                self._emit(stream, rest)
        return finished

"""Masks a task's result, message and streams."""

import base64
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from reachd_controller.config.guards import Mask
from reachd_controller.results.detectors import Scanner
from reachd_controller.results.literals import Literals

HIDDEN = "[masked]"


class CheckedValue(dict[str, Any]):
    """A reference to a blob whose bytes have passed the mask. Masking its members would only break it."""


class Masker:
    """Applies one mask to everything that a task puts out."""

    def __init__(self, mask: Mask, verbatim_fields: Collection[str] = (), hidden: Any = ()) -> None:
        """Leave a result's `verbatim_fields` alone, and elsewhere also remove every value within `hidden`."""
        self._kinds = mask.detect
        self._fields = [f".{field.lower()}" for field in mask.fields]
        self._verbatim = verbatim_fields
        self._hidden = Literals(self._secrets(hidden, "", inside=True))

    def result(self, result: Mapping[str, Any]) -> dict[str, Any]:
        """Return a masked copy of a result."""
        masked = self._value({key: value for key, value in result.items() if key not in self._verbatim}, "")
        return {**masked, **{key: value for key, value in result.items() if key in self._verbatim}}

    def message(self, message: str, *sources: Any) -> str:
        """Mask a message. It has no fields, so the values that masked fields have in `sources` are removed from it."""
        secrets = Literals(self._secrets(sources, ""))
        return self._text(secrets.replace(message.encode(errors="replace"), HIDDEN.encode()).decode())

    @property
    def reads_text(self) -> bool:
        """Whether it looks inside text and bytes, and not only at the names of fields."""
        return bool(self._kinds or self._hidden)

    def hides_field(self, path: str) -> bool:
        """Return whether the field at this dotted path of a result is hidden."""
        return self._is_masked(f".{path.lower()}")

    def finds_in(self, pieces: Iterable[bytes]) -> bool:
        """Return whether masking would change these bytes, wherever they are cut into pieces."""
        scanner, unconfirmed, overlap = Scanner(self._kinds), b"", b""
        for piece in pieces:
            unconfirmed, masked = unconfirmed + piece, scanner.feed(piece)
            if not unconfirmed.startswith(masked) or self._hidden.occurs_in(overlap := overlap + piece):
                return True
            unconfirmed, overlap = unconfirmed[len(masked) :], overlap[-self._hidden.max_bytes - 1 :]
        return scanner.feed(b"", last=True) != unconfirmed

    def _is_masked(self, path: str) -> bool:
        return any(path.endswith(field) for field in self._fields)

    def _value(self, value: Any, path: str) -> Any:
        if self._is_masked(path):
            return HIDDEN
        if isinstance(value, CheckedValue):
            return value
        if isinstance(value, Mapping):
            return self._bytes(value) or self._object(self._table(value, path), path)
        if isinstance(value, list | tuple):
            return [self._value(element, path) for element in value]
        if type(value) is int and (masked := self._text(str(value))) != str(value):
            return masked
        return self._text(value) if isinstance(value, str) else value

    def _table(self, value: Mapping[str, Any], path: str) -> Mapping[str, Any]:
        """Mask the columns of a table whose `rows` are lists, as from SQL. `columns` names their fields."""
        columns, rows = value.get("columns"), value.get("rows")
        if not (isinstance(columns, list | tuple) and isinstance(rows, list | tuple)):
            return value
        masked = {at for at, name in enumerate(columns) if self._is_masked(f"{path}.rows.{name}".lower())}

        def hide(row: Any) -> Any:
            is_a_list = isinstance(row, list | tuple)
            return [HIDDEN if at in masked else cell for at, cell in enumerate(row)] if is_a_list else row

        return {**value, "rows": [hide(row) for row in rows]} if masked else value

    def _object(self, value: Mapping[str, Any], path: str) -> dict[str, Any]:
        masked: dict[str, Any] = {}
        for key, member in value.items():
            name = self._text(key)
            masked[f"{name} {len(masked)}" if name in masked else name] = self._value(member, f"{path}.{key.lower()}")
        return masked

    def _bytes(self, value: Mapping[str, Any]) -> dict[str, str] | None:
        if value.keys() == {"base64"}:
            with suppress(ValueError, TypeError):
                data = self._scan(base64.b64decode(value["base64"], validate=True))
                return {"base64": base64.b64encode(data).decode()}
        return None

    def _text(self, text: str) -> str:
        return self._scan(text.encode()).decode() if self.reads_text else text

    def _scan(self, data: bytes) -> bytes:
        data = Scanner(self._kinds).feed(data, last=True)
        return self._hidden.replace(data, HIDDEN.encode())

    def _secrets(self, value: Any, path: str, inside: bool = False) -> Iterator[str]:
        """Yield the text of each value within a masked field. `inside` treats the whole value as masked."""
        inside = inside or self._is_masked(path)
        if isinstance(value, Mapping):
            for key, member in value.items():
                yield from self._secrets(member, f"{path}.{key.lower()}", inside)
        elif isinstance(value, list | tuple):
            for element in value:
                yield from self._secrets(element, path, inside)
        elif inside and type(value) in (str, int, float) and len(str(value)) > 2:
            yield str(value).strip() or HIDDEN

    def streams(self, emit: Callable[[str, bytes], None]) -> "MaskedStreams":
        """Return a filter that masks streamed output before it goes to `emit`.

        If there are hidden values, nothing is streamed, and the output comes only with the result.
        """
        return MaskedStreams(self._kinds, lambda name: bool(self._hidden) or self.hides_field(name), emit)


class MaskedStreams:
    """Masks a task's output streams as they arrive, and drops any stream whose name is a masked field."""

    def __init__(
        self, kinds: Collection[str], is_masked: Callable[[str], bool], emit: Callable[[str, bytes], None]
    ) -> None:
        self._kinds = kinds
        self._is_masked = is_masked
        self._emit = emit
        self._scanners: dict[str, Scanner] = {}

    def emit(self, stream: str, data: bytes) -> None:
        if not self._is_masked(stream):
            self._emit(stream, self._scanners.setdefault(stream, Scanner(self._kinds)).feed(data))

    def close(self) -> None:
        """Emit what each stream's scanner was still holding back."""
        for stream, scanner in self._scanners.items():
            self._emit(stream, scanner.feed(b"", last=True))

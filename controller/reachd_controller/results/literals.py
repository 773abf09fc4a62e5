"""Takes known values out of a text, however many values there are."""

from collections.abc import Iterable, Iterator

_MAX_SEARCHED_ONE_BY_ONE = 100
_PREFIX_BYTES = 3


class Literals:
    """A set of exact values to search for and replace."""

    def __init__(self, values: Iterable[str]) -> None:
        self._values = {value.encode(errors="surrogatepass") for value in values if value}
        self._prefix_bytes = min([_PREFIX_BYTES, *map(len, self._values)])
        self.max_bytes = max(map(len, self._values), default=0)
        lengths: dict[bytes, set[int]] = {}
        for value in self._values:
            lengths.setdefault(value[: self._prefix_bytes], set()).add(len(value))
        self._lengths_by_prefix = {prefix: sorted(own, reverse=True) for prefix, own in lengths.items()}

    def __bool__(self) -> bool:
        return bool(self._values)

    def occurs_in(self, data: bytes) -> bool:
        return any(self._occurrences(data))

    def replace(self, data: bytes, replacement: bytes) -> bytes:
        """Replace each occurrence of a value. Occurrences that overlap are replaced as one."""
        pieces, done = [], 0
        for start, end in sorted(self._occurrences(data)):
            if start >= done:
                pieces += [data[done:start], replacement]
            done = max(done, end)
        return b"".join([*pieces, data[done:]])

    def _occurrences(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Yield the start and end of each occurrence.

        A search for each value is quickest for a few. For many, one pass looks each position up by its prefix.
        """
        if len(self._values) <= _MAX_SEARCHED_ONE_BY_ONE:
            for value in self._values:
                start = -len(value)
                while (start := data.find(value, start + len(value))) >= 0:
                    yield start, start + len(value)
            return
        for start in range(len(data)):
            for length in self._lengths_by_prefix.get(data[start : start + self._prefix_bytes], ()):
                if (candidate := data[start : start + length]) in self._values:
                    yield start, start + len(candidate)
                    break

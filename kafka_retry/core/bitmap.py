"""A partition's unsettled offsets as bits, kept from one commit to the next."""

from collections.abc import Collection, Container, Iterable

MAX_SPAN = 2**24  # more offsets than this never compress to a commit's size
_MOST_SPENT = 2**16  # settled offsets at the front


class Bitmap:
    """A storm commits hundreds of times a second, with too many offsets to go through each time."""

    def __init__(self, unsettled: Collection[int], end: int) -> None:
        self._base = self.first = min(unsettled, default=end)
        self._bytes = bytearray()
        self._update(unsettled, None, end)

    def catch_up(self, changed: Collection[int], unsettled: Container[int], end: int) -> bool:
        """False if it must be made anew instead."""
        is_near = self.first - self._base < _MOST_SPENT and end - self._base < MAX_SPAN
        if can := is_near and min(changed, default=end) >= self._base:
            self._update(changed, unsettled, end)
        return can

    def from_first(self, span: int) -> bytes:
        return (self._bits & ((1 << span) - 1)).to_bytes(span // 8 + 1, "little")

    def _update(self, offsets: Iterable[int], unsettled: Container[int] | None, end: int) -> None:
        base, span, data = self._base, min(end - self._base, MAX_SPAN), self._bytes
        data.extend(bytes(max(span // 8 + 1 - len(data), 0)))
        for offset in offsets:
            if (bit := offset - base) >= span:
                continue
            if unsettled is None or offset in unsettled:
                data[bit >> 3] |= 1 << (bit & 7)
            else:
                data[bit >> 3] &= ~(1 << (bit & 7))
        bits = int.from_bytes(data, "little")
        spent = (bits & -bits).bit_length() - 1 if bits else end - base
        self.first, self._bits = base + spent, bits and bits >> spent

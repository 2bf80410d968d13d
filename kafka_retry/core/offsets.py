"""Which records of one partition are settled, when they finish in any order."""

import base64
import re
import zlib
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

T = TypeVar("T")

Name = tuple[str, int]  # of a partition: its topic and its number

MAX_METADATA = 3000  # Kafka refuses 4,096 characters, and the worker adds a note
_MAX_SPAN = 2**24  # more offsets than this never compress to that size
_FORMAT = re.compile(r"1 ([0-9]{1,8}) (\S+)")  # version, span, bitmap of what is unsettled


@dataclass(frozen=True, slots=True)
class Commit:
    offset: int  # the lowest unsettled one
    metadata: str = ""  # what is settled above it
    dropped: int = field(default=0, compare=False)  # settled, but did not fit, so would run again

    @property
    def settled(self) -> str:
        """The first part of the metadata; `worker/recovery/metadata.py` has the others."""
        return self.metadata.partition("/")[0]


class Offsets(Generic[T]):
    """Every offset below `end` is settled, unless it is in `taken` or `unread`.

    Records are offered in order, from `position`. So one that never comes is a gap in the log,
    such as a transaction marker, and counts as settled.
    """

    def __init__(self) -> None:
        self.end = 0
        self.taken: dict[int, T] = {}  # in this process's memory
        self.unread: deque[int] = deque()  # left over by an earlier owner, ascending

    @classmethod
    def of(cls, commit: Commit) -> Self:
        offsets = cls()
        offsets.merge(commit)
        return offsets

    @property
    def position(self) -> int:
        """The next offset worth reading."""
        return self.unread[0] if self.unread else self.end

    def wants(self, offset: int) -> bool:
        """Whether the record read at `offset` still needs work. If so, put it in `taken`."""
        if self.unread:
            self.skip_to(offset)
            if self.unread and self.unread[0] == offset:
                self.unread.popleft()
                return True
        if offset < self.end:
            return False
        self.end = offset + 1
        return True

    def settle(self, offset: int) -> None:
        self.taken.pop(offset, None)

    def is_open(self, offset: int) -> bool:
        return offset in self.taken or offset >= self.end or offset in self.unread

    def skip_to(self, offset: int) -> None:
        """The log holds nothing between `position` and `offset`."""
        while self.unread and self.unread[0] < offset:
            self.unread.popleft()
        self.end = max(self.end, offset)

    def release(self, offsets: Iterable[int]) -> None:
        """Forget records without settling them. Reading must start again at `position`."""
        released = list(offsets)
        for offset in released:
            del self.taken[offset]
        self.reopen(released)

    def reopen(self, offsets: Iterable[int]) -> None:
        self.unread = deque(sorted({*self.unread, *offsets}))

    def merge(self, commit: Commit) -> None:
        """Add what a commit knows: a record is settled if either side says so."""
        end, unsettled = _unpack(commit)
        mine = {offset for offset in self.unread if offset >= end or offset in unsettled}
        self.unread = deque(sorted(mine | {offset for offset in unsettled if offset >= self.end}))
        self.end = max(self.end, end)

    def commit(self) -> Commit:
        unsettled = [*self.taken, *self.unread]
        base = min(unsettled, default=self.end)
        if len(unsettled) == self.end - base:
            return Commit(base)
        span = min(self.end - base, _MAX_SPAN)
        bitmap = bytearray(span // 8 + 1)
        for offset in unsettled:
            if (bit := offset - base) < span:
                bitmap[bit >> 3] |= 1 << (bit & 7)
        while (
            len(packed := base64.b85encode(zlib.compress(bitmap[: span // 8 + 1]))) > MAX_METADATA
        ):
            span = span * 3 // 4
        cut = base + span
        dropped = self.end - cut and self.end - cut - sum(offset >= cut for offset in unsettled)
        return Commit(base, f"1 {span} {packed.decode()}", dropped)


def _unpack(commit: Commit) -> tuple[int, set[int]]:
    """A commit's end, and the unsettled offsets below it. Strange metadata settles nothing."""
    nothing: tuple[int, set[int]] = commit.offset, set()
    if not (match := _FORMAT.fullmatch(commit.settled)):
        return nothing
    span = int(match[1])
    try:
        bitmap = zlib.decompress(base64.b85decode(match[2]))
    except (ValueError, zlib.error):
        return nothing
    if len(bitmap) != span // 8 + 1:
        return nothing
    bytes_set = (found.start() for found in re.finditer(rb"[^\0]", bitmap))
    bits = (8 * i + bit for i in bytes_set for bit in range(8) if bitmap[i] >> bit & 1)
    return commit.offset + span, {commit.offset + bit for bit in bits if bit < span}

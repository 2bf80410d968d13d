"""Which records of one partition are settled, when they finish in any order."""

import base64
import re
import zlib
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Self

from kafka_retry.core import bookmarks
from kafka_retry.core.bitmap import MAX_SPAN, Bitmap
from kafka_retry.core.bookmarks import Bookmark

Name = tuple[str, int]  # of a partition: its topic and its number

MAX_METADATA = 3000  # Kafka refuses 4,096 characters, and the worker adds a note
# A version, a span, and a bitmap of what is unsettled in it. Version 2 is for a partition with
# bookmarks: it adds how far above the commit that span starts, and the bookmarks.
_FORMAT = re.compile(r"([12]) ([0-9]{1,8}) (\S+)(?: ([0-9]{1,12}) (\S+))?")


@dataclass(frozen=True, slots=True)
class Commit:
    offset: int  # the lowest unsettled one
    metadata: str = ""  # what is settled above it
    dropped: int = field(default=0, compare=False)  # settled, but did not fit, so would run again

    @property
    def settled(self) -> str:
        """The first part of the metadata; `worker/recovery/metadata.py` has the others."""
        return self.metadata.partition("/")[0]


class Offsets[T]:
    """Every offset below `end` is settled, unless it is in `taken` or `unread`, or a bookmark
    covers it.

    Records are offered in order, from `position`. So one that never comes is a gap in the log,
    such as a transaction marker, and counts as settled.
    """

    def __init__(self) -> None:
        self.end = 0
        self.taken: dict[int, T] = {}  # in this process's memory
        self.unread: deque[int] = deque()  # left over by an earlier owner, ascending
        self.bookmarks: dict[int, Bookmark] = {}  # by handler id
        self._bitmap: Bitmap | None = None  # as of the last commit
        self._changed: list[int] = []  # taken or settled since then

    @classmethod
    def of(cls, commit: Commit) -> Self:
        """Metadata that cannot be read settles nothing."""
        offsets = cls()
        offsets.end = commit.offset
        with suppress(ValueError, zlib.error):
            offsets.end, unread, offsets.bookmarks = _unpack(commit)
            offsets.unread = deque(unread)
        return offsets

    @property
    def position(self) -> int:
        """The next offset worth reading."""
        return self.unread[0] if self.unread else self.end

    @property
    def first_unpaced(self) -> int:
        """Of the records not in hand, the first that is not waiting for a pause or a rate."""
        return min([self.position, *(b.offset for b in self.bookmarks.values() if not b.is_paced)])

    def wants(self, offset: int) -> bool:
        """Whether the record read at `offset` still needs work. If so, `take` it."""
        if self.unread:
            self.skip_to(offset)
            if self.unread and self.unread[0] == offset:
                self.unread.popleft()
                return True
        if offset < self.end:
            return False
        self.end = offset + 1
        return True

    def take(self, offset: int, job: T) -> None:
        self.taken[offset] = job
        self._changed.append(offset)

    def settle(self, offset: int) -> None:
        if offset in self.taken:
            del self.taken[offset]
            self._changed.append(offset)

    @property
    def has_changed(self) -> bool:
        """Whether a record has been taken or settled since the last commit."""
        return bool(self._changed)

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
        self.unread, self._bitmap = deque(sorted({*self.unread, *offsets})), None

    def is_passed_over(self, handler: int, offset: int) -> bool:
        bookmark = self.bookmarks.get(handler)
        return bookmark is not None and bookmark.offset <= offset <= bookmark.last

    def merge(self, commit: Commit) -> None:
        """Add what a commit knows: a record is settled if either side says so."""
        theirs: Offsets[T] = Offsets.of(commit)
        my_doubt, their_doubt = self._unsure_from(theirs), theirs._unsure_from(self)
        both = set(self.unread).intersection(theirs.unread)
        mine = {offset for offset in self.unread if offset >= their_doubt}
        new = {offset for offset in theirs.unread if offset >= my_doubt} - self.taken.keys()
        self.unread, self._bitmap = deque(sorted(both | mine | new)), None
        for id in self.bookmarks.keys() | theirs.bookmarks.keys():
            known = [side.bookmarks[id] for side in (self, theirs) if id in side.bookmarks]
            offset = max(self._place_of(id), theirs._place_of(id))
            newest = max(known, key=lambda bookmark: bookmark.offset)
            self.bookmarks.pop(id, None)
            if offset <= (last := max(bookmark.last for bookmark in known)):
                self.bookmarks[id] = replace(newest, offset=offset, last=last)
        self.end = max(self.end, theirs.end)

    def commit(self) -> Commit:
        bitmap = self._unsettled()
        first = bitmap.first
        if len(self.taken) + len(self.unread) == self.end - first and not self.bookmarks:
            return Commit(first)
        base = min([first, *(bookmark.offset for bookmark in self.bookmarks.values())])
        room = MAX_METADATA - len(bookmarks.write(self.bookmarks, base, self.end))
        span = min(self.end - first, MAX_SPAN)
        while len(packed := base64.b85encode(zlib.compress(bitmap.from_first(span)))) > room:
            span = span * 3 // 4
        cut, unsettled = first + span, chain(self.taken, self.unread)
        dropped = self.end - cut and self.end - cut - sum(offset >= cut for offset in unsettled)
        if not (written := bookmarks.write(self.bookmarks, base, cut)):
            return Commit(first, f"1 {span} {packed.decode()}", dropped)
        return Commit(base, f"2 {span} {packed.decode()} {first - base} {written}", dropped)

    def _unsettled(self) -> Bitmap:
        bitmap, changed, self._changed = self._bitmap, self._changed, []
        is_quicker = len(changed) < len(self.taken)
        if not (bitmap and is_quicker and bitmap.catch_up(changed, self.taken, self.end)):
            bitmap = Bitmap([*self.taken, *self.unread], self.end)
        self._bitmap = None if self.unread else bitmap  # whose changes are not noted
        return bitmap

    def _place_of(self, handler: int) -> int:
        """The offset below which this handler's records have been taken."""
        return self.bookmarks[handler].offset if handler in self.bookmarks else self.end

    def _unsure_from(self, other: Offsets[T]) -> int:
        """From here on, a record that we do not list may be one that only `other` has taken."""
        behind = (b.offset for id, b in self.bookmarks.items() if b.offset < other._place_of(id))
        return min(behind, default=self.end)


def _unpack(commit: Commit) -> tuple[int, list[int], dict[int, Bookmark]]:
    """Its end, the unsettled offsets below that, and its bookmarks. Raises `ValueError`."""
    if not (match := _FORMAT.fullmatch(commit.settled)) or (match[1] == "2") != bool(match[4]):
        raise ValueError("not a format of ours")
    span, first = int(match[2]), commit.offset + int(match[4] or 0)
    if len(bitmap := zlib.decompress(base64.b85decode(match[3]))) != span // 8 + 1:
        raise ValueError("the bitmap has another length")
    bytes_set = (found.start() for found in re.finditer(rb"[^\0]", bitmap))
    bits = (8 * i + bit for i in bytes_set for bit in range(8) if bitmap[i] >> bit & 1)
    unsettled = [first + bit for bit in bits if bit < span]
    return first + span, unsettled, bookmarks.read(match[5] or "", commit.offset)

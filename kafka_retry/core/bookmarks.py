"""A handler's own place in a partition, when it has fallen behind the others."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from zlib import crc32

MOST_BOOKMARKS = 24  # in a partition, since its commit must carry them

_WRITTEN = re.compile(
    r"([0-9]{1,10}):([0-9]{1,12}):([0-9]{1,12}):([0-9]{1,12}):([0-9]{1,12}):([01])"
)


def handler_id(name: bytes) -> int:
    """Short enough for a commit. Two names with one id would only share their bookmarks."""
    return crc32(name)


@dataclass(slots=True, eq=False)
class Bookmark:
    """The handler's records from `offset` to `last` were passed over, and are unsettled."""

    offset: int
    last: int
    count: int  # of those records; for figures alone
    since: float
    is_paced: bool = False  # they wait for a pause, a rate or a breaker, and so are not late
    head_appended_at: float = 0.0  # of the record at `offset`, roughly
    move_until: int = -1  # records up to here are to be written again, to let the commit go on


def write(bookmarks: Mapping[int, Bookmark], base: int, end: int) -> str:
    """Offsets count from `base`. What lies at `end` or later is unsettled anyway."""
    return ",".join(
        f"{id}:{b.offset - base}:{min(b.last, end - 1) - base}:"
        f"{b.count}:{b.since:.0f}:{b.is_paced:d}"
        for id, b in bookmarks.items()
        if b.offset < end
    )


def read(text: str, base: int) -> dict[int, Bookmark]:
    """Raises `ValueError` unless it can read them all."""
    bookmarks = {}
    for part in text.split(",") if text else ():
        if not (match := _WRITTEN.fullmatch(part)):
            raise ValueError("not a bookmark")
        id, offset, last, count, since, is_paced = map(int, match.groups())
        bookmarks[id] = Bookmark(base + offset, base + last, count, since, bool(is_paced), since)
    return bookmarks

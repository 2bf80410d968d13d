"""Evidence that a log has lost its end and used those offsets again, as after all brokers crash.

A record that was given such an offset lies below the commit, and would never be read. It shows
itself by being newer than a checkpoint allows.
"""

from collections.abc import Iterable
from typing import NamedTuple

_MOST_UNCHECKED = 4


class Checkpoint(NamedTuple):
    """In a log that is intact, no record below `end` was appended after `read_until`."""

    end: int
    read_until: float


class Checkpoints:
    def __init__(self) -> None:
        self.read_until = 0.0  # the latest append time that has been read
        self.unchecked: list[Checkpoint] = []

    def saw(self, appended_at: float) -> None:
        if appended_at > self.read_until:
            self.read_until = appended_at

    def all(self, end: int) -> list[Checkpoint]:
        """Those not checked yet, and the present one, for a reader that has got to `end`."""
        present = [Checkpoint(end, self.read_until)] if self.read_until else []
        return list(dict.fromkeys(self.unchecked + present))

    def keep(self, end: int, inherited: Iterable[Checkpoint] = ()) -> None:
        """The log may have changed. Keep the present checkpoint, which reading on would erase."""
        for checkpoint in inherited:
            self.unchecked.append(checkpoint)
            self.saw(checkpoint.read_until)
        self.unchecked = self.all(end)[:_MOST_UNCHECKED]

    def drop(self, checked: list[Checkpoint]) -> None:
        self.unchecked = [each for each in self.unchecked if each not in checked]

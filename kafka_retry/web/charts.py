"""The geometry of stacked bar charts, which a template draws as SVG."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import floor, log10


@dataclass(frozen=True)
class Piece:
    column: int
    top: float  # in percent, from the top
    height: float
    style: str


@dataclass(frozen=True)
class Chart:
    starts: list[int]
    ceiling: int
    pieces: list[Piece]
    legend: list[tuple[str, str, int]]  # style, label, total
    tips: list[str]


def stacked(
    rows: Iterable[tuple[int, str, int]], series: Sequence[tuple[str, str]], starts: list[int]
) -> Chart:
    """`rows` are (start, style, count); `series` are (style, label), from the bottom up."""
    counts: Counter[tuple[int, str]] = Counter()
    for start, style, count in rows:
        counts[start, style] += count
    ceiling = _round_up(max(sum(counts[start, style] for style, _ in series) for start in starts))
    pieces = []
    for column, start in enumerate(starts):
        top = 100.0
        for style, _ in series:
            if height := 100 * counts[start, style] / ceiling:
                pieces.append(Piece(column, round(top := top - height, 2), round(height, 2), style))
    legend = [(style, label, sum(counts[s, style] for s in starts)) for style, label in series]
    tips = [", ".join(f"{counts[s, style]:,} {label}" for style, label in series) for s in starts]
    return Chart(starts, ceiling, pieces, legend, tips)


def _round_up(peak: int) -> int:
    """To a number whose half is round too."""
    unit = 10 ** floor(log10(max(peak, 1)))
    return int(next(step * unit for step in (2, 4, 6, 8, 10) if step * unit >= peak))

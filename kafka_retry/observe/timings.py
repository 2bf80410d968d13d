"""A histogram for one writing thread. prometheus-client's own takes two locks an observation."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import inf

from prometheus_client import REGISTRY
from prometheus_client.metrics_core import HistogramMetricFamily
from prometheus_client.registry import Collector

_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 30.0, 300.0, 3600.0)


class Series:
    def __init__(self) -> None:
        self.counts = [0] * (len(_BOUNDS) + 1)
        self.total = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(_BOUNDS, seconds)] += 1
        self.total += seconds

    def observe_all(self, durations: list[float]) -> None:
        in_order, below = sorted(durations), 0
        for bucket, bound in enumerate((*_BOUNDS, inf)):
            count = bisect_right(in_order, bound) - below
            self.counts[bucket] += count
            below += count
        self.total += sum(durations)


class Timings(Collector):
    def __init__(self, name: str, meaning: str, labels: Sequence[str]) -> None:
        self._name, self._meaning, self._labels = name, meaning, labels
        self._series: dict[tuple[str, ...], Series] = {}
        REGISTRY.register(self)

    def labels(self, *values: str) -> Series:
        return self._series.setdefault(values, Series())

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._meaning, labels=self._labels)
        bounds = [*map(str, _BOUNDS), "+Inf"]
        for values, series in self._series.copy().items():
            buckets = zip(bounds, accumulate(series.counts), strict=True)
            family.add_metric(values, list(buckets), series.total)
        yield family

"""Several processes' metrics as one set."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from operator import add

from prometheus_client.metrics_core import Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

_Series = tuple[str, frozenset[tuple[str, str]]]


class Sums(Collector):
    """A dead process's last counts stay in the sum, or a rate would take the drop for a reset."""

    def __init__(self, scrape: Callable[[], Mapping[Hashable, str | None]]) -> None:
        """`scrape` gives each living process's text, or none if it did not answer."""
        self._scrape = scrape
        self._last: dict[Hashable, list[Metric]] = {}
        self._retired: list[Metric] = []
        self._lock = threading.Lock()

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            texts = self._scrape()
            for gone in self._last.keys() - texts.keys():
                counts = [f for f in self._last.pop(gone) if f.type in ("counter", "histogram")]
                self._retired = _merged([self._retired, counts])
            for process, text in texts.items():
                if text is not None:
                    self._last[process] = list(text_string_to_metric_families(text))
            return iter(_merged([*self._last.values(), self._retired]))


def _merged(sets: list[list[Metric]]) -> list[Metric]:
    families: dict[str, tuple[Metric, dict[_Series, float]]] = {}
    for family in (each for one in sets for each in one if not each.name.endswith("_created")):
        _, values = families.setdefault(family.name, (family, {}))
        combine = _way_to_combine(family.name)
        for sample in family.samples:
            series = sample.name, frozenset(sample.labels.items())
            values[series] = (
                combine(values[series], sample.value) if series in values else sample.value
            )
    merged = []
    for first, values in families.values():
        merged.append(family := Metric(first.name, first.documentation, first.type))
        for (name, labels), value in values.items():
            family.add_sample(name, dict(labels), value)
    return merged


def _way_to_combine(name: str) -> Callable[[float, float], float]:
    if name.endswith(("_expiry_seconds", "_start_time_seconds")):
        return min
    return max if name.endswith(("_age_seconds", "_ratio", "_info")) else add

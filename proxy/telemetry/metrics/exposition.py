"""The board as Prometheus text."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from proxy import __version__
from proxy.telemetry.metrics import series
from proxy.telemetry.metrics.board import Board, Key

_PREFIX = "tokenmend_"


def render(board: Board, engine_up: bool, observing: bool) -> bytes:
    return generate_latest(_Collector(board, engine_up, observing))


@dataclass
class _Collector:
    board: Board
    engine_up: bool
    observing: bool

    def collect(self) -> Iterator[Metric]:
        totals = dict.fromkeys(series.ZERO_AT_START, 0.0) | self.board.totals()
        yield from (_counter(counter, totals) for counter in series.COUNTERS)
        yield from (_histogram(histogram, totals) for histogram in series.HISTOGRAMS)
        yield GaugeMetricFamily(_PREFIX + "requests_in_flight", "Running requests.", self.board.in_flight())
        yield GaugeMetricFamily(_PREFIX + "engine_up", "Whether the engine is ready.", self.engine_up)
        failing = totals.get(series.RELOAD_FAILING, 0)
        yield GaugeMetricFamily(_PREFIX + "reload_failing", "Whether the last reload was refused.", failing)
        build = GaugeMetricFamily(_PREFIX + "build_info", "Always 1.", labels=["version", "mode"])
        build.add_metric([__version__, "observe" if self.observing else "repair"], 1)
        yield build


def _counter(counter: series.Counter, totals: dict[Key, float]) -> Metric:
    family = CounterMetricFamily(_PREFIX + counter.name, counter.help, labels=counter.labels)
    for key in sorted(key for key in totals if key[0] == counter.name):
        family.add_metric(key[1:], totals[key])
    return family


def _histogram(histogram: series.Histogram, totals: dict[Key, float]) -> Metric:
    family = HistogramMetricFamily(_PREFIX + histogram.name, histogram.help, labels=histogram.labels)
    bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
    for head in sorted({key[:-1] for key in totals if key[0] == histogram.name}):
        counts = accumulate(totals.get((*head, str(bucket)), 0.0) for bucket in range(len(bounds)))
        family.add_metric(
            head[1:], list(zip(bounds, counts, strict=True)), totals.get((*head, series.SUM), 0)
        )
    return family

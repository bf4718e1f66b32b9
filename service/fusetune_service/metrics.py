"""Prometheus metrics. Those of requests are this replica's own; the rest are the whole service's."""

import time
from collections.abc import Iterable, Iterator

import sqlalchemy as sa
from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fusetune_store import counts, fleet, stats

_COUNTERS = {
    counts.Counter.HITS: ("cache_hits", "Submissions answered by a stored config."),
    counts.Counter.MISSES: ("cache_misses", "Modules tuned."),
    counts.Counter.WORKERS_LOST: ("workers_lost", "Times that a worker fell silent while it held a run."),
}


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self.requests = Histogram(
            "fusetune_http_request_seconds",
            "Time to answer a request, waiting included.",
            ["operation", "status"],
            buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2.5, 10, 60),
            registry=self._registry,
        )

    def render(self, connection: sa.Connection) -> bytes:
        return generate_latest(self._registry) + generate_latest(_Stored(connection))


class Timed:
    """ASGI middleware that times each request."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 500

        async def watch(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, watch)
        finally:
            # Never the path or the method, which would let a client make up any number of series.
            operation = getattr(scope.get("route"), "name", "other")
            self._metrics.requests.labels(operation, status).observe(time.perf_counter() - start)


class _Stored(Collector):
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def collect(self) -> Iterator[Metric]:
        for counter, value in counts.read(self._connection).items():
            name, meaning = _COUNTERS[counter]
            yield CounterMetricFamily(f"fusetune_{name}", meaning, value)
        totals, targets = stats.gather(self._connection), fleet.list_targets(self._connection)
        yield GaugeMetricFamily("fusetune_cache_bytes", "Size of all .tuned files.", totals.cache_bytes)
        yield _gauge("configs", "Stored configs.", "outcome", totals.outcomes.items())
        yield _gauge("runs", "Runs on record.", "status", totals.runs.items())
        yield _gauge("queued", "Runs waiting.", "target", ((each.id, each.queued) for each in targets))
        yield _gauge("workers", "Live workers.", "target", ((each.id, each.workers) for each in targets))


def _gauge(name: str, meaning: str, label: str, values: Iterable[tuple[str, int]]) -> Metric:
    gauge = GaugeMetricFamily(f"fusetune_{name}", meaning, labels=[label])
    for key, value in values:
        gauge.add_metric([key], value)
    return gauge

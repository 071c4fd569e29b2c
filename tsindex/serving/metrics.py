"""The worker's figures for Prometheus. docs/operations.md lists them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, start_http_server

from tsindex.errors import ServerError
from tsindex.postgres.changes import Refreshed, Status

_BUCKET_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)


class Metrics:
    """Collects the figures. They leave the process only while `served` is open."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        labels = ["kind", "name"]

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(name, meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, labels: list[str]) -> Histogram:
            return Histogram(name, meaning, labels, registry=registry, buckets=_BUCKET_SECONDS)

        self._refreshes = Counter("tsindex_refreshes", "Refreshes.", [*labels, "outcome"], registry=registry)
        self._refresh_seconds = histogram("tsindex_refresh_seconds", "The time that a refresh with work took.", labels)
        self._search_seconds = histogram("tsindex_search_seconds", "The time that a search took.", ["outcome"])
        self._lag = gauge("tsindex_lag_seconds", "How long the oldest change had waited when the last refresh ended.")
        self._pending = gauge("tsindex_pending_changes", "The statements that wait for a refresh.")
        self._problem = gauge("tsindex_problem", "1 if the status has a problem, else 0.")
        self._last_round = Gauge(
            "tsindex_last_round_timestamp_seconds", "When the last round of refreshes ended.", registry=registry
        )
        self._known: set[tuple[str, str]] = set()

    @contextmanager
    def served(self, host: str, port: int) -> Iterator[int]:
        """Serve the figures over HTTP, and give the port, which the system chooses if `port` is 0."""
        try:
            server, _ = start_http_server(port, host, self._registry)
        except OSError as error:
            reason = str(error.strerror or error).lower()
            hint = "choose another --metrics-port or --metrics-host"
            raise ServerError(f"cannot serve metrics on {host} port {port}: {reason}", hint) from None
        try:
            yield server.server_port
        finally:
            server.shutdown()
            server.server_close()

    def add_refresh(self, refreshed: Refreshed, seconds: float, lag_seconds: float) -> None:
        kind, name, outcome, _ = refreshed
        self._refreshes.labels(kind, name, outcome).inc()
        self._lag.labels(kind, name).set(lag_seconds)
        if outcome == "refreshed":
            self._refresh_seconds.labels(kind, name).observe(seconds)
        self._known.add((kind, name))

    def add_search(self, outcome: str, seconds: float) -> None:
        self._search_seconds.labels(outcome).observe(seconds)

    def end_round(self, statuses: Iterable[Status]) -> None:
        """Record the status of each index and model, and forget those that have been dropped."""
        present = set()
        for status in statuses:
            present.add((status.kind, status.name))
            self._pending.labels(status.kind, status.name).set(status.pending)
            self._problem.labels(status.kind, status.name).set(status.problem is not None)
        for kind, name in self._known - present:
            for metric in (self._refreshes, self._refresh_seconds, self._lag, self._pending, self._problem):
                metric.remove_by_labels({"kind": kind, "name": name})
        self._known = present
        self._last_round.set_to_current_time()

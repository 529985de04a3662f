"""What /metrics tells Prometheus."""

import jax.monitoring
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_COMPILED = "/jax/core/compile/backend_compile_duration"


class Metrics:
    """One server's. Use it in a `with` block, inside which it counts the process's compilations."""

    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("p5_requests", "Requests answered", ["path", "status"], registry=own)
        self.seconds = Histogram(
            "p5_request_seconds", "Time to answer", ["path"], buckets=_SECONDS, registry=own
        )
        sizes = [1 << power for power in range(9)]
        self.batches = Histogram("p5_batch_size", "Requests answered together", buckets=sizes, registry=own)
        self.waiting = Gauge("p5_waiting_requests", "Requests in the queues", registry=own)
        self.notes = Counter("p5_noted_answers", "Answers with this key", ["key"], registry=own)
        self.swaps = Counter("p5_swaps", "Changes of run, data or catalogue", ["result"], registry=own)
        self.items = Gauge("p5_items", "Items in the catalogue", registry=own)
        self.step = Gauge("p5_checkpoint_step", "The step of the checkpoint that is served", registry=own)
        self._compilations = Counter(
            "p5_compilations", "Programs compiled or read from the cache", registry=own
        )

    def __enter__(self) -> "Metrics":
        jax.monitoring.register_event_duration_secs_listener(self._count)
        return self

    def __exit__(self, *_: object) -> None:
        jax.monitoring.unregister_event_duration_listener(self._count)

    def _count(self, event: str, duration_secs: float, **_: object) -> None:
        if event == _COMPILED:
            self._compilations.inc()

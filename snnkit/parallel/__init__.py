"""Spreading work over threads, over local processes, or over a Dask cluster."""

from snnkit.parallel.threads import one_torch_thread, split, thread_count, thread_map
from snnkit.parallel.workers import (
    Cluster,
    Items,
    Workers,
    on_cluster,
    open_workers,
    process_map,
    uses_cluster,
)

__all__ = [
    "Cluster",
    "Items",
    "Workers",
    "on_cluster",
    "one_torch_thread",
    "open_workers",
    "process_map",
    "split",
    "thread_count",
    "thread_map",
    "uses_cluster",
]

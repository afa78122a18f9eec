"""The benchmark's rows. Thread counts scale with the CPUs that the process may use."""
import os
from typing import NamedTuple, Optional

CPUS = len(os.sched_getaffinity(0))


class Row(NamedTuple):
    title: str
    workload: str
    producers: int = 1
    workers: int = CPUS
    target: Optional[float] = None  # The most that ours may cost, divided by the best peer's cost.
    unit: str = "ns"


ROWS = [
    Row("Empty tasks, 1 to 1", "empty", 1, 1, 0.85),
    Row(f"Empty tasks, 1 to {CPUS}", "empty", 1, CPUS, 0.85),
    Row(f"Empty tasks, {2 * CPUS} to {CPUS}", "empty", 2 * CPUS, CPUS, 0.85),
    Row(f"Empty tasks, 1 to {8 * CPUS}", "empty", 1, 8 * CPUS, 0.5),
    Row("40 bytes of captures", "captures", target=0.6),
    Row("Tasks of 1 µs", "microsecond", target=1.05),
    Row("200,000 async, then get", "async_batch", target=0.75),
    Row("Submit and spin, median", "ping", target=0.7),
    Row("async().get()", "round_trip", target=1.25),
    Row("async().get(), cores busy", "round_trip_busy", target=3),
    Row("Chain", "chain", target=1.25),
    Row("Binary tree", "tree", target=2),
    Row(f"CPU time, trickle to {8 * CPUS}", "trickle", 1, 8 * CPUS, 1.1),
    Row("Loop of 1 ms, even", "loop_even", target=1.1),
    Row("Loop of 1 ms, skewed", "loop_skewed", target=1.1),
    Row("Loop of 10 ms, even", "loop_even_long", target=1.1),
    Row("Loop of 10 ms, skewed", "loop_skewed_long", target=1.1),
    Row("Bulk, 100 at a time", "bulk"),
    Row("Three priorities", "priorities"),
    Row("Urgent task's wait", "urgent"),
    Row(f"Idle wakeups, {8 * CPUS} workers", "idle", 1, 8 * CPUS, unit="a second"),
    Row("Memory for a queued task", "memory", 1, 1, unit="bytes"),
    Row(f"One count, {CPUS} threads", "count", CPUS),
    Row("Counting, of an empty task", "counting_share", unit="%"),
]


def sweep() -> list[Row]:
    counts = [2**power for power in range((2 * CPUS).bit_length())]
    return [
        Row(f"{title}, {producers} to {workers}", workload, producers, workers)
        for title, workload in [("Empty tasks", "empty"), ("Tasks of 1 µs", "microsecond")]
        for producers in counts
        for workers in counts
    ]

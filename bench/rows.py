"""The benchmark's rows. Thread counts scale with the CPUs that the process may use."""
import os
from typing import NamedTuple

CPUS = len(os.sched_getaffinity(0))


class Row(NamedTuple):
    title: str
    workload: str
    producers: int = 1
    workers: int = CPUS
    unit: str = "ns"
    program: str = ""  # If it is set, that program is run as ours, and no peer is.


ROWS = [
    Row("Empty tasks, 1 to 1", "empty", 1, 1),
    Row(f"Empty tasks, 1 to {CPUS}", "empty", 1, CPUS),
    Row(f"Empty tasks, {2 * CPUS} to {CPUS}", "empty", 2 * CPUS, CPUS),
    Row(f"Empty tasks, 1 to {8 * CPUS}", "empty", 1, 8 * CPUS),
    Row("40 bytes of captures", "captures"),
    Row("shared_ptr tasks", "shared_jobs"),
    Row("Tasks of 1 µs", "microsecond"),
    Row("200,000 async, then get", "async_batch"),
    Row("Submit and spin, median", "ping"),
    Row("async().get()", "round_trip"),
    Row("async().get(), cores busy", "round_trip_busy"),
    Row("Chain", "chain"),
    Row("Binary tree", "tree"),
    Row(f"CPU time, trickle to {8 * CPUS}", "trickle", 1, 8 * CPUS),
    Row("Fork and join, in a group", "group_forks"),
    Row("Fork and join, parallel_invoke", "invoke_forks"),
    Row("Sort, for each of 10 million", "sort"),
    *(Row(f"Loop of {length}, {load}", f"loop_{load}_{microseconds}")
      for length, microseconds in [("10 µs", 10), ("100 µs", 100), ("1 ms", 1000), ("10 ms", 10000)]
      for load in ("even", "skewed", "nested")),
    Row("Histogram, 1,000 bytes", "histogram"),
    *(Row(f"saxpy of {count:,} floats", f"saxpy_{count}") for count in (100, 1000, 10_000, 200_000)),
    Row("Pipeline, items of 1 µs", "pipeline"),
    Row("Pipeline, 1 ms reader and writer", "pipeline_slow_ends"),
    *(Row(f"{title}, {use} a node", f"{shape}_{workload}")
      for title, shape in [("Wavefront", "wavefront"), ("Random graph", "random_graph")]
      for use, workload in [("building", "build"), ("running", "run")]),
    Row("Scan, 1,000 numbers", "scan"),
    Row("Stable sort, 1,000 numbers", "stable_sort"),
    Row("Find, 1,000 numbers", "find"),
    *(Row(f"Library: {title}", workload, unit="ms", program="libraries") for title, workload in [
        ("FFTW", "fftw"), ("Eigen", "eigen"), ("libjxl", "libjxl"),
        ("those three at once", "together"), ("cpp-httplib", "httplib")]),
    Row("A strand's empty task", "strand"),
    Row("A workload's empty task", "workload"),
    Row("Choosing among 10,000 busy workloads", "choosing", 1, 1),
    *(Row(f"Worst error in a share, {how}", f"shares_{how}", unit="points")
      for how in ("flat", "nested", "loops", "groups", "coroutines", "reweighted")),
    Row("Wait beside a flooding tenant, median", "beside_a_flooding_tenant", unit="task lengths"),
    *(Row(f"Goodput at {load / 100:g}x, requests of {length}", f"goodput_{microseconds}", load,
          unit="% of capacity")
      for length, microseconds in [("100 µs", 100), ("5 ms", 5000)] for load in (70, 300, 1000)),
    *(Row(f"Queries' p99 beside long tasks, {how}", f"queries_{workload}", unit="over none")
      for how, workload in [("at a lower priority", "priority"), ("in the background", "background"),
                            ("that yield", "yield"), ("that yield, at a lower weight", "weight"),
                            ("that are loops", "loop")]),
    Row("A borrowing pool for four tasks", "query_pools"),
    Row("Wait beside a flood, 1,000 pools on 8 threads", "beside_a_flood", unit="task lengths"),
    Row("A step in a chain of futures", "future_chains"),
    Row("Set and cancel a timer, of a million", "timer_churn"),
    Row("A timer's lateness, median", "timer_lateness"),
    Row("Set and beat a timeout", "beaten_timeouts"),
    Row("A timeout's lateness, pool saturated, median", "timeout_lateness", 1, max(CPUS - 1, 1)),
    Row("The same with every core busy, median", "timeout_lateness"),
    Row("A coroutine awaits a child", "child_awaits"),
    Row("A coroutine hops through the pool", "hops"),
    Row("Memory for a suspended Task, of a million", "suspended_tasks", unit="bytes"),
    Row("Empty tasks, labelled, inspector gone", "once_watched"),
    Row("Empty tasks, watched", "watched"),
    Row("Empty tasks, watched with stacks", "watched_with_stacks"),
    Row("ManualPool: a day of one-second timers", "manual_day", unit="ms"),
    Row("ManualPool: a test of retries and a timeout", "manual_retries"),
    Row("Bulk, 100 at a time", "bulk"),
    Row("Three priorities", "priorities"),
    *(Row(f"Empty tasks, {way}", workload) for way, workload in [
        ("after a pause", "after_a_pause"), ("bounded, with room", "bounded_with_room"),
        ("under a limit", "limited"), ("with ageing", "aged"),
        ("of 100 priorities", "hundred_priorities"), ("bounded and borrowing", "borrowing"),
        ("the same, of 3 priorities", "borrowing_priorities")]),
    Row("A paused backlog of a million", "backlog"),
    *(Row(f"Queue of {item}, {use}", f"{item}_{workload}", threads, 1)
      for item in ("long", "shared_ptr")
      for use, workload, threads in [("one thread", "alone", 1), ("1 to 1", "stream", 1),
                                     ("4 to 4", "stream", 4), ("round trip", "round_trip", 1)]),
    Row("Queue, 256 longs at a time, one thread", "bulk_alone", 1, 1),
    Row("Queue, 256 longs at a time, 4 to 1", "bulk_stream", 4, 1),
    Row("Urgent task's wait", "urgent"),
    Row(f"Idle wakeups, {8 * CPUS} workers", "idle", 1, 8 * CPUS, unit="a second"),
    Row("Memory for a queued task", "memory", 1, 1, unit="bytes"),
    *(Row(f"Full queue, {count} to 1", "bounded", count, 1, "switches a task")
      for count in (1, 16, 128)),
    Row("Read and destroy a Counters, of 600", "few_tenants"),
    Row("Read and destroy a Counters, of 6,000", "many_tenants"),
    Row(f"One count, {CPUS} threads", "count", CPUS),
    Row("Counting, of an empty task", "counting_share", unit="%"),
]

# The rows that docs/performance.md shows, in its order.
MAIN_TITLES = [
    "Sort, for each of 10 million",
    "Loop of 1 ms, even",
    "Loop of 100 µs, skewed",
    "Loop of 10 µs, even",
    "saxpy of 1,000 floats",
    "saxpy of 200,000 floats",
    "Pipeline, items of 1 µs",
    "Random graph, running a node",
    "Fork and join, in a group",
    "Tasks of 1 µs",
    "async().get()",
    "async().get(), cores busy",
    "200,000 async, then get",
    "shared_ptr tasks",
    f"Empty tasks, 1 to {CPUS}",
    "Three priorities",
    "Binary tree",
    "A strand's empty task",
    "A step in a chain of futures",
    "Set and beat a timeout",
    "Queue of long, 4 to 4",
    f"CPU time, trickle to {8 * CPUS}",
    "Memory for a queued task",
]


def main_rows() -> list[Row]:
    by_title = {row.title: row for row in ROWS}
    return [by_title[title] for title in MAIN_TITLES]


def goodput_sweep() -> list[Row]:
    return [Row(f"Goodput at {load / 100:g}x, {title}", workload, load, unit="% of capacity")
            for title, workload in [("shedding", "goodput_5000"), ("not", "goodput_5000_unshed")]
            for load in (25, 50, 75, 100, 125, 150, 200, 300, 500, 1000)]


def sweep() -> list[Row]:
    counts = [2**power for power in range((2 * CPUS).bit_length())]
    return [
        Row(f"{title}, {producers} to {workers}", workload, producers, workers)
        for title, workload in [("Empty tasks", "empty"), ("Tasks of 1 µs", "microsecond")]
        for producers in counts
        for workers in counts
    ]

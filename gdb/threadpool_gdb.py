"""Adds `info threadpool` to gdb, for a live process or a core file.

    (gdb) source threadpool_gdb.py
    (gdb) info threadpool

It only reads memory. thread.cc must have been compiled with -g, from the same version as this file.
"""
import gdb

DETAIL = "threadpool::detail::"
FIRST_OUTSIDE_TRACK = 1_000_000_000
MOST_QUEUED_SHOWN = 50


def inner_type(value):
    return value.type.strip_typedefs().template_argument(0)


def atomic(value):
    return value.address.cast(inner_type(value).pointer()).dereference()


def pointer_in(smart):
    """Both standard libraries begin a shared_ptr or a unique_ptr with its pointer."""
    return smart.address.cast(inner_type(smart).pointer().pointer()).dereference()


def elements(vector):
    """It begins with its two ends, but for what _GLIBCXX_DEBUG puts before those."""
    try:
        start = vector["_M_impl"].address
    except gdb.error:
        start = vector.address
    ends = start.cast(inner_type(vector).pointer().pointer())
    return [ends[0][index] for index in range(int(ends[1] - ends[0]))]


def array(value):
    count = int(value.type.strip_typedefs().template_argument(1))
    first = value.address.cast(inner_type(value).pointer())
    return [first[index] for index in range(count)]


def nodes(intrusive_list):
    node = intrusive_list["oldest_"]
    while node:
        yield node.dereference()
        node = node["newer"]


def text(string):
    """It is quoted, so a name with control characters stays on its line."""
    try:
        found = string["_M_dataplus"]["_M_p"].string("utf-8", "replace", int(string["_M_string_length"]))
    except gdb.error:
        return str(string)
    return '"' + repr('"' + found)[2:-1].replace('"', '\\"') + '"'


def word(enumerator):
    return str(enumerator).rsplit("::", 1)[-1]


def pools():
    registry = gdb.parse_and_eval(f"'{DETAIL}StatsRegistry::for_debugger'")
    registration = gdb.lookup_type(DETAIL + "Registration").pointer()
    scheduler = gdb.lookup_type(DETAIL + "Scheduler").pointer()
    unseen = [registry["root_"]] if registry else []
    while unseen:
        node = unseen.pop()
        if node["dead_pools"]:
            unseen += reversed(list(nodes(node["children"])))
        else:
            yield node.address.cast(registration)["pool_"].cast(scheduler).dereference()


def threads_by_record():
    """gdb's numbers for the threads, by the address of each one's WorkerRecord."""
    found = {}
    selected, frame = gdb.selected_thread(), gdb.selected_frame()
    try:
        for thread in gdb.selected_inferior().threads():
            thread.switch()
            # Where per_thread() has been inlined, its variable has an address but no type.
            address = gdb.parse_and_eval(f"&'{DETAIL}per_thread<{DETAIL}ThreadContext>()::value'")
            context = address.cast(gdb.lookup_type(DETAIL + "ThreadContext").pointer())
            found[int(context["worker"])] = thread.num
    except gdb.error:
        pass  # It cannot read thread-local variables here.
    finally:
        selected.switch()
        frame.select()
    return found


def started_and_completed(counts):
    steps = int(atomic(counts["steps_"]))
    return ((steps + 1) // 2 + int(atomic(counts["nested_started_"])),
            steps // 2 + int(atomic(counts["nested_completed_"])))


def describe_counts(tasks):
    """It follows TaskCounts."""
    pushes = elements(tasks["rows_"]["rows_"]) + array(tasks["own_rows_"]["rows_"])
    started = completed = running = 0
    runner = atomic(tasks["workers_"])
    while runner:
        begun, ended = started_and_completed(runner)
        started, completed, running = started + begun, completed + ended, running + (begun != ended)
        pushes.append(runner["pushes_"])
        runner = runner["next_"]
    discarded = int(atomic(tasks["discarded_"]))
    submitted = max(sum(int(atomic(row["accepted"])) for row in pushes), started + discarded)
    return (f"submitted {submitted}, queued {submitted - started - discarded}, running {running}, "
            f"completed {completed}, discarded {discarded}")


def describe_workers(workers, threads):
    for record in map(pointer_in, elements(workers["records_"]["all_"])):
        state = word(atomic(record["state"]))
        begun, ended = started_and_completed(record["runner"]["counts"])
        if state != "vacant":
            thread = f", thread {threads[int(record)]}" if int(record) in threads else ""
            yield f"worker {int(record['index'])}{thread}: {'running' if begun != ended else state}"


def describe_task(header):
    label = header["label"]
    name = (f"{text(label['name'])} ({label['file'].string()}:{int(label['line'])})" if label
            else "(no label)")
    return f"task {int(header['id'])} {name}, priority {int(header['priority'])}"


def describe_watched(watch):
    queued = []
    for row in elements(watch["live_"]["rows_"]["rows_"]):
        for chunk in nodes(row["chunks"]):
            for record in array(chunk["records_"])[:int(chunk["used_"])]:
                stage, track = word(atomic(record["stage"])), int(record["track"])
                if stage == "queued":
                    queued.append(record["header"])
                elif stage == "running":
                    place = f"worker {track}" if track < FIRST_OUTSIDE_TRACK else "a waiter"
                    yield f"{describe_task(record['header'])}: running on {place}"
    for row in elements(watch["suspended_"]["rows_"]["rows_"]):
        for entry in nodes(row["entries"]):
            yield f"{describe_task(entry['details']['header'])}: suspended"
    for header in queued[:MOST_QUEUED_SHOWN]:
        yield f"{describe_task(header)}: queued"
    if len(queued) > MOST_QUEUED_SHOWN:
        yield f"and {len(queued) - MOST_QUEUED_SHOWN} more queued"


def describe_pool(pool, threads):
    workers = pool["workers_"]
    limits = workers["limits_"]
    yield describe_counts(pool["tasks_"])
    yield (f"workers {int(atomic(workers['size_']))}, max_threads {int(atomic(limits['max_threads_']))}, "
           f"blocked {int(limits['blocked_'])}")
    yield from describe_workers(workers, threads)
    if observer := pointer_in(pool["watch_point_"]["observer_"]):
        yield from describe_watched(observer.cast(gdb.lookup_type(DETAIL + "Watch").pointer()))


class InfoThreadpool(gdb.Command):
    """List each thread pool with its state, counts, workers and watched tasks."""

    def __init__(self):
        super().__init__("info threadpool", gdb.COMMAND_STATUS)

    def invoke(self, _argument, _from_tty):
        if not gdb.selected_thread():
            raise gdb.GdbError("info threadpool needs a process or a core file.")
        language = gdb.parameter("language")
        gdb.execute("set language c++", to_string=True)  # A hung thread is usually in C code.
        try:
            self.list_pools()
        finally:
            gdb.execute(f"set language {language}", to_string=True)

    @staticmethod
    def list_pools():
        try:
            found = list(pools())
        except gdb.error as error:
            raise gdb.GdbError(f"Cannot find the pools. Was thread.cc compiled with -g? {error}")
        threads = threads_by_record()
        for pool in found:
            print(f"Pool {text(pool['config_']['format'])} at {int(pool.address):#x}: "
                  f"{word(atomic(pool['life_']['phase_']))}")
            for line in describe_pool(pool, threads):
                print("  " + line)
        if not found:
            print("There is no pool.")


InfoThreadpool()

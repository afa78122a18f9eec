// Where a pool's workers get their threads.
#pragma once

#include <cstddef>
#include <system_error>
#include <utility>

#include "../sync/pool_clock.hh"

namespace threadpool::detail {

struct WorkerRecord;

// The defaults suit a source whose threads belong to the pool.
class ThreadSource {
public:
    explicit ThreadSource(bool lent, PoolClock time = {},
                          std::size_t cpus_to_use = cpu_count()) noexcept
        : lends(lent), clock(std::move(time)), cpus(cpus_to_use) {}
    ThreadSource(const ThreadSource&) = delete;
    ThreadSource& operator=(const ThreadSource&) = delete;
    virtual ~ThreadSource() = default;

    // Has some thread run a Worker in `record`, now or later. Throws std::bad_alloc.
    [[nodiscard]] virtual std::error_code start(WorkerRecord& record) = 0;

    // How many threads the pool has now. It takes no lock.
    virtual std::size_t threads() const noexcept = 0;

    // Whether start() is sure to succeed, so that a task may be accepted before it is called.
    virtual bool is_assured() const noexcept { return false; }

    // Takes back the records that are still waiting for a thread, and refuses any more.
    virtual void withdraw() noexcept {}

    // Tries again to make a thread for such a record, if that failed before.
    virtual void retry() noexcept {}

    // The most threads that the pool shares with others, or 0 if its threads are its own.
    virtual std::size_t budget() const noexcept { return 0; }

    // With a manual clock, a thread that helps the workers calls this between its tasks.
    virtual void interleave() {}

    // The rest are called on a worker's own thread.

    // Whether a worker with no task should spin only briefly.
    virtual bool spins_briefly() noexcept { return false; }

    // A hint that the worker should retire after its task, to give the thread back.
    virtual bool is_recalled() const noexcept { return false; }

    // Of the workers that get that hint, only one for which this is true need go. If it then has a
    // task after all, it declines.
    virtual bool accept_recall() noexcept { return false; }
    virtual void decline_recall() noexcept {}

    // These are as a BlockingListener's.
    virtual void on_block() noexcept {}
    virtual void on_unblock() noexcept {}

    // The threads are not the pool's own, so it has none while it has no task.
    const bool lends;

    // If the clock is manual, all the workers run on one thread, and the pool makes no other.
    const PoolClock clock;

    // The scheduler's choices suit this many CPUs.
    const std::size_t cpus;
};

}  // namespace threadpool::detail

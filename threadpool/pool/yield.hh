// How a long task has a spare take a more urgent one. See threadpool::yield().
//
//  1. The yielder *asks*: it counts as blocked, which wakes or makes a spare, and it sleeps.
//  2. The next worker that searches *stands in*, if there is still a task that the yielder wanted
//     to let in. Otherwise it ends the yield at once, and so parks.
//  3. When it has run out of such tasks, it ends the yield itself. If it left that to the yielder,
//     it might meanwhile start a long task, and there would be no room for the next spare.
//
// The yielder may hold a lock that the urgent task needs. So once that has started, it ends the
// yield itself after a short time. Until then it leaves its CPU to the spare, since the system
// would share that between them in slices of several milliseconds.
#pragma once

#include <cstdint>
#include <optional>

#include "../../likely.h"
#include "../sync/mutex.hh"
#include "../sync/primitives.hh"

namespace threadpool::detail {

struct YieldRecord;

// What a worker has while it stands in.
struct StandIn {
    YieldRecord* record;
    std::uint64_t number;
};

// One worker's yields. It is in the worker's record, and so outlasts a stand-in that is late.
struct YieldRecord {
    Atomic<std::uint64_t> open{0};     // It is the number of the yield that is under way, or 0.
    Atomic<std::uint64_t> started{0};  // It is that of the last one whose spare has its task.
    std::uint64_t count = 0;

    // The yielder lets in the tasks that go before this key. For a workload that it owes, it lets
    // in one of any key too.
    Relaxed<std::int64_t> key;
    Relaxed<bool> owes_workload;

    // It is another worker's yield, if this one is standing in. No other thread uses it.
    std::optional<StandIn> standing_in;
};

class Scheduler;

// A pool's yields. One worker asks at a time, or two would call a spare for the same task.
class Yields {
public:
    explicit Yields(Scheduler& pool) noexcept : pool_(pool) {}

    // Step 1. The caller's Blocking scope must not count it as blocked again. Returns true if a
    // spare has taken a task.
    bool ask(YieldRecord& record, std::int64_t key, bool owes_workload) noexcept;

    // Step 2. The stand-in then calls the second of these, once it has looked for its task.
    std::optional<StandIn> stand_in() noexcept {
        if (likely(!asking_.load(std::memory_order_seq_cst))) return std::nullopt;
        return answer();
    }
    static void on_started(StandIn yield) noexcept;

    // Step 3. The first is false if the stand-in is to call the second.
    bool has_more(StandIn yield) const noexcept;
    void end(StandIn yield) noexcept;

private:
    std::optional<StandIn> answer() noexcept;

    Scheduler& pool_;
    Atomic<YieldRecord*> asking_{nullptr};
};

}  // namespace threadpool::detail

// The three ways in which a loop's templates give work to a pool.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <new>

#include "../base/errors.hh"
#include "../base/utility.hh"
#include "../executor.hh"
#include "../group/group_handle.hh"
#include "../pool/task_context.hh"
#include "../stop.hh"
#include "loop_range.hh"

namespace threadpool::detail {

class SharedLoop;

// The task that brings a worker into a loop, as thread number `first`.
struct LoopHelper {
    void operator()() const;

    SharedLoop* loop;
    std::uint64_t first;
    std::uint64_t last;
};

struct LoopPlan {
    std::uint64_t chunks;  // Below 2^32.
    bool in_order;         // Whether chunks must begin in order.
    std::size_t slots;     // At most this many run at once, unless it is 0.

    // If it returns false, no more chunks begin.
    FunctionRef<bool(std::uint64_t chunk, std::size_t slot)> run_chunk;
    const StopToken* stop;  // If it is null, not even the executor's token stops the loop.

    // Returns false if out of memory. It is from the user's own file, where the task context is
    // known.
    bool (*pack_helper)(const Cells& cells, ErasedTask& into, const LoopHelper& helper);
};

// Returns false if the plan's token skipped a chunk. Throws Cancelled if the executor's did, or the
// first chunk's exception, once no chunk is running. On a limit it throws std::runtime_error if the
// pool refuses or drops the loop.
bool share_chunks(const Executor& where, const LoopPlan& plan);

template <typename = CarriedContext>
bool pack_loop_helper(const Cells& cells, ErasedTask& into, const LoopHelper& helper) {
    return into.emplace<WithContext<LoopHelper>>(cells, helper) != nullptr;
}

// Enough chunks that an uneven load is shared well.
inline std::uint64_t automatic_chunks(const Executor& where) noexcept {
    return 16 * std::clamp<std::uint64_t>(where.max_threads(), 16, 4096);
}

// A body that takes whole chunks is often a vector loop, which needs long ones.
inline std::uint64_t few_chunks(const Executor& where) noexcept {
    return 16 * std::clamp<std::uint64_t>(where.max_threads(), 2, 4096);
}

// Calls `run_chunk(chunk, slot)` for each chunk of a `Range`. Packed bits are done in rounds, so
// that no two chunks that share a word run at once.
template <typename Range, typename Function, typename = CarriedContext>
bool run_chunks(const Executor& where, const Chunks& chunks, const StopToken& stop,
                std::size_t slots, const Function& run_chunk) {
    const std::uint64_t rounds = Range::has_packed_bits ? 1 + chunks.covering(64) : 1;
    for (std::uint64_t round = 0; round < (std::min)(rounds, chunks.count()); ++round) {
        const auto run = [&, round](std::uint64_t index, std::size_t slot) {
            run_chunk(index * rounds + round, slot);
            return true;
        };
        const std::uint64_t count = (chunks.count() - round - 1) / rounds + 1;
        if (!share_chunks(where,
                          {count, chunks.is_endless(), slots, run, &stop, pack_loop_helper<>}))
            return false;
    }
    return true;
}

// Calls both, even if one throws, and then rethrows the first one's exception or else the second's.
// It throws Cancelled, and calls neither, if the handle's token has stopped.
void invoke_both(const Executor& where, FunctionRef<void()> first, FunctionRef<void()> second);

template <typename Only>
void invoke_all(const Executor& /*where*/, Only& only) {
    static_cast<void>(only());
}

template <typename First, typename... Rest, typename = CarriedContext>
void invoke_all(const Executor& where, First& first, Rest&... rest) {
    CarriedContext context;
    const auto call_rest = [&] {
        context.enter();
        const ScopeExit leave([&context] { context.leave(); });
        detail::invoke_all(where, rest...);
    };
    invoke_both(
        where, [&first] { static_cast<void>(first()); }, call_rest);
}

// Calls `function` and waits for it. If `where` is a limit, the call counts as one of its tasks,
// and may be made on a worker. Then it throws std::runtime_error if the pool refuses or drops it.
// It throws Cancelled if the handle's token has stopped.
template <typename Function>
void within_limit(const Executor& where, const Function& function) {
    if (scheduler_of(where).conditions() && scheduler_of(where).is_stopped())
        detail::throw_error(Cancelled());
    if (!scheduler_of(where).limiter() || !lacks_permit(where)) {
        function();
        return;
    }
    GroupHandle group(where, where.priority());
    ErasedTask task;
    if (!task.emplace<WithContext<std::reference_wrapper<const Function>>>(group, function)) {
        detail::throw_error(std::bad_alloc());
    }
    group.run(task);
    if (group.wait_status() == GroupStatus::cancelled) detail::throw_error(Cancelled());
}

}  // namespace threadpool::detail

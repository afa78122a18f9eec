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

namespace threadpool {

/// The optional last argument of a loop.
struct LoopOptions {
    std::size_t grain = 0;  ///< A chunk has at least this many positions; 0 chooses for you.
    StopToken stop{};       ///< It skips the chunks that have not begun.

    /// At most this many chunks are under way at once. 0 stands for `where.max_threads() + 1`, as
    /// of the call.
    std::size_t slots = 0;
};

}  // namespace threadpool

namespace threadpool::detail {

class SharedLoop;

// The task that brings a worker into a loop, as thread number `first`.
struct LoopHelper {
    void operator()() const;

    SharedLoop* loop;
    std::uint64_t first;
    std::uint64_t last;
};

// Runs the chunks from `first` up to `last`. If it returns false, no more begin.
using RunBatch = FunctionRef<bool(std::uint64_t first, std::uint64_t last, std::size_t slot)>;

struct LoopPlan {
    std::uint64_t chunks;  // Below 2^32.
    bool in_order;         // Whether chunks must begin in order.
    bool may_batch;        // Whether a batch may have more than one chunk. See pace.hh.
    std::size_t slots;     // At most this many batches run at once, unless it is 0.
    RunBatch run_batch;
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

// Calls `run_batch(first, last, slot)` until each chunk of a `Range` has been in one. A grain is
// the user's own choice of batch. Packed bits are done in rounds, so that no two chunks that share
// a word run at once.
template <typename Range, typename Function, typename = CarriedContext>
bool run_chunks(const Executor& where, const Chunks& chunks, const LoopOptions& options,
                const Function& run_batch) {
    const std::uint64_t rounds = Range::has_packed_bits ? 1 + chunks.covering(64) : 1;
    for (std::uint64_t round = 0; round < (std::min)(rounds, chunks.count()); ++round) {
        const auto run = [&, round](std::uint64_t first, std::uint64_t last, std::size_t slot) {
            if constexpr (Range::has_packed_bits) {
                for (std::uint64_t index = first; index != last; ++index) {
                    const std::uint64_t chunk = index * rounds + round;
                    run_batch(chunk, chunk + 1, slot);
                }
            } else {
                static_cast<void>(round);
                run_batch(first, last, slot);
            }
            return true;
        };
        const std::uint64_t count = (chunks.count() - round - 1) / rounds + 1;
        const LoopPlan plan{count, chunks.is_endless(), options.grain == 0, options.slots,
                            run,   &options.stop,       pack_loop_helper<>};
        if (!share_chunks(where, plan)) return false;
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
    if (group.run_and_wait(task) == GroupStatus::cancelled) detail::throw_error(Cancelled());
}

}  // namespace threadpool::detail

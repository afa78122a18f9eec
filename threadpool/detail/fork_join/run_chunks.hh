// Runs numbered chunks on the calling thread and on whichever workers come in time. Defined in
// src/fork_join/shared_loop.ipp.
#pragma once

#include <cstdint>

#include "../../executor.hh"
#include "../../stop.hh"
#include "../function_ref.hh"
#include "../task_context.hh"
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
    FunctionRef<void(std::uint64_t chunk)> run_chunk;
    const StopToken& stop;

    // False if out of memory. It is from the user's own file, where the task context is known.
    bool (*pack_helper)(const Cells& cells, ErasedTask& into, const LoopHelper& helper);
};

// False if the stop skipped a chunk. Throws the first chunk's exception, once no chunk is running.
// On a limit it throws std::runtime_error if the pool refuses or drops the loop.
bool share_chunks(const Executor& where, const LoopPlan& plan);

template <typename Function>
bool run_chunks(const Executor& where, const Chunks& chunks, const StopToken& stop,
                const Function& run_chunk) {
    const auto pack = [](const Cells& cells, ErasedTask& into, const LoopHelper& helper) {
        return into.emplace<WithContext<LoopHelper>>(cells, helper) != nullptr;
    };
    return chunks.count() == 0 ||
           share_chunks(where, {chunks.count(), chunks.is_endless(), run_chunk, stop, pack});
}

}  // namespace threadpool::detail

// Runs numbered chunks on the calling thread and on whichever workers come in time. Defined in
// src/fork_join/shared_loop.ipp.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "function_ref.hh"
#include "scheduler_handle.hh"
#include "submit.hh"

namespace threadpool::detail {

class SharedLoop;

// The task that brings a worker into a loop.
struct LoopHelper {
    void operator()() const;

    std::shared_ptr<SharedLoop> loop;
    std::uint64_t helpers_to_invite;
};

using RunChunk = FunctionRef<void(std::uint64_t chunk)>;
using SubmitHelper = void (*)(const SchedulerHandle& scheduler, LoopHelper&& helper);

// Throws the first chunk's exception, once no chunk is running.
void share_chunks(const SchedulerHandle& scheduler, std::uint64_t chunks, RunChunk run_chunk,
                  SubmitHelper submit);

// Helpers are submitted from the user's own file, which is where the task context is known.
template <typename Function>
void run_chunks(const SchedulerHandle& scheduler, std::uint64_t chunks, const Function& run_chunk) {
    if (chunks == 1) run_chunk(0);
    if (chunks <= 1) return;
    share_chunks(scheduler, chunks, run_chunk, [](const SchedulerHandle& pool, LoopHelper&& task) {
        detail::try_enqueue<std::function<void()>>(pool, no_waiting, {}, std::move(task));
    });
}

}  // namespace threadpool::detail

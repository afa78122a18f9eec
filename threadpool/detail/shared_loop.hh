// Runs numbered chunks on the calling thread and on whichever workers come in time.
//
// Each thread claims the next chunk until none is left. The caller waits for chunks, never for
// helpers: one that is late, refused or dropped has claimed nothing, and is not missed.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <utility>

#include "../executor.hh"
#include "first_failure.hh"
#include "primitives.hh"
#include "scope_exit.hh"
#include "watch.hh"

namespace threadpool::detail {

template <typename RunChunk>
class SharedLoop : public std::enable_shared_from_this<SharedLoop<RunChunk>> {
public:
    SharedLoop(const Executor& executor, std::uint64_t chunks, RunChunk& run_chunk) noexcept
        : executor_(executor), chunks_(chunks), run_chunk_(&run_chunk), unfinished_(chunks) {}

    // Throws the first chunk's exception, once no chunk is running.
    void run() {
        // The caller is one more thread only if there is a CPU for it.
        const std::size_t workers = executor_.max_threads();
        const std::size_t helpers = workers < os::cpu_count() ? workers : workers - 1;
        {
            const ScopeExit even_if_unwound([this] { await_chunks(); });
            take_part(std::min<std::uint64_t>(helpers, chunks_ - 1));
        }
        std::exchange(failure_, {}).throw_if_any();
    }

private:
    // The last chunks are usually about to end, and a sleep would add more than this.
    static constexpr int spins = 200;
    static constexpr std::chrono::nanoseconds spin_step{200};

    // Helpers invite helpers, so a busy pool gets two tasks from a loop and not one for each
    // worker.
    void take_part(std::uint64_t helpers) {
        invite(helpers - helpers / 2);
        invite(helpers / 2);
        std::uint64_t claimed = 0;
        const ScopeExit report([this, &claimed] { finish(claimed); });
        try {
            for (std::uint64_t chunk = claim(); chunk < chunks_; chunk = claim()) {
                ++claimed;
                (*run_chunk_)(chunk);
            }
        } catch (...) {
            claimed += chunks_ - std::min(chunks_, next_.exchange(chunks_));
            const std::exception_ptr error = std::current_exception();
            const std::lock_guard lock(mutex_);
            failure_.record(error);
            if (!error) throw;  // See caught_exception().
        }
    }

    void invite(std::uint64_t helpers) noexcept try {
        if (helpers == 0 || next_.load(std::memory_order_relaxed) >= chunks_) return;
        executor_.try_enqueue(
            [self = this->shared_from_this(), helpers] { self->take_part(helpers - 1); });
    } catch (...) {
        // The loop needs no helper.
    }

    std::uint64_t claim() noexcept { return next_.fetch_add(1, std::memory_order_relaxed); }

    void finish(std::uint64_t chunks) noexcept {
        if (chunks == 0) return;
        const std::lock_guard lock(mutex_);
        if (unfinished_.fetch_sub(chunks, std::memory_order_relaxed) == chunks) done_.notify();
    }

    void await_chunks() noexcept {
        const auto done = [this] { return unfinished_.load(std::memory_order_relaxed) == 0; };
        for (int i = 0; i < spins && !done(); ++i) spin_for(spin_step);
        done_.wait_until(no_deadline, [this, &done] {
            const std::lock_guard lock(mutex_);
            return done();
        });
    }

    const Executor executor_;
    const std::uint64_t chunks_;
    RunChunk* const
        run_chunk_;  // On the caller's stack: valid while a claimed chunk is unfinished.
    Atomic<std::uint64_t> next_{0};
    Mutex mutex_;
    Atomic<std::uint64_t> unfinished_;  // Written under mutex_.
    FirstFailure failure_;              // Guarded by mutex_.
    Watch done_;
};

template <typename RunChunk>
void run_chunks(const Executor& executor, std::uint64_t chunks, RunChunk run_chunk) {
    if (chunks == 1) run_chunk(0);
    if (chunks > 1) std::make_shared<SharedLoop<RunChunk>>(executor, chunks, run_chunk)->run();
}

}  // namespace threadpool::detail

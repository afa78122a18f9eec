// Runs numbered chunks on the calling thread and on whichever workers come in time.
//
// The chunks are dealt into *stripes*, each a run of them with a counter of its own. A thread
// claims chunks one at a time from its own stripe, and then from the others. So threads meet only
// where the load is uneven, and no chunk is stranded behind one that blocks.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>

#include "../../detail/errors.hh"
#include "../../detail/fork_join/run_chunks.hh"
#include "helpers.hh"

namespace threadpool::detail {

class SharedLoop {
public:
    SharedLoop(const LoopPlan& plan, Scheduler& pool, Runner& runner, const Executor& where,
               std::uint64_t threads) noexcept
        : plan_(plan),
          pool_(pool),
          threads_(threads),
          stripe_count_(plan.in_order ? 1 : std::min<std::uint64_t>(threads, stripes_.size())),
          helpers_(pool, runner, where) {}

    // False if it was stopped. Throws the first chunk's exception, once no chunk is running.
    bool run() {
        const DestroyOnExit helpers_on_exit(helpers_);
        take_part(0, threads_);
        helpers_.join();
        if (failed_.load(std::memory_order_relaxed)) throw_failure(error_);
        return !stopped_.load(std::memory_order_relaxed);
    }

    // As thread number `first`, which invites those before `last`. Helpers invite helpers, so a
    // busy pool gets two tasks from a loop and not one for each worker.
    void take_part(std::uint64_t first, std::uint64_t last) {
        const std::uint64_t middle = first + 1 + (last - first) / 2;
        invite(first + 1, std::min(middle, last));
        invite(middle, last);
        UnwindGuard if_unwound([this] { fail(nullptr); });
        THREADPOOL_DETAIL_TRY {
            const std::uint64_t home = first * stripe_count_ / threads_;
            for (std::uint64_t i = 0; i < stripe_count_ && drain((home + i) % stripe_count_); ++i) {
            }
            exhausted_.store(true, std::memory_order_relaxed);
        }
        THREADPOOL_DETAIL_CATCH(...) {
            fail(caught_exception());
        }
        if_unwound.cancel();
    }

private:
    struct alignas(false_sharing_range) Stripe {
        Atomic<std::uint64_t> claimed{0};
    };

    void fail(const std::exception_ptr& error) noexcept {
        if (!failed_.exchange(true, std::memory_order_relaxed)) error_ = error;
    }

    bool is_over() const noexcept {
        return exhausted_.load(std::memory_order_relaxed) ||
               failed_.load(std::memory_order_relaxed);
    }

    void invite(std::uint64_t first, std::uint64_t last) noexcept {
        THREADPOOL_DETAIL_TRY {
            ErasedTask task;
            if (first >= last || is_over() || pool_.is_forked_child()) return;
            if (plan_.pack_helper(Cells{&pool_}, task, {this, first, last})) helpers_.offer(task);
        }
        THREADPOOL_DETAIL_CATCH(...) {
            // The task context threw. The loop needs no helper.
        }
    }

    // False if the loop is over.
    bool drain(std::uint64_t stripe) {
        const std::uint64_t begin = plan_.chunks * stripe / stripe_count_;
        const std::uint64_t end = plan_.chunks * (stripe + 1) / stripe_count_;
        Atomic<std::uint64_t>& claimed = stripes_[stripe].claimed;
        while (!is_over()) {
            const std::uint64_t chunk = begin + claimed.fetch_add(1, std::memory_order_relaxed);
            if (chunk >= end) return true;
            if (plan_.stop.stop_requested()) {
                stopped_.store(true, std::memory_order_relaxed);
                return false;
            }
            plan_.run_chunk(chunk);
        }
        return false;
    }

    std::array<Stripe, tuned(8)> stripes_;
    const LoopPlan plan_;
    Scheduler& pool_;
    const std::uint64_t threads_;
    const std::uint64_t stripe_count_;
    Atomic<bool> exhausted_{false};  // No chunk is left to begin.
    Atomic<bool> stopped_{false};
    Atomic<bool> failed_{false};
    std::exception_ptr error_;                      // For whoever set failed_.
    alignas(false_sharing_range) Helpers helpers_;  // Last: its destructor waits for them.
};

void LoopHelper::operator()() const {
    loop->take_part(first, last);
}

bool share_chunks(const Executor& where, const LoopPlan& plan) {
    // The caller is one more thread only if there is a CPU for it, and no limit.
    const std::size_t workers = where.max_threads();
    const bool is_extra = workers < cpu_count() && !scheduler_of(where).limit();
    const std::uint64_t threads =
        std::min<std::uint64_t>(workers + (is_extra ? 1 : 0), plan.chunks);
    if (Scheduler* const pool = threads > 1 ? scheduler_of(where).live() : nullptr) {
        const Participant self(*pool);
        const DestroyOnExit self_on_exit(self);
        if (self.runner()) {
            return SharedLoop(plan, *pool, *self.runner(), where, threads).run();
        }
    }
    for (std::uint64_t chunk = 0; chunk < plan.chunks; ++chunk) {
        if (plan.stop.stop_requested()) return false;
        plan.run_chunk(chunk);
    }
    return true;
}

}  // namespace threadpool::detail

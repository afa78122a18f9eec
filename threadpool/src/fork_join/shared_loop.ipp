// Runs numbered chunks on the calling thread and on whichever workers come in time.
//
// Each thread claims the next chunk until none is left. The caller waits for chunks, never for
// helpers: one that is late, refused or dropped has claimed nothing, and is not missed.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <utility>

#include "../../detail/run_chunks.hh"
#include "../../detail/scope_exit.hh"
#include "../sync/event_count.hh"
#include "../sync/first_error.hh"

namespace threadpool::detail {

class SharedLoop : public std::enable_shared_from_this<SharedLoop> {
public:
    SharedLoop(const SchedulerHandle& scheduler, std::uint64_t chunks, RunChunk run_chunk,
               SubmitHelper submit) noexcept
        : scheduler_(scheduler),
          chunks_(chunks),
          run_chunk_(run_chunk),
          submit_(submit),
          unfinished_(chunks) {}

    // Throws the first chunk's exception, once no chunk is running.
    void run() {
        // The caller is one more thread only if there is a CPU for it.
        const std::size_t workers = scheduler_.max_threads();
        const std::size_t helpers = workers < cpu_count() ? workers : workers - 1;
        {
            const ScopeExit even_if_unwound([this] { await_chunks(); });
            take_part(std::min<std::uint64_t>(helpers, chunks_ - 1));
        }
        failure_.rethrow();
    }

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
                run_chunk_(chunk);
            }
        } catch (...) {
            claimed += chunks_ - std::min(chunks_, next_.exchange(chunks_));
            const std::exception_ptr error = std::current_exception();
            failure_.record(error);
            if (!error) throw;  // See caught_exception().
        }
    }

private:
    // The last chunks are usually about to end, and a sleep would add more than this.
    static constexpr std::chrono::microseconds spin_time{40};

    void invite(std::uint64_t helpers) noexcept try {
        if (helpers == 0 || next_.load(std::memory_order_relaxed) >= chunks_) return;
        submit_(scheduler_, {shared_from_this(), helpers - 1});
    } catch (...) {
        // The loop needs no helper.
    }

    std::uint64_t claim() noexcept { return next_.fetch_add(1, std::memory_order_relaxed); }

    void finish(std::uint64_t chunks) noexcept {
        if (chunks == 0) return;
        if (unfinished_.fetch_sub(chunks, std::memory_order_release) == chunks) done_.notify();
    }

    void await_chunks() noexcept {
        const auto done = [this] { return unfinished_.load(std::memory_order_acquire) == 0; };
        if (!spin_until(Clock::now() + spin_time, done)) done_.wait_until(no_deadline, done);
    }

    const SchedulerHandle scheduler_;
    const std::uint64_t chunks_;
    const RunChunk run_chunk_;  // Valid while a claimed chunk is unfinished.
    const SubmitHelper submit_;
    Atomic<std::uint64_t> next_{0};
    Atomic<std::uint64_t> unfinished_;
    FirstError failure_;
    EventCount done_;
};

void LoopHelper::operator()() const {
    loop->take_part(helpers_to_invite);
}

void share_chunks(const SchedulerHandle& scheduler, std::uint64_t chunks, RunChunk run_chunk,
                  SubmitHelper submit) {
    std::make_shared<SharedLoop>(scheduler, chunks, run_chunk, submit)->run();
}

}  // namespace threadpool::detail

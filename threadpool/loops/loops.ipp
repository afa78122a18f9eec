// Parallel loops, and parallel_invoke.
//
// The templates cut a range into numbered chunks (loop_range.hh), and pass one function for them
// all to share_chunks(). The caller runs chunks itself, and brings workers in with forks. So a loop
// ends even if no worker ever comes.
//
// The forks are offered before the first chunk, since that may be a long one. But the caller
// reserves its deque for a moment, and again for as long as its pace shows that it will soon be
// done. So no worker joins a loop that is too short to gain by it.
//
// Searches and scans are in algorithms.hh, and sorts in sort.hh.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>

#include "../../likely.h"
#include "../../thread.hh"
#include "../base/errors.hh"
#include "../base/utility.hh"
#include "../group/group_handle.hh"
#include "../group/join.hh"
#include "../pool/limiter.hh"
#include "../stop.hh"
#include "../waiting/unread_error.hh"
#include "run_chunks.hh"

#include "pace.hh"
#include "thread_number.ipp"

namespace threadpool::detail {

inline bool must_stop(const LoopPlan& plan, const SchedulerHandle& where) noexcept {
    return plan.stop && (plan.stop->stop_requested() || where.is_stopped());
}

// A ManualPool's order must not depend on the time.
inline Pace pace_for(const LoopPlan& plan, const Scheduler* pool, std::uint64_t threads) noexcept {
    const bool may_batch = plan.may_batch && !(pool && pool->clock().is_manual());
    return {may_batch ? plan.chunks : 0, std::min<std::uint64_t>(threads, cpu_count())};
}

// Runs numbered chunks on the calling thread and on whichever workers come in time.
//
// The chunks are dealt into *stripes*, each a run of them with a counter of its own. A thread
// claims batches from its own stripe, and then from the others. So threads meet only where the load
// is uneven, and a chunk that blocks holds up no more than its batch.
//
// A thread's number is the `slot` that a loop's body may ask for. Each number is with one helper at
// a time, whatever thread has that.
class SharedLoop {
public:
    SharedLoop(const LoopPlan& plan, Scheduler& pool, Runner& runner, const Executor& where,
               std::uint64_t threads) noexcept
        : plan_(plan),
          pool_(pool),
          where_(scheduler_of(where)),
          threads_(threads),
          stripe_count_(plan.in_order ? 1 : std::min<std::uint64_t>(threads, stripes_.size())),
          own_deque_(ForkScheduler::deque_of(runner)),
          helpers_(pool, runner, where) {}

    // Returns false if it was stopped. Throws the first chunk's exception, once no chunk is
    // running.
    bool run(bool may_take_part) {
        const DestroyOnExit helpers_on_exit(helpers_);
        if (may_take_part) {
            take_part(0, threads_, false);
            helpers_.join();
        } else {
            run_through_helpers();
        }
        own_deque_.end_reservation();
        if (error_.has_failed()) error_.rethrow();
        return !stopped_.load(std::memory_order_relaxed);
    }

    // A helper that is inside no other task gives way between chunks, as a run of tasks would.
    void help(std::uint64_t first, std::uint64_t last) {
        if (is_over()) return;
        take_part(first, last, runner_for(&pool_)->counts.depth() == 1);
    }

private:
    using Route = Helpers::Route;
    struct alignas(false_sharing_range) Stripe {
        Atomic<std::uint64_t> claimed{0};
    };

    // One thread's part in the loop.
    struct Member {
        const std::uint64_t number;
        const bool may_give_way;
        const bool reserves_deque;
        Pace pace;
    };

    // A caller that lacks the limit's permit takes part only as a waiter. If a helper that gave way
    // is dropped, the loop asks again.
    void run_through_helpers() {
        do {
            invite(0, threads_, Route::for_waiter);
            helpers_.join();
        } while (!is_over() && has_given_way_.exchange(false, std::memory_order_relaxed));
        if (!is_over()) throw_failure(nullptr);
    }

    // It invites the threads whose numbers are after its own and before `last`. Helpers invite
    // helpers, so a busy pool gets two tasks from a loop and not one for each worker. A caller that
    // has older forks in its deque must not keep those from the workers.
    void take_part(std::uint64_t first, std::uint64_t last, bool may_give_way) {
        const bool is_caller = &ForkScheduler::deque_of(*runner_for(&pool_)) == &own_deque_;
        const bool reserves = is_caller && own_deque_.size() == 0 && !pool_.clock().is_manual();
        Member self{first, may_give_way, reserves, pace_for(plan_, &pool_, threads_)};
        if (reserves) own_deque_.reserve_until(Clock::now() + timing::head_start);

        const Route route = is_caller ? Route::deferred : Route::direct;
        const std::uint64_t middle = first + 1 + (last - first) / 2;
        invite(first + 1, std::min(middle, last), route);
        invite(middle, last, route);
        pool_.interleave();
        run_stripes(self);

        if (!is_over()) {
            has_given_way_.store(true, std::memory_order_relaxed);
            helpers_.pass_deferred_to_limit();
            invite(first, first + 1, Route::direct);
        } else if (helpers_.limiter && !pool_.is_forked_child()) {
            helpers_.finish_the_rest();
        }
    }

    // It returns when the loop is over, or the thread is to give way.
    void run_stripes(Member& self) {
        UnwindGuard if_unwound([this] { error_.record(nullptr); });
        THREADPOOL_DETAIL_TRY {
            const std::uint64_t home = self.number * stripe_count_ / threads_;
            std::uint64_t drained = 0;
            while (drained < stripe_count_ && drain((home + drained) % stripe_count_, self)) {
                ++drained;
                self.pace.start_afresh();
            }
            if (drained == stripe_count_) exhausted_.store(true, std::memory_order_relaxed);
        }
        THREADPOOL_DETAIL_CATCH(...) {
            error_.record(caught_exception());
        }
        if_unwound.cancel();
    }

    bool is_over() const noexcept {
        return exhausted_.load(std::memory_order_relaxed) || error_.has_failed();
    }

    void invite(std::uint64_t first, std::uint64_t last, Route route) noexcept {
        THREADPOOL_DETAIL_TRY {
            ErasedTask task;
            if (first >= last || is_over() || pool_.is_forked_child()) return;
            if (!plan_.pack_helper(Cells{&pool_}, task, {this, first, last})) return;
            helpers_.offer(task, route);
        }
        THREADPOOL_DETAIL_CATCH(...) {
            report_caught_exception(nullptr);  // The task context threw. The loop needs no helper.
        }
    }

    // Returns false if the loop is over, or the thread is to give way.
    bool drain(std::uint64_t stripe, Member& self) {
        const std::uint64_t begin = plan_.chunks * stripe / stripe_count_;
        const std::uint64_t end = plan_.chunks * (stripe + 1) / stripe_count_;
        Atomic<std::uint64_t>& claimed = stripes_[static_cast<std::size_t>(stripe)].claimed;
        while (!is_over()) {
            const std::uint64_t batch = self.pace.batch();
            const std::uint64_t first = begin + claimed.fetch_add(batch, std::memory_order_relaxed);
            if (first >= end) return true;
            const std::uint64_t last = std::min(first + batch, end);
            const bool is_stopped = must_stop(plan_, where_);
            if (is_stopped) stopped_.store(true, std::memory_order_relaxed);
            if (is_stopped ||
                !plan_.run_batch(first, last, static_cast<std::size_t>(self.number))) {
                exhausted_.store(true, std::memory_order_relaxed);
                return false;
            }
            if (self.pace.is_timing()) keep_pace(self, last - first);
            if (!self.may_give_way) {
                yield();
            } else if (helpers_.should_give_way()) {
                return false;
            }
        }
        return false;
    }

    void keep_pace(Member& self, std::uint64_t chunks) noexcept {
        const std::optional<Clock::time_point> done_by = self.pace.on_batch(chunks);
        if (done_by && self.reserves_deque) own_deque_.reserve_until(*done_by + timing::head_start);
    }

    std::array<Stripe, tuned(8)> stripes_;
    const LoopPlan plan_;
    Scheduler& pool_;
    const SchedulerHandle& where_;
    const std::uint64_t threads_;
    const std::uint64_t stripe_count_;
    WorkDeque& own_deque_;           // It is the caller's.
    Atomic<bool> exhausted_{false};  // No chunk is left to begin.
    Atomic<bool> stopped_{false};
    Atomic<bool> has_given_way_{false};
    FirstError error_;

    // It comes last, since its destructor waits for the helpers.
    alignas(false_sharing_range) Helpers helpers_;
};

void LoopHelper::operator()() const {
    loop->help(first, last);
}

// Returns false if either token skipped a chunk.
inline bool run_alone(const SchedulerHandle& where, const LoopPlan& plan) {
    Pace pace = pace_for(plan, where.live(), 1);
    for (std::uint64_t first = 0; first < plan.chunks;) {
        if (must_stop(plan, where)) return false;
        if (first != 0) yield();
        const std::uint64_t last = std::min(first + pace.batch(), plan.chunks);
        if (!plan.run_batch(first, last, 0)) break;
        if (pace.is_timing()) pace.on_batch(last - first);
        first = last;
    }
    return true;
}

// The same, on as many threads as there should be.
inline bool run_unless_stopped(const Executor& where, const LoopPlan& plan) {
    if (plan.stop && scheduler_of(where).is_stopped()) return false;

    // The caller is one more thread only if there is a CPU for it, and no limit.
    const std::size_t workers = where.max_threads();
    Scheduler* const live = scheduler_of(where).live();
    const bool is_extra = live && workers < live->threads().cpus && !scheduler_of(where).limiter();
    const std::uint64_t most =
        plan.slots == 0 ? plan.chunks : std::min<std::uint64_t>(plan.chunks, plan.slots);
    const std::uint64_t threads = std::clamp<std::uint64_t>(workers + (is_extra ? 1 : 0), 1, most);
    const bool has_permit = !lacks_permit(where);
    if (Scheduler* const pool = threads > 1 || !has_permit ? live : nullptr) {
        const Visit self(*pool);
        if (self.runner())
            return SharedLoop(plan, *pool, *self.runner(), where, threads).run(has_permit);
        if (!has_permit) throw_error(std::bad_alloc());
    }
    return run_alone(scheduler_of(where), plan);
}

bool share_chunks(const Executor& where, const LoopPlan& plan) {
    if (run_unless_stopped(where, plan)) return true;
    if (scheduler_of(where).is_stopped()) throw_error(Cancelled());
    return false;
}

}  // namespace threadpool::detail

// Two calls: the caller makes the first, and offers the second to the pool.
namespace threadpool::detail {
namespace {

struct Call {
    void operator()() {
        started = true;
        THREADPOOL_DETAIL_TRY {
            function();
            returned = true;
        }
        THREADPOOL_DETAIL_CATCH(...) {
            error = caught_exception();
        }
    }

    const FunctionRef<void()>& function;
    bool started = false;
    bool returned = false;
    std::exception_ptr error{};
};

// The caller can be given only one of the two exceptions.
THREADPOOL_DETAIL_NOINLINE void report_second_error(const Executor& where,
                                                    const std::exception_ptr& error) noexcept {
    const SchedulerHandle& handle = scheduler_of(where);
    if (handle.is_stopped() && is_cancellation(error)) return;
    UnreadError::report(error, handle, UnreadError::Counted::no, get_thread_name());
}

}  // namespace

void invoke_both(const Executor& where, FunctionRef<void()> first, FunctionRef<void()> second) {
    if (unlikely(scheduler_of(where).is_stopped())) throw_error(Cancelled());
    Call mine{first};
    Call offered{second};
    Scheduler* const pool = scheduler_of(where).live();
    if (likely(pool)) {
        const Visit self(*pool);
        if (likely(self.runner())) {
            Helpers helpers(*pool, *self.runner(), where);
            const DestroyOnExit helpers_on_exit(helpers);
            ErasedTask task;
            task.emplace<std::reference_wrapper<Call>>(Cells{pool}, offered);
            const bool is_watched = helpers.offer(task, Helpers::Route::deferred);
            mine();
            if (is_watched || !helpers.take_back()) helpers.join();
        }
    }
    if (!mine.started) mine();
    if (!offered.started) offered();
    if (!mine.returned && offered.error) report_second_error(where, offered.error);
    if (!mine.returned) throw_failure(mine.error);
    if (!offered.returned) throw_failure(offered.error);
}

}  // namespace threadpool::detail

// Waits for a future, by the rule of waiting.

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "../base/errors.hh"
#include "../stop/pending_set.hh"
#include "../waiting/limited_task.hh"
#include "../waiting/wait.hh"
#include "shared_result.hh"
#include "tracer.hh"

namespace threadpool::detail {

// One waiter's search through the shared results that its future depends on, at any depth.
class SharedSearch {
public:
    // Calls `find(tracer, is_optional)` with the rewound tracer of each, until that is true. Out of
    // memory, it leaves their steps to the workers.
    template <typename Find>
    bool search(const Tracer& own, Wait& wait, Topics& topics, const Find& find) noexcept {
        THREADPOOL_DETAIL_TRY {
            std::vector<Found> found = reach(own);
            if (found.empty() && found_.empty()) return false;
            std::vector<const void*> subjects;
            subjects.reserve(found.size());
            for (const Found& one : found) subjects.push_back(one.result->subject());
            wait.open();
            wait.swap_other_subjects(subjects);
            found_.swap(found);
        }
        THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {}
        topics |= topic::shared;
        for (const Found& one : found_) {
            if (one.result->trace([&](Tracer& tracer) {
                    return tracer.rewind(), find(tracer, one.is_optional);
                })) {
                return true;
            }
        }
        return false;
    }

private:
    struct Found {
        std::shared_ptr<SharedResult> result;
        bool is_optional;
    };

    // The vector is also the queue of a breadth-first search.
    static std::vector<Found> reach(const Tracer& own) {
        std::vector<Found> found;
        std::map<const SharedResult*, std::size_t> places;
        const auto add_from = [&](const Tracer& tracer, bool is_optional) {
            tracer.visit_shared([&](SharedResult& result, bool is_optional_here) {
                const auto [place, is_new] = places.emplace(&result, found.size());
                if (is_new) found.push_back({result.shared_from_this(), true});
                if (!is_optional && !is_optional_here) found[place->second].is_optional = false;
            });
            return false;
        };
        add_from(own, false);
        for (std::size_t next = 0; next < found.size();
             ++next) {  // NOLINT(modernize-loop-convert): it grows
            const Found one = found[next];
            one.result->trace([&](Tracer& tracer) { return add_from(tracer, one.is_optional); });
        }
        return found;
    }

    std::vector<Found> found_;  // They keep the wait's other subjects alive.
};

// One thread's wait for a future that it could not simply run.
class FutureWait {
public:
    FutureWait(FutureState& root, Help help) noexcept : root_(root), help_(help), tracer_(root) {}

    // A thread that will run no task and can lend no turn traces only if it may have to drop one.
    bool wait_until(Deadline deadline) {
        PendingSet::finish_clearing();
        if (Wait::is_traceable() || (own_pool_ && help_ != Help::timed)) tracer_.start();
        while (!root_.is_ready_after_deferred()) {
            std::optional<QueuedStep> step;
            if (is_last_resort_ || !find_job(step)) {
                if (!sleep(deadline, step)) return require_no_deadlock(deadline), false;
            }
            do_job(step);
        }
        return true;
    }

private:
    enum class Job : std::uint8_t { none, run, run_limited, drop, drop_limited, clear_own_pool };

    bool sleep(Deadline deadline, std::optional<QueuedStep>& step) noexcept {
        wait_.open();
        return ParkingLot::instance().wait_until(
            ParkingLot::key_of(&root_), topics_, deadline,
            [&] { return root_.is_ready_for_sleeper() || find_job(step); },
            {WaitReason::Kind::future, nullptr, &root_});
    }

    // It looks again at the steps that it has passed over only when something may have changed.
    bool find_job(std::optional<QueuedStep>& step) noexcept {
        if (UnclearedPools::any()) tracer_.start();
        if (find_among_unseen(step)) return true;
        const std::uint64_t broadcasts = ParkingLot::instance().broadcasts();
        const bool has_news = std::exchange(broadcasts_, broadcasts) != broadcasts;
        if (std::exchange(has_run_limited_, false) || has_news) {
            tracer_.rewind();
            if (find_among_unseen(step)) return true;
        }
        if (find_among_shared(step)) return true;
        if (must_clear_own_pool()) job_ = Job::clear_own_pool;
        return job_ != Job::none;
    }

    bool find_among_shared(std::optional<QueuedStep>& step) noexcept {
        return shared_.search(tracer_, wait_, topics_, [&](Tracer& tracer, bool is_optional) {
            return find_among_unseen(step, tracer, is_optional);
        });
    }

    bool find_among_unseen(std::optional<QueuedStep>& step) noexcept {
        return find_among_unseen(step, tracer_, false);
    }

    bool find_among_unseen(std::optional<QueuedStep>& step, Tracer& tracer,
                           bool is_optional) noexcept {
        while (job_ == Job::none && tracer.next(step))
            job_ = job_for(*step, is_optional || step->is_optional);
        is_last_resort_ = job_ != Job::none && step->pool.needs_help();
        return job_ != Job::none;
    }

    // Of several futures, the one that a waiter chose might not be the first to end.
    Job job_for(const QueuedStep& found, bool is_optional) noexcept {
        Scheduler& pool = found.pool;
        if (pool.is_forked_child()) return Job::none;
        if (pool.life().is_finished()) {
            if (!found.limiter) return Job::drop;
            doomed_ = found.limiter->take_to_drop(found.step);
            return doomed_ ? Job::drop_limited : Job::none;
        }
        const Help help = help_ == Help::eager && is_optional ? Help::last_resort : help_;
        if (found.limiter) {
            const bool taken = limited_.take(pool, *found.limiter, found.step,
                                             LimitedTask::Order::strict, help, wait_, topics_);
            return taken ? Job::run_limited : Job::none;
        }
        if (help == Help::timed || !runner_inside(&pool)) return Job::none;
        topics_ |= topic::of_pool(&pool);
        return help == Help::eager || pool.needs_help() ? Job::run : Job::none;
    }

    // The future may be a promise's or a coroutine's, which a queued task owns.
    bool must_clear_own_pool() noexcept {
        if (!own_pool_ || own_pool_->is_forked_child() || !own_pool_->life().is_finished()) {
            return false;
        }
        topics_ |= topic::of_pool(own_pool_);
        return own_pool_->needs_help() && own_pool_->shutdown().has_tasks_to_drop();
    }

    void do_job(const std::optional<QueuedStep>& found) {
        has_run_limited_ = has_run_limited_ || job_ == Job::run_limited;
        switch (std::exchange(job_, Job::none)) {
            case Job::none:
                return;
            case Job::run:
                wait_.open();
                found->step.run_for_waiter(runner_inside(&found->pool));
                return;
            case Job::run_limited:
                limited_.run();
                return;
            case Job::drop:
                found->step.run_for_waiter(nullptr);
                return;
            case Job::drop_limited:
                found->limiter->drop(*doomed_);
                return;
            case Job::clear_own_pool:
                std::exchange(own_pool_, nullptr)->shutdown().clear();
                return;
        }
    }

    FutureState& root_;
    const Help help_;
    Scheduler* own_pool_ =
        ThreadContext::current().worker ? ThreadContext::current().owner : nullptr;
    Tracer tracer_;
    DestroyOnExit tracer_on_exit_{tracer_};
    SharedSearch shared_;
    DestroyOnExit shared_on_exit_{shared_};
    Wait wait_{&tracer_, false};
    Topics topics_ = topic::finish;
    std::uint64_t broadcasts_ = ParkingLot::instance().broadcasts();
    bool has_run_limited_ = false;  // That may have been a task ahead of the step that it found.

    // The last job was one that no worker was left for. A pool counts as stalled only while this
    // thread blocks, so a search before that would pass over every step in vain.
    bool is_last_resort_ = false;

    Job job_ = Job::none;
    LimitedTask limited_;
    Limiter::Taken* doomed_ = nullptr;
};

// In the common case the future is one queued step of the waiter's own pool, and needs no tracing.
void FutureState::wait() {
    while (!is_ready_after_deferred()) {
        Traceable* const node = traceable();
        Step* const step =
            node && node->stage() == Traceable::submitted ? static_cast<Step*>(node) : nullptr;
        Runner* const runner = step && !step->limiter() ? runner_inside(step->pool()) : nullptr;
        if (!runner || Permits::current() || step->pool()->is_forked_child()) {
            FutureWait(*this, Help::eager).wait_until(no_deadline);
            return;
        }
        step->run_for_waiter(runner);
    }
}

bool FutureState::wait_until(Deadline deadline) {
    if (is_ready_after_deferred()) return true;
    if (deadline == no_waiting) return false;
    const Help help = deadline == no_deadline ? Help::last_resort : Help::timed;
    return FutureWait(*this, help).wait_until(deadline);
}

}  // namespace threadpool::detail

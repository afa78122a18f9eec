// What the features that wait have in common. Together they keep the rule of waiting.
//
//  1. Every sleep is in a Blocking scope, which allows the pool a spare (sync/sleep.hh).
//  2. A waiter runs the Awaited work itself. Where that could do harm, it does so only once the
//     pool has stalled, which is broadcast.
//  3. A task that waits lends its permits to the work that it waits for (wait.hh). limited_task.hh
//     has the cases.

#include <algorithm>
#include <memory>
#include <new>
#include <utility>

#include "../../thread.hh"
#include "../os/os.hh"
#include "../pool/limiter.hh"
#include "unread_error.hh"
#include "wait.hh"

namespace threadpool::detail {

std::shared_ptr<UnreadError> UnreadError::make(const std::exception_ptr& error, Scheduler* pool,
                                               Limiter* limiter, Counted counted) noexcept {
    SchedulerHandle where(pool ? pool->shared_from_this() : nullptr);
    if (limiter) {
        limiter->retain();
        where = SchedulerHandle(where, *limiter);
    }
    THREADPOOL_DETAIL_TRY {
        return std::make_shared<UnreadError>(error, where, counted);
    }
    THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
        report(error, where, counted, get_thread_name());
        return nullptr;
    }
}

UnreadError::UnreadError(std::exception_ptr error, const SchedulerHandle& where, Counted counted)
    // NOLINTNEXTLINE(bugprone-throw-keyword-missing): it only points to an exception.
    : error_(std::move(error)), where_(where), thread_(get_thread_name()), counted_(counted) {}

// A forked child leaves the errors that it has inherited to its parent.
UnreadError::~UnreadError() {
    if (is_read_.load(std::memory_order_relaxed) || process_.is_forked_child()) return;
    report(error_, where_, counted_, thread_);
}

void UnreadError::report(const std::exception_ptr& error, const SchedulerHandle& where,
                         Counted counted, const std::string& thread) noexcept {
    Scheduler* const pool = where.live();
    if (!pool) {
        log_error(error, nullptr, thread);
        return;
    }
    if (counted == Counted::no) {
        pool->reporter().count(Event::failed);
        if (where.limiter()) where.limiter()->count_failure();
    }
    pool->report_unhandled(error, thread);
}

bool Wait::is_traceable() noexcept {
    const Frame* frame = Frame::innermost();
    while (frame && !frame->work() && !frame->wait()) frame = frame->outer();
    return frame || Permits::current();
}

THREADPOOL_DETAIL_NOINLINE void Wait::open_if_needed() noexcept {
    if (!is_traceable()) return;
    opened_.emplace(*this);
    WaitGraph::instance().add(*this);
}

THREADPOOL_DETAIL_NOINLINE void Wait::close() noexcept {
    if (!opened_->process.is_forked_child()) WaitGraph::instance().remove(*this);
    Permits::current() = opened_->permits;
}

bool Wait::has_refusal(const Limiter& limiter, const Limiter::Request& request) const noexcept {
    for (const Refusal* refusal = refusals_; refusal; refusal = refusal->next_of_wait) {
        if (refusal->where.limiter() == &limiter && refusal->request == request) return true;
    }
    return false;
}

// A ManualPool's waits share a stack, so the one that a limit chose to wake might be unable to
// move.
Refusal* Wait::add_refusal(Scheduler& pool, Limiter& limiter, const Awaited& work,
                           const Limiter::Request& request) noexcept {
    if (Driver::current()) return nullptr;
    void* const cell = pool.allocate(sizeof(Refusal), alignof(Refusal));
    if (!cell) return nullptr;
    limiter.retain();
    const SchedulerHandle whole_pool(pool.shared_from_this());
    refusals_ = ::new (cell) Refusal{{}, *this, {whole_pool, limiter}, &work, request, refusals_};
    return refusals_;
}

void Wait::forget(Refusal* refusals) noexcept {
    while (Refusal* const refusal = refusals) {
        refusals = refusal->next_of_wait;
        if (refusal->where.live()) refusal->where.limiter()->forget(*refusal);
        refusal->~Refusal();
        release_cell(refusal);
    }
}

void WaitGraph::add(Wait& wait) noexcept {
    const Lock lock(mutex_);
    list_for(wait.forks_ ? ParkingLot::key_of(wait.forks_) : wait.key_).push(wait);
    wait.is_listed_ = true;
    if (wait.is_flagged_ || (wait.forks_ && wait.forks_->is_flagged.load()))
        wake_borrowers_of(wait);
}

// The permits can still be lent if the wait has timed out, or was for the first of several futures.
void WaitGraph::remove(Wait& wait) noexcept {
    {
        const Lock lock(mutex_);
        list_for(wait.forks_ ? ParkingLot::key_of(wait.forks_) : wait.key_).remove(wait);
        wait.is_listed_ = false;
        if (!wait.is_lent_) return;
    }
    ParkingLot::instance().wait_until(ParkingLot::key_of(&wait), 0, no_deadline, [&] {
        const Lock lock(mutex_);
        return !wait.is_lent_;
    });
}

void WaitGraph::on_new_edge(Wait& wait) noexcept {
    const Lock lock(mutex_);
    wait.is_flagged_ = true;
    if (wait.is_listed_) wake_borrowers_of(wait);
}

void WaitGraph::forget_work(Frame& frame) noexcept {
    const Lock lock(mutex_);
    frame.work_.store(nullptr, std::memory_order_relaxed);
}

Wait* WaitGraph::borrow(Wait& own, Accept accept) noexcept {
    const Lock lock(mutex_);
    Wait* const lender = search(*Frame::innermost(), [&accept](Wait& wait) {
        if (wait.is_lent_) wait.is_flagged_ = true;
        return wait.permits() && !wait.is_lent_ && accept(*wait.permits());
    });
    if (lender) {
        lender->is_lent_ = true;
        return lender;
    }
    own.wants_permits_ = true;
    return nullptr;
}

void WaitGraph::give_back(Wait& lender) noexcept {
    const Lock lock(mutex_);
    lender.is_lent_ = false;
    if (!lender.is_listed_) {
        ParkingLot::instance().unpark(ParkingLot::key_of(&lender));
    } else if (lender.is_flagged_) {
        wake_borrowers_of(lender);
    }
}

// Those that are woken search again, and flag the wait again if need be.
void WaitGraph::wake_borrowers_of(Wait& wait) noexcept {
    wait.is_flagged_ = false;
    const auto is_target = [&wait](const Wait& found) { return &found == &wait; };
    for (const IntrusiveList<Wait>& list : waits_) {
        for (Wait* other = list.oldest(); other; other = other->newer) {
            if (!other->wants_permits_ || !search(other->opened_->frame, is_target)) continue;
            other->wants_permits_ = false;
            ParkingLot::instance().unpark(other->give_news());
        }
    }
}

// It goes breadth first. The frames found form a list whose last one points to itself, so each is
// visited once even if the waits form a cycle. None can end meanwhile: each is outside either the
// searcher's own work or a wait that is open.
Wait* WaitGraph::search(const Frame& first, FunctionRef<bool(Wait&)> is_wanted) noexcept {
    const Frame* last = &first;
    first.next_found_ = &first;
    const auto reach = [&last](const Frame* frame) {
        if (!frame || frame->next_found_) return;
        frame->next_found_ = frame;
        last->next_found_ = frame;
        last = frame;
    };
    const auto reach_wait = [&reach](Wait& wait) {
        if (wait.is_listed_) {
            reach(&wait.opened_->frame);
        } else {
            wait.is_flagged_ = true;
        }
    };

    Wait* found = nullptr;
    for (const Frame* frame = &first; !found; frame = frame->next_found_) {
        Wait* const wait = frame->wait();
        if (wait && wait->is_listed_ && is_wanted(*wait)) found = wait;
        reach(frame->outer());
        if (Awaited* const work = frame->work()) {
            work->is_flagged.store(true);
            reach(work->scope());
            work->visit_waits(reach_wait);
            for (Wait* each = list_for(ParkingLot::key_of(work)).oldest(); each;
                 each = each->newer) {
                if (each->forks_ == work) reach_wait(*each);
            }
        }
        if (frame == last) break;
    }

    const Frame* frame = &first;
    while (frame) frame = std::exchange(frame->next_found_, nullptr);
    return found;
}

THREADPOOL_DETAIL_AT_START void prepare_waiting_for_fork() {
    renew_after_fork<WaitGraph>();
}

}  // namespace threadpool::detail

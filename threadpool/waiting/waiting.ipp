// What the features that wait have in common.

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
    Permits::current() = opened_->turn;
}

void Wait::swap_other_subjects(std::vector<const void*>& subjects) noexcept {
    if (!opened_ || subjects == opened_->other_subjects) return;
    {
        const Lock lock(WaitGraph::instance().mutex_);
        subjects.swap(opened_->other_subjects);
    }
    WaitGraph::instance().on_new_edge();
}

bool Wait::has_subject(const void* subject) const noexcept {
    const std::vector<const void*>& others = opened_->other_subjects;
    return subject == subject_ || std::find(others.begin(), others.end(), subject) != others.end();
}

void WaitGraph::add(Wait& wait) noexcept {
    {
        const Lock lock(mutex_);
        waits_.push(wait);
        wait.opened_->is_on_offer = wait.opened_->turn != nullptr;
        if (wait.opened_->turn) turns_.fetch_add(1, std::memory_order_seq_cst);
    }
    on_new_edge();
}

// A turn can still be on loan if the wait has timed out, or was for the first of several futures.
void WaitGraph::remove(Wait& wait) noexcept {
    {
        const Lock lock(mutex_);
        waits_.remove(wait);
        if (std::exchange(wait.opened_->is_on_offer, false)) {
            turns_.fetch_sub(1, std::memory_order_relaxed);
        }
        if (!wait.opened_->is_lent) return;
    }
    ParkingLot::instance().wait_until(ParkingLot::key_of(&wait), topic::permits, no_deadline, [&] {
        const Lock lock(mutex_);
        return !wait.opened_->is_lent;
    });
}

void WaitGraph::on_new_edge() noexcept {
    if (has_turns()) ParkingLot::instance().broadcast(topic::permits);
}

void WaitGraph::forget_work(Frame& frame) noexcept {
    const Lock lock(mutex_);
    frame.work_.store(nullptr, std::memory_order_relaxed);
}

Wait* WaitGraph::borrow(FunctionRef<bool(const Permits&)> accept) noexcept {
    if (!has_turns()) return nullptr;
    const Lock lock(mutex_);
    Wait* const lender = search(accept);
    if (lender) lender->opened_->is_lent = true;
    return lender;
}

void WaitGraph::give_back(Wait& lender) noexcept {
    {
        const Lock lock(mutex_);
        lender.opened_->is_lent = false;
    }
    ParkingLot::instance().broadcast(topic::permits);
}

// It goes breadth first. The frames found form a list whose last one points to itself, so each is
// visited once even if the waits form a cycle. None can end meanwhile: each is outside either the
// searcher's own work or a wait that is open.
Wait* WaitGraph::search(FunctionRef<bool(const Permits&)> accept) noexcept {
    const Frame* const first = Frame::innermost();
    const Frame* last = first->next_found_ = first;
    const auto reach = [&last](const Frame* frame) {
        if (!frame || frame->next_found_) return;
        last->next_found_ = frame->next_found_ = frame;
        last = frame;
    };
    Wait* lender = nullptr;
    for (const Frame* frame = first;; frame = frame->next_found_) {
        if (Wait* const wait = frame->wait()) {
            const Wait::Opened& opened = *wait->opened_;
            if (opened.is_on_offer && !opened.is_lent && accept(*opened.turn)) lender = wait;
        }
        reach(frame->outer());
        if (const Awaited* const work = frame->work()) {
            reach(work->scope());
            const void* const subject = work->subject();
            for (const Wait* wait = waits_.oldest(); wait; wait = wait->newer) {
                if (wait->has_subject(subject)) reach(&wait->opened_->frame);
            }
        }
        if (lender || frame == last) break;
    }
    for (const Frame* frame = first; frame;) frame = std::exchange(frame->next_found_, nullptr);
    return lender;
}

THREADPOOL_DETAIL_AT_START void prepare_waiting_for_fork() {
    renew_after_fork<WaitGraph>();
}

}  // namespace threadpool::detail

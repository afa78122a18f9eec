// Wakes workers, and starts their threads.

#include <algorithm>
#include <exception>

#include "../base/errors.hh"
#include "../base/utility.hh"
#include "waker.hh"

namespace threadpool::detail {

Deadline Waker::park(WorkerSlot& slot, Clock::time_point idle_since) noexcept {
    const Deadline deadline = workers_.transition_to_parked(slot, idle_since);
    reporter_.count(Event::parks);
    look_again();
    return deadline;
}

void Waker::retry() noexcept {
    look_again();
    threads_.retry();
}

void Waker::set_max_threads(std::size_t count) noexcept {
    workers_.set_max_threads(count);
    look_again();
}

void Waker::begin_blocking() noexcept {
    workers_.begin_blocking();
    look_again();
}

void Waker::end_request(WorkerSlot& slot) noexcept {
    workers_.end_request(slot);
    look_again();
    notify_thread_change();
}

bool Waker::ensure_first_worker() noexcept {
    WorkerSlot* spawned = nullptr;
    await_event(this, no_deadline, [&] { return workers_.claim_first_worker(spawned); });
    return spawned ? try_start(*spawned) : workers_.has_worker();
}

std::error_code Waker::start(WorkerSlot& slot) {
    bool has_started = false;
    const ScopeExit even_if_thrown([&] {
        has_started ? workers_.confirm_spawn() : workers_.cancel_spawn(slot);
        notify_thread_change();
    });
    const std::error_code error = threads_.start(slot);
    has_started = !error;
    return error;
}

bool Waker::try_start(WorkerSlot& slot) noexcept {
    THREADPOOL_DETAIL_TRY {
        return !start(slot);
    }
    THREADPOOL_DETAIL_CATCH(const std::exception&) {
        return false;
    }
}

// Wakes or spawns at most `most` workers, and is true if it did any. While another thread has the
// lock, it keeps checking the need, since that thread is probably meeting it.
bool Waker::wake(std::size_t most, std::size_t most_searching) noexcept {
    std::size_t woken = 0;
    Backoff backoff(timing::for_lock);
    bool insists = false;
    while (woken < most && workers_.idle().needs_wakeup(most_searching)) {
        const std::size_t wanted = std::min(most_searching, backlog_.runnable(most_searching));
        if (!workers_.idle().needs_wakeup(wanted)) break;
        const std::optional<WorkerSet::Chosen> found =
            workers_.choose_workers(most - woken, wanted, insists);
        if (!found) {
            insists = !backoff.pause();
            continue;
        }
        const WorkerSet::Chosen& chosen = *found;
        if (chosen.count == 0 && !(chosen.spawned && try_start(*chosen.spawned))) break;
        if (chosen.count != 0) reporter_.count(Event::wakeups, chosen.count);
        for (std::size_t i = 0; i < chosen.count; ++i) chosen.woken[i]->parker.unpark();
        woken += std::max<std::size_t>(chosen.count, 1);
    }
    return woken != 0;
}

}  // namespace threadpool::detail

// Wakes workers, and starts their threads.

#include <algorithm>
#include <exception>

#include "../base/errors.hh"
#include "../base/utility.hh"
#include "waker.hh"

namespace threadpool::detail {

Deadline Waker::park(WorkerRecord& record, Clock::time_point idle_since) noexcept {
    const Deadline deadline = workers_.transition_to_parked(record, idle_since);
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

void Waker::end_request(WorkerRecord& record) noexcept {
    workers_.end_request(record);
    look_again();
    notify_thread_change();
}

bool Waker::ensure_first_worker() noexcept {
    WorkerRecord* spawned = nullptr;
    await_event(this, no_deadline, [&] { return workers_.claim_first_worker(spawned); });
    return spawned ? try_start(*spawned) : workers_.has_worker();
}

std::error_code Waker::start(WorkerRecord& record) {
    bool has_started = false;
    const ScopeExit even_if_thrown([&] {
        if (has_started) {
            workers_.confirm_spawn();
        } else {
            workers_.cancel_spawn(record);
        }
        notify_thread_change();
    });
    const std::error_code error = threads_.start(record);
    has_started = !error;
    return error;
}

bool Waker::try_start(WorkerRecord& record) noexcept {
    THREADPOOL_DETAIL_TRY {
        return !start(record);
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
        if (chosen.count == 0) {
            if (!chosen.spawned || !try_start(*chosen.spawned)) break;
            ++woken;
            continue;
        }
        reporter_.count(Event::wakeups, chosen.count);
        for (std::size_t i = 0; i < chosen.count; ++i) chosen.woken[i]->parker.unpark();
        woken += chosen.count;
    }
    return woken != 0;
}

}  // namespace threadpool::detail

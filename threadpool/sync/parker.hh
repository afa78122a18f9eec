// Puts one thread to sleep until another wakes it by name.
#pragma once

#include <utility>

#include "../base/deadline.hh"
#include "../base/intrusive_list.hh"
#include "mutex.hh"
#include "sleep.hh"

namespace threadpool::detail {

// One thread's own condition variable. An unpark that comes before the park is kept for it.
class Parker {
public:
    // Returns false if the deadline passed first.
    bool park_until(Deadline deadline, const WaitReason& reason = {}) noexcept {
        return sleep_for_event(reason, deadline,
                               [this](Deadline real) { return idle_until(real); });
    }

    // The same for a worker that has no task, and so needs no spare in its place.
    bool idle_until(Deadline deadline) noexcept {
        const Lock lock(mutex_);
        while (!permit_ && deadline != no_waiting && mutex_.wait_until(woken_, deadline)) {
        }
        return std::exchange(permit_, false);
    }

    // The Parker must outlive this call. It signals after unlocking, so that a sleeper on the same
    // CPU does not wake only to block on the mutex.
    void unpark() noexcept {
        {
            const Lock lock(mutex_);
            permit_ = true;
        }
        woken_.notify_one();
    }

    // For a Parker that its sleeper destroys on waking.
    void unpark_for_the_last_time() noexcept {
        const Lock lock(mutex_);
        permit_ = true;
        woken_.notify_one();
    }

private:
    Mutex mutex_;
    bool permit_ THREADPOOL_GUARDED_BY(mutex_) = false;
    CondVar woken_;
};

// One of several threads that wait, each to be woken by name. It lives on the waiting thread's
// stack, in a list that some mutex guards.
class Waiter : public ListLinks<Waiter> {
public:
    // Call it after joining `list` and unlocking. True if a Wakeups chose this waiter. Otherwise
    // the deadline passed, and it has left the list. With no deadline, `list` may be null.
    bool wait_until(Deadline deadline, Mutex& mutex, IntrusiveList<Waiter>* list,
                    const WaitReason& reason = {}) noexcept {
        if (deadline != no_waiting && parker_.park_until(deadline, reason)) return true;
        {
            const Lock lock(mutex);
            if (!chosen_) {
                if (list) list->remove(*this);
                return false;
            }
        }
        return parker_.park_until(no_deadline);
    }

    // It needs the list's mutex.
    bool is_chosen() const noexcept { return chosen_; }

private:
    friend class Wakeups;

    Parker parker_;
    bool chosen_ = false;  // Under the list's mutex. Once it is set, an unpark is on its way.
};

// Waiters chosen under the list's mutex. Declare it before the lock, so that it wakes them after.
class Wakeups {
public:
    Wakeups() = default;
    Wakeups(const Wakeups&) = delete;
    Wakeups& operator=(const Wakeups&) = delete;
    ~Wakeups() {
        while (Waiter* waiter = chosen_.pop_oldest()) waiter->parker_.unpark_for_the_last_time();
    }

    void choose(IntrusiveList<Waiter>& list, Waiter& waiter) noexcept {
        list.remove(waiter);
        waiter.chosen_ = true;
        chosen_.push(waiter);
    }

private:
    IntrusiveList<Waiter> chosen_;
};

}  // namespace threadpool::detail

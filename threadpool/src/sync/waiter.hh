// Threads that wait in a list, each to be woken by name.
#pragma once

#include "../../detail/deadline.hh"
#include "../../detail/intrusive_list.hh"
#include "mutex.hh"
#include "parker.hh"

namespace threadpool::detail {

// It lives on the waiting thread's stack, in a list that some mutex guards.
class Waiter : public ListLinks<Waiter> {
public:
    // Call it after joining `list` and unlocking. True if a Wakeups chose this waiter. Otherwise
    // the deadline passed, and it has left the list.
    bool wait_until(Deadline deadline, Mutex& mutex, IntrusiveList<Waiter>* list,
                    const WaitReason& reason = {}) noexcept {
        if (deadline != no_waiting && parker_.park_until(deadline, reason)) return true;
        {
            const Lock lock(mutex);
            if (!chosen_) {
                list->remove(*this);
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

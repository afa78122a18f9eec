#pragma once

#include <memory>
#include <new>
#include <utility>

#include "../../detail/errors.hh"
#include "../metrics/task_counts.hh"
#include "../fork_join/deque_set.hh"
#include "../sync/mutex.hh"

namespace threadpool::detail {

class Scheduler;

// What a thread needs to run a pool's tasks. It lasts as long as the pool, and has one owner at a
// time.
struct Runner {
    alignas(false_sharing_range) WorkerCounts counts;
    const Scheduler* pool = nullptr;
    DequeSet::Member deque;
};

// A pool's runners. Each worker has its own. Any other thread that takes part, in a loop or in a
// group's wait, borrows one as a *guest*.
class Runners {
public:
    class Guest : public Runner {
    public:
        Guest() noexcept { counts.is_guest = true; }

        void release() noexcept {
            deque.deactivate_if_empty();
            taken_.store(false, std::memory_order_release);
        }

    private:
        friend class Runners;

        bool try_take() noexcept {
            return !taken_.load(std::memory_order_relaxed) &&
                   !taken_.exchange(true, std::memory_order_acquire);
        }
        Guest* next() const noexcept { return next_.load(std::memory_order_acquire); }

        Atomic<bool> taken_{false};
        Atomic<Guest*> next_{nullptr};
    };

    Runners(const Scheduler& pool, TaskCounts& tasks) : pool_(pool), tasks_(tasks) {
        add(first_guest_);
    }
    Runners(const Runners&) = delete;
    Runners& operator=(const Runners&) = delete;
    ~Runners() {
        for (const Guest* guest = first_guest_.next(); guest;) {
            delete std::exchange(guest, guest->next());
        }
    }

    // Throws std::bad_alloc, and then nothing has changed.
    void add(Runner& runner) {
        const Lock lock(mutex_);
        deques_.add(runner.deque);
        runner.pool = &pool_;
        tasks_.add_worker(runner.counts);
    }

    // Null if out of memory.
    Guest* borrow() noexcept {
        THREADPOOL_DETAIL_TRY {
            for (Guest* guest = &first_guest_; guest; guest = guest->next()) {
                if (guest->try_take()) return guest;
            }
            auto guest = std::make_unique<Guest>();
            guest->try_take();
            add(*guest);
            const Lock lock(mutex_);
            guest->next_.store(first_guest_.next(), std::memory_order_relaxed);
            first_guest_.next_.store(guest.get(), std::memory_order_release);
            return guest.release();
        }
        THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
            return nullptr;
        }
    }

    const DequeSet& deques() const noexcept { return deques_; }

private:
    DequeSet deques_;
    const Scheduler& pool_;
    TaskCounts& tasks_;
    Mutex mutex_;
    Guest first_guest_;
};

}  // namespace threadpool::detail

// What a thread needs to run a pool's tasks.
#pragma once

#include <memory>
#include <new>
#include <optional>
#include <utility>

#include "../base/errors.hh"
#include "../sync/mutex.hh"
#include "task_counts.hh"
#include "task_source.hh"

namespace threadpool::detail {

// What a thread needs to run a pool's tasks. It lasts as long as the pool, and has one owner at a
// time.
struct Runner {
    // What the pool's first TaskSource keeps for the owner.
    class Local {
    public:
        virtual ~Local() = default;

        // The owner is about to look elsewhere for tasks, or to give the runner up.
        virtual void rest() noexcept = 0;
    };

    void rest() const noexcept {
        if (local) local->rest();
    }

    alignas(false_sharing_range) WorkerCounts counts;
    std::size_t revocations = 0;  // See AwaitedProxy::clear_dead().
    std::unique_ptr<Local> local;

    // TaskSource::peek() sets it, if it has passed over a task that may not be taken until then.
    std::optional<Clock::time_point> reservation;
};

// A pool's runners. Each worker has its own. Any other thread that runs the pool's tasks is a
// *guest*, and borrows one.
class Runners {
public:
    class Guest : public Runner {
    public:
        Guest() noexcept { counts.is_guest = true; }

        void release() noexcept {
            rest();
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

    Runners(TaskCounts& tasks, const TaskSources& sources) : tasks_(tasks), sources_(sources) {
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
        if (sources_.first()) sources_.first()->equip(runner);
        tasks_.add_worker(runner.counts);
    }

    // Returns null if out of memory. The first guest needs none.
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

private:
    TaskCounts& tasks_;
    const TaskSources& sources_;
    Mutex mutex_;
    Guest first_guest_;
};

}  // namespace threadpool::detail

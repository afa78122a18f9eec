#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "deadline.hh"
#include "fifo.hh"
#include "intrusive_list.hh"
#include "parker.hh"

namespace threadpool::detail {

// The public queues, without their item type: a Fifo, and consumers that sleep on it.
//
// A producer does not touch the queue after unlocking, so a consumer may destroy it as soon as it
// has its item.
class ItemQueue {
public:
    ItemQueue() = default;
    ItemQueue(const ItemQueue&) = delete;
    ItemQueue& operator=(const ItemQueue&) = delete;
    ~ItemQueue() {
        for (Parcel& parcel : put_back_) parcel.destroy();
    }

    // False if out of memory.
    template <typename Load>
    [[gnu::always_inline]] bool push(Load& load) noexcept {
        const std::size_t count = load_size(load);
        Wakeups wakeups;
        const std::lock_guard tail(fifo_.tail_lock());
        if (!fifo_.push(load)) return false;
        wakeups.take(sleepers_, count);
        return true;
    }

    bool pop(Parcel& parcel) noexcept {
        std::unique_ptr<Lane> spent;
        const std::lock_guard head(fifo_.head_lock());
        if (!put_back_.empty()) {
            parcel = put_back_.back();
            put_back_.pop_back();
            put_back_size_.store(put_back_.size(), std::memory_order_relaxed);
            return true;
        }
        if (!fifo_.pop(parcel)) return false;
        if (fifo_.refill_used_up() != 0) spent = fifo_.trim();
        return true;
    }

    bool pop_until(Parcel& parcel, Deadline deadline) noexcept {
        while (!pop(parcel)) {
            if (!sleep_while_empty(deadline)) return pop(parcel);
        }
        return true;
    }

    // Undoes a pop whose item could not be handed over. Throws std::bad_alloc.
    void put_back(const Parcel& parcel) {
        Wakeups wakeups;
        const std::lock_guard head(fifo_.head_lock());
        const std::lock_guard tail(fifo_.tail_lock());
        put_back_.push_back(parcel);
        put_back_size_.store(put_back_.size(), std::memory_order_relaxed);
        wakeups.take(sleepers_, 1);
    }

    std::size_t size() const noexcept {
        const std::size_t queued = fifo_.size();
        return queued + put_back_size_.load(std::memory_order_relaxed);
    }

    // No other thread may be using either.
    void swap(ItemQueue& other) noexcept {
        fifo_.swap(other.fifo_);
        put_back_.swap(other.put_back_);
        put_back_size_.store(put_back_.size(), std::memory_order_relaxed);
        other.put_back_size_.store(other.put_back_.size(), std::memory_order_relaxed);
    }

private:
    struct Sleeper : ListLinks<Sleeper> {
        Parker parker;
        bool chosen = false;  // Tail lock. Once set, an unpark is on its way.
    };

    // Sleepers chosen under the lock, and woken when this goes out of scope after it.
    class Wakeups {
    public:
        Wakeups() = default;
        Wakeups(const Wakeups&) = delete;
        Wakeups& operator=(const Wakeups&) = delete;
        ~Wakeups() {
            while (Sleeper* sleeper = chosen_.pop_oldest()) {
                sleeper->parker.unpark_for_the_last_time();
            }
        }

        void take(IntrusiveList<Sleeper>& sleepers, std::size_t count) noexcept {
            while (!sleepers.empty() && chosen_.size() < count) {
                Sleeper& sleeper = *sleepers.pop_newest();
                sleeper.chosen = true;
                chosen_.push(sleeper);
            }
        }

    private:
        IntrusiveList<Sleeper> chosen_;
    };

    // False if the deadline passed.
    bool sleep_while_empty(Deadline deadline) noexcept {
        Sleeper self;
        {
            const std::lock_guard tail(fifo_.tail_lock());
            if (size() != 0) return true;
            sleepers_.push(self);
        }
        if (self.parker.park_until(deadline)) return true;
        if (!withdraw(self)) self.parker.park_until(no_deadline);
        return false;
    }

    bool withdraw(Sleeper& sleeper) noexcept {
        const std::lock_guard tail(fifo_.tail_lock());
        if (!sleeper.chosen) sleepers_.remove(sleeper);
        return !sleeper.chosen;
    }

    IntrusiveList<Sleeper> sleepers_;  // Tail lock.
    std::vector<Parcel> put_back_;     // Head lock. These come out first, the last first.
    Atomic<std::size_t> put_back_size_{0};
    Fifo fifo_;
};

}  // namespace threadpool::detail

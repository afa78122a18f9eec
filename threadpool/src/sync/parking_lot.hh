#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "../../detail/compiler.hh"
#include "padding.hh"
#include "waiter.hh"

namespace threadpool::detail {

// Threads that sleep on a key, such as an object's address. Waking them does not touch the object,
// so it may be gone by then. The idea is from WebKit.
//
// A sleeper publishes its key and then reads its condition. A waker changes the condition and then
// reads the keys. All four steps are sequentially consistent, so one sees the other.
class ParkingLot {
public:
    using Key = std::uintptr_t;  // Above 1.

    // Sleeps once, unless `ready()`. That runs under no lock.
    template <typename Ready>
    void park_until(Key key, Deadline deadline, Ready ready) noexcept {
        Sleeper self(key);
        {
            const Lock lock(mutex_);
            sleepers_.push(self);
            publish(key);
        }
        if (self.wait_until(ready() ? no_waiting : deadline, mutex_, &sleepers_)) return;
        const Lock lock(mutex_);
        publish(key);
    }

    bool empty() const noexcept { return !occupied_.load(std::memory_order_seq_cst); }

    void unpark(Key key) noexcept {
        const Key found = bucket(key).load(std::memory_order_seq_cst);
        if (found == key || found == several) unpark_if([key](Key other) { return other == key; });
    }

    // For a wakeup that may be missed. It never takes the lock for another key's sake.
    void unpark_if_alone(Key key) noexcept {
        if (bucket(key).load(std::memory_order_relaxed) == key) unpark(key);
    }

    void unpark_all() noexcept {
        if (!empty()) unpark_if([](Key /*key*/) { return true; });
    }

private:
    struct Sleeper : Waiter {
        explicit Sleeper(Key wanted) noexcept : key(wanted) {}

        const Key key;
    };

    // Holds the key that its sleepers have, or one of these.
    struct Bucket : Atomic<Key> {
        Bucket() noexcept : Atomic<Key>(none) {}
    };
    static constexpr Key none = 0;
    static constexpr Key several = 1;

    static Key key_of(const Waiter& waiter) noexcept {
        return static_cast<const Sleeper&>(waiter).key;
    }

    // Fibonacci hashing.
    Bucket& bucket(Key key) noexcept {
        return buckets_[(std::uint64_t{key} * 0x9E3779B97F4A7C15U >> 56U) % buckets_.size()];
    }

    template <typename Matches>
    THREADPOOL_DETAIL_NOINLINE void unpark_if(Matches matches) noexcept {
        Wakeups wakeups;
        const Lock lock(mutex_);
        for (Waiter* next = sleepers_.oldest(); next;) {
            Waiter& waiter = *std::exchange(next, next->newer);
            if (!matches(key_of(waiter))) continue;
            wakeups.choose(sleepers_, waiter);
            publish(key_of(waiter));
        }
    }

    void publish(Key key) noexcept THREADPOOL_REQUIRES(mutex_) {
        Key found = none;
        for (const Waiter* waiter = sleepers_.oldest(); waiter; waiter = waiter->newer) {
            const Key other = key_of(*waiter);
            if (&bucket(other) != &bucket(key)) continue;
            found = found == none || found == other ? other : several;
        }
        store_if_changed<Key>(bucket(key), found);
        store_if_changed(occupied_, !sleepers_.empty());
    }

    // Written under mutex_. The model has one bucket, so that its runs do not depend on addresses.
    Atomic<bool> occupied_{false};
    std::array<Bucket, tuned(256) / 2> buckets_;
    [[maybe_unused]] Padding before_mutex_{};

    Mutex mutex_;
    IntrusiveList<Waiter> sleepers_ THREADPOOL_GUARDED_BY(mutex_);
};

}  // namespace threadpool::detail

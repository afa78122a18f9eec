// Puts threads to sleep until a condition on some object is true.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "../base/compiler.hh"
#include "../base/utility.hh"
#include "../blocking.hh"
#include "../os/background.hh"
#include "parker.hh"

namespace threadpool::detail {

// Spreads addresses over `size` places, by Fibonacci hashing. `size` is at most 256.
inline std::size_t place_of(std::uintptr_t address, std::size_t size) noexcept {
    return static_cast<std::size_t>(std::uint64_t{address} * 0x9E3779B97F4A7C15U >> 56U) % size;
}

// Kinds of change that many sleepers may be waiting for, as a set of bits.
using Topics = std::uint64_t;

namespace topic {

// Some pool has finished with tasks still queued, or one that has workloads is stopping.
inline constexpr Topics finish = 1;

// That pool has stalled, or its phase or a workload's permits have changed. Several pools may share
// a bit.
inline Topics of_pool(const void* pool) noexcept {
    return Topics{2} << place_of(reinterpret_cast<std::uintptr_t>(pool), tuned(126) / 2);
}

}  // namespace topic

// Threads that sleep on a key, such as an object's address. Waking them does not touch the object,
// so it may be gone by then. The idea is from WebKit.
//
// A sleeper publishes its key and topics, and then reads its condition. A waker changes the
// condition and then reads those. All four steps are sequentially consistent, so one sees the
// other.
class ParkingLot {
public:
    using Key = std::uintptr_t;  // Keys are above 1.

    static ParkingLot& instance() noexcept { return per_process<ParkingLot>(); }

    static Key key_of(const void* object) noexcept { return reinterpret_cast<Key>(object); }

    // Sleeps until `ready()` is true, and is false if the deadline passes first. `ready` runs under
    // no lock, and may add to `topics`. The thread counts as blocked throughout, or two sleepers
    // could wake each other for ever by stalling their pool in turn.
    bool wait_until(Key key, const Topics& topics, Deadline deadline, FunctionRef<bool()> ready,
                    const WaitReason& reason = {}) noexcept;

    // False only if no thread sleeps on `key`.
    bool may_have_sleeper(Key key) noexcept {
        const Key found = bucket_of(key).key.load(std::memory_order_seq_cst);
        return found == key || found == several;
    }

    void unpark(Key key) noexcept {
        if (may_have_sleeper(key)) bucket_of(key).wake(key, 0);
    }

    // For a wakeup that may be missed. It never takes a lock for another key's sake.
    void unpark_if_alone(Key key) noexcept {
        if (bucket_of(key).key.load(std::memory_order_relaxed) == key) unpark(key);
    }

    // Wakes all who listen for any of `topics`.
    THREADPOOL_DETAIL_NOINLINE void broadcast(Topics topics) noexcept {
        broadcasts_.fetch_add(1, std::memory_order_seq_cst);
        for (Bucket& bucket : buckets_) {
            if ((bucket.topics.load(std::memory_order_seq_cst) & topics) != 0) {
                bucket.wake(none, topics);
            }
        }
    }

    // While this count stays the same, a sleeper need not look again at what its topics cover.
    std::uint64_t broadcasts() const noexcept {
        return broadcasts_.load(std::memory_order_seq_cst);
    }

private:
    static constexpr Key none = 0;
    static constexpr Key several = 1;

    struct Sleeper : Waiter {
        Sleeper(Key wanted, Topics heard) noexcept : key(wanted), topics(heard) {}

        const Key key;
        const Topics topics;
    };

    class alignas(false_sharing_range) Bucket {
    public:
        void add(Sleeper& sleeper) noexcept {
            const Lock lock(mutex_);
            sleepers_.push(sleeper);
            publish();
        }

        // Returns true if the sleeper was woken. Either way, it has left the bucket.
        bool sleep(Sleeper& sleeper, Deadline deadline, const WaitReason& reason) noexcept {
            if (sleeper.wait_until(deadline, mutex_, &sleepers_, reason)) return true;
            const Lock lock(mutex_);
            publish();
            return false;
        }

        THREADPOOL_DETAIL_NOINLINE void wake(Key wanted, Topics changed) noexcept {
            os::in_foreground([&] { wake_here(wanted, changed); });
        }

        // These sum the sleepers up, and are written under the lock.
        Atomic<Key> key{none};
        Atomic<Topics> topics{0};

    private:
        void wake_here(Key wanted, Topics changed) noexcept {
            Wakeups wakeups;
            const Lock lock(mutex_);
            for (Waiter* next = sleepers_.oldest(); next;) {
                auto& sleeper = static_cast<Sleeper&>(*next);
                next = next->newer;
                if (sleeper.key == wanted || (sleeper.topics & changed) != 0) {
                    wakeups.choose(sleepers_, sleeper);
                }
            }
            publish();
        }

        void publish() noexcept THREADPOOL_REQUIRES(mutex_) {
            Key found = none;
            Topics heard = 0;
            for (const Waiter* waiter = sleepers_.oldest(); waiter; waiter = waiter->newer) {
                const auto& sleeper = static_cast<const Sleeper&>(*waiter);
                found = found == none || found == sleeper.key ? sleeper.key : several;
                heard |= sleeper.topics;
            }
            store_if_changed(key, found);
            store_if_changed(topics, heard);
        }

        Mutex mutex_;
        IntrusiveList<Waiter> sleepers_ THREADPOOL_GUARDED_BY(mutex_);
    };

    Bucket& bucket_of(Key key) noexcept { return buckets_[place_of(key, buckets_.size())]; }

    // The model has one bucket, so that its runs do not depend on addresses.
    std::array<Bucket, tuned(256) / 2> buckets_;
    Atomic<std::uint64_t> broadcasts_{0};
};

// These three are for a condition whose changes are not sequentially consistent, such as one on
// the task counts. `event` is any address that the two sides agree on. Each side has a fence
// between its write and its read. Without that, each could miss the other's write.

// Returns false if the deadline passed first. `condition` runs under no lock.
bool await_event(const void* event, Deadline deadline, FunctionRef<bool()> condition,
                 const WaitReason& reason = {}) noexcept;

// For a notifier that would rather not wake anyone while the condition is still false.
inline bool has_waiters(const void* event) noexcept {
    full_fence();
    return ParkingLot::instance().may_have_sleeper(ParkingLot::key_of(event));
}

void notify_event(const void* event) noexcept;

}  // namespace threadpool::detail

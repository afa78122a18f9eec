// Data that threads share: hints, the lock, and the first of several errors.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <stdexcept>
#include <utility>

#include "../base/compiler.hh"
#include "../base/errors.hh"
#include "backoff.hh"
#include "primitives.hh"

namespace threadpool::detail {

// A statistic or a hint. Any thread may read or write it. It orders nothing, and of two add()s at
// once, one may be lost.
template <typename T>
class Relaxed {
public:
    Relaxed() = default;
    explicit Relaxed(T value) noexcept : value_(value) {}

    T get() const noexcept { return value_.load(std::memory_order_relaxed); }
    void set(T value) noexcept { value_.store(value, std::memory_order_relaxed); }

    // A store that changes nothing would still take the cache line from its readers.
    void set_if_changed(T value) noexcept {
        if (get() != value) set(value);
    }

    void add(T amount) noexcept { set(get() + amount); }

private:
    std::atomic<T> value_{};
};

// The library's one kind of lock. Most sections are far shorter than a sleep, so a contender tries
// again for a few microseconds. Then it blocks, and the holder wakes it.
class THREADPOOL_ANNOTATE(capability("mutex")) Mutex {
public:
    // Returns how long it waited. The clock is read only if the lock is contended.
    std::chrono::nanoseconds lock() noexcept THREADPOOL_ACQUIRES() THREADPOOL_UNCHECKED {
        return raw_.try_lock() ? std::chrono::nanoseconds::zero() : contend();
    }

    bool try_lock() noexcept
        THREADPOOL_ANNOTATE(try_acquire_capability(true)) THREADPOOL_UNCHECKED {
        return raw_.try_lock();
    }

    void unlock() noexcept THREADPOOL_RELEASES() THREADPOOL_UNCHECKED { raw_.unlock(); }

    // Returns false once the deadline has passed. May return early.
    bool wait_until(CondVar& signal, Clock::time_point deadline) noexcept
        THREADPOOL_REQUIRES(this) {
        return signal.wait_until(raw_, deadline);
    }

private:
    THREADPOOL_DETAIL_NOINLINE std::chrono::nanoseconds contend() noexcept THREADPOOL_UNCHECKED {
        const Clock::time_point start = Clock::now();

        // The more CPUs there are, the more contenders may have a turn first.
        const std::size_t most_long_pauses = cpu_count() / 4;
        std::size_t long_pauses = 0;
        Backoff backoff(timing::for_lock);
        for (;;) {
            if (!backoff.pause()) ++long_pauses;
            if (long_pauses > most_long_pauses) break;
            if (raw_.try_lock()) return Clock::now() - start;
        }
        raw_.lock();
        return Clock::now() - start;
    }

    RawMutex raw_;
};

class THREADPOOL_ANNOTATE(scoped_lockable) Lock {
public:
    explicit Lock(Mutex& mutex) noexcept THREADPOOL_ACQUIRES(mutex) : mutex_(mutex) {
        mutex_.lock();
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() THREADPOOL_RELEASES() { mutex_.unlock(); }

private:
    Mutex& mutex_;
};

// The time that a thread has waited for TimedLocks and not yet counted. Counting fires a hook, so
// it is left until the thread holds no lock.
struct LockWait {
    std::chrono::nanoseconds uncounted{};
};

class THREADPOOL_ANNOTATE(scoped_lockable) TimedLock {
public:
    explicit TimedLock(Mutex& mutex) noexcept THREADPOOL_ACQUIRES(mutex) : mutex_(mutex) {
        const std::chrono::nanoseconds waited = mutex_.lock();
        if (waited.count() != 0) per_thread<LockWait>().uncounted += waited;
    }
    TimedLock(const TimedLock&) = delete;
    TimedLock& operator=(const TimedLock&) = delete;
    ~TimedLock() THREADPOOL_RELEASES() { mutex_.unlock(); }

private:
    Mutex& mutex_;
};

// For an atomic that has one writer at a time, and so needs no locked instruction.
template <typename T>
inline void add_exclusively(Atomic<T>& value, T amount) noexcept {
    value.store(value.load(std::memory_order_relaxed) + amount, std::memory_order_release);
}

// A store that changes nothing would still take the cache line from its readers.
template <typename T>
void store_if_changed(Atomic<T>& value, T next) noexcept {
    if (value.load(std::memory_order_seq_cst) != next) value.store(next, std::memory_order_seq_cst);
}

// Null stands for a task that was refused, dropped, or unwound by pthread_exit.
[[noreturn]] inline void throw_failure(const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
    throw_error(std::runtime_error("threadpool: a task was refused or dropped"));
}

// The first thing that went wrong in a set of tasks. Recording needs no memory.
class FirstError {
public:
    void record(const std::exception_ptr& error) noexcept {
        const Lock lock(mutex_);
        if (has_failed()) return;
        error_ = error;
        failed_.set(true);
    }

    // A hint, unless the caller has waited for all who might record.
    bool has_failed() const noexcept { return failed_.get(); }

    // Throws it, once.
    void rethrow() {
        std::exception_ptr error;
        {
            const Lock lock(mutex_);
            if (!has_failed()) return;
            failed_.set(false);
            std::swap(error, error_);
        }
        throw_failure(error);
    }

private:
    Mutex mutex_;
    Relaxed<bool> failed_;  // It is written under the lock.
    std::exception_ptr error_ THREADPOOL_GUARDED_BY(mutex_);
};

}  // namespace threadpool::detail

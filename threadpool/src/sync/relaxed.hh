#pragma once

#include <atomic>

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

}  // namespace threadpool::detail

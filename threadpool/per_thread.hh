/// @file
/// One value for each thread that asks. See docs/graph.md.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>

#include "base/errors.hh"
#include "pool/check_task.hh"

namespace threadpool {

namespace detail {

// The calling thread's. No other living thread has it. Throws std::bad_alloc.
std::uint64_t thread_number();

}  // namespace detail

/// Any number of threads, of any pool or none, may call local() at once. Afterwards it is a range
/// of their values, in no particular order. A value stays where it is, and outlives its thread.
/// A new thread takes over the value of one that has ended, so there are no more values than the
/// most threads that were alive at once.
template <typename T>
class PerThread {
    // Values share no cache line with each other, or with what a search reads. Padding costs far
    // less than an aligned allocation does.
    using Padding = std::array<char, 128>;
    struct Entry {
        const std::uint64_t thread;
        Entry* next;
        Padding before;
        T value;
        Padding after;
    };
    using Buckets = std::array<std::atomic<Entry*>, 32>;

    template <typename Value>
    class Iterator {
    public:
        using iterator_category = std::forward_iterator_tag;
        using value_type = T;
        using difference_type = std::ptrdiff_t;
        using pointer = Value*;
        using reference = Value&;

        Iterator() = default;
        explicit Iterator(const Buckets& buckets) noexcept : buckets_(&buckets) { enter(0); }

        Value& operator*() const noexcept { return entry_->value; }
        Value* operator->() const noexcept { return std::addressof(entry_->value); }

        Iterator& operator++() noexcept {
            const std::size_t bucket = bucket_of(entry_->thread);
            entry_ = entry_->next;
            enter(bucket + 1);
            return *this;
        }
        Iterator operator++(int) noexcept {
            const Iterator before = *this;
            ++*this;
            return before;
        }

        bool operator==(const Iterator& other) const noexcept { return entry_ == other.entry_; }
        bool operator!=(const Iterator& other) const noexcept { return entry_ != other.entry_; }

    private:
        void enter(std::size_t bucket) noexcept {
            for (; !entry_ && bucket < buckets_->size(); ++bucket) {
                entry_ = (*buckets_)[bucket].load(std::memory_order_acquire);
            }
        }

        const Buckets* buckets_ = nullptr;
        Entry* entry_ = nullptr;
    };

public:
    /// Each thread has one of these.
    using value_type = T;

    /// A forward iterator over the threads' values.
    using iterator = Iterator<T>;

    /// The same, for reading only.
    using const_iterator = Iterator<const T>;

    /// Each thread's value starts as T().
    PerThread()
        : make_entry_([](std::uint64_t thread) {
              return std::unique_ptr<Entry>(new Entry{thread, nullptr, {}, T(), {}});
          }) {}

    /// Each thread's value starts as `make()`, which that thread calls. Several may do so at once.
    template <typename Make, typename = std::enable_if_t<std::is_invocable_v<Make&>>>
    explicit PerThread(Make make) {
        if (detail::is_null(make)) detail::throw_error(std::bad_function_call());
        make_entry_ = [shared = std::make_shared<Make>(std::move(make))](std::uint64_t thread) {
            return std::unique_ptr<Entry>(
                new Entry{thread, nullptr, {}, static_cast<T>((*shared)()), {}});
        };
    }

    PerThread(const PerThread&) = delete;
    PerThread& operator=(const PerThread&) = delete;
    ~PerThread() { clear(); }

    /// Returns the calling thread's value, which is made at first use. If that throws, it has none
    /// yet.
    T& local() {
        const std::uint64_t thread = detail::thread_number();
        Entry* const entry = find(thread);
        return (entry ? entry : add(thread))->value;
    }

    // The rest are for when no thread is using its value.

    /// Returns the first of the values.
    iterator begin() noexcept { return iterator(buckets_); }

    /// Returns the end of the values.
    iterator end() noexcept { return {}; }

    /// Returns the first of the values.
    const_iterator begin() const noexcept { return const_iterator(buckets_); }

    /// Returns the end of the values.
    const_iterator end() const noexcept { return {}; }

    /// Returns the number of values.
    std::size_t size() const noexcept {
        return static_cast<std::size_t>(std::distance(begin(), end()));
    }

    /// Returns whether no thread has a value.
    bool empty() const noexcept { return begin() == end(); }

    /// Destroys every value.
    void clear() noexcept {
        for (std::atomic<Entry*>& bucket : buckets_) {
            Entry* entry = bucket.load(std::memory_order_acquire);
            bucket.store(nullptr, std::memory_order_relaxed);
            while (entry) delete std::exchange(entry, entry->next);
        }
    }

private:
    static std::size_t bucket_of(std::uint64_t thread) noexcept {
        return static_cast<std::size_t>(thread % std::tuple_size_v<Buckets>);
    }

    Entry* find(std::uint64_t thread) const noexcept {
        Entry* entry = buckets_[bucket_of(thread)].load(std::memory_order_acquire);
        while (entry && entry->thread != thread) entry = entry->next;
        return entry;
    }

    // While `make` waited, the thread may have run a task that called local() too.
    Entry* add(std::uint64_t thread) {
        std::unique_ptr<Entry> made = make_entry_(thread);
        if (Entry* const earlier = find(thread)) return earlier;
        std::atomic<Entry*>& bucket = buckets_[bucket_of(thread)];
        while (!bucket.compare_exchange_weak(made->next, made.get())) {
        }
        return made.release();
    }

    Buckets buckets_{};
    std::function<std::unique_ptr<Entry>(std::uint64_t thread)> make_entry_;
};

/// Deduces T from what `make` returns.
template <typename Make>
PerThread(Make make) -> PerThread<std::decay_t<std::invoke_result_t<Make&>>>;

}  // namespace threadpool

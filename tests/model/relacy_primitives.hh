// threadpool/sync/primitives.hh, for the model checker.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <system_error>
#include <type_traits>
#include <utility>

#include "checker.hh"
#include "threadpool/base/cell.hh"
#include "threadpool/base/utility.hh"
#include "threadpool/options.hh"
#include "threadpool/os/os.hh"

namespace model {

// It orders nothing, and is no step of a thread.
class Failures {
public:
    void operator=(unsigned count) noexcept { left_.store(count, std::memory_order_relaxed); }

    bool take() noexcept {
        const unsigned left = left_.load(std::memory_order_relaxed);
        if (left != 0) *this = left - 1;
        return left != 0;
    }

private:
    std::atomic<unsigned> left_{0};
};

// Set it to make that many of the next thread creations fail.
inline Failures failing_thread_starts;

// The same for allocations of over-aligned objects, such as the queue's segments.
inline Failures failing_aligned_allocations;

// For a scenario of one thread. If set, they say what happens while it spins or yields.
inline std::function<void(std::chrono::nanoseconds length)> on_spin;
inline std::function<void()> on_yield;

}  // namespace model

namespace threadpool::detail {

template <typename T>
class Atomic {
public:
    Atomic(T value) noexcept : word_(bits(value)) {}

    T load(std::memory_order order, model::Place place = {}) const noexcept {
        return value_of(word_.load(order, place));
    }
    void store(T value, std::memory_order order, model::Place place = {}) noexcept {
        word_.store(bits(value), order, place);
    }
    T exchange(T value, std::memory_order order = std::memory_order_seq_cst,
               model::Place place = {}) noexcept {
        return value_of(word_.exchange(bits(value), order, place));
    }
    bool compare_exchange_strong(T& expected, T value, std::memory_order order,
                                 std::memory_order on_failure, model::Place place = {}) noexcept {
        std::uint64_t seen = bits(expected);
        const bool done = word_.compare_exchange(seen, bits(value), order, on_failure, place);
        if (!done) expected = value_of(seen);
        return done;
    }
    T fetch_add(T amount, std::memory_order order, model::Place place = {}) noexcept {
        return value_of(word_.fetch_add(bits(amount), order, place));
    }
    T fetch_sub(T amount, std::memory_order order, model::Place place = {}) noexcept {
        return value_of(word_.fetch_add(0 - bits(amount), order, place));
    }
    T fetch_or(T mask, std::memory_order order, model::Place place = {}) noexcept {
        return value_of(word_.fetch_or(bits(mask), order, place));
    }
    T fetch_xor(T mask, std::memory_order order, model::Place place = {}) noexcept {
        return value_of(word_.fetch_xor(bits(mask), order, place));
    }

private:
    static std::uint64_t bits(T value) noexcept {
        if constexpr (std::is_pointer_v<T>) {
            return reinterpret_cast<std::uintptr_t>(value);
        } else {
            return static_cast<std::uint64_t>(value);
        }
    }
    static T value_of(std::uint64_t bits) noexcept {
        if constexpr (std::is_pointer_v<T>) {
            return reinterpret_cast<T>(bits);  // NOLINT(performance-no-int-to-ptr)
        } else {
            return static_cast<T>(bits);
        }
    }

    model::Word word_;
};

// A scenario that times its spins must meet none that it did not cause.
struct RawMutex : model::Mutex {
    bool try_lock(model::Place place = {}) noexcept {
        return model::on_spin ? (lock(place), true) : Mutex::try_lock(place);
    }
};

inline void full_fence(model::Place place = {}) noexcept {
    model::fence(std::memory_order_seq_cst, place);
}

inline void fence_after_update(model::Place place = {}) noexcept {
    full_fence(place);
}

constexpr std::size_t tuned(std::size_t /*value*/) noexcept {
    return 2;
}

inline std::size_t cpu_count() noexcept {
    return 2;
}

inline int current_cpu() noexcept {
    return static_cast<int>(model::thread_index());
}

struct Clock : std::chrono::steady_clock {
    static time_point now() noexcept { return model::now(); }
};

class CondVar : public model::Condition {
public:
    bool wait_until(RawMutex& held, Clock::time_point deadline) noexcept {
        if (wait(held, deadline != Clock::time_point::max())) return true;
        model::pass_time_until(deadline);
        return false;
    }
};

template <typename T>
T& per_thread() noexcept {
    static std::array<std::pair<std::uint64_t, T>, model::most_threads> values;
    auto& [owner, value] = values[model::thread_index()];
    if (std::exchange(owner, model::thread_serial()) != model::thread_serial()) value = T();
    return value;
}

// Each run has its own. One that fails leaves it undestroyed.
template <typename T>
struct PerRun {
    static inline NoDestructor<std::optional<T>> storage;
    static inline const bool is_registered =
        model::with_each_run([] { ::new (&storage.value) std::optional<T>(std::in_place); },
                             [] { storage.value.reset(); });
};

template <typename T>
T& per_process() noexcept {
    static_cast<void>(PerRun<T>::is_registered);
    return *PerRun<T>::storage.value;
}

struct ThreadSettings {
    explicit ThreadSettings(const Options& /*options*/) noexcept {}
    void apply(std::size_t /*index*/) const noexcept {}
    void apply_without_signals() const noexcept {}
    static void sharpen_timeouts() noexcept {}
};

inline void block_signals() noexcept {}

inline void name_worker(const char* /*format*/, std::size_t /*index*/) {}

inline std::error_code start_worker_thread(std::unique_ptr<os::ThreadBody> body,
                                           std::size_t /*stack_size*/) {
    if (model::failing_thread_starts.take()) return {EAGAIN, std::generic_category()};
    model::spawn([raw = body.release()] {
        const std::unique_ptr<os::ThreadBody> owned(raw);
        os::ExitedThread none;
        owned->run();
        owned->exited(none);
    });
    return {};
}

// One look stands for any number.
template <typename Condition>
bool spin_until(Clock::time_point end, Condition condition) noexcept {
    if (model::on_spin) model::on_spin(end - model::now());
    return condition();
}

inline void spin_for(std::chrono::nanoseconds duration) noexcept {
    model::on_spin ? model::on_spin(duration) : model::yield();
}

inline void nap(std::chrono::nanoseconds /*duration*/) noexcept {
    model::yield();
}

// Either so long that a searcher looks twice and gives up, or a lost time slice.
inline void yield_cpu() noexcept {
    if (model::on_yield) return model::on_yield();
    const std::chrono::microseconds time(model::choose(2) == 0 ? 60 : 600);
    model::pass_time_until(model::now() + time);
}

// In place of moodycamel: a sequential queue of two items, where a pop sees what was written before
// the push. As there, size() reads one count after the other, and lags behind a pop.
class ItemRing {
public:
    static bool valid() noexcept { return true; }

    bool push(const Item& item) noexcept {
        if (words_.size() == 2 * Words().size()) return false;
        Words words;
        std::memcpy(words.data(), &item, sizeof item);
        pushes_.fetch_add(1, std::memory_order_release);
        for (void* word : words) words_.push(word);
        return true;
    }

    bool pop(Item& item) noexcept {
        if (words_.size() == 0) return false;
        Words words;
        for (void*& word : words) word = words_.pop();
        std::memcpy(static_cast<void*>(&item), words.data(), sizeof item);
        pushes_.fetch_add(0, std::memory_order_acquire);
        pops_.fetch_add(1, std::memory_order_acq_rel);
        return true;
    }

    std::size_t pop_bulk(Item* items, std::size_t most) noexcept {
        const std::size_t count = std::min(most, words_.size() / Words().size());
        for (std::size_t i = 0; i < count; ++i) {
            Words words;
            for (void*& word : words) word = words_.pop();
            std::memcpy(static_cast<void*>(items + i), words.data(), sizeof(Item));
        }
        pushes_.fetch_add(0, std::memory_order_acquire);
        pops_.fetch_add(count, std::memory_order_acq_rel);
        return count;
    }

    std::size_t size() const noexcept {
        const std::size_t pushes = pushes_.load(std::memory_order_acquire);
        return pushes - std::min(pushes, pops_.load(std::memory_order_acquire));
    }

private:
    using Words = std::array<void*, sizeof(Item) / sizeof(void*)>;

    Atomic<std::size_t> pushes_{0};
    Atomic<std::size_t> pops_{0};
    model::Pointers words_;
};

}  // namespace threadpool::detail

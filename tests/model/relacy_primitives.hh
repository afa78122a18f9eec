// threadpool/detail/primitives.hh, for the model checker.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "checker.hh"
#include "threadpool/detail/os.hh"
#include "threadpool/detail/unit.hh"

namespace model {

// Set it to make that many of the next thread creations fail.
inline unsigned failing_thread_starts = 0;

}  // namespace model

namespace threadpool::detail {

template <typename T>
class Atomic {
public:
    Atomic(T value) noexcept : word_(bits(value)) {}

    T load(std::memory_order order, model::Place place = {}) const noexcept {
        return static_cast<T>(word_.load(order, place));
    }
    void store(T value, std::memory_order order, model::Place place = {}) noexcept {
        word_.store(bits(value), order, place);
    }
    T exchange(T value, std::memory_order order = std::memory_order_seq_cst,
               model::Place place = {}) noexcept {
        return static_cast<T>(word_.exchange(bits(value), order, place));
    }
    T fetch_add(T amount, std::memory_order order, model::Place place = {}) noexcept {
        return static_cast<T>(word_.fetch_add(bits(amount), order, place));
    }
    T fetch_sub(T amount, std::memory_order order, model::Place place = {}) noexcept {
        return static_cast<T>(word_.fetch_add(0 - bits(amount), order, place));
    }

private:
    static std::uint64_t bits(T value) noexcept { return static_cast<std::uint64_t>(value); }

    model::Word word_;
};

template <typename T>
class Plain {
public:
    const T& read(model::Place place = {}) const noexcept {
        accesses_.get(place);
        return value_;
    }
    T& write(model::Place place = {}) noexcept {
        accesses_.set(1, place);
        return value_;
    }

private:
    model::Data accesses_;
    T value_{};
};

using Mutex = model::Mutex;

struct Clock : std::chrono::steady_clock {
    static time_point now() noexcept { return model::now(); }
};

class CondVar : public model::Condition {
public:
    bool wait_until(std::unique_lock<Mutex>& lock, Clock::time_point deadline) noexcept {
        if (wait(*lock.mutex(), deadline != Clock::time_point::max())) return true;
        model::pass_time_until(deadline);
        return false;
    }
};

inline os::ThreadRole& thread_role() noexcept {
    static std::array<os::ThreadRole, model::most_threads> roles;
    return roles[model::thread_index()];
}

inline void start_thread(std::unique_ptr<os::ThreadBody> body, std::size_t /*stack_size*/) {
    if (model::failing_thread_starts != 0) {
        --model::failing_thread_starts;
        throw std::system_error(EAGAIN, std::generic_category());
    }
    model::spawn([raw = body.release()] {
        const std::unique_ptr<os::ThreadBody> owned(raw);
        os::ExitedThread none;
        owned->run();
        owned->exited(none);
        thread_role() = {};
    });
}

inline void cpu_relax() noexcept {}

inline void spin_for(std::chrono::nanoseconds /*duration*/) noexcept {
    model::yield();
}

inline void nap(std::chrono::nanoseconds /*duration*/) noexcept {
    model::yield();
}

// Either so long that a searcher looks twice and gives up, or a lost time slice.
inline void yield_cpu() noexcept {
    const std::chrono::microseconds time(model::choose(2) == 0 ? 60 : 600);
    model::pass_time_until(model::now() + time);
}

// In place of moodycamel: a sequential queue, which orders no memory access.
class UnitStream {
public:
    static bool valid() noexcept { return true; }

    bool write(Unit unit) noexcept {
        units_.push_back(unit);
        return true;
    }

    std::size_t read(Unit* into, std::size_t most) noexcept {
        const std::size_t count = std::min(most, size_approx());
        std::copy_n(units_.data() + read_, count, into);
        read_ += count;
        return count;
    }

    std::size_t size_approx() const noexcept { return units_.size() - read_; }

private:
    std::vector<Unit> units_;
    std::size_t read_ = 0;
};

}  // namespace threadpool::detail

// Moves a coroutine onto a pool. Needs C++20. See docs/groups.md.
#pragma once

#ifndef __cpp_impl_coroutine
#error threadpool/coroutine.hh needs C++20.
#else

#include <coroutine>
#include <stdexcept>
#include <utility>

#include "../threadpool.hh"

namespace threadpool {

// What schedule() returns, to be awaited.
class [[nodiscard]] Schedule {
public:
    Schedule(const Executor& executor, Priority priority) noexcept
        : executor_(executor), priority_(priority) {}

    // A stopped pool is refused without suspending, so a coroutine that retries does not recurse.
    bool await_ready() noexcept {
        on_worker_ = false;
        return !executor_.accepting();
    }

    // Once the ticket is handed over, the coroutine may end and take `this` with it.
    void await_suspend(std::coroutine_handle<> coroutine) {
        Ticket ticket(coroutine, on_worker_);
        const detail::ScopeExit if_not_handed_over([&ticket] { ticket.disarm(); });
        Executor(executor_).enqueue(Priority(priority_), std::move(ticket));
    }

    void await_resume() const {
        if (!on_worker_) throw std::runtime_error("threadpool: a coroutine was refused or dropped");
    }

private:
    // Resumes the coroutine exactly once: when it is run, or else when it is destroyed.
    class Ticket {
    public:
        Ticket(std::coroutine_handle<> coroutine, bool& on_worker) noexcept
            : coroutine_(coroutine), on_worker_(&on_worker) {}
        Ticket(Ticket&& other) noexcept
            : coroutine_(other.disarm()), on_worker_(other.on_worker_) {}
        Ticket& operator=(Ticket&&) = delete;
        ~Ticket() {
            try {
                if (coroutine_) coroutine_.resume();
            } catch (...) {
                L_EXC("ERROR: A dropped coroutine threw an exception");
            }
        }

        void operator()() {
            *on_worker_ = true;
            disarm().resume();
        }

        std::coroutine_handle<> disarm() noexcept { return std::exchange(coroutine_, nullptr); }

    private:
        std::coroutine_handle<> coroutine_;
        bool* on_worker_;
    };

    Executor executor_;
    Priority priority_;
    bool on_worker_ = false;
};

// `co_await schedule(pool)` resumes on a worker. If the pool refuses or drops the coroutine, it is
// resumed on the thread that did so, and the co_await throws std::runtime_error.
inline Schedule schedule(const Executor& where, Priority priority) noexcept {
    return {where, priority};
}

inline Schedule schedule(const Executor& where) noexcept {
    return {where, where.priority()};
}

}  // namespace threadpool

#endif

/// @file
/// One budget of threads for many pools. See docs/lending.md.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>

#include "../threadpool.hh"
#include "blocking.hh"
#include "options.hh"
#include "stats.hh"

namespace threadpool {

namespace detail {
class Lender;
class Scheduler;
class ThreadSource;

std::unique_ptr<ThreadSource> make_thread_source(Scheduler& pool, const Options& options);
}  // namespace detail

/// Lends threads to the pools whose Options::threads_from names it. They are made on demand, and
/// reused newest first. Every method may be called from any thread.
class SharedThreads {
public:
    /// At most `max_threads` are at work, and `max_free_threads` are kept while idle. `stack_size`
    /// is as in Options. It throws std::invalid_argument, naming the argument.
    explicit SharedThreads(std::size_t max_threads,
                           std::size_t max_free_threads = (std::numeric_limits<std::size_t>::max)(),
                           std::size_t stack_size = 0);
    SharedThreads(const SharedThreads&) = delete;
    SharedThreads& operator=(const SharedThreads&) = delete;

    /// Ends the idle threads. Pools that still borrow go on, and each thread ends when given back.
    ~SharedThreads();

    /// Returns the process's own budget. It allows 10,000 threads, keeps 1,000, and is never
    /// destroyed.
    static SharedThreads& global();

    /// Changes how many threads may be at work. No running task is interrupted.
    void set_max_threads(std::size_t count);

    /// Changes how many idle threads are kept. Those beyond it exit.
    void set_max_free_threads(std::size_t count);

    /// Returns the most threads that may be at work.
    std::size_t max_threads() const;

    /// Returns the most threads that are kept while idle.
    std::size_t max_free_threads() const;

    /// Returns its counters. The `workers` are its threads, and a task is one request for a thread.
    Stats stats() const;

private:
    friend class detail::Lender;
    friend std::unique_ptr<detail::ThreadSource> detail::make_thread_source(detail::Scheduler& pool,
                                                                            const Options& options);

    std::shared_ptr<detail::Lender> lender_;

    // Pools call the lending code through this, so a program with no SharedThreads links none.
    decltype(&detail::make_thread_source) borrow_;
};

}  // namespace threadpool

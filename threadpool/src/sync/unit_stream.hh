// The library's only use of moodycamel's ConcurrentQueue.
#pragma once

#include <cstddef>
#include <mutex>

#include "unit.hh"

// <linux/fs.h> defines BLOCK_SIZE, which moodycamel uses as a name.
#pragma push_macro("BLOCK_SIZE")
#undef BLOCK_SIZE

#if defined(__SANITIZE_THREAD__)
#define THREADPOOL_DETAIL_TSAN
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define THREADPOOL_DETAIL_TSAN
#endif
#endif

#pragma GCC diagnostic push
#if defined(THREADPOOL_DETAIL_TSAN) && !defined(__clang__) && __GNUC__ >= 11
#pragma GCC diagnostic ignored "-Wtsan"
#endif
#if __has_include(<concurrentqueue/concurrentqueue.h>)
#include <concurrentqueue/concurrentqueue.h>
#elif __has_include(<concurrentqueue/moodycamel/concurrentqueue.h>)
#include <concurrentqueue/moodycamel/concurrentqueue.h>
#elif __has_include(<moodycamel/concurrentqueue.h>)
#include <moodycamel/concurrentqueue.h>
#elif __has_include("concurrentqueue.h")
#include "concurrentqueue.h"
#else
#define THREADPOOL_DETAIL_NO_MOODYCAMEL
#error threadpool needs moodycamel ConcurrentQueue. Install libconcurrentqueue-dev (Debian), \
or copy concurrentqueue.h from github.com/cameron314/concurrentqueue next to threadpool.hh.
#endif
#pragma GCC diagnostic pop

namespace threadpool::detail {

#ifdef THREADPOOL_DETAIL_NO_MOODYCAMEL

// Declared only, so that the #error above is the one error.
struct UnitStream {
    bool valid() const noexcept;
    bool write(Unit unit) noexcept;
    std::size_t read(Unit* into, std::size_t most) noexcept;
    std::size_t size_approx() const noexcept;
};

#else

// Units in the order written, for one writer and one reader at a time. All writes go under one
// producer token, since moodycamel keeps order only within a token.
class UnitStream {
public:
    // False if the constructor ran out of memory; then nothing else may be called.
    bool valid() const noexcept { return token_.valid(); }

    // False if out of memory. moodycamel's enqueue_bulk is avoided: after a failed allocation it
    // keeps blocks that its index no longer counts.
    bool write(Unit unit) noexcept {
        [[maybe_unused]] const auto guard = sanitizer_guard();
        return queue_.enqueue(token_, unit);
    }

    // Reads at least what was written before this call, up to `most`.
    std::size_t read(Unit* into, std::size_t most) noexcept {
        [[maybe_unused]] const auto guard = sanitizer_guard();
        return queue_.try_dequeue_bulk_from_producer(token_, into, most);
    }

    std::size_t size_approx() const noexcept { return queue_.size_approx(); }

private:
    struct Traits : moodycamel::ConcurrentQueueDefaultTraits {
        static constexpr std::size_t BLOCK_SIZE = units_per_block;
        static constexpr std::size_t INITIAL_IMPLICIT_PRODUCER_HASH_SIZE = 0;
    };

    // ThreadSanitizer does not understand moodycamel's fences, so it gets a lock to see.
#ifdef THREADPOOL_DETAIL_TSAN
    std::unique_lock<std::mutex> sanitizer_guard() {
        return std::unique_lock(sanitizer_mutex_);
    }
#else
    static bool sanitizer_guard() noexcept {
        return false;
    }
#endif

    moodycamel::ConcurrentQueue<Unit, Traits> queue_{0};
    moodycamel::ProducerToken token_{queue_};
    [[maybe_unused]] std::mutex sanitizer_mutex_;  // Always here, so that the layout is one.
};

#endif

}  // namespace threadpool::detail

#pragma pop_macro("BLOCK_SIZE")

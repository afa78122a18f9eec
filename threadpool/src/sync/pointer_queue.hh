// The library's only use of moodycamel's ConcurrentQueue.
#pragma once

#include <cstddef>
#include <mutex>

#include "../../detail/compiler.hh"
#include "../../detail/moodycamel.hh"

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

THREADPOOL_DETAIL_PRAGMA(GCC diagnostic push)
#if defined(THREADPOOL_DETAIL_TSAN) && !defined(__clang__) && __GNUC__ >= 11
THREADPOOL_DETAIL_PRAGMA(GCC diagnostic ignored "-Wtsan")
#endif
#include THREADPOOL_DETAIL_MOODYCAMEL
THREADPOOL_DETAIL_PRAGMA(GCC diagnostic pop)

namespace threadpool::detail {

// Pointers in the order pushed, for one pusher at a time and any number of poppers. All pushes go
// under one producer token, since moodycamel keeps order only within a token. Its storage only
// grows.
class PointerQueue {
public:
    // False if the constructor ran out of memory; then nothing else may be called.
    bool valid() const noexcept { return token_.valid(); }

    // False if out of memory.
    bool push(void* pointer) noexcept {
        [[maybe_unused]] const auto guard = sanitizer_guard();
        return queue_.enqueue(token_, pointer);
    }

    // Returns how many it took. A lone popper gets none only if the queue is empty.
    std::size_t pop(void** into, std::size_t most) noexcept {
        [[maybe_unused]] const auto guard = sanitizer_guard();
        return queue_.try_dequeue_bulk_from_producer(token_, into, most);
    }

    std::size_t size_approx() const noexcept { return queue_.size_approx(); }

private:
    struct Traits : moodycamel::ConcurrentQueueDefaultTraits {
        static constexpr std::size_t BLOCK_SIZE = 128;
        static constexpr std::size_t INITIAL_IMPLICIT_PRODUCER_HASH_SIZE = 0;
    };

    // ThreadSanitizer does not understand moodycamel's fences, so it gets a lock to see.
#ifdef THREADPOOL_DETAIL_TSAN
    std::unique_lock<std::mutex> sanitizer_guard() {
        return std::unique_lock(sanitizer_mutex_);
    }
    std::mutex sanitizer_mutex_;
#else
    static bool sanitizer_guard() noexcept {
        return false;
    }
#endif

    moodycamel::ConcurrentQueue<void*, Traits> queue_{0};
    moodycamel::ProducerToken token_{queue_};
};

}  // namespace threadpool::detail

#pragma pop_macro("BLOCK_SIZE")

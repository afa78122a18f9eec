// The library's only use of moodycamel's ConcurrentQueue.
#pragma once

#include <cstddef>

#include "../../detail/compiler.hh"
#include "../../detail/moodycamel.hh"
#include "../os/sanitizers.hh"

// <linux/fs.h> defines BLOCK_SIZE, which moodycamel uses as a name.
#pragma push_macro("BLOCK_SIZE")
#undef BLOCK_SIZE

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
        sanitizer::FencedCall::before_push(pointer);
        const sanitizer::FencedCall call;
        return queue_.enqueue(token_, pointer);
    }

    // Returns how many it took. A lone popper gets none only if the queue is empty.
    std::size_t pop(void** into, std::size_t most) noexcept {
        const sanitizer::FencedCall call;
        const std::size_t count = queue_.try_dequeue_bulk_from_producer(token_, into, most);
        for (std::size_t i = 0; i < count; ++i) sanitizer::FencedCall::after_pop(into[i]);
        return count;
    }

    std::size_t size_approx() const noexcept { return queue_.size_approx(); }

private:
    struct Traits : moodycamel::ConcurrentQueueDefaultTraits {
        static constexpr std::size_t BLOCK_SIZE = 128;
        static constexpr std::size_t INITIAL_IMPLICIT_PRODUCER_HASH_SIZE = 0;
    };

    moodycamel::ConcurrentQueue<void*, Traits> queue_{0};
    moodycamel::ProducerToken token_{queue_};
};

}  // namespace threadpool::detail

#pragma pop_macro("BLOCK_SIZE")

// The library's only use of moodycamel's ConcurrentQueue.
#pragma once

#include <atomic>
#include <cstddef>

#include "../base/cell.hh"
#include "../base/compiler.hh"
#include "../base/moodycamel.hh"
#include "../os/sanitizers.hh"

// <linux/fs.h> defines BLOCK_SIZE, which moodycamel uses as a name.
#pragma push_macro("BLOCK_SIZE")
#undef BLOCK_SIZE

THREADPOOL_DETAIL_PRAGMA(GCC diagnostic push)
#if defined(THREADPOOL_DETAIL_TSAN) && !defined(__clang__) && __GNUC__ >= 11
THREADPOOL_DETAIL_PRAGMA(GCC diagnostic ignored "-Wtsan")
#endif
#include THREADPOOL_DETAIL_MOODYCAMEL

namespace threadpool::detail {

// Items in the order pushed, for one pusher at a time and any number of poppers, who take no lock.
// All pushes go under one producer token, since moodycamel keeps order only within a token.
// moodycamel never frees a block, so the ring grows only to 2,048 items.
class ItemRing {
public:
    // Returns false if the constructor ran out of memory. Then nothing else may be called.
    bool valid() const noexcept { return token_.valid(); }

    // Returns false if the ring is full, or out of memory.
    bool push(const Item& item) noexcept {
        sanitizer::FencedCall::before_push(this);
        const sanitizer::FencedCall call;
        return queue_.try_enqueue(token_, item) || grow(item);
    }

    // It may fail though there is an item, while another popper is in the middle of a call.
    bool pop(Item& item) noexcept {
        Item taken;
        {
            const sanitizer::FencedCall call;
            if (!queue_.try_dequeue_from_producer(token_, taken)) return false;
        }
        sanitizer::FencedCall::after_pop(this);
        item = taken;
        return true;
    }

    // Returns how many it took. They were pushed one after another.
    std::size_t pop_bulk(Item* items, std::size_t most) noexcept {
        std::size_t count = 0;
        {
            const sanitizer::FencedCall call;
            count = queue_.try_dequeue_bulk_from_producer(token_, items, most);
        }
        if (count != 0) sanitizer::FencedCall::after_pop(this);
        return count;
    }

    // It counts the pushes before the pops, so it may miss an item that is pushed meanwhile.
    std::size_t size() const noexcept {
        const std::size_t count = queue_.size_approx();
        std::atomic_thread_fence(std::memory_order_acquire);
        return count;
    }

private:
    struct Traits : moodycamel::ConcurrentQueueDefaultTraits {
        static constexpr std::size_t BLOCK_SIZE = 32;
        static constexpr std::size_t INITIAL_IMPLICIT_PRODUCER_HASH_SIZE = 0;
    };

    static constexpr std::size_t most_blocks = 64;

    THREADPOOL_DETAIL_NOINLINE bool grow(const Item& item) noexcept {
        if (blocks_ == most_blocks || !queue_.enqueue(token_, item)) return false;
        ++blocks_;
        return true;
    }

    moodycamel::ConcurrentQueue<Item, Traits> queue_{0};
    moodycamel::ProducerToken token_{queue_};
    std::size_t blocks_ = 0;
};

}  // namespace threadpool::detail

THREADPOOL_DETAIL_PRAGMA(GCC diagnostic pop)
#pragma pop_macro("BLOCK_SIZE")

// Issues a pool's Revocations, and tells Admission of the entries that they leave dead.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

#include "../base/revocation.hh"
#include "../queue/admission.hh"
#include "task_counts.hh"

namespace threadpool::detail {

inline bool Revocation::revoke() const noexcept {
    std::uint64_t expected = value_;
    return word_ && word_->compare_exchange_strong(expected, value_ + 1, std::memory_order_acq_rel,
                                                   std::memory_order_acquire);
}

inline bool Revocation::is_spent() const noexcept {
    return word_ && word_->load(std::memory_order_acquire) != value_;
}

// It is made at first use, and grows with the proxies that are queued at once. Dead ones need no
// word. A block stays as long as the pool, since a dead proxy may still read it.
class ProxyTable final : private WaitingTasks {
public:
    ProxyTable(const TaskCounts& tasks, Admission& admission) noexcept
        : tasks_(tasks), admission_(admission) {}
    ProxyTable(const ProxyTable&) = delete;
    ProxyTable& operator=(const ProxyTable&) = delete;
    ~ProxyTable() { delete newest_.load(std::memory_order_relaxed); }

    // With no memory, or no free word in the largest block, the result cannot be revoked.
    Revocation issue(const void* work) noexcept {
        Block* block = newest_.load(std::memory_order_acquire);
        do {
            Revocation issued;
            if (block && block->try_issue(work, issued)) return issued;
            block = grow(block);
        } while (block);
        return {};
    }

    // Call it once the task of a dead entry has been counted as started or discarded.
    void on_dead_entry() noexcept { admission_.on_dead_entry(*this); }

private:
    static constexpr std::size_t first_size = tuned(1024);
    static constexpr std::size_t largest_size = 256 * first_size;

    struct Block {
        Block(std::size_t count, Revocation::Word* first) noexcept : size(count), words(first) {}

        // Cells are cut in order, so work that is made in order gets words that are near each
        // other.
        bool try_issue(const void* work, Revocation& issued) noexcept {
            constexpr std::size_t most_tries = 4;
            // The model starts at the first, so that its runs do not depend on addresses.
            std::size_t index = as_word(work) / 256 % (tuned(std::size_t{1} << 30U) / 2);
            for (std::size_t tries = 0; tries < most_tries; ++tries) {
                Revocation::Word& word = words[index & (size - 1)];
                const std::uint64_t seen = word.fetch_or(1, std::memory_order_acq_rel);
                if (seen % 2 == 0) {
                    issued = {word, seen + 1};
                    return true;
                }
                index += 2 * (index / size * 0x9E3779B1U) + 1;
            }
            return false;
        }

        const std::size_t size;  // It is a power of two.
        const std::unique_ptr<Revocation::Word[]> words;
        std::unique_ptr<Block> older;
    };

    // Returns a newer block than `full`, or null.
    Block* grow(Block* full) noexcept {
        const std::size_t size = full ? 4 * full->size : first_size;
        if (size > largest_size) return nullptr;
        const Lock lock(mutex_);
        Block* const newest = newest_.load(std::memory_order_relaxed);
        if (newest != full) return newest;
        std::unique_ptr<Revocation::Word[]> words(new (std::nothrow) Revocation::Word[size]);
        Block* const block = words ? new (std::nothrow) Block(size, words.get()) : nullptr;
        if (!block) return nullptr;
        static_cast<void>(words.release());
        block->older.reset(full);
        newest_.store(block, std::memory_order_release);
        return block;
    }

    std::size_t count() const noexcept override { return tasks_.not_started(); }

    const TaskCounts& tasks_;
    Admission& admission_;
    Atomic<Block*> newest_{nullptr};
    Mutex mutex_;  // It is for growing.
};

}  // namespace threadpool::detail

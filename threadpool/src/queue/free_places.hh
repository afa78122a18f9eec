#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "../sync/mutex.hh"
#include "../sync/padding.hh"

namespace threadpool::detail {

// Places in a bounded queue that Admission has found free, and that producers take with no lock.
// Consumers never touch them: when they run out, Admission counts the queue again.
//
// A *taker* has tried for a place, and its task may or may not be in the queue yet. Those that are
// *packing* run the user's constructor, and so are known not to have pushed.
class FreePlaces {
public:
    // While this is false, there is no point in trying.
    bool is_open() const noexcept { return is_open_.load(std::memory_order_seq_cst); }

    // Whatever it returns, the caller is a taker until leave().
    bool try_take() noexcept {
        return word_.fetch_add(1 - place, std::memory_order_seq_cst) >= place;
    }
    void leave() noexcept { word_.fetch_sub(1, std::memory_order_seq_cst); }

    void begin_packing() noexcept { packing_.fetch_add(1, std::memory_order_seq_cst); }
    void end_packing() noexcept { packing_.fetch_sub(1, std::memory_order_seq_cst); }

    // For a task that was pushed without asking. Returns false if no place was left.
    bool use_one() noexcept { return word_.fetch_sub(place, std::memory_order_seq_cst) >= place; }

    // The rest are for the holder of Admission's lock.

    bool has_any() const noexcept { return word() >= place; }
    std::size_t takers() const noexcept { return static_cast<std::size_t>(takers_of(word())); }
    std::size_t packing() const noexcept { return packing_.load(std::memory_order_seq_cst); }

    // After this, no try succeeds until the next offer.
    void revoke() noexcept {
        const std::int64_t now = word();
        if (now >= place) word_.fetch_sub(now - takers_of(now), std::memory_order_seq_cst);
    }

    void close() noexcept { store_if_changed(is_open_, false); }

    // Offers `room(takers)` places, after revoke(). A thread that pushes without asking then reads
    // is_open(). So either `room` sees its task, or it uses a place.
    template <typename Room>
    void offer(Room room) noexcept {
        store_if_changed(is_open_, true);
        const std::int64_t now = word();
        const std::size_t count = std::min(room(static_cast<std::size_t>(takers_of(now))), most);
        word_.fetch_add(static_cast<std::int64_t>(count) * place - (now - takers_of(now)),
                        std::memory_order_seq_cst);
    }

private:
    // The word is the takers, plus this for each place. Tries that fail make it negative.
    static constexpr std::int64_t place = std::int64_t{1} << 32U;
    static constexpr std::size_t most = std::size_t{1} << 30U;

    static std::int64_t takers_of(std::int64_t word) noexcept {
        return static_cast<std::uint32_t>(word);
    }
    std::int64_t word() const noexcept { return word_.load(std::memory_order_seq_cst); }

    Atomic<bool> is_open_{false};
    [[maybe_unused]] Padding before_word_{};
    Atomic<std::int64_t> word_{0};
    [[maybe_unused]] Padding before_packing_{};
    Atomic<std::size_t> packing_{0};
};

}  // namespace threadpool::detail

// The totals of a reduction's or a scan's chunks.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "loop_checks.hh"
#include "loop_range.hh"

namespace threadpool::detail {

// They depend on nothing else, so that sums of floating-point numbers repeat exactly. Each costs a
// few nanoseconds that no batch saves, so a short range has fewer.
inline Chunks repeatable_chunks(std::uint64_t size, std::uint64_t grain) noexcept {
    return {size, grain, grain != 0 ? 65'536 : std::clamp<std::uint64_t>(size / 64, 64, 256)};
}

// Makes the total of a chunk's first value. This one leaves the identity out, so that one which is
// really a starting value is not counted once for each chunk.
template <typename Combine, typename T, typename Value,
          bool = is_total_of_itself<Combine, T, Value>()>
class ChunkStart {
public:
    explicit ChunkStart(const T& /*identity*/) noexcept {}

    template <typename Given>
    T total_of(Given&& value, Combine& /*combine*/) const {
        return static_cast<T>(std::forward<Given>(value));
    }
};

// This one cannot. It has a copy, since the caller's becomes the running total.
template <typename Combine, typename T, typename Value>
class ChunkStart<Combine, T, Value, false> {
public:
    explicit ChunkStart(T identity) : identity_(std::move(identity)) {}

    template <typename Given>
    T total_of(Given&& value, Combine& combine) const {
        T total = identity_;
        detail::accumulate(total, combine, std::forward<Given>(value));
        return total;
    }

private:
    const T identity_;
};

// Totals of such a type are the same however their values are grouped.
template <typename T>
inline constexpr bool is_exact = std::is_integral_v<T>;

// Totals are combined in order. The chunks that one thread runs in order from the first are the
// *prefix*, and it combines those as it goes. The totals of the rest wait here. So a loop that
// nobody joins stores nothing.
template <typename T>
class Partials {
public:
    explicit Partials(std::uint64_t chunks) noexcept : chunks_(chunks) {}
    Partials(const Partials&) = delete;
    Partials& operator=(const Partials&) = delete;
    ~Partials() { delete totals_.load(std::memory_order_relaxed); }

    // Returns true if that batch goes on from the prefix, which then includes it. Only slot 0 reads
    // or writes the prefix, so that needs no lock.
    bool extend_prefix(std::uint64_t first, std::uint64_t last, std::size_t slot) noexcept {
        if (slot != 0 || first != prefix_) return false;
        prefix_ = last;
        return true;
    }

    // Call it once no chunk is running.
    std::uint64_t prefix() const noexcept { return prefix_; }

    // Threads may use different chunks at once.
    std::optional<T>& operator[](std::uint64_t chunk) {
        Totals* totals = totals_.load(std::memory_order_acquire);
        if (!totals) totals = allocate();
        return (*totals)[static_cast<std::size_t>(chunk)];
    }

private:
    using Totals = std::vector<std::optional<T>>;

    Totals* allocate() {
        auto made = std::make_unique<Totals>(static_cast<std::size_t>(chunks_));
        Totals* other = nullptr;
        const bool is_first = totals_.compare_exchange_strong(
            other, made.get(), std::memory_order_acq_rel, std::memory_order_acquire);
        return is_first ? made.release() : other;
    }

    const std::uint64_t chunks_;
    std::uint64_t prefix_ = 0;
    std::atomic<Totals*> totals_{nullptr};
};

}  // namespace threadpool::detail

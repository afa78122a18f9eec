#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <stdexcept>

#include "detail/errors.hh"

namespace threadpool {

// Durations in buckets a quarter of an octave wide, from 1 ns to 37 minutes and over.
struct Histogram {
    static constexpr std::size_t bucket_count = 160;

    std::array<std::uint64_t, bucket_count> buckets{};
    std::chrono::duration<double> sum{};  // Not an integer: 292 years of waiting add up quickly.

    static constexpr std::size_t bucket_of(std::chrono::nanoseconds duration) noexcept {
        if (duration.count() < 4) {
            return duration.count() < 0 ? 0 : static_cast<std::size_t>(duration.count());
        }
        const auto value = static_cast<std::uint64_t>(duration.count());
        const std::size_t shift = detail::highest_bit(value) - 2;
        const std::size_t bucket = 4 * shift + static_cast<std::size_t>(value >> shift);
        return bucket < bucket_count ? bucket : bucket_count - 1;
    }

    // The shortest duration in a bucket.
    static constexpr std::chrono::nanoseconds bucket_start(std::size_t bucket) noexcept {
        const auto index = static_cast<std::int64_t>(bucket);
        return std::chrono::nanoseconds(index < 4 ? index : (4 + index % 4) << (index / 4 - 1));
    }

    constexpr std::uint64_t count() const noexcept {
        std::uint64_t total = 0;
        for (const std::uint64_t bucket : buckets) total += bucket;
        return total;
    }

    // Zero if empty.
    std::chrono::nanoseconds mean() const noexcept {
        const std::uint64_t total = count();
        if (total == 0) return {};
        return std::chrono::round<std::chrono::nanoseconds>(sum / static_cast<double>(total));
    }

    // Interpolated within a bucket. Zero if empty.
    std::chrono::nanoseconds quantile(double q) const {
        const bool valid = q >= 0 && q <= 1;
        if (!valid)
            detail::throw_error(
                std::invalid_argument("threadpool: a quantile must be from 0 to 1"));
        double rank = q * static_cast<double>(count());
        for (std::size_t bucket = 0; bucket < bucket_count; ++bucket) {
            const auto size = static_cast<double>(buckets[bucket]);
            if (buckets[bucket] != 0 && rank <= size) {
                const auto start = bucket_start(bucket).count();
                const auto width = static_cast<double>(bucket_start(bucket + 1).count() - start);
                return std::chrono::nanoseconds(start +
                                                static_cast<std::int64_t>(width * (rank / size)));
            }
            rank -= size;
        }
        return {};
    }

    Histogram& operator+=(const Histogram& other) noexcept {
        for (std::size_t i = 0; i < bucket_count; ++i) buckets[i] += other.buckets[i];
        sum += other.sum;
        return *this;
    }

    // Takes away an earlier reading, which leaves what happened since.
    Histogram& operator-=(const Histogram& earlier) noexcept {
        for (std::size_t i = 0; i < bucket_count; ++i) buckets[i] -= earlier.buckets[i];
        sum -= earlier.sum;
        return *this;
    }
};

}  // namespace threadpool

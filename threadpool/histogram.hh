/// @file
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <stdexcept>

#include "base/errors.hh"

namespace threadpool {

/// Counts durations in buckets a quarter of an octave wide, from 1 ns to 37 minutes and over.
struct Histogram {
    /// There are this many buckets.
    static constexpr std::size_t bucket_count = 160;

    /// Each has the number of durations from its bucket_start() up to the next one's.
    std::array<std::uint64_t, bucket_count> buckets{};
    std::chrono::duration<double> sum{};  ///< Their total, which could overflow an integer.

    /// Returns the bucket that counts `duration`.
    static constexpr std::size_t bucket_of(std::chrono::nanoseconds duration) noexcept {
        if (duration.count() < 4) {
            return duration.count() < 0 ? 0 : static_cast<std::size_t>(duration.count());
        }
        const auto value = static_cast<std::uint64_t>(duration.count());
        const std::size_t shift = detail::highest_bit(value) - 2;
        const std::size_t bucket = 4 * shift + static_cast<std::size_t>(value >> shift);
        return bucket < bucket_count ? bucket : bucket_count - 1;
    }

    /// Returns the shortest duration in a bucket.
    static constexpr std::chrono::nanoseconds bucket_start(std::size_t bucket) noexcept {
        const auto index = static_cast<std::int64_t>(bucket);
        return std::chrono::nanoseconds(index < 4 ? index : (4 + index % 4) << (index / 4 - 1));
    }

    /// Returns the number of durations in all the buckets.
    constexpr std::uint64_t count() const noexcept {
        std::uint64_t total = 0;
        for (const std::uint64_t bucket : buckets) total += bucket;
        return total;
    }

    /// Returns the mean, or 0 if there is no duration.
    std::chrono::nanoseconds mean() const noexcept {
        const std::uint64_t total = count();
        if (total == 0) return {};
        return std::chrono::round<std::chrono::nanoseconds>(sum / static_cast<double>(total));
    }

    /// Returns the duration that the fraction `q` of all are below, or 0 if there is none. It
    /// interpolates within a bucket, and throws std::invalid_argument unless `q` is from 0 to 1.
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

    /// Adds the other's durations.
    Histogram& operator+=(const Histogram& other) noexcept {
        for (std::size_t i = 0; i < bucket_count; ++i) buckets[i] += other.buckets[i];
        sum += other.sum;
        return *this;
    }

    /// Takes away an earlier reading, which leaves what happened since.
    Histogram& operator-=(const Histogram& earlier) noexcept {
        for (std::size_t i = 0; i < bucket_count; ++i) buckets[i] -= earlier.buckets[i];
        sum -= earlier.sum;
        return *this;
    }
};

}  // namespace threadpool

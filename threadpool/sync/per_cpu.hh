// Spreads data over CPUs or threads, so that no cache line has many writers.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <vector>

#include "../../likely.h"
#include "../base/compiler.hh"
#include "../base/utility.hh"
#include "primitives.hh"

namespace threadpool::detail {

// One T for each CPU, each on cache lines of its own. A thread can migrate at any moment, so T must
// be thread-safe. It is only rarely contended.
template <typename T>
class PerCpu {
public:
    explicit PerCpu(std::size_t cpus = cpu_count()) : rows_(cpus) {}

    // Any `cpu` is valid.
    T& local(int cpu = current_cpu()) noexcept {
        auto row = static_cast<std::size_t>(cpu);
        if (row >= rows_.size()) row %= rows_.size();
        return rows_[row];
    }

    std::size_t size() const noexcept { return rows_.size(); }
    T& operator[](std::size_t row) noexcept { return rows_[row]; }

    auto begin() noexcept { return rows_.begin(); }
    auto end() noexcept { return rows_.end(); }

    template <typename Read>
    auto sum(Read read) const noexcept {
        decltype(read(rows_[0])) total = 0;
        for (const T& row : rows_) total += read(row);
        return total;
    }

private:
    struct alignas(false_sharing_range) Row : T {};

    std::vector<Row> rows_;
};

// One T for each of the first few threads that ask, so that each T has one writer.
//
// A thread is known by the address of a thread_local, and nothing need happen when it ends. Its row
// passes to the next thread that is given that memory, which therefore comes after it.
template <typename T>
class ThreadRows {
public:
    static constexpr std::size_t size = tuned(8);

    // Returns null if other threads have them all.
    T* local() noexcept {
        Thread& self = per_thread<Thread>();
        const std::size_t last_row = self.last_row;
        return likely(owner(last_row) == &self) ? &rows_[last_row] : find_or_claim(self);
    }

    // Over the rows in use. A claim happens before its row's first write, so whoever is sure to see
    // that write sees the row.
    template <typename Read>
    auto sum(Read read) const noexcept {
        decltype(read(rows_[0])) total = 0;
        for (std::size_t row = 0; row < size && owner(row); ++row) total += read(rows_[row]);
        return total;
    }

private:
    struct Thread {
        std::size_t last_row = 0;  // A hint: it may have been in another ThreadRows.
    };
    struct alignas(false_sharing_range) Row : T {};

    const Thread* owner(std::size_t row) const noexcept {
        return owners_[row].load(std::memory_order_relaxed);
    }

    // Rows are claimed in order, so a thread meets its own before any that is free.
    THREADPOOL_DETAIL_NOINLINE T* find_or_claim(Thread& self) noexcept {
        for (std::size_t row = 0; row < size; ++row) {
            const Thread* seen = owner(row);
            const bool is_claimed = !seen && owners_[row].compare_exchange_strong(
                                                 seen, &self, std::memory_order_relaxed);
            if (is_claimed || seen == &self) {
                self.last_row = row;
                return &rows_[row];
            }
        }
        return nullptr;
    }

    std::array<std::atomic<const Thread*>, size> owners_{};  // They order nothing.
    std::array<Row, size> rows_;
};

}  // namespace threadpool::detail

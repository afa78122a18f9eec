#pragma once

#include <cstddef>
#include <vector>

#include "../../detail/compiler.hh"
#include "padding.hh"
#include "primitives.hh"

namespace threadpool::detail {

// One T for each CPU, each on cache lines of its own. A thread can migrate at any moment, so T must
// be thread-safe. It is only rarely contended.
template <typename T>
class PerCpu {
public:
    explicit PerCpu(std::size_t cpus = cpu_count()) : rows_(cpus) {}

    // Any `cpu` is valid.
    THREADPOOL_DETAIL_ALWAYS_INLINE T& local(int cpu = current_cpu()) noexcept {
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

}  // namespace threadpool::detail

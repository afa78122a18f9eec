#pragma once

#include "../../counters.hh"
#include "../../stats.hh"

namespace threadpool::detail {

// A live pool's entry in the totals. Counting never touches it: totals are summed when read.
class Registration : private StatsNode {
public:
    using Read = Stats (*)(const void* pool) noexcept;

    Registration(Counters* counters, const void* pool, Read read) noexcept;
    Registration(const Registration&) = delete;
    Registration& operator=(const Registration&) = delete;
    ~Registration();  // Reads the pool once more.

private:
    friend class StatsRegistry;

    const void* pool_;
    Read read_;
};

}  // namespace threadpool::detail

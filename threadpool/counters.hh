/// @file
/// Totals over several pools.
#pragma once

#include "base/intrusive_list.hh"
#include "stats.hh"

namespace threadpool {

namespace detail {

class StatsRegistry;

// A node in the tree of totals: a Counters, or a live pool. See pool/counters.ipp.
struct StatsNode : ListLinks<StatsNode> {
    StatsNode* parent = nullptr;
    IntrusiveList<StatsNode> children;
    Stats* dead_pools = nullptr;  // Null for a pool.
};

}  // namespace detail

/// The total of every pool that names this as its parent, directly or through other
/// Counters, dead pools included. Thread-safe. If it is destroyed first, its children pass to its
/// own parent.
class Counters {
public:
    Counters() noexcept : Counters(nullptr) {}

    /// Makes a total that also counts towards `parent`, unless that is null.
    explicit Counters(Counters* parent) noexcept;
    Counters(const Counters&) = delete;
    Counters& operator=(const Counters&) = delete;
    ~Counters();

    /// Returns the total now. It takes a lock that all pools' constructors share.
    Stats stats() const noexcept;

private:
    friend class detail::StatsRegistry;

    // Guarded by the registry's lock.
    detail::StatsNode node_;
    Stats dead_pools_;
};

/// Returns the total of all pools, dead ones included.
Stats global_stats() noexcept;

}  // namespace threadpool

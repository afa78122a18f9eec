// Totals over several pools. Defined in detail/ledger.ipp.
#pragma once

#include "detail/intrusive_list.hh"
#include "stats.hh"

namespace threadpool {

namespace detail {
class Ledger;
}

// The total of every pool that names this as its parent, directly or through other Counters, dead
// pools included. Thread-safe. If it is destroyed first, its children pass to its own parent.
class Counters : private detail::ListLinks<Counters> {
public:
    Counters() noexcept : Counters(nullptr) {}
    explicit Counters(Counters* parent) noexcept;
    Counters(const Counters&) = delete;
    Counters& operator=(const Counters&) = delete;
    ~Counters();

    Stats stats() const noexcept;

private:
    friend class detail::Ledger;
    friend class detail::IntrusiveList<Counters>;

    // Guarded by the ledger's lock.
    Counters* parent_;
    Stats dead_pools_;
};

// The total of all pools, dead ones included.
Stats global_stats() noexcept;

namespace detail {

// A live pool's entry in the totals. Counting never touches it: totals are summed when read.
class Account : private ListLinks<Account> {
public:
    using Read = Stats (*)(const void* pool) noexcept;

    Account(Counters* parent, const void* pool, Read read) noexcept;
    Account(const Account&) = delete;
    Account& operator=(const Account&) = delete;
    ~Account();  // Reads the pool once more.

private:
    friend class Ledger;
    friend class IntrusiveList<Account>;

    Counters* parent_;  // Guarded by the ledger's lock.
    const void* pool_;
    Read read_;
};

}  // namespace detail
}  // namespace threadpool

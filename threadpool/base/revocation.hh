// Lets work take back the reference that its proxy holds, while that is still in a queue.
#pragma once

#include <cstdint>

#include "atomic.hh"

namespace threadpool::detail {

// The work and its proxy each have a copy, and whichever uses its copy first has the reference.
// They meet at a word of the pool's ProxyTable, which outlasts both. So the work can be freed
// though its proxy stays behind.
//
// A word is odd while it is in use, and only rises. So a copy is void for good once the word has
// moved on, even if other work has that word by then.
class Revocation {
public:
    struct Word : Atomic<std::uint64_t> {
        Word() noexcept : Atomic<std::uint64_t>(0) {}
    };

    // This one cannot be revoked.
    Revocation() noexcept = default;
    Revocation(Word& word, std::uint64_t value) noexcept : word_(&word), value_(value) {}

    // The first is for the proxy, and the second for the work. True says that the caller has the
    // reference.
    bool redeem() const noexcept { return !word_ || revoke(); }
    bool revoke() const noexcept;

    bool is_spent() const noexcept;

private:
    Word* word_ = nullptr;
    std::uint64_t value_ = 0;
};

}  // namespace threadpool::detail

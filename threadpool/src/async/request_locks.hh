// How a thread that makes a Request may look at a Traceable's inputs, or at its pool.
//
// It sets the request's bit under the node's lock, and reads the stage. A node that advances and
// finds such a bit passes through that lock before it lets go of anything. So while the lock is
// held, a node that has had a request keeps whatever its stage says it has.
#pragma once

#include <array>

#include "../../detail/async/traceable.hh"
#include "../sync/address.hh"
#include "../sync/parking_lot.hh"

namespace threadpool::detail {

// Nodes share these, so a thread takes one at a time.
struct RequestLocks {
    struct alignas(false_sharing_range) Stripe : Mutex {};

    static Mutex& of(const Traceable& node) noexcept {
        auto& all = per_process<RequestLocks>().stripes;
        return all[place_of(as_word(&node), all.size())];
    }

    std::array<Stripe, tuned(256) / 2> stripes;
};

// For a request that has no need of the inputs.
inline constexpr auto no_visit = [](FutureState& /*input*/) {};

}  // namespace threadpool::detail

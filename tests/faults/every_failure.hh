#pragma once

#include <new>
#include <stdexcept>

#include "injector.hh"
#include "support/support.hh"

// Fails the k-th request, for every k: once, and from then on. `trial(arm)` sets up, calls `arm()`,
// and returns what Resource::restore() does.
template <typename Trial>
void for_every_failure(Resource& resource, Trial trial) {
    for (const std::int64_t failures : {std::int64_t{1}, Resource::never}) {
        std::int64_t k = 0;
        while (trial([&] { resource.fail_after(k, failures); })) ++k;
        CHECK(k > 0);
    }
}

// Any other exception fails the test.
template <typename Action>
bool succeeds(Action action) try {
    return action();
} catch (const std::bad_alloc&) {
    return false;
} catch (const std::runtime_error&) {
    return false;
}

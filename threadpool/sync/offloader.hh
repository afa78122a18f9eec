// Keeps users' code off a thread that must stay prompt.
#pragma once

#include <exception>
#include <functional>

#include "../base/errors.hh"
#include "primitives.hh"

namespace threadpool::detail {

// Runs users' code for a thread that must never be held up by it.
class Offloader {
public:
    // The calling thread's. It is null on a thread that may run anything.
    static Offloader*& current() noexcept { return per_thread<Offloader*>(); }

    // If this throws, the job will not run.
    virtual void post(std::function<void()> job) = 0;

protected:
    ~Offloader() = default;
};

// Calls `job` at once, or has the calling thread's Offloader call a copy. With no memory or no
// thread for that, the job matters more than the delay.
template <typename Job>
void offload(const Job& job) noexcept {
    if (Offloader* const offloader = Offloader::current()) {
        THREADPOOL_DETAIL_TRY {
            return offloader->post(job);
        }
        THREADPOOL_DETAIL_CATCH(const std::exception&) {}
    }
    job();
}

}  // namespace threadpool::detail

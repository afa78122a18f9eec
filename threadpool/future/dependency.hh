// A snapshot of what one future is waiting for.
#pragma once

#include <cstdint>
#include <vector>

#include "../pool/scheduler_handle.hh"
#include "../waiting/awaited.hh"
#include "future_state.hh"

namespace threadpool::detail {

// What one future was waiting for, at one moment. Any thread that has a reference may ask.
struct Dependency {
    enum class Kind : std::uint8_t {
        ready,
        moving,   // Some thread is taking it to its next stage.
        promise,  // The library cannot see who is to complete it.
        sleep,
        timeout,  // It needs its input, or else its time.
        all,      // It needs each of its inputs.
        any,
        queued,  // It needs its task, which is in `where`.
        running,
    };

    // Throws std::bad_alloc.
    explicit Dependency(FutureState& state);

    Kind kind = Kind::ready;
    std::vector<StatePointer<FutureState>> inputs;
    std::vector<FutureState*> unready;  // The inputs that were not ready when `kind` was decided.
    SchedulerHandle where;
    const Awaited* work = nullptr;   // It is the running task's.
    std::uint64_t task = 0;          // It is an inspector's id, or 0.
    bool may_be_stopped = false;     // It follows a token, or has been told to stop.
    bool needs_threads = false;      // Its task or its timer is not a ManualPool's.
    bool has_real_deadline = false;  // A real Timers is to stop its token.
};

}  // namespace threadpool::detail

// Defined in src/async/tracer.ipp.
#pragma once

#include <cstdint>

#include "../function_ref.hh"
#include "../intrusive_list.hh"
#include "future_state.hh"

namespace threadpool::detail {

// The part of a future's state that depends on other futures or on a task, so that a waiter can
// find out what it is waiting for.
class Traceable : public ListLinks<Traceable> {
public:
    // Stages only rise, and some may be skipped. Each is a bit, and the highest one counts.
    enum Stage : std::uint8_t {
        waiting = 0,     // It waits for its inputs.
        submitted = 1,   // Its pool has accepted its task.
        claimed = 2,     // Some thread is running that task, or dropping it.
        unwrapping = 4,  // It waits for the future that the task returned.
        concluded = 8,   // It may be gone at any moment.
    };

    Stage stage() const noexcept;

protected:
    explicit Traceable(bool needs_all) noexcept : needs_all_inputs_(needs_all) {}
    virtual ~Traceable() = default;

    // Call it before releasing an input. It is false if the stage had been reached already.
    bool advance(Stage next) noexcept;

    // The Tracer that has marked this, or null.
    const void* tracer() const noexcept;

private:
    friend class Tracer;

    // Visits the futures that it waits for at that stage.
    virtual void visit_inputs(Stage stage, FunctionRef<void(FutureState&)> visit) = 0;

    SharedWord stages_;
    SharedWord tracer_;

    // The tracer's lock guards these three.
    std::uint16_t forks_ = 0;   // It says which process the tracer is in.
    bool is_optional_ = false;  // The waiter may do without it.
    bool is_listed_as_submitted_ = false;

    const bool needs_all_inputs_;
};

}  // namespace threadpool::detail

// The part of a future's state that depends on other futures or on a task.
#pragma once

#include <cstdint>

#include "../base/intrusive_list.hh"
#include "../base/utility.hh"
#include "future_state.hh"

namespace threadpool::detail {

class SharedResult;
class Tracer;

// The part of a future's state that depends on other futures or on a task. Through it a waiter
// finds out what it is waiting for, and a cancel finds what to stop.
class Traceable : public ListLinks<Traceable> {
public:
    // Stages only rise, and some may be skipped. Each is a bit, and the highest one counts.
    enum Stage : std::uint8_t {
        waiting = 0,     // It waits for its inputs.
        submitted = 1,   // Its pool has accepted its task.
        claimed = 2,     // Some thread is running that task, or dropping it.
        unwrapping = 4,  // It waits for the future that the task returned, which may be replaced.
        concluded = 8,   // It may be gone at any moment.
    };

    // What other threads may ask of it at any stage. Each is a bit too.
    enum Request : std::uint8_t {
        cancelled = 16,
        expired = 32,     // Its token has stopped, or its time is up.
        abandoned = 64,   // Its consumer has gone.
        inspected = 128,  // It changes nothing, but lets the asker look.
    };

    // Some stages and requests.
    struct Progress {
        bool has(Stage stage) const noexcept { return (bits & stage) != 0; }
        bool has(Request request) const noexcept { return (bits & request) != 0; }
        bool is_stopped() const noexcept { return has(cancelled) || has(expired); }
        Stage stage() const noexcept;

        std::uintptr_t bits;
    };

    Progress progress() const noexcept;
    Stage stage() const noexcept { return progress().stage(); }

    // Makes the request, and visits the inputs while they are sure to last. `visit` runs under a
    // lock.
    void request(Request request, FunctionRef<void(FutureState&)> visit) noexcept;

    // As FutureState::describe().
    void inspect(Dependency& into);

    // These are as FutureState's end_cancel() and on_abandon().
    virtual void on_cancelled() noexcept {}
    virtual void on_abandoned() noexcept {}

protected:
    enum class Needs : std::uint8_t {
        all,     // It needs each of its inputs.
        any,     // It can do without any one of them.
        shared,  // It has no input of its own, and waits for shared().
    };

    explicit Traceable(Needs needs) noexcept : needs_(needs) {}
    virtual ~Traceable() = default;

    // Call it before releasing an input. It returns the progress before the call.
    Progress advance(Stage next) noexcept;

    // The Tracer that has marked this, or null.
    const void* tracer() const noexcept;

private:
    friend class Tracer;

    // Visits the futures that it waits for at that stage.
    virtual void visit_inputs(Stage stage, FunctionRef<void(FutureState&)> visit) = 0;
    virtual SharedResult* shared() const noexcept { return nullptr; }

    // It runs under the lock that request() takes.
    virtual void add_details(Stage /*stage*/, Dependency& /*into*/) const {}

    Atomic<std::uintptr_t> progress_{0};
    Atomic<Tracer*> tracer_{nullptr};

    // The tracer's lock guards these three.
    std::uint16_t forks_ = 0;   // It says which process the tracer is in.
    bool is_optional_ = false;  // The waiter may do without it.
    bool is_listed_as_submitted_ = false;

    const Needs needs_;
};

}  // namespace threadpool::detail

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
class Traceable {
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

        std::uint32_t bits;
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
        all,  // It needs each of its inputs, or else the source of shared().
        any,  // It can do without any one of them.
    };

    explicit Traceable(Needs needs) noexcept : needs_(needs) {}
    virtual ~Traceable() = default;

    // Call it before releasing an input. It returns the progress before the call.
    Progress advance(Stage next) noexcept;

    // Whether its result may come before that of its inputs.
    virtual bool may_do_without_inputs(Stage /*stage*/) const noexcept {
        return needs_ == Needs::any;
    }

    // Whether a real pool or a real Timers may be what moves it on from that stage.
    virtual bool needs_threads(Stage /*stage*/) const noexcept { return false; }

private:
    friend class Tracer;

    // Says that one waiter depends on the node. That waiter's Tracer's lock guards the plain
    // fields.
    struct Mark : ListLinks<Mark> {
        Atomic<Tracer*> tracer{nullptr};
        Atomic<Mark*> next{nullptr};  // It is another waiter's, on the same node.
        Traceable* node = nullptr;
        std::uint32_t users = 0;   // The waiter depends on the node through this many others.
        std::uint16_t forks = 0;   // It says which process the tracer is in.
        bool is_optional = false;  // The waiter's result may come without the node's.
        bool is_submitted = false;
    };

    // Visits the futures that it waits for at that stage. Once it has concluded, those are the ones
    // that it has yet to let go of, and only a Tracer may ask.
    virtual void visit_inputs(Stage stage, FunctionRef<void(FutureState&)> visit) = 0;
    virtual SharedResult* shared() const noexcept { return nullptr; }

    // It runs under the lock that request() takes.
    virtual void add_details(Stage /*stage*/, Dependency& /*into*/) const {}

    bool is_marked() const noexcept;
    void announce(Progress before) noexcept;

    Atomic<std::uint32_t> progress_{0};
    const Needs needs_;
    Mark own_mark_;
};

}  // namespace threadpool::detail

// The one way to sleep, and how features hear of a sleep, replace it or end it.
#pragma once

#include <atomic>
#include <cstdint>

#include "../base/deadline.hh"
#include "../base/utility.hh"
#include "../blocking.hh"
#include "primitives.hh"

namespace threadpool::detail {

// Hears when its thread enters and leaves a Blocking scope. Every sleep in the library is inside
// such a scope, except that of a thread with nothing to do; scripts/layers checks this. Both calls
// are made under no lock.
class BlockingListener {
public:
    // The calling thread's listener. It is null inside a scope, so that nested scopes count once.
    static BlockingListener*& current() noexcept { return per_thread<BlockingListener*>(); }

    virtual void on_block() noexcept = 0;
    virtual void on_unblock() noexcept = 0;

    // As threadpool::yield().
    virtual bool yield() noexcept = 0;

    // Ends the outermost scope of this listener's thread, which is inside one. It is for a
    // coroutine that has suspended there, since that may go on on another thread.
    void end_scope() noexcept { scope_->end(); }

    void set_scope(Blocking& scope) noexcept { scope_ = &scope; }

protected:
    ~BlockingListener() = default;

private:
    Blocking* scope_ = nullptr;
};

class FutureState;
class Scheduler;

// What a thread sleeps for. The subject and the pool last as long as the sleep does.
struct WaitReason {
    enum class Kind : std::uint8_t {
        other_thread,  // That is finishing some step.
        item,          // It is to come in a BlockingConcurrentQueue.
        item_room,     // That is to come there.
        future,        // The subject is its FutureState.
        forks,         // The subject is their TaskSet.
        pool,          // That is to run out of tasks, or to end.
        room,          // The subject is the Waiter that is listed with the pool's Admission.
        limit_room,    // That is to come in a limit or a workload.
    };

    bool is_for_work() const noexcept { return kind == Kind::future || kind == Kind::forks; }

    Kind kind = Kind::other_thread;
    Scheduler* pool = nullptr;
    void* subject = nullptr;
    bool may_be_stopped = false;  // A token can end this wait for room.

    // For a future. A Driver that has found it to need no real thread clears this, and need not ask
    // again until that is set.
    std::atomic<bool>* may_need_threads = nullptr;
};

// Blocks until the event, and is false if a deadline on the real clock comes first. With no_waiting
// it only looks.
using Block = FunctionRef<bool(Deadline)>;

// Runs pools that have no thread, on the thread that waits. That thread's deadlines are then on the
// driver's clock.
class Driver {
public:
    // The calling thread's, or null.
    static Driver*& current() noexcept { return per_thread<Driver*>(); }

    virtual Deadline now() const noexcept = 0;

    // As `block(deadline)`. It is also false if nothing is left that could bring the event.
    virtual bool sleep(const WaitReason& reason, Deadline deadline, Block block) noexcept = 0;

    // Whether a real pool or a real Timers is yet to do something for the future.
    virtual bool needs_threads(FutureState& future) const noexcept = 0;

    [[noreturn]] virtual void throw_deadlock() const = 0;

protected:
    ~Driver() = default;
};

// While it has any user, its function makes each sleep of the process.
struct SleepObserver {
    using Function = bool (*)(const WaitReason& reason, bool is_timed,
                              FunctionRef<bool()> sleep) noexcept;

    static SleepObserver& instance() noexcept { return per_process<SleepObserver>(); }

    std::atomic<unsigned> users{0};
    std::atomic<Function> function{nullptr};
};

// Every sleep for some event goes through here, so that a feature can see it or take its place.
//
// It is as `block(deadline)`, in a Blocking scope. With no deadline it is false only on a thread
// that has a Driver, for a deadlock, and never for Kind::other_thread.
bool sleep_for_event(const WaitReason& reason, Deadline deadline, Block block) noexcept;

// How a stop token ends a wait in the core, which knows nothing of tokens.
class Stoppable {
public:
    virtual bool is_stopped() const noexcept = 0;

    // Calls `wait`. If the stop comes before that returns, or has come, `wake` is called once, on
    // any thread. That call is over when this returns. `stop` may be null.
    static void wait_with(const Stoppable* stop, FunctionRef<void()> wait,
                          FunctionRef<void()> wake) noexcept {
        if (stop) {
            stop->listen_during(wait, wake);
        } else {
            wait();
        }
    }

protected:
    ~Stoppable() = default;

private:
    virtual void listen_during(FunctionRef<void()> wait,
                               FunctionRef<void()> wake) const noexcept = 0;
};

}  // namespace threadpool::detail

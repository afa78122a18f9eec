// Every sleep for some event goes through here, so that a feature can see it or take its place.
#pragma once

#include <atomic>
#include <cstdint>

#include "../../blocking.hh"
#include "../../detail/deadline.hh"
#include "../../detail/function_ref.hh"
#include "primitives.hh"

namespace threadpool::detail {

class Scheduler;

// What a thread sleeps for. The subject and the pool last as long as the sleep does.
struct WaitReason {
    enum class Kind : std::uint8_t {
        other_thread,  // That is finishing some step.
        item,          // It is to come in a BlockingConcurrentQueue.
        future,        // The subject is its FutureState.
        forks,         // The subject is their TaskSet.
        pool,          // That is to run out of tasks, or to end.
        room,          // The subject is the Waiter that is listed with the pool's Admission.
        line_room,     // That is to come in a limit or a workload.
    };

    bool is_for_work() const noexcept { return kind == Kind::future || kind == Kind::forks; }

    Kind kind = Kind::other_thread;
    Scheduler* pool = nullptr;
    void* subject = nullptr;
    bool may_be_stopped = false;  // A token can end this wait for room.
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

// As `block(deadline)`, in a Blocking scope. With no deadline it is false only on a thread that has
// a Driver, for a deadlock, and never for Kind::other_thread.
bool sleep_for_event(const WaitReason& reason, Deadline deadline, Block block) noexcept;

}  // namespace threadpool::detail

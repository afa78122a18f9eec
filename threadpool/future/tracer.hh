// Finds the queued steps that a future is waiting for, and follows them as they come and go.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>

#include "../base/utility.hh"
#include "../os/os.hh"
#include "../sync/parking_lot.hh"
#include "../waiting/wait.hh"
#include "future_step.hh"
#include "traceable.hh"

namespace threadpool::detail {

// Locks that many objects share, by address. A thread takes one of each kind at a time.
template <typename Kind>
struct StripedLocks {
    struct alignas(false_sharing_range) Stripe : Mutex {};

    static Mutex& of(const Kind* object) noexcept {
        auto& all = per_process<StripedLocks>().stripes;
        return all[place_of(as_word(object), all.size())];
    }

    std::array<Stripe, tuned(256) / 2> stripes;
};

// These let a thread that makes a Request look at a Traceable's inputs, or at its pool.
//
// It sets the request's bit under the node's lock, and reads the stage. A node that advances and
// finds such a bit passes through that lock before it lets go of anything. So while the lock is
// held, a node that has had a request keeps whatever its stage says it has.
using RequestLocks = StripedLocks<Traceable>;

// A tracer may be gone by the time that a node looks for it, so its lock is one of these.
using TracerLocks = StripedLocks<Tracer>;

// For a request that has no need of the inputs.
inline constexpr auto no_visit = [](FutureState& /*input*/) {};

// A step that has been submitted, with what keeps it, its pool and its limit alive.
class QueuedStep {
public:
    QueuedStep(Step& found, bool optional) noexcept;
    QueuedStep(const QueuedStep&) = delete;
    QueuedStep& operator=(const QueuedStep&) = delete;
    ~QueuedStep();

    Step& step;
    Scheduler& pool;
    Limiter* const limiter;
    const bool is_optional;  // The waiter's result may come without it.

private:
    // It is null if the thread has a runner of the pool.
    std::shared_ptr<Scheduler> pool_reference_;
    DestroyOnExit on_exit_{*this};
};

// One waiter's view of all that its future depends on, through shared futures too.
//
// It walks that once, and *marks* each Traceable. One that advances then reads its marks, and
// updates each of their tracers under that tracer's lock. A tracer marks and then reads the stage.
// So one of the two sees the other, and while the lock is held, whatever is marked keeps its
// inputs, its pool and its own life.
//
// Walking again at each wakeup would make a wait for many futures quadratic. And a running step
// finds through its marks whose permits it may borrow, even while that waiter is busy.
class Tracer {
public:
    // It gives `wait` a wakeup whenever a step is submitted, but see ignore_limits_of().
    Tracer(FutureState& root, Wait& wait) noexcept : root_(root), wait_(wait) {}
    Tracer(const Tracer&) = delete;
    Tracer& operator=(const Tracer&) = delete;
    ~Tracer();

    // It marks nothing before this call. A second does nothing.
    void start() noexcept;

    // Gives the next submitted step that it has not given since rewind(), if there is one.
    bool next(std::optional<QueuedStep>& found) noexcept;
    void rewind() noexcept;

    // For a waiter that has no permit to run a step with, and listens for the pool's topic. Until
    // the next rewind(), a step on one of that pool's limits wakes it only if the pool needs it.
    void ignore_limits_of(const Scheduler& pool) noexcept;

    // These two are for a Traceable.
    static void tell(Traceable& node) noexcept;
    static void visit_waits(Traceable& node, FunctionRef<void(Wait&)> visit) noexcept;

    // It is set whenever the tracer meets work that needs a real thread. See WaitReason.
    std::atomic<bool> may_need_threads{true};

private:
    using Mark = Traceable::Mark;

    // The least address above `after` of a tracer that has marked the node, or 0.
    static std::uintptr_t next_tracer(Traceable& node, std::uintptr_t after) noexcept;

    // The rest need the lock of the tracer.
    static Mark* find_mark(Traceable& node, std::uintptr_t tracer) noexcept;
    Mark* add_mark(Traceable& node) noexcept;
    static void remove_mark(Mark& mark) noexcept;

    bool has_step_to_wake_for() noexcept;
    void update(Mark& mark) noexcept;
    void mark_inputs(Mark& of, Traceable::Stage stage, IntrusiveList<Mark>& found) noexcept;
    void mark(FutureState& state, bool is_optional, IntrusiveList<Mark>& found) noexcept;
    void trace(IntrusiveList<Mark>& found) noexcept;
    void unmark_with_inputs(Mark& first) noexcept;
    void list(Mark& mark, Traceable::Stage stage) noexcept;
    void unlist(Mark& mark) noexcept;

    FutureState& root_;
    Wait& wait_;
    const os::ProcessStamp process_;
    bool has_started_ = false;

    // Each mark is in one of these.
    IntrusiveList<Mark> submitted_;
    IntrusiveList<Mark> others_;
    Mark* unseen_ = nullptr;  // It is the first of the submitted that next() has not given.
    const Scheduler* ignored_ = nullptr;
};

inline bool Traceable::is_marked() const noexcept {
    return own_mark_.tracer.load(std::memory_order_seq_cst) ||
           own_mark_.next.load(std::memory_order_seq_cst);
}

}  // namespace threadpool::detail

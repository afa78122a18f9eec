// Finds the tasks that a future is waiting for.
#pragma once

#include <array>
#include <memory>

#include "../base/utility.hh"
#include "../os/os.hh"
#include "../sync/parking_lot.hh"
#include "../waiting/permits.hh"
#include "future_step.hh"
#include "traceable.hh"

namespace threadpool::detail {

// How a thread that makes a Request may look at a Traceable's inputs, or at its pool.
//
// It sets the request's bit under the node's lock, and reads the stage. A node that advances and
// finds such a bit passes through that lock before it lets go of anything. So while the lock is
// held, a node that has had a request keeps whatever its stage says it has.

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

// Finds the tasks that a future is waiting for, and follows them as they come and go.
//
// It *marks* each Traceable that the future depends on. One that advances then reads its mark, and
// if it has one, tells the tracer under the tracer's lock. The tracer marks and then reads the
// stage. So one of the two sees the other, and while the lock is held, whatever is marked keeps its
// inputs, its pool and its own life.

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
    const bool is_optional;  // It is one of several, of which the waiter needs only the first.

private:
    std::shared_ptr<Scheduler>
        pool_reference_;  // It is null if the thread has a runner of the pool.
    DestroyOnExit on_exit_{*this};
};

class Tracer {
public:
    // A tracer may be gone by the time that a step looks for it, so its lock is one of these.
    struct Locks {
        struct alignas(false_sharing_range) Stripe : Mutex {};

        std::array<Stripe, tuned(128) / 2> stripes;
    };

    // It wakes those who sleep on `root` whenever a step is submitted. If the root is a
    // SharedResult's source, it broadcasts topic::shared instead.
    explicit Tracer(FutureState& root, bool is_shared = false) noexcept
        : root_(root), is_shared_(is_shared) {}
    Tracer(const Tracer&) = delete;
    Tracer& operator=(const Tracer&) = delete;
    ~Tracer();

    // It marks nothing before this call. A second does nothing.
    void start() noexcept;

    // Gives the next submitted step that it has not given since rewind(), if there is one.
    bool next(std::optional<QueuedStep>& found) noexcept;
    void rewind() noexcept;

    // Calls `visit(result, is_optional)`, under the lock, for each shared result that the root
    // waits for. A node can have only one mark, so each of those has a tracer of its own.
    void visit_shared(FunctionRef<void(SharedResult&, bool)> visit) const;

    // For a Traceable that has advanced.
    static void tell(Traceable& node) noexcept;

private:
    // What is owed once the lock has been released.
    struct News {
        bool has_submitted = false;
        bool has_running = false;
    };

    static Mutex& mutex_of(std::uintptr_t tracer) noexcept;
    Mutex& mutex() const noexcept;
    bool has_marked(const Traceable& node) const noexcept;

    // The rest need the lock.
    void trace(FutureState& first, bool is_optional, News& news) noexcept;
    void on_advance(Traceable& node, News& news) noexcept;
    void list(Traceable& node, Traceable::Stage stage, News& news) noexcept;
    void unlist(Traceable& node) noexcept;
    IntrusiveList<Traceable>& list_of(const Traceable& node) noexcept;
    void unmark_with_inputs(Traceable& first) noexcept;

    FutureState& root_;
    const os::ProcessStamp process_;
    const bool is_shared_;
    bool has_started_ = false;

    // Each marked node is in one of these.
    IntrusiveList<Traceable> submitted_;
    IntrusiveList<Traceable> subscribers_;
    IntrusiveList<Traceable> others_;
    Traceable* unseen_ = nullptr;  // It is the first of the submitted that next() has not given.
};

inline Traceable::Progress Traceable::advance(Stage next) noexcept {
    const Progress before{progress_.fetch_or(next, std::memory_order_seq_cst)};
    if (unlikely(before.bits >= cancelled)) const Lock barrier(RequestLocks::of(*this));
    if (tracer()) Tracer::tell(*this);
    return before;
}

}  // namespace threadpool::detail

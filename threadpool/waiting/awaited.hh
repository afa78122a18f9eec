// Work that a waiting thread may run itself.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>

#include "../base/intrusive_list.hh"
#include "../base/utility.hh"
#include "../queue/erased_task.hh"

namespace threadpool::detail {

class Frame;
struct Runner;
class Wait;

// Work that a thread can wait for, and whose tasks that thread may take from where they are queued.
// It is a group's or a loop's tasks, or one step of a future.
class Awaited {
public:
    // One of its tasks, in a queue that a waiter can take it out of.
    struct Link : ListLinks<Link> {};

    // Each of these takes a task that has been submitted, and counts it. The work may be gone when
    // they return.
    virtual void run(Runner& runner, ErasedTask& task) = 0;
    virtual void drop(ErasedTask& task) noexcept = 0;

    // As drop(). `reason` makes the error for a future that depends on the task.
    virtual void shed(ErasedTask& task, std::exception_ptr (* /*reason*/)() noexcept) noexcept {
        drop(task);
    }

    // Visits the waits for futures that depend on this work, under a lock that keeps them alive.
    virtual void visit_waits(FunctionRef<void(Wait&)> /*visit*/) noexcept {}

    // A frame that cannot end before this work does, or null.
    virtual const Frame* scope() const noexcept { return nullptr; }

    // If it has only one task, and an inspector watches that, this is its id. Otherwise it is 0.
    virtual std::uint64_t watched_id() const noexcept { return 0; }

    // Whether its one task is the last thing that another task of the same limit submits. That
    // one's thread then gives a permit back, and asks for a worker if there is still a need.
    virtual bool is_successor() const noexcept { return false; }

    // Oldest first. That queue's lock guards the list.
    IntrusiveList<Link> queued;

    // A search for permits to borrow has passed through it. See wait.hh.
    std::atomic<bool> is_flagged{false};

protected:
    ~Awaited() = default;
};

}  // namespace threadpool::detail

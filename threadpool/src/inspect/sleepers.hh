#pragma once

#include "../../detail/intrusive_list.hh"
#include "../sync/mutex.hh"
#include "../sync/sleep.hh"

namespace threadpool::detail {

class Frame;
struct TaskRecord;
class Turn;

// A thread that sleeps in the library, inside some task. Each pointer may be null.
struct Sleeper : ListLinks<Sleeper> {
    WaitReason reason;
    bool is_timed;
    const TaskRecord* task;  // It is the innermost that is watched.
    const Scheduler* worker_of;
    const Frame* frame;
    const Turn* turn;
};

// The process's sleepers, while it has an inspector. None can leave its wait while the lock is
// held, so all that it points to stays. The lock is taken before any other.
struct Sleepers {
    static Sleepers& instance() noexcept { return per_process<Sleepers>(); }

    // Each inspector calls these once.
    static void add_user() noexcept;
    static void remove_user() noexcept;

    Mutex mutex;
    IntrusiveList<Sleeper> all THREADPOOL_GUARDED_BY(mutex);
};

}  // namespace threadpool::detail

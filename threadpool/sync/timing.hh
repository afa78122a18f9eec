// Every length of time that the library chooses for itself, and why. Each affects speed or
// promptness only. No guarantee depends on one.
#pragma once

#include <chrono>

namespace threadpool::detail::timing {

using std::chrono::microseconds;
using std::chrono::milliseconds;
using std::chrono::nanoseconds;

// A series of pauses between tries, each half as long again as the last.
struct Pauses {
    nanoseconds first;
    nanoseconds last;
};

// Contention.

// These add up to about three wakeups. A lock that is held for longer is worth a sleep.
inline constexpr Pauses for_lock{nanoseconds(100), microseconds(5)};

// Thieves that met at a deque come back at different times.
inline constexpr Pauses for_steal{nanoseconds(100), microseconds(2)};

// A round of a combining lock takes a few microseconds on 64 cores. With no answer after several,
// its holder has probably lost its CPU.
inline constexpr microseconds for_combiner{30};

// A consumer that finds that lock taken leaves it to the holder for a few dozen calls.
inline constexpr microseconds lone_contender{2};

// A consumer waits this long for a producer that has drawn the same ticket. With no wait, the two
// could go on spoiling each other's draws.
inline constexpr microseconds slot_fill{1};

// A thread looks this often for another that has only a few steps left, and has lost its CPU.
inline constexpr microseconds last_steps{10};

// A worker with no task.

// It always spins this long, which covers the gap between two submissions of one burst.
inline constexpr microseconds short_spin{1};

// Its longer spin follows the wakeups that it has seen. These bounds keep one odd wakeup from
// ending its spins, or from making them long.
inline constexpr nanoseconds shortest_wakeup{5'000};
inline constexpr nanoseconds longest_wakeup{33'000};

// If a yield returns sooner than this, no other thread wanted the CPU.
inline constexpr microseconds context_switch{2};

// If a yield takes this long, an unrelated thread has had a whole time slice.
inline constexpr microseconds lost_slice{500};

// A worker that has lost several slices does not yield for this long, since such load persists.
inline constexpr milliseconds crowded_machine{1'000};

// A worker whose tasks are shorter than a cache miss. See pool/spinning.hh.

// Tasks that follow each other faster than this are mostly the queue's own cost.
inline constexpr microseconds short_task{1};

// Passing a chain of short tasks to another worker, and getting it back, can take nearly this long.
inline constexpr microseconds passed_task{4};

// The trial shows whether a producer is flooding the queue. The batch lets a segment fill.
inline constexpr microseconds batch_trial{2};
inline constexpr microseconds batch{12};

// A worker that stands by checks the others' pace at each step, and measures afresh at the end.
inline constexpr microseconds standby_step{32};
inline constexpr milliseconds longest_standby{2};

// Other waits.

// A group's last tasks are usually about to end, and a sleep would add more than this.
inline constexpr microseconds join_spin{40};

// wait() gives idle workers this long to park. One that takes longer is in a user's hook, or in a
// destructor, and that may be waiting for the caller.
inline constexpr milliseconds longest_wait_for_parking{200};

// A task that has yielded leaves its CPU to the spare this long, which covers a short request.
inline constexpr milliseconds yield_to_spare{2};

// It goes on without a spare after this long, since there may be no thread for one.
inline constexpr milliseconds longest_wait_for_spare{100};

// A public queue's consumer lets items gather, so as not to take each cache line as it is written.
inline constexpr microseconds items_gather{3};

// It then looks for an item this long, which covers the wakeup of a thread that is to reply.
inline constexpr microseconds item_spin{30};

// A clock that may jump is read again within these bounds.
inline constexpr microseconds soonest_clock_check{200};
inline constexpr milliseconds latest_clock_check{50};

// The timers' thread learns how early to wake in these steps. The bound caps its spin.
inline constexpr microseconds early_wakeup_step{1};
inline constexpr microseconds earliest_wakeup{100};

// A callback that takes this long is holding up other timers' callbacks, which is worth a thread.
inline constexpr microseconds slow_callback{250};

// When no more can be made for that, the timers' thread tries again this often.
inline constexpr milliseconds thread_shortage{10};

// Loops.

// A thread claims about this much of a loop at a time, and a claim then costs 1%.
inline constexpr microseconds loop_batch{4};

// A helper's coming and going cost the caller a microsecond or so, in cache misses. It saves at
// most half of what is left, so it stays out of less than this.
inline constexpr microseconds worth_sharing{5};

// A loop's caller has this long to show that it needs no helper.
inline constexpr microseconds head_start{1};

// A worker that meets only short loops looks this seldom. A long one then waits for it about as it
// would for a wakeup.
inline constexpr microseconds longest_stay_out{8};

// Pipelines.

// A thread waits this long for another to finish with the source. Leaving and being invited back
// costs about as much.
inline constexpr microseconds source_spin{4};

// A helper goes back to the pool this often, which costs under 1% of its time.
inline constexpr microseconds pipeline_slice{200};

// Shares.

// A limit keeps a worker this long before it queues again. That makes the trip through the queue a
// small part of the cost, and delays other tasks by about one wakeup.
inline constexpr microseconds limit_slice{50};

// A workload that is no further ahead of its share than this does not wait for the others. It
// covers several short requests, and is small beside the seconds over which shares are felt.
inline constexpr microseconds share_allowance{200};

// A pool's only lent thread ignores a recall this long, if another pool has several. That is about
// what a second recall would cost.
inline constexpr microseconds only_thread_stays{100};

// A ManualPool's tasks take no time, so a workload is charged at least this for each. It is well
// above the allowance, so that a few tasks show the shares.
inline constexpr milliseconds manual_task{1};

// A wait that needs both real threads and a ManualPool looks for the latter's tasks this often.
inline constexpr microseconds look_for_threads{200};

// Timing a task's wait costs about 0.1 µs, so one sample in this long costs 1%.
inline constexpr nanoseconds wait_sample_gap{10'000};

}  // namespace threadpool::detail::timing

// Which of several sibling workloads goes next. It is Goyal, Vin and Cheng's start-time fair
// queueing. A pool has one for its own workloads, and so has each limit that has workloads in it.
//
// Siblings that were made at one priority form a *band*. The band with the most urgent task goes
// first. Within it, the workload with the least *virtual time* does: what it owes, over its weight.
//
// A workload owes only for time that a sibling was waiting to have. Other time is free, but still
// pays off its siblings' debts, or a light tenant would wait behind a busy one for an old debt. So
// free time brings a workload up to the *ceiling*, which is the most that any owes, and no further.
//
// The *floor* follows the workloads that are served. One that comes to have work is brought up to
// that, so an idle one saves up no credit.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "../base/heap.hh"
#include "../base/intrusive_list.hh"
#include "../base/utility.hh"
#include "../queue/ageing.hh"
#include "../sync/mutex.hh"
#include "../sync/pool_clock.hh"

namespace threadpool::detail {

// Readings wrap round, so only the difference between two means anything.
using WaitReading = std::uint64_t;

// Adds up the time for which it runs. Any thread may use it, and a stop may overtake its start.
class Stopwatch {
public:
    void start(Clock::time_point now) noexcept { word_.fetch_add(1 - ticks_of(now), relaxed); }
    void stop(Clock::time_point now) noexcept { word_.fetch_add(ticks_of(now) - 1, relaxed); }

    WaitReading read(Clock::time_point now) const noexcept {
        const std::uint64_t word = word_.load(relaxed);
        const std::uint64_t running = (word + tick / 2) % tick - tick / 2;
        return word - running + running * ticks_of(now);
    }

    // It is right for up to a year.
    static std::chrono::nanoseconds between(WaitReading earlier, WaitReading later) noexcept {
        return std::chrono::nanoseconds(static_cast<std::int64_t>(later - earlier) /
                                        std::int64_t{tick});
    }

private:
    static constexpr std::memory_order relaxed = std::memory_order_relaxed;
    static constexpr std::uint64_t tick = 256;

    static std::uint64_t ticks_of(Clock::time_point now) noexcept {
        const std::chrono::nanoseconds time = now.time_since_epoch();
        return static_cast<std::uint64_t>(time.count()) * tick;
    }

    // The times of the stops less those of the starts, in ticks, plus the starts less the stops.
    std::atomic<std::uint64_t> word_{0};
};

// A Share is in two heaps.
struct ByTime : Heap::Node {};
struct ByUrgency : Heap::Node {};

struct Band : ListLinks<Band>, Heap::Node {
    Band(std::int64_t made_at, std::chrono::nanoseconds length) noexcept
        : slice(length), priority(made_at) {}

    const std::chrono::nanoseconds slice;  // It is the FairQueue's.
    const std::int64_t priority;
    Relaxed<bool> has_had_other_priority;
    [[maybe_unused]] Padding after_slice{};

    // The FairQueue's lock guards these.
    std::size_t members = 0;
    Heap by_time;
    Heap by_urgency;
    Relaxed<std::size_t> queued;

    // Each task reads these. They change only while some member is waiting, or owes.
    [[maybe_unused]] Padding before_timers{};
    std::atomic<std::size_t> waiting{0};  // No lock guards it, since one may wait behind a proxy.
    Stopwatch any_waits;
    Stopwatch several_wait;
    [[maybe_unused]] Padding before_ceiling{};
    Relaxed<double> ceiling;
    Relaxed<double> floor;
    [[maybe_unused]] Padding after_floor{};
};

// One workload's part in a FairQueue. It is *waiting* while it has a task that lacks only a worker.
// It is then in the queue, unless it owes nothing and has asked with a proxy.
class Share : private ByTime, private ByUrgency {
public:
    explicit Share(double weight) noexcept;

    // Any thread may call these.

    double weight() const noexcept { return weight_.get(); }

    // It goes on while any sibling is waiting.
    WaitReading siblings_wait(Clock::time_point now) const noexcept {
        const WaitReading alone = alone_.get() + (is_waiting_.get() ? anyone_alone(now) : 0);
        return band_->any_waits.read(now) - alone;
    }
    bool has_waiting_sibling() const noexcept {
        return band_->waiting.load(std::memory_order_relaxed) > (is_waiting_.get() ? 1U : 0U);
    }

    // A task has used that long, and a sibling was waiting for `wanted` of it.
    void charge(std::chrono::nanoseconds used, std::chrono::nanoseconds wanted) noexcept;

    // Whether it owes so much that a waiting sibling should go first.
    bool must_give_way() const noexcept;

    // Undoes the count that FairQueue::begin_slice() took.
    void end_slice() noexcept { slices_.fetch_sub(1, std::memory_order_relaxed); }

    // These need the lock of the workload's tree.

    bool is_queued() const noexcept { return is_queued_; }
    bool is_waiting() const noexcept { return is_waiting_.get(); }

    // Notes a task's priority. Returns true if the band's tasks have all had the band's own.
    bool has_one_priority(Priority of_task) noexcept;

    // It reads the clock only for a change.
    void set_waiting(bool waits, const PoolClock& clock) noexcept;

    // Notes its first task. If that has another priority than the last, this is true, and a share
    // that is queued needs FairQueue::reorder().
    bool show(Urgency first) noexcept;

    // These two are for a share that is not queued.
    void drop_credit() noexcept;
    void set_weight(double weight) noexcept;

private:
    friend class FairQueue;

    double virtual_length(std::chrono::nanoseconds time) const noexcept {
        return static_cast<double>(time.count()) / weight_.get();
    }
    std::chrono::nanoseconds owed() const noexcept {
        return std::chrono::nanoseconds(owed_.load(std::memory_order_relaxed));
    }

    WaitReading anyone_alone(Clock::time_point now) const noexcept {
        return band_->any_waits.read(now) - band_->several_wait.read(now);
    }

    // It is worked out afresh each time, so rounding does not add up.
    double time() const noexcept { return offset_.get() + virtual_length(owed()); }
    void set_time(double time) noexcept { offset_.set(time - virtual_length(owed())); }

    Band* band_ = nullptr;
    Relaxed<double> weight_;
    Relaxed<double> offset_;
    Relaxed<WaitReading> alone_;  // How long it has waited alone, less anyone_alone() if it waits.
    Relaxed<bool> is_waiting_;
    Relaxed<std::int64_t> first_key_;
    Relaxed<std::int64_t> first_priority_;
    double place_ = 0;  // Its time, as `by_time` has it. The FairQueue's lock guards it.
    bool is_queued_ = false;
    std::atomic<std::uint32_t> slices_{0};  // This many workers have been sent to it.
    std::atomic<std::int64_t> owed_{0};
};

// The caller holds the queue's lock. For add() and remove() it holds that of the share's tree too.
class FairQueue {
public:
    // Whether something other than these workloads has a task that goes before that key.
    using IsOutranked = FunctionRef<bool(std::int64_t key)>;

    // A share's place may be out of date by one `slice`, which spares the heap a change for each
    // short task.
    explicit FairQueue(std::chrono::nanoseconds slice) noexcept : slice_(slice) {}
    FairQueue(const FairQueue&) = delete;
    FairQueue& operator=(const FairQueue&) = delete;

    // Makes the share a member, until leave(). Throws std::bad_alloc.
    void join(Share& share, Priority made_at);
    void leave(Share& share) noexcept;

    // It is a hint without the lock.
    std::size_t size() const noexcept { return size_.get(); }

    // Call Share::show() before the first of these.
    void add(Share& share) noexcept;
    void remove(Share& share) noexcept;
    void reorder(Share& share) noexcept;

    // The rest are for a queue that is not empty.

    // That of the most urgent task that is first in any workload.
    Urgency urgency() const noexcept;

    // The same, unless the next share must not pass a sibling's proxy. Then it is that proxy's.
    Urgency urgency_among_proxies(const Ageing& ageing) noexcept;

    Share& next(IsOutranked is_outranked) noexcept;

    // Call it when a task is taken from a share that is queued.
    void on_served(Share& share) noexcept;

    // Chooses a share for a worker to stay with. Its place counts that slice as used already, or
    // the next workers would all go to the same one.
    Share& begin_slice(IsOutranked is_outranked) noexcept;

private:
    static Share& most_urgent(const Band& band) noexcept;
    static Share& least_served(const Band& band) noexcept;

    double place_for(const Share& share) const noexcept;
    void insert(Share& share, double place) noexcept;
    void move(Share& share, double place) noexcept;
    void refresh(Band& band) noexcept;
    bool is_outranked_by_band(Band& band, std::int64_t key) noexcept;
    void rank(Band& band) noexcept;

    const std::chrono::nanoseconds slice_;
    IntrusiveList<Band> bands_;
    Heap queued_bands_;
    std::uint64_t arrivals_ = 0;
    Relaxed<std::size_t> size_;
};

}  // namespace threadpool::detail

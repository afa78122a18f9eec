// Decides which submissions are let in, by the pool's phase and the queue's bound.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "../../likely.h"
#include "../base/compiler.hh"
#include "../base/deadline.hh"
#include "../base/utility.hh"
#include "../sync/mutex.hh"
#include "../sync/parker.hh"
#include "../sync/sleep.hh"
#include "run_queue.hh"

namespace threadpool::detail {

// Places in a bounded queue that Admission has found free, and that producers take with no lock.
// Consumers never touch them: when they run out, Admission counts the queue again.
//
// A *taker* has tried for a place, and its task may or may not be in the queue yet. Those that are
// *packing* run the user's constructor, and so are known not to have pushed.
class FreePlaces {
public:
    // While this is false, there is no point in trying.
    bool is_open() const noexcept { return is_open_.load(std::memory_order_seq_cst); }

    // Whatever it returns, the caller is a taker until leave().
    bool try_take() noexcept {
        return word_.fetch_add(1 - place, std::memory_order_seq_cst) >= place;
    }
    void leave() noexcept { word_.fetch_sub(1, std::memory_order_seq_cst); }

    void begin_packing() noexcept { packing_.fetch_add(1, std::memory_order_seq_cst); }
    void end_packing() noexcept { packing_.fetch_sub(1, std::memory_order_seq_cst); }

    // For a task that was pushed without asking. Returns false if no place was left.
    bool use_one() noexcept { return word_.fetch_sub(place, std::memory_order_seq_cst) >= place; }

    // The rest are for the holder of Admission's lock.

    bool has_any() const noexcept { return word() >= place; }
    std::size_t takers() const noexcept { return static_cast<std::size_t>(takers_of(word())); }
    std::size_t packing() const noexcept { return packing_.load(std::memory_order_seq_cst); }

    // After this, no try succeeds until the next offer.
    void revoke() noexcept {
        const std::int64_t now = word();
        if (now >= place) word_.fetch_sub(now - takers_of(now), std::memory_order_seq_cst);
    }

    void close() noexcept { store_if_changed(is_open_, false); }

    // Offers `room(takers)` places, after revoke(). A thread that pushes without asking then reads
    // is_open(). So either `room` sees its task, or it uses a place.
    template <typename Room>
    void offer(Room room) noexcept {
        store_if_changed(is_open_, true);
        const std::int64_t now = word();
        const std::size_t count = std::min(room(static_cast<std::size_t>(takers_of(now))), most);
        word_.fetch_add(static_cast<std::int64_t>(count) * place - (now - takers_of(now)),
                        std::memory_order_seq_cst);
    }

private:
    // The word is the takers, plus this for each place. Tries that fail make it negative.
    static constexpr std::int64_t place = std::int64_t{1} << 32U;
    static constexpr std::size_t most = std::size_t{1} << 30U;

    static std::int64_t takers_of(std::int64_t word) noexcept {
        return static_cast<std::uint32_t>(word);
    }
    std::int64_t word() const noexcept { return word_.load(std::memory_order_seq_cst); }

    Atomic<bool> is_open_{false};
    [[maybe_unused]] Padding before_word_{};
    Atomic<std::int64_t> word_{0};
    [[maybe_unused]] Padding before_packing_{};
    Atomic<std::size_t> packing_{0};
};

// At least the pool's tasks that have yet to start, wherever they wait.
class WaitingTasks {
public:
    virtual std::size_t count() const noexcept = 0;

protected:
    ~WaitingTasks() = default;
};

// Which submissions are let in, by the pool's phase and the queue's bound. An open pool with no
// bound lets everyone in, and its producers only read the two atomics. While a bounded queue has
// room and nobody waits, a producer takes one of the FreePlaces. Only the rest take the lock.
//
// Producers wait for room in a list, first come, first served. Whoever makes room admits the oldest
// and pushes its tasks for it. So they enter the queue in that order, and each is woken once.
class Admission {
public:
    // Runs under the lock, on any thread, when the request is granted. True if it has pushed the
    // tasks. Otherwise their place is reserved until end_reservation().
    using OnGranted = FunctionRef<bool()>;

    struct Request {
        std::size_t count;
        std::int64_t priority;
        Phase last_phase;
        bool may_overfill;
        OnGranted on_granted;
        const Stoppable* stop = nullptr;  // Its stop ends a wait for room.
    };

    Admission(LifeCycle& life, RunQueue& queue, std::size_t max_queued) noexcept
        : life_(life), queue_(queue), max_queued_(max_queued) {}

    std::size_t max_queued() const noexcept { return max_queued_.load(std::memory_order_relaxed); }

    // For a queue that has the same bound as the pool's.
    const Atomic<std::size_t>& bound() const noexcept { return max_queued_; }

    // Returns true if the caller has a place for one task. It calls leave_place() after its push.
    bool try_take_place() noexcept {
        while (places_.is_open()) {
            if (likely(places_.try_take())) return true;
            leave_place();
            renew_places();
        }
        return false;
    }

    void leave_place() noexcept {
        places_.leave();
        on_room();
    }

    // A thread that has such a place runs the user's code only between these two.
    void begin_packing() noexcept {
        places_.begin_packing();
        on_room();
    }
    void end_packing() noexcept { places_.end_packing(); }

    // Call it after a push that did not ask for room.
    void on_overfill(std::size_t count) noexcept {
        if (likely(!places_.is_open())) return;
        if (count != 1) {
            admit_waiters();
            return;
        }
        if (!places_.use_one()) renew_places();
    }

    // Returns false if the pool or the request has stopped, or there is no room by the deadline.
    // `when_full` runs before any wait, under no lock. `pool` is only for the wait's reason.
    //
    // A taker may be counted twice, and then a producer cannot tell whether there is room. One that
    // must not wait for room waits just until that is known, as it would for a lock.
    bool admit(const Request& request, Deadline deadline, FunctionRef<void()> when_full,
               Scheduler* pool = nullptr) noexcept {
        std::optional<WaitingProducer> self;
        {
            const Section section(*this);
            if (life_.phase() > request.last_phase) return false;
            const Room room = request.may_overfill ? Room::enough : room_for_newcomer(request);
            if (room == Room::enough) {
                grant(request);
                return true;
            }
            if (deadline != no_waiting || room == Room::unknown) {
                self.emplace(request, deadline != no_waiting);
                waiters_.push(*self);
                has_waiters_.store(true, std::memory_order_seq_cst);
            }
        }
        when_full();
        if (!self) return false;
        admit_waiters();
        Waiter* const waiter = &*self;
        WaitReason reason;
        if (self->is_patient)
            reason = {WaitReason::Kind::room, pool, waiter, request.stop != nullptr};
        bool is_chosen = false;
        const auto wait = [&] {
            is_chosen = self->wait_until(self->is_patient ? deadline : no_deadline, mutex_,
                                         &waiters_, reason);
        };
        Stoppable::wait_with(request.stop, wait, [&] { turn_away(*self); });
        if (is_chosen) return self->granted;
        admit_waiters();  // The next may need less room than this one did.
        return false;
    }

    // For the subject of a WaitReason.
    bool is_waiting(const Waiter& producer) noexcept {
        const Lock lock(mutex_);
        return !producer.is_chosen();
    }

    // Runs `push` under the lock, so that the tasks are never counted twice, or not at all.
    void end_reservation(std::size_t count, FunctionRef<void()> push) noexcept {
        Section section(*this);
        push();
        reserved_ -= count;
        admit_waiters(section.wakeups);
    }

    // Holds a place, if one is free, for a task that waits outside the queue. If this is true,
    // release_place() is owed. The place keeps out only the tasks that would not run before it.
    bool try_hold_place(std::int64_t priority) noexcept {
        if (max_queued() == 0) return false;
        const Section section(*this);
        if (!waiters_.empty() || room_for(1, INT64_MAX) != Room::enough) return false;
        best_holder_ = held_ == 0 ? priority : std::min(best_holder_, priority);
        ++held_;
        return true;
    }

    void release_place() noexcept {
        Section section(*this);
        --held_;
        admit_waiters(section.wakeups);
    }

    // Call it after tasks leave the queue. A producer sets `has_waiters_` and then reads the queue,
    // and a consumer changes the queue and then reads the flag, so one of them sees the other.
    void on_room() noexcept {
        if (unlikely(has_waiters_.load(std::memory_order_seq_cst))) admit_waiters();
    }

    // An entry of the queue no longer stands for a task. So until the queue is found to have no
    // such entry, there is also room whenever the pool has few enough tasks waiting.
    void on_dead_entry(const WaitingTasks& waiting) noexcept {
        if (max_queued() != 0) full_fence();
        store_if_changed(waiting_tasks_, &waiting);
        on_room();
    }

    void set_max_queued(std::size_t bound) noexcept {
        Section section(*this);
        max_queued_.store(bound, std::memory_order_relaxed);
        admit_waiters(section.wakeups);
    }

    // Moves the pool on to `ending` or `finished`, and refuses the waiting producers that may not
    // submit then. The lock keeps one of those from being granted room after the change.
    THREADPOOL_DETAIL_COLD void close(Phase next) noexcept {
        Section section(*this);
        life_.advance(next);
        for (Waiter* waiter = waiters_.oldest(); waiter;) {
            auto& producer = static_cast<WaitingProducer&>(*waiter);
            waiter = waiter->newer;
            if (producer.request.last_phase < life_.phase())
                section.wakeups.choose(waiters_, producer);
        }
        admit_waiters(section.wakeups);
    }

    // If this is true, any later end_if() sees what the caller has counted.
    bool is_still_ending() noexcept {
        const Lock lock(mutex_);
        return life_.phase() == Phase::ending;
    }

    // Returns true for the one caller that finds an ending pool drained.
    bool end_if(FunctionRef<bool()> is_drained) noexcept {
        const TimedLock lock(mutex_);
        if (life_.phase() != Phase::ending || !is_drained()) return false;
        life_.advance(Phase::ended);
        return true;
    }

private:
    // Fewer places than this would save no trip through the lock.
    static constexpr std::size_t least_offer = tuned(8);

    enum class Room : std::uint8_t { enough, none, unknown };

    struct WaitingProducer : Waiter {
        WaitingProducer(const Request& wanted, bool waits_for_room) noexcept
            : request(wanted), is_patient(waits_for_room) {}

        const Request& request;
        const bool is_patient;  // Those that are not come first in the list.
        bool granted = false;
    };

    // Holds the lock. Meanwhile there are no free places, so what it counts stays true.
    class THREADPOOL_ANNOTATE(scoped_lockable) Section {
    public:
        explicit Section(Admission& admission) noexcept
            THREADPOOL_ACQUIRES(admission.mutex_) THREADPOOL_UNCHECKED : admission_(admission),
                                                                         lock_(admission.mutex_) {
            admission.places_.revoke();
        }
        Section(const Section&) = delete;
        Section& operator=(const Section&) = delete;
        ~Section() THREADPOOL_RELEASES() THREADPOOL_UNCHECKED { admission_.offer_places(); }

        Wakeups wakeups;

    private:
        Admission& admission_;
        const TimedLock lock_;
    };

    // The producer may have been chosen by now, or have left the list at its deadline.
    void turn_away(WaitingProducer& producer) noexcept {
        Section section(*this);
        if (producer.is_chosen() || !waiters_.contains(producer)) return;
        section.wakeups.choose(waiters_, producer);
        admit_waiters(section.wakeups);
    }

    THREADPOOL_DETAIL_NOINLINE void renew_places() noexcept {
        const TimedLock lock(mutex_);
        if (!places_.has_any()) offer_places();
    }

    void offer_places() noexcept THREADPOOL_REQUIRES(mutex_) {
        const std::size_t bound = max_queued();
        const std::size_t kept = reserved_ + held_;
        const auto room = [this, bound, kept](std::size_t takers) {
            return bound - std::min(bound, kept + takers + queue_.size());
        };
        if (bound < least_offer || !waiters_.empty() || room(places_.takers()) < least_offer) {
            places_.close();
            return;
        }
        places_.offer(room);
    }

    // A batch above the bound fits an empty queue.
    Room room_for(std::size_t count, std::int64_t priority) noexcept THREADPOOL_REQUIRES(mutex_) {
        const std::size_t bound = max_queued();
        if (bound == 0) return Room::enough;
        const std::size_t most_before = count < bound ? bound - count : 0;
        const std::size_t takers = places_.takers();
        const std::size_t taken = takers + reserved_ + (priority < best_holder_ ? 0 : held_);
        if (taken <= most_before && holds_at_most(most_before - taken)) return Room::enough;
        return takers == 0 || places_.packing() == takers ? Room::none : Room::unknown;
    }

    // Counting the tasks reads a cache line of every thread's, so it is done only for dead entries.
    // The flag is cleared before the count, or an entry that died meanwhile could be forgotten.
    bool holds_at_most(std::size_t count) noexcept THREADPOOL_REQUIRES(mutex_) {
        if (queue_.holds_at_most(count, head_seen_)) return true;
        if (!waiting_tasks_.load(std::memory_order_seq_cst)) return false;
        const WaitingTasks* const tasks =
            waiting_tasks_.exchange(nullptr, std::memory_order_seq_cst);
        full_fence();
        const std::size_t waiting = tasks->count();
        if (waiting < queue_.size()) waiting_tasks_.store(tasks, std::memory_order_seq_cst);
        return waiting <= count;
    }

    Room room_for_newcomer(const Request& request) noexcept THREADPOOL_REQUIRES(mutex_) {
        if (waiters_.empty()) return room_for(request.count, request.priority);
        return static_cast<WaitingProducer*>(waiters_.newest())->is_patient ? Room::none
                                                                            : Room::unknown;
    }

    void grant(const Request& request) noexcept THREADPOOL_REQUIRES(mutex_) {
        if (!request.on_granted()) reserved_ += request.count;
    }

    THREADPOOL_DETAIL_NOINLINE void admit_waiters() noexcept {
        Section section(*this);
        admit_waiters(section.wakeups);
    }

    void admit_waiters(Wakeups& wakeups) noexcept THREADPOOL_REQUIRES(mutex_) {
        while (auto* oldest = static_cast<WaitingProducer*>(waiters_.oldest())) {
            const Room room = room_for(oldest->request.count, oldest->request.priority);
            if (room == Room::unknown || (room == Room::none && oldest->is_patient)) return;
            oldest->granted = room == Room::enough;
            if (oldest->granted) grant(oldest->request);
            wakeups.choose(waiters_, *oldest);
        }
        if (has_waiters_.load(std::memory_order_relaxed)) {
            has_waiters_.store(false, std::memory_order_relaxed);
        }
    }

    // Read for every task. Written under mutex_.
    LifeCycle& life_;
    RunQueue& queue_;
    Atomic<std::size_t> max_queued_;
    Atomic<bool> has_waiters_{false};
    Atomic<const WaitingTasks*> waiting_tasks_{nullptr};  // It is null while no entry is dead.
    FreePlaces places_;
    [[maybe_unused]] Padding before_mutex_{};

    Mutex mutex_;  // Taken before the queue's locks.
    IntrusiveList<Waiter> waiters_ THREADPOOL_GUARDED_BY(mutex_);
    std::size_t reserved_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    std::size_t held_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    std::int64_t best_holder_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    Ticket head_seen_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    [[maybe_unused]] Padding after_mutex_{};
};

}  // namespace threadpool::detail

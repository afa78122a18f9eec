// Which of several workloads goes next. It is Goyal, Vin and Cheng's start-time fair queueing.
//
// A workload's *virtual time* is the time that its tasks have run, over its weight. The one with
// the least goes next. The queue's own virtual time follows the workloads that it serves, and one
// that comes to have work is brought up to that. So an idle one saves up no credit.
#pragma once

#include <algorithm>
#include <cassert>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../sync/mutex.hh"
#include "../sync/timing.hh"
#include "../waiting/precedence_heap.hh"

namespace threadpool::detail {

// One workload's part in a FairQueue. Any thread may charge it, and its tree's lock guards the
// rest.
class Share : private Heap::Node {
public:
    explicit Share(double weight) noexcept : weight_(within_range(weight)) {}

    void charge(std::chrono::nanoseconds time) noexcept {
        used_.fetch_add(time.count(), std::memory_order_relaxed);
    }
    std::chrono::nanoseconds used() const noexcept {
        return std::chrono::nanoseconds(used_.load(std::memory_order_relaxed));
    }

    double weight() const noexcept { return weight_.get(); }
    bool is_queued() const noexcept { return is_queued_; }

    // Undoes the count that FairQueue::begin_slice() took. It needs no lock.
    void end_slice() noexcept { slices_.fetch_sub(1, std::memory_order_relaxed); }

private:
    friend class FairQueue;

    // Further out, virtual times could overflow. No machine could tell such weights apart.
    static double within_range(double weight) noexcept { return std::clamp(weight, 1e-9, 1e18); }

    double virtual_length(std::chrono::nanoseconds time) const noexcept {
        return static_cast<double>(time.count()) / weight_.get();
    }

    // It is worked out afresh each time, so rounding does not add up.
    double time() const noexcept { return offset_.get() + virtual_length(used()); }
    void set_time(double time) noexcept { offset_.set(time - virtual_length(used())); }

    Relaxed<double> weight_;
    Relaxed<double> offset_;
    double key_ = 0;  // The queue's lock guards it.
    bool is_queued_ = false;
    std::atomic<std::uint32_t> slices_{0};  // This many workers have been sent to it.
    std::atomic<std::int64_t> used_{0};
};

// The shares that have a task and may start it, in order of virtual time. A share's place may be
// out of date by one `slice`, which spares the heap a change for each short task.
class FairQueue {
public:
    explicit FairQueue(std::chrono::nanoseconds slice) noexcept : slice_(slice) {}

    // The first five need the lock of the share's tree, but not the queue's.

    // Whether the share is so little ahead that it need not wait for the others.
    bool is_within_share(const Share& share) const noexcept {
        return is_within(share, allowance());
    }

    // Whether it is time to see if the queue's time may follow the share's. That comes well before
    // the allowance is used up, since a busy pool is without a backlog only now and then.
    bool is_leading(const Share& share) const noexcept {
        return !is_within(share, allowance() / 4);
    }

    // Call it when a share that is not queued comes to have work.
    void drop_credit(Share& share) const noexcept {
        assert(!share.is_queued_);
        if (const double now = time_.get(); share.time() < now) share.set_time(now);
    }

    // Call it when the share is served, or has deprived no other. It needs no lock at all.
    void advance_to(const Share& share) noexcept { advance_to(share.time()); }

    // The share keeps its debt, as a length of real time.
    void set_weight(Share& share, double weight) const noexcept {
        assert(!share.is_queued_);
        const double now = time_.get();
        const double debt = std::max(share.time() - now, 0.0) * share.weight_.get();
        share.weight_.set(Share::within_range(weight));
        share.set_time(now + debt / share.weight_.get());
    }

    // It is a hint without the queue's lock.
    std::size_t size() const noexcept { return size_.get(); }

    // The rest need the queue's lock, and those that change `is_queued()` need the tree's too.

    Share* top() const noexcept { return static_cast<Share*>(heap_.top()); }

    void add(Share& share) noexcept {
        drop_credit(share);
        insert(share);
        share.is_queued_ = true;
        size_.set(size_.get() + 1);
    }

    void remove(Share& share) noexcept {
        assert(share.is_queued_);
        heap_.remove(share);
        share.is_queued_ = false;
        size_.set(size_.get() - 1);
    }

    // Moves a share whose place is out of date, and is true if it was.
    bool refresh(Share& share) noexcept {
        if (key_of(share) - share.key_ <= share.virtual_length(slice_)) return false;
        heap_.remove(share);
        insert(share);
        return true;
    }

    // Brings the share's place up to date, given whether it has a task that could start.
    void update(Share& share, bool is_ready) noexcept {
        if (is_ready != share.is_queued_) return is_ready ? add(share) : remove(share);
        if (is_ready) refresh(share);
    }

    // Call it when a task is taken from one of the shares.
    void on_served() noexcept {
        if (top()) advance_to(top()->key_);
    }

    // Chooses a share for a worker to stay with. Its place counts that slice as used already, so
    // that the next workers go to others. The queue is not empty.
    Share& begin_slice() noexcept {
        for (std::size_t left = size(); left != 0 && refresh(*top());) --left;
        Share& share = *top();
        advance_to(std::min(share.time(), share.key_));
        share.slices_.fetch_add(1, std::memory_order_relaxed);
        heap_.remove(share);
        insert(share);
        return share;
    }

private:
    std::chrono::nanoseconds allowance() const noexcept {
        return timing::share_allowance * (slice_ / timing::limit_slice);
    }

    bool is_within(const Share& share, std::chrono::nanoseconds lead) const noexcept {
        return share.time() - time_.get() <= share.virtual_length(lead);
    }

    double key_of(const Share& share) const noexcept {
        const std::uint32_t slices = share.slices_.load(std::memory_order_relaxed);
        return std::max(share.time() + share.virtual_length(slice_ * slices), 0.0);
    }

    // Doubles that are not negative have the order of their bits.
    void insert(Share& share) noexcept {
        share.key_ = key_of(share);
        Rank rank{0, arrivals_++};
        std::memcpy(&rank.key, &share.key_, sizeof rank.key);
        heap_.add(share, rank);
    }

    // Of two calls at once, the lesser may win. The next puts that right.
    void advance_to(double time) noexcept {
        if (time > time_.get()) time_.set(time);
    }

    const std::chrono::nanoseconds slice_;
    Relaxed<std::size_t> size_;
    Heap heap_;
    std::uint64_t arrivals_ = 0;
    [[maybe_unused]] Padding before_time_{};
    Relaxed<double> time_;
};

}  // namespace threadpool::detail

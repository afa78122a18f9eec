// Workers' records, the stack of those that are parked, and the wake protocol.
#pragma once

#include <algorithm>
#include <atomic>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "../base/compiler.hh"
#include "../base/intrusive_list.hh"
#include "../base/utility.hh"
#include "../sync/mutex.hh"
#include "../sync/parker.hh"
#include "runners.hh"
#include "yield.hh"

namespace threadpool::detail {

// A worker's place in its pool. It lasts as long as the pool, so it outlives any signal aimed at
// it. A late signal only makes its next sleeper look at `state` again.
struct alignas(false_sharing_range) WorkerRecord : ListLinks<WorkerRecord> {
    enum class State : std::uint8_t {
        vacant,
        awake,     // Starting, looking for a task or running one.
        parked,    // On the idle stack.
        retiring,  // Running its stop hook.
    };

    explicit WorkerRecord(std::size_t number) noexcept : index(number) {}

    // Written under the idle stack's lock.
    Atomic<State> state{State::vacant};
    Clock::time_point since;  // When it ran out of tasks, or was claimed for work after that.

    const std::size_t index;
    void* source = nullptr;  // The ThreadSource may use it, and the links, until a thread comes.
    Parker parker;
    YieldRecord yields;
    Runner runner;
};

// Hands out the vacant record with the lowest index. Not thread-safe.
class WorkerRecords {
public:
    // Throws std::bad_alloc.
    WorkerRecord& occupy(Runners& runners) {
        if (vacant_.empty()) {
            if (vacant_.capacity() == all_.size()) vacant_.reserve(2 * all_.size() + 1);
            WorkerRecord& record = *all_.emplace_back(std::make_unique<WorkerRecord>(all_.size()));
            ScopeExit if_failed([this] { all_.pop_back(); });
            runners.add(record.runner);
            if_failed.cancel();
            return record;
        }
        std::pop_heap(vacant_.begin(), vacant_.end(), std::greater<>());
        WorkerRecord& record = *all_[vacant_.back()];
        vacant_.pop_back();
        return record;
    }

    // Needs no memory.
    void release(const WorkerRecord& record) noexcept {
        vacant_.push_back(record.index);
        std::push_heap(vacant_.begin(), vacant_.end(), std::greater<>());
    }

    std::size_t occupied() const noexcept { return all_.size() - vacant_.size(); }

private:
    std::vector<std::unique_ptr<WorkerRecord>> all_;
    std::vector<std::size_t> vacant_;
};

// The wake protocol, after the schedulers of Go and tokio.
//
// An idle worker is in one of three conditions. It is *watching* a slot of the queue, and the task
// for that slot needs no wakeup. Or it is *searching*: it has been woken, and has yet to look at
// the queue. Or it is *parked* on the stack here. The invariant:
//
//     While a queued task could start, some worker is searching, or none can be woken.
//
//  1. A producer queues its task, and then reads needs_wakeup(). If that is true it claims the
//     newest parked worker, which counts as searching before it is signalled.
//  2. A searcher looks at the queue once and stops searching. Then it looks again, and wakes others
//     for the tasks that are left. So wakeups spread as a tree, and a producer pays for one.
//  3. A worker that parks joins the stack, and then looks again.
//  4. Whoever else makes a task runnable, or a worker available, looks again.
//
// To look again is Waker::look_again, which reads the backlog. That read, the change
// before it, and the producer's write and read are all sequentially consistent. So either the look
// sees the task, or the producer sees the change.
//
// With nobody parked, a pool may spawn a worker instead. It does not if there are as many workers
// as outstanding tasks, because then an awake worker is free for each, and will look before it
// parks. So a task that an earlier proxy is to find still needs its producer to look. Lent workers
// never park: they retire, and look again when their record is free.
class IdleWorkers {
public:
    // Returns true if fewer than `wanted` are searching, and a worker could be woken or spawned.
    bool needs_wakeup(std::size_t wanted) const noexcept {
        return has_available() && searching() < wanted;
    }

    bool has_available() const noexcept { return available_.load(std::memory_order_seq_cst); }
    bool has_parked() const noexcept { return has_parked_.get(); }  // It is only a hint.
    std::size_t searching() const noexcept { return searching_.load(std::memory_order_seq_cst); }

    void begin_search(std::size_t workers = 1) noexcept {
        searching_.fetch_add(workers, std::memory_order_relaxed);
    }

    // The caller must look again.
    void end_search() noexcept {
        [[maybe_unused]] const std::size_t before =
            searching_.fetch_sub(1, std::memory_order_seq_cst);
        assert(before != 0);
    }

    // Returns false if another worker is standing by. See Pacer, and Worker::wait_out().
    bool begin_standby() noexcept { return !has_standby_.exchange(true); }
    void end_standby() noexcept { has_standby_.store(false); }

    // The stack is in the order in which the workers ran out of tasks, however long each spun.
    void add_parked(WorkerRecord& record) noexcept THREADPOOL_REQUIRES(mutex) {
        WorkerRecord* older = parked.newest();
        while (older && older->since > record.since) older = older->older;
        parked.insert_after(older, record);
    }

    void publish(bool available) noexcept THREADPOOL_REQUIRES(mutex) {
        store_if_changed(available_, available);
        has_parked_.set_if_changed(!parked.empty());
    }

private:
    alignas(false_sharing_range) Atomic<bool> available_{false};
    Relaxed<bool> has_parked_;
    Atomic<std::size_t> searching_{0};
    alignas(false_sharing_range) std::atomic<bool> has_standby_{false};

public:
    // It is apart from the stack, or its contenders would take that from the holder.
    alignas(false_sharing_range) Mutex mutex;

    // The newest is woken for work, since its caches are warm. The oldest is retired.
    alignas(false_sharing_range) IntrusiveList<WorkerRecord> parked THREADPOOL_GUARDED_BY(mutex);
};

}  // namespace threadpool::detail

#pragma once

#include <cstdint>
#include <vector>

#include "scenario.hh"
#include "threadpool/queue/run_queue.hh"

namespace model {

using threadpool::detail::PopResult;
using threadpool::detail::PushResult;
using threadpool::detail::QueuedTask;
using threadpool::detail::RunQueue;
using threadpool::detail::SegmentQueue;

using Ids = std::vector<std::uint64_t>;

struct Arenas {
    threadpool::detail::PerCpu<threadpool::detail::Arena> arenas{1};
};

// Its tasks are only numbers, which travel as their stamps.
struct NumberQueue : threadpool::detail::LifeCycle, Arenas, RunQueue {
    explicit NumberQueue(bool has_levels = true) : RunQueue(*this, arenas, has_levels) {}

    void pause() {
        halt([this] { advance(threadpool::detail::Phase::paused); });
    }

    bool put(std::int64_t priority, std::uint64_t id) {
        return push({priority, priority, true}, QueuedTask{{}, id}) != PushResult::out_of_memory;
    }

    // One pop, as a worker makes it: it may watch its slot for a while, and then gives it up.
    void take_one(Consumer& consumer, Ids& taken) {
        QueuedTask task;
        PopResult result = pop(consumer, task);
        if (result == PopResult::claimed && choose(2) == 0) {
            result = SegmentQueue::watch(consumer.fifo, task);
            if (result == PopResult::claimed) yield();
            if (result == PopResult::claimed) result = SegmentQueue::poll(consumer.fifo, task);
        }
        if (result == PopResult::claimed) result = give_up(consumer, task);
        if (result == PopResult::task) taken.push_back(task.stamp & QueuedTask::sample);
    }

    Ids take(int pops) {
        Ids taken;
        Consumer consumer;
        for (; pops != 0; --pops) take_one(consumer, taken);
        leave(consumer);
        return taken;
    }

    Ids drop_all() {
        Detached detached;
        detach(detached);
        Ids dropped;
        for (QueuedTask task; detached.take(task);) dropped.push_back(task.stamp);
        return dropped;
    }

    Ids take_the_rest() {
        Ids taken;
        Consumer consumer;
        while (runnable() != 0) take_one(consumer, taken);
        leave(consumer);
        return taken;
    }
};

}  // namespace model

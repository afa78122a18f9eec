// One mutex over a stable heap, and a wakeup for each task that goes to the newest sleeper.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <tuple>

#include "plain_pool.hh"

class MutexHeap {
public:
    struct Worker {
        explicit Worker(MutexHeap& /*queue*/) {}
        std::condition_variable signal;
        bool woken = false;
    };

    void post(InlineTask task) { post(0, std::move(task)); }

    void post(int priority, InlineTask task) {
        const std::lock_guard lock(mutex_);
        heap_.push_back({priority, arrivals_++, std::move(task)});
        std::push_heap(heap_.begin(), heap_.end());
        if (idle_.empty()) return;
        idle_.back()->woken = true;
        idle_.back()->signal.notify_one();
        idle_.pop_back();
    }

    InlineTask pop(Worker& worker) {
        std::unique_lock lock(mutex_);
        while (heap_.empty()) {
            idle_.push_back(&worker);
            worker.signal.wait(lock, [&worker] { return std::exchange(worker.woken, false); });
        }
        std::pop_heap(heap_.begin(), heap_.end());
        InlineTask task = std::move(heap_.back().task);
        heap_.pop_back();
        return task;
    }

private:
    struct Entry {
        bool operator<(const Entry& other) const {
            return std::tie(priority, arrival) > std::tie(other.priority, other.arrival);
        }
        int priority;
        std::uint64_t arrival;
        InlineTask task;
    };

    std::mutex mutex_;
    std::vector<Entry> heap_;
    std::vector<Worker*> idle_;
    std::uint64_t arrivals_ = 0;
};

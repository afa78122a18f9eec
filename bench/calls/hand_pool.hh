// The pool, the timers and the latch that one would write by hand.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

namespace bench {

class HandPool {
public:
    explicit HandPool(std::size_t workers) {
        for (std::size_t i = 0; i < workers; ++i) threads_.emplace_back([this] { work(); });
    }
    HandPool(const HandPool&) = delete;
    HandPool& operator=(const HandPool&) = delete;
    ~HandPool() {
        for (std::size_t i = 0; i < threads_.size(); ++i) post(nullptr);
        for (std::thread& thread : threads_) thread.join();
    }

    void post(std::function<void()> task) {
        {
            const std::lock_guard lock(mutex_);
            tasks_.push_back(std::move(task));
        }
        has_task_.notify_one();
    }

private:
    std::function<void()> take() {
        std::unique_lock lock(mutex_);
        has_task_.wait(lock, [this] { return !tasks_.empty(); });
        std::function<void()> task = std::move(tasks_.front());
        tasks_.pop_front();
        return task;
    }

    void work() {
        while (const std::function<void()> task = take()) task();
    }

    std::mutex mutex_;
    std::condition_variable has_task_;
    std::deque<std::function<void()>> tasks_;
    std::vector<std::thread> threads_;
};

// One thread, which posts each task when it is due.
class HandTimers {
public:
    using Clock = std::chrono::steady_clock;

    explicit HandTimers(HandPool& pool) : pool_(pool) {}
    HandTimers(const HandTimers&) = delete;
    HandTimers& operator=(const HandTimers&) = delete;
    ~HandTimers() {
        after({}, nullptr);
        thread_.join();
    }

    void after(Clock::duration delay, std::function<void()> task) {
        {
            const std::lock_guard lock(mutex_);
            due_.emplace(Clock::now() + delay, std::move(task));
        }
        changed_.notify_one();
    }

private:
    std::function<void()> take() {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [this] { return !due_.empty(); });
        while (due_.begin()->first > Clock::now()) changed_.wait_until(lock, due_.begin()->first);
        return std::move(due_.extract(due_.begin()).mapped());
    }

    void work() {
        while (std::function<void()> task = take()) pool_.post(std::move(task));
    }

    HandPool& pool_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::multimap<Clock::time_point, std::function<void()>> due_;
    std::thread thread_{[this] { work(); }};
};

// It signals under its lock, so the waiter may destroy it.
class HandLatch {
public:
    explicit HandLatch(std::size_t count) : count_(count) {}

    void count_down() {
        const std::lock_guard lock(mutex_);
        --count_;
        if (count_ == 0) opened_.notify_one();
    }

    void wait() {
        std::unique_lock lock(mutex_);
        opened_.wait(lock, [this] { return count_ == 0; });
    }

private:
    std::mutex mutex_;
    std::condition_variable opened_;
    std::size_t count_;
};

}  // namespace bench

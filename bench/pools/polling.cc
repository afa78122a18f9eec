// The old design: a deque, one mutex, one condition variable, a 100 ms poll, and two shared gauges.
#include <condition_variable>
#include <deque>
#include <mutex>

#include "../workloads.hh"
#include "plain_pool.hh"

namespace {

class Queue {
public:
    struct Worker {
        explicit Worker(Queue& /*queue*/) {}
        bool running = false;
    };

    void post(InlineTask task) {
        queued_.fetch_add(1, std::memory_order_relaxed);
        {
            const std::lock_guard lock(mutex_);
            tasks_.push_back(std::move(task));
        }
        filled_.notify_one();
    }

    InlineTask pop(Worker& worker) {
        if (std::exchange(worker.running, true)) running_.fetch_sub(1, std::memory_order_relaxed);
        std::unique_lock lock(mutex_);
        while (tasks_.empty()) filled_.wait_for(lock, std::chrono::milliseconds(100));
        InlineTask task = std::move(tasks_.front());
        tasks_.pop_front();
        lock.unlock();
        running_.fetch_add(1, std::memory_order_relaxed);
        queued_.fetch_sub(1, std::memory_order_relaxed);
        return task;
    }

private:
    std::mutex mutex_;
    std::condition_variable filled_;
    std::deque<InlineTask> tasks_;
    std::atomic<std::size_t> queued_{0};
    std::atomic<std::size_t> running_{0};
};

}  // namespace

int main(int argc, char** argv) {
    return bench::run<PlainPool<Queue>>(argc, argv);
}

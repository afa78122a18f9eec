// One mutex over a stable heap, and a wakeup for each task that goes to the newest sleeper.
#include <condition_variable>
#include <mutex>
#include <tuple>

#include "plain_pool.hh"

namespace {

class Queue {
public:
    struct Worker {
        explicit Worker(Queue& /*queue*/) {}
        std::condition_variable signal;
        bool woken = false;
    };

    void post(std::function<void()> task) { post(0, std::move(task)); }

    void post(int priority, std::function<void()> task) {
        const std::lock_guard lock(mutex_);
        heap_.push_back({priority, arrivals_++, std::move(task)});
        std::push_heap(heap_.begin(), heap_.end());
        if (idle_.empty()) return;
        idle_.back()->woken = true;
        idle_.back()->signal.notify_one();
        idle_.pop_back();
    }

    std::function<void()> pop(Worker& worker) {
        std::unique_lock lock(mutex_);
        while (heap_.empty()) {
            idle_.push_back(&worker);
            worker.signal.wait(lock, [&worker] { return std::exchange(worker.woken, false); });
        }
        std::pop_heap(heap_.begin(), heap_.end());
        std::function<void()> task = std::move(heap_.back().task);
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
        std::function<void()> task;
    };

    std::mutex mutex_;
    std::vector<Entry> heap_;
    std::vector<Worker*> idle_;
    std::uint64_t arrivals_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
    using Pool = PlainPool<Queue>;
    return bench::run<Pool>(argc, argv, bench::priority_workloads<Pool>());
}

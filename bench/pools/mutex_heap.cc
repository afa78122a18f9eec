#include "mutex_heap.hh"

#include <condition_variable>
#include <deque>
#include <mutex>

#include "../queues.hh"

namespace {

template <typename T>
class LockedDeque {
public:
    void enqueue(const T& item) {
        {
            const std::lock_guard lock(mutex_);
            items_.push_back(item);
        }
        has_item_.notify_one();
    }

    void wait_dequeue(T& item) {
        std::unique_lock lock(mutex_);
        has_item_.wait(lock, [this] { return !items_.empty(); });
        item = std::move(items_.front());
        items_.pop_front();
    }

private:
    std::mutex mutex_;
    std::condition_variable has_item_;
    std::deque<T> items_;
};

}  // namespace

int main(int argc, char** argv) {
    using Pool = PlainPool<MutexHeap>;
    return bench::run<Pool>(argc, argv, bench::priority_workloads<Pool>(),
                            bench::queue_workloads<LockedDeque, Pool>());
}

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

    void enqueue_bulk(const T* first, std::size_t count) {
        {
            const std::lock_guard lock(mutex_);
            items_.insert(items_.end(), first, first + count);
        }
        has_item_.notify_one();
    }

    std::size_t wait_dequeue_bulk(T* out, std::size_t most) {
        std::unique_lock lock(mutex_);
        has_item_.wait(lock, [this] { return !items_.empty(); });
        const std::size_t count = std::min(most, items_.size());
        const auto end = items_.begin() + static_cast<std::ptrdiff_t>(count);
        std::move(items_.begin(), end, out);
        items_.erase(items_.begin(), end);
        return count;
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
                            bench::bulk_queue_workloads<LockedDeque, Pool>(),
                            bench::queue_workloads<LockedDeque, Pool>());
}

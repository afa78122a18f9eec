// Workers on a bare moodycamel blocking queue, each with a consumer token as its README advises.
#include <concurrentqueue/blockingconcurrentqueue.h>

#include "plain_pool.hh"

namespace {

class Queue {
public:
    struct Worker {
        explicit Worker(Queue& queue) : token(queue.tasks_) {}
        moodycamel::ConsumerToken token;
    };

    void post(std::function<void()> task) { tasks_.enqueue(std::move(task)); }

    std::function<void()> pop(Worker& worker) {
        std::function<void()> task;
        tasks_.wait_dequeue(worker.token, task);
        return task;
    }

private:
    moodycamel::BlockingConcurrentQueue<std::function<void()>> tasks_;
};

}  // namespace

int main(int argc, char** argv) {
    return bench::run<PlainPool<Queue>>(argc, argv);
}

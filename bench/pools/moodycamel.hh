// Workers on a bare moodycamel blocking queue. Each producer and consumer has a token, as its
// README advises. It keeps order only for each producer.
#pragma once

#include <concurrentqueue/blockingconcurrentqueue.h>

#include "plain_pool.hh"

class MoodycamelQueue {
public:
    struct Worker {
        explicit Worker(MoodycamelQueue& queue) : token(queue.tasks_) {}
        moodycamel::ConsumerToken token;
    };

    void post(InlineTask task) {
        thread_local const moodycamel::ProducerToken token(tasks_);  // A program has one queue.
        tasks_.enqueue(token, std::move(task));
    }

    InlineTask pop(Worker& worker) {
        InlineTask task;
        tasks_.wait_dequeue(worker.token, task);
        return task;
    }

private:
    moodycamel::BlockingConcurrentQueue<InlineTask> tasks_;
};

#pragma once

#include <thread>
#include <vector>

#include "inline_task.hh"
#include "post_packaged.hh"

// Threads that run what `Queue::pop(worker)` gives them, until it gives an empty one.
template <typename Queue>
class PlainPool : public Queue {
public:
    explicit PlainPool(std::size_t workers) {
        for (std::size_t i = 0; i < workers; ++i) {
            threads_.emplace_back([this] {
                typename Queue::Worker self(*this);
                while (InlineTask task = this->pop(self)) task();
            });
        }
    }
    PlainPool(const PlainPool&) = delete;
    PlainPool& operator=(const PlainPool&) = delete;

    ~PlainPool() {
        for (std::size_t i = 0; i < threads_.size(); ++i) this->post(InlineTask());
        for (std::thread& thread : threads_) thread.join();
    }

    template <typename Task>
    auto async(Task task) {
        return post_packaged(*this, std::move(task));
    }

private:
    std::vector<std::thread> threads_;
};

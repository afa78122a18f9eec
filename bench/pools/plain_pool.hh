#pragma once

#include <functional>
#include <thread>
#include <vector>

#include "../workloads.hh"

// Threads that run what `Queue::pop(worker)` gives them, until it gives an empty function.
template <typename Queue>
class PlainPool : public Queue {
public:
    explicit PlainPool(std::size_t workers) {
        for (std::size_t i = 0; i < workers; ++i) {
            threads_.emplace_back([this] {
                typename Queue::Worker self(*this);
                while (const std::function<void()> task = this->pop(self)) task();
            });
        }
    }
    PlainPool(const PlainPool&) = delete;
    PlainPool& operator=(const PlainPool&) = delete;

    ~PlainPool() {
        for (std::size_t i = 0; i < threads_.size(); ++i) this->post(nullptr);
        for (std::thread& thread : threads_) thread.join();
    }

    template <typename Task>
    auto async(Task task) {
        return bench::post_packaged(*this, std::move(task));
    }

private:
    std::vector<std::thread> threads_;
};

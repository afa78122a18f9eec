// Marks a thread while it runs a Task.
#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <utility>

#include "../os/unwinding.hh"
#include "../sync/primitives.hh"

namespace threadpool::detail {

class Scheduler;

// Marks a thread while it runs a Task. It keeps a few frames for the Task's next children, so a
// thread's exit has nothing to clean up.
class RunningTask {
public:
    explicit RunningTask(const Scheduler* pool) noexcept
        : pool_(pool), outer_(std::exchange(current(), this)) {}
    RunningTask(const RunningTask&) = delete;
    RunningTask& operator=(const RunningTask&) = delete;
    ~RunningTask() {
        current() = outer_;
        for (const Spare& spare : spares_) {
            if (spare.frame) ::operator delete(spare.frame);
        }
    }

    // `pool` is only compared.
    static bool is_of(const Scheduler* pool) noexcept {
        return current() && current()->pool_ == pool;
    }

    static void* allocate(std::size_t size) {
        Spare* const spare = spare_for(size);
        if (!spare || !spare->frame || spare->size != size) return ::operator new(size);
        return std::exchange(spare->frame, nullptr);
    }

    static void free(void* frame, std::size_t size) noexcept {
        if (Spare* const spare = spare_for(size)) {
            std::swap(frame, spare->frame);
            spare->size = size;
        }
        if (frame) ::operator delete(frame);
    }

private:
    struct Spare {
        void* frame = nullptr;
        std::size_t size = 0;
    };

    static RunningTask*& current() noexcept { return per_thread<RunningTask*>(); }

    static Spare* spare_for(std::size_t size) noexcept {
        RunningTask* const task = current();
        return task ? &task->spares_[size / sizeof(void*) % task->spares_.size()] : nullptr;
    }

    const Scheduler* const pool_;
    RunningTask* const outer_;
    std::array<Spare, 8> spares_;
    DestroyOnExit on_exit_{*this};
};

}  // namespace threadpool::detail

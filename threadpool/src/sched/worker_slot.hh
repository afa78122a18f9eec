#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "../../detail/intrusive_list.hh"
#include "../../detail/scope_exit.hh"
#include "../sync/padding.hh"
#include "../sync/parker.hh"
#include "runners.hh"

namespace threadpool::detail {

// A worker's place in its pool. It lasts as long as the pool, so it outlives any signal aimed at
// it. A late signal only makes its next sleeper look at `state` again.
struct alignas(false_sharing_range) WorkerSlot : ListLinks<WorkerSlot> {
    enum class State : std::uint8_t {
        vacant,
        awake,     // Starting, looking for a task or running one.
        parked,    // On the idle stack.
        retiring,  // Running its stop hook.
    };

    explicit WorkerSlot(std::size_t number) noexcept : index(number) {}

    // Written under the idle stack's lock.
    Atomic<State> state{State::vacant};
    Clock::time_point since;  // When it ran out of tasks, or was claimed for work after that.

    const std::size_t index;
    void* source = nullptr;  // The ThreadSource may use it, and the links, until a thread comes.
    Parker parker;
    Runner runner;
};

// Hands out the vacant slot with the lowest index. Not thread-safe.
class WorkerSlots {
public:
    // Throws std::bad_alloc.
    WorkerSlot& occupy(Runners& runners) {
        if (vacant_.empty()) {
            if (vacant_.capacity() == all_.size()) vacant_.reserve(2 * all_.size() + 1);
            WorkerSlot& slot = *all_.emplace_back(std::make_unique<WorkerSlot>(all_.size()));
            ScopeExit if_failed([this] { all_.pop_back(); });
            runners.add(slot.runner);
            if_failed.cancel();
            return slot;
        }
        std::pop_heap(vacant_.begin(), vacant_.end(), std::greater<>());
        WorkerSlot& slot = *all_[vacant_.back()];
        vacant_.pop_back();
        return slot;
    }

    // Needs no memory.
    void release(const WorkerSlot& slot) noexcept {
        vacant_.push_back(slot.index);
        std::push_heap(vacant_.begin(), vacant_.end(), std::greater<>());
    }

    std::size_t occupied() const noexcept { return all_.size() - vacant_.size(); }

private:
    std::vector<std::unique_ptr<WorkerSlot>> all_;
    std::vector<std::size_t> vacant_;
};

}  // namespace threadpool::detail

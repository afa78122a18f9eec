// What is behind until() and keep_alive().
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "../pool/limiter.hh"
#include "../pool/scheduler_handle.hh"
#include "../sync/mutex.hh"
#include "../sync/per_cpu.hh"
#include "pending_work.hh"
#include "stop_state.hh"

namespace threadpool::detail {

class StopConditions final : public Conditions {
public:
    // Either may be empty.
    StopConditions(std::shared_ptr<StopState> token, KeepAlive keeper) noexcept
        : state(std::move(token)), keep_alive(std::move(keeper)) {}
    StopConditions(const StopConditions&) = delete;
    StopConditions& operator=(const StopConditions&) = delete;

    // These two may be null.
    static StopConditions* of(const SchedulerHandle& where) noexcept {
        return static_cast<StopConditions*>(where.conditions());
    }
    static StopConditions* with_token(const SchedulerHandle& where) noexcept {
        return of(where) && of(where)->state ? of(where) : nullptr;
    }

    // The state to listen to. Once a handle has had many tasks, that is a child for each CPU, so
    // that they do not all meet at one lock. It lasts as long as the conditions.
    const std::shared_ptr<StopState>& local_state() noexcept;

    bool keeps_alive() const noexcept override { return static_cast<bool>(keep_alive); }
    bool is_stopped() const noexcept override { return state && state->is_stopped(); }
    bool pass(Scheduler& pool, Limiter* limiter, QueuedTask& task,
              FunctionRef<bool(QueuedTask&)> submit) noexcept override;

    const std::shared_ptr<StopState> state;
    const KeepAlive keep_alive;

private:
    struct Child {
        std::shared_ptr<StopState> state;
    };

    static constexpr std::size_t many_tasks = tuned(64);

    ~StopConditions() override { delete children_.load(std::memory_order_relaxed); }

    void listen_during(FunctionRef<void()> wait, FunctionRef<void()> wake) const noexcept override;
    void add_children() noexcept;

    Relaxed<std::size_t> tasks_;
    Atomic<PerCpu<Child>*> children_{nullptr};
};

}  // namespace threadpool::detail

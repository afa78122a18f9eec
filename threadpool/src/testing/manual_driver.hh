#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "../../detail/async/alarm.hh"
#include "../sync/sleep.hh"

namespace threadpool::detail {

// Runs one thread's ManualPools while that thread waits. Time passes for all of them together.
class ManualDriver final : public Driver, public std::enable_shared_from_this<ManualDriver> {
public:
    ManualDriver() noexcept { current() = this; }
    ManualDriver(const ManualDriver&) = delete;
    ManualDriver& operator=(const ManualDriver&) = delete;
    ~ManualDriver() { current() = nullptr; }

    // The calling thread's, which is made if need be.
    static std::shared_ptr<ManualDriver> share();

    // Whether the pool is one of the calling thread's. It is only compared.
    static bool drives(const Scheduler* pool) noexcept;

    void add(std::shared_ptr<Scheduler> pool) { pools_.push_back(std::move(pool)); }
    void remove(const std::shared_ptr<Scheduler>& pool) noexcept;

    // Runs only that pool, and moves only its clock.
    void run_for(Scheduler& pool, Ticks length) noexcept;

    Deadline now() const noexcept override { return now_; }
    bool sleep(const WaitReason& reason, Deadline deadline, Block block) noexcept override;
    [[noreturn]] void throw_deadlock() const override;

private:
    bool step() noexcept;
    bool pass_time(Deadline deadline) noexcept;

    std::vector<std::shared_ptr<Scheduler>> pools_;
    Deadline now_ = Clock::now();
};

}  // namespace threadpool::detail

#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <utility>

#include "deadline.hh"
#include "os.hh"
#include "scope_exit.hh"

namespace threadpool::detail {

// The runs of one Thread. The running thread shares it, so the Thread may be moved or destroyed.
class ThreadRuns : public std::enable_shared_from_this<ThreadRuns> {
public:
    // Does nothing if a run is under way.
    template <typename Function>
    void start(Function function) {
        const std::lock_guard lock(mutex_);
        if (started_ != ended_) return;
        os::start_thread(std::make_unique<Body<Function>>(shared_from_this(), std::move(function)),
                         0);
        ++started_;
    }

    bool join(Deadline deadline) {
        if (os::thread_role().owner == this) return false;
        os::ExitedThread exited;
        std::unique_lock lock(mutex_);
        const auto has_ended = [this, run = started_] { return ended_ >= run; };
        if (deadline == no_deadline) changed_.wait(lock, has_ended);
        if (!has_ended() &&
            (deadline == no_waiting || !changed_.wait_until(lock, deadline, has_ended))) {
            return false;
        }
        exited.swap(last_exited_);
        const std::exception_ptr error = std::exchange(error_, nullptr);
        lock.unlock();
        if (error) std::rethrow_exception(error);
        return true;
    }

private:
    template <typename Function>
    class Body final : public os::ThreadBody {
    public:
        Body(std::shared_ptr<ThreadRuns> runs, Function function)
            : runs_(std::move(runs)), function_(std::move(function)) {}

        void run() override {
            os::thread_role().owner = runs_.get();
            try {
                function_();
            } catch (...) {
                error_ = caught_exception();
            }
        }

        void exited(os::ExitedThread& self) noexcept override { runs_->end_run(self, error_); }

    private:
        std::shared_ptr<ThreadRuns> runs_;
        Function function_;
        std::exception_ptr error_;
    };

    void end_run(os::ExitedThread& self, std::exception_ptr& error) noexcept {
        {
            const std::lock_guard lock(mutex_);
            if (!error_) std::swap(error_, error);
            last_exited_.swap(self);
            ++ended_;
        }
        changed_.notify_all();
    }

    std::mutex mutex_;  // Guards everything below.
    std::condition_variable changed_;
    std::uint64_t started_ = 0;
    std::uint64_t ended_ = 0;
    std::exception_ptr error_;  // The first that no join has thrown yet.
    os::ExitedThread last_exited_;
};

// A Thread's pointer to its runs: made on first use, movable, and safe to use from several threads.
class ThreadHandle {
public:
    ThreadHandle() = default;
    ThreadHandle(ThreadHandle&& other) noexcept : runs_(other.exchange(nullptr)) {}
    ThreadHandle& operator=(ThreadHandle&& other) noexcept {
        exchange(other.exchange(nullptr));
        return *this;
    }
    ~ThreadHandle() = default;

    // Null if it never ran.
    std::shared_ptr<ThreadRuns> runs() {
        const std::lock_guard lock(mutex_);
        return runs_;
    }

    std::shared_ptr<ThreadRuns> make_runs() {
        const std::lock_guard lock(mutex_);
        if (!runs_) runs_ = std::make_shared<ThreadRuns>();
        return runs_;
    }

private:
    std::shared_ptr<ThreadRuns> exchange(std::shared_ptr<ThreadRuns> next) noexcept {
        const std::lock_guard lock(mutex_);
        return std::exchange(runs_, std::move(next));
    }

    std::mutex mutex_;
    std::shared_ptr<ThreadRuns> runs_;
};

}  // namespace threadpool::detail

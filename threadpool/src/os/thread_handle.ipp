// What is behind a Thread.

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <utility>

#include "../../../thread.hh"
#include "../../blocking.hh"
#include "../../detail/errors.hh"
#include "../../detail/thread_handle.hh"
#include "os.hh"
#include "unwinding.hh"

namespace threadpool::detail {
namespace {

thread_local const ThreadRuns* own_runs = nullptr;  // Those whose join waits for this thread.

}  // namespace

// The runs of one Thread. The running thread shares it, so the Thread may be moved or destroyed.
class ThreadRuns : public std::enable_shared_from_this<ThreadRuns> {
public:
    // Does nothing if a run is under way.
    void start(void (*set_up)(void*), void (*function)(void*), void* argument) {
        const std::lock_guard lock(mutex_);
        if (started_ != ended_) return;
        os::throw_unless_started(os::start_thread(
            std::make_unique<Body>(shared_from_this(), set_up, function, argument)));
        ++started_;
    }

    bool join(Deadline deadline) {
        if (own_runs == this) return false;
        os::ExitedThread exited;
        std::unique_lock lock(mutex_);
        const std::uint64_t run = started_;
        if (ended_ < run && deadline != no_waiting) {
            lock.unlock();
            await_end(run, deadline);
            lock.lock();
        }
        if (ended_ < run) return false;
        exited.swap(last_exited_);
        const std::exception_ptr error = std::exchange(error_, nullptr);
        lock.unlock();
        if (error) std::rethrow_exception(error);
        return true;
    }

private:
    class Body final : public os::ThreadBody {
    public:
        Body(std::shared_ptr<ThreadRuns> runs, void (*set_up)(void*), void (*function)(void*),
             void* argument)
            : runs_(std::move(runs)), set_up_(set_up), function_(function), argument_(argument) {}

        void run() override {
            own_runs = runs_.get();
            THREADPOOL_DETAIL_TRY {
                set_up_(argument_);
                const UnwindGuard tear_down([] { teardown_thread(ThreadPolicyType::regular); });
                function_(argument_);
            }
            THREADPOOL_DETAIL_CATCH(...) {
                error_ = caught_exception();
            }
        }

        void exited(os::ExitedThread& self) noexcept override { runs_->end_run(self, error_); }

    private:
        std::shared_ptr<ThreadRuns> runs_;
        void (*set_up_)(void*);
        void (*function_)(void*);
        void* argument_;
        std::exception_ptr error_;
    };

    void await_end(std::uint64_t run, Deadline deadline) {
        const Blocking blocking;
        std::unique_lock lock(mutex_);
        const auto has_ended = [this, run] { return ended_ >= run; };
        if (deadline == no_deadline) return changed_.wait(lock, has_ended);
        changed_.wait_until(lock, on_real_clock(deadline), has_ended);
    }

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

ThreadHandle::ThreadHandle(ThreadHandle&& other) noexcept : runs_(other.exchange(nullptr)) {}

ThreadHandle& ThreadHandle::operator=(ThreadHandle&& other) noexcept {
    exchange(other.exchange(nullptr));
    return *this;
}

ThreadHandle::~ThreadHandle() = default;

void ThreadHandle::start(void (*set_up)(void*), void (*body)(void*), void* argument) {
    std::unique_lock lock(mutex_);
    if (!runs_) runs_ = std::make_shared<ThreadRuns>();
    const std::shared_ptr<ThreadRuns> runs = runs_;
    lock.unlock();
    runs->start(set_up, body, argument);
}

bool ThreadHandle::join(Deadline deadline) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<ThreadRuns> runs = runs_;
    lock.unlock();
    return !runs || runs->join(deadline);
}

std::shared_ptr<ThreadRuns> ThreadHandle::exchange(std::shared_ptr<ThreadRuns> next) noexcept {
    const std::lock_guard lock(mutex_);
    return std::exchange(runs_, std::move(next));
}

}  // namespace threadpool::detail

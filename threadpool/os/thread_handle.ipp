// What is behind a Thread.

#include <exception>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "../../thread.hh"
#include "../base/errors.hh"
#include "../base/utility.hh"
#include "../blocking.hh"
#include "os.hh"
#include "thread_handle.hh"
#include "unwinding.hh"

namespace threadpool::detail {

namespace {

thread_local const ThreadRun* own_run = nullptr;  // The run whose join waits for this thread.

}  // namespace

// One run of a Thread. The running thread shares it, so the Thread may be moved or detached.
//
// The promise is kept once the thread's thread_local destructors have run. The body's exception
// does not travel in it, because a detached thread must report that while those are still alive.
class ThreadRun {
public:
    class Body;

    ThreadRun(std::string name, LogException log) : name_(std::move(name)), log_(log) {}

    bool is_inherited() const noexcept { return process_.is_forked_child(); }

    bool has_ended() const { return ended_.wait_for(0s) == std::future_status::ready; }

    // Returns whether the thread has ended by the deadline. On that thread it is false at once.
    bool wait_until(Deadline deadline) {
        if (own_run == this) return false;
        if (deadline != no_waiting && !has_ended()) {
            const Blocking blocking;
            if (deadline == no_deadline) {
                ended_.wait();
            } else {
                ended_.wait_until(on_real_clock(deadline));
            }
        }
        if (!has_ended()) return false;
        os::ExitedThread exited;
        const std::lock_guard lock(mutex_);
        exited.swap(exited_);
        return true;
    }

    // Returns the body's exception to the first caller, or null.
    std::exception_ptr take_error() noexcept {
        const std::lock_guard lock(mutex_);
        return std::exchange(error_, nullptr);
    }

    // Nobody will join it, so its exception is reported, now or when it is thrown.
    void detach() noexcept {
        std::unique_lock lock(mutex_);
        is_detached_ = true;
        const std::exception_ptr error = std::exchange(error_, nullptr);
        lock.unlock();
        if (error) log_error(error, log_, name_);
    }

private:
    void fail(const std::exception_ptr& error) noexcept {
        if (is_inherited() || !try_keep(error)) log_error(error, log_, name_);
    }

    // Keeps `error` for a join, if one may come. That can rethrow only one exception.
    bool try_keep(const std::exception_ptr& error) noexcept {
        const std::lock_guard lock(mutex_);
        if (is_detached_ || error_) return false;
        error_ = error;
        return true;
    }

    void end(os::ExitedThread& self) noexcept {
        if (is_inherited()) return;
        {
            const std::lock_guard lock(mutex_);
            exited_.swap(self);
        }
        promise_.set_value();
    }

    const os::ProcessStamp process_;
    const std::string name_;
    const LogException log_;

    // The future is destroyed first. Otherwise a promise that was never kept would allocate an
    // error for it, and end the process if that failed.
    std::promise<void> promise_;
    const std::shared_future<void> ended_ = promise_.get_future();

    std::mutex mutex_;  // It guards the rest.
    std::exception_ptr error_;
    bool is_detached_ = false;
    os::ExitedThread exited_;
};

class ThreadRun::Body final : public os::ThreadBody {
public:
    Body(std::shared_ptr<ThreadRun> run, void (*function)(void*), void* argument) noexcept
        : run_(std::move(run)), function_(function), argument_(argument) {}

    void run() override {
        own_run = run_.get();
        const UnwindGuard tear_down(
            [this] { keeping_errors([] { teardown_thread(ThreadPolicyType::regular); }); });
        keeping_errors([this] { setup_thread(run_->name_, ThreadPolicyType::regular); });
        keeping_errors([this] { function_(argument_); });
    }

    void exited(os::ExitedThread& self) noexcept override { run_->end(self); }

private:
    template <typename Step>
    void keeping_errors(const Step& step) {
        THREADPOOL_DETAIL_TRY {
            step();
        }
        THREADPOOL_DETAIL_CATCH(...) {
            run_->fail(caught_exception());
        }
    }

    const std::shared_ptr<ThreadRun> run_;
    void (*const function_)(void*);
    void* const argument_;
};

namespace {

// For a run that its Thread lets go of. `run` may be null.
void wait_and_detach(const std::shared_ptr<ThreadRun>& run) noexcept {
    if (!run) return;
    run->wait_until(no_deadline);
    run->detach();
}

}  // namespace

ThreadHandle::ThreadHandle(ThreadHandle&& other) noexcept : run_(other.exchange(nullptr)) {}

ThreadHandle& ThreadHandle::operator=(ThreadHandle&& other) noexcept {
    if (this == &other) return *this;
    wait_and_detach(current());
    exchange(other.exchange(nullptr));
    return *this;
}

// The run stays here during the wait, so that a run() from the body still does nothing.
ThreadHandle::~ThreadHandle() {
    wait_and_detach(current());
}

bool ThreadHandle::is_running() {
    const std::shared_ptr<ThreadRun> run = current();
    return run && !run->has_ended();
}

// The lock is held until the run is stored, because the body may at once join or destroy this.
void ThreadHandle::start(std::string name, void (*body)(void*), void* argument, LogException log) {
    auto run = std::make_shared<ThreadRun>(std::move(name), log);
    {
        const std::lock_guard lock(mutex_);
        forget_inherited_run();
        if (run_ && !run_->has_ended()) return;
        os::throw_unless_started(
            os::start_thread(std::make_unique<ThreadRun::Body>(run, body, argument)));
        run_.swap(run);
    }
    wait_and_detach(run);
}

bool ThreadHandle::join(Deadline deadline) {
    const std::shared_ptr<ThreadRun> run = current();
    if (!run) return true;
    if (!run->wait_until(deadline)) return false;
    if (const std::exception_ptr error = run->take_error()) std::rethrow_exception(error);
    return true;
}

void ThreadHandle::detach() noexcept {
    if (const std::shared_ptr<ThreadRun> run = exchange(nullptr)) run->detach();
}

std::shared_ptr<ThreadRun> ThreadHandle::current() noexcept {
    const std::lock_guard lock(mutex_);
    forget_inherited_run();
    return run_;
}

std::shared_ptr<ThreadRun> ThreadHandle::exchange(std::shared_ptr<ThreadRun> next) noexcept {
    const std::lock_guard lock(mutex_);
    forget_inherited_run();
    return std::exchange(run_, std::move(next));
}

// A forked child does not have the thread, and would wait for it for ever.
void ThreadHandle::forget_inherited_run() noexcept {
    if (run_ && run_->is_inherited()) keep_for_ever(std::move(run_));
}

}  // namespace threadpool::detail

// What is behind Timers::sleep().

#include <exception>
#include <memory>
#include <utility>

#include "../../timers.hh"
#include "../sync/offloader.hh"
#include "dependency.hh"
#include "running_task.hh"
#include "timer_queue.hh"

namespace threadpool {
namespace detail {
namespace {

// Goes on with a coroutine whose future is ready, or has it throw if the pool will not.
class CoroutineTask {
public:
    explicit CoroutineTask(Continuation& awaiter) noexcept : awaiter_(&awaiter) {}
    CoroutineTask(const CoroutineTask&) = delete;
    CoroutineTask& operator=(const CoroutineTask&) = delete;
    ~CoroutineTask() {
        if (!awaiter_) return;
        offload([awaiter = awaiter_, error = drop_reason()] {
            awaiter->awaited_by_coroutine()->error = error;
            run_continuations(awaiter);
        });
    }

    void operator()() { run_continuations(std::exchange(awaiter_, nullptr)); }

private:
    Continuation* awaiter_;
};

}  // namespace

template <>
inline constexpr bool is_relocatable<CoroutineTask> = true;

namespace {

// The timers' thread makes it ready, so it needs no worker. It still counts as a task of its pool.
// Whoever claims it ends it.
class Sleep final : public State<void>, public PoolAlarm, private Continuation {
public:
    explicit Sleep(std::shared_ptr<TimerQueue> queue) : PoolAlarm(std::move(queue), Kind::once) {}

    // A Task keeps its pool from ending, and would gain nothing if its sleeps ended with end().
    void start(const Executor& where, Ticks time) {
        const bool is_in_task = RunningTask::is_of(scheduler_of(where).live());
        PoolAlarm::start(where, is_in_task ? Lifetime::until_over : Lifetime::until_end, time);
    }

    void retain() noexcept override { FutureState::retain(); }
    void release() noexcept override { FutureState::release(); }

private:
    void describe(Dependency& into) override {
        into.kind = Dependency::Kind::sleep;
        into.needs_threads = !queue().own_clock().is_manual();
    }

    void on_due(const Hold& hold) noexcept override {
        if (claim() != Claim::won) return;
        end();
        count_as_run();
        value.emplace();
        next_ = publish();
        if (!next_ || next_->try_submit()) return;
        if (next_->awaited_by_coroutine()) return submit_coroutine();
        begin_use();
        offload([this, hold] {
            const InsidePool inside(*handle().live(), InsidePool::Kind::reserved);
            const Invitation invitation(*handle().live());
            run_continuations(this);
        });
    }

    // Runs what follows, as far as a coroutine that is no Task. That goes on in the pool.
    Continuation* resume() noexcept override {
        while (next_ && !next_->awaited_by_coroutine()) next_ = next_->resume();
        if (next_) submit_coroutine();
        end_use();
        return nullptr;
    }

    void submit_coroutine() noexcept {
        QueuedTask queued;
        queued.task.emplace<CoroutineTask>(Cells{}, *next_);
        if (!offer(queued)) queued.task.destroy();
    }

    void on_lapse(Cause cause) noexcept override {
        if (claim() != Claim::won) return;
        discard(cause,
                [this, cause] { fail(cause == Cause::token ? cancelled_error() : drop_reason()); });
    }

    void on_closed() noexcept override {
        if (claim() == Claim::won) fail(dropped_error());
    }

    void on_abandon() noexcept override {
        if (claim() == Claim::won) end();
    }

    void end_cancel() noexcept override { fail(cancelled_error()); }

    void fail(std::exception_ptr why) noexcept {
        end();
        error = std::move(why);
        run_continuations(publish());
    }

    Continuation* next_ = nullptr;
};

}  // namespace
}  // namespace detail

Future<void> Timers::add_sleep(const Executor& where, detail::Ticks time) {
    auto sleep = detail::make_state<detail::Sleep>(detail::Cells{}, checked_queue());
    sleep->start(where, time);
    return detail::FutureAccess::make<Future<void>>(std::move(sleep));
}

}  // namespace threadpool

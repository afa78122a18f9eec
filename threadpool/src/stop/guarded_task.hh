#pragma once

#include <cstdint>
#include <memory>
#include <new>
#include <utility>

#include "../sched/scheduler.hh"
#include "../waiting/limiter.hh"
#include "stop_state.hh"

namespace threadpool::detail {

// A plain task that a stop discards at once. The queue gets a proxy, and whoever claims the task
// has it: the worker that gets the proxy, or the stop.
//
// A task can be discarded only once the pool has counted it. So that is left to the later of two
// threads, its submitter and the one that stops.
class GuardedTask final : public Awaited, private StopListener {
public:
    // As Terms::pass. `limiter` may be null.
    static bool submit(Scheduler& pool, Limiter* limiter, const std::shared_ptr<StopState>& token,
                       const ErasedTask& task, FunctionRef<bool(QueuedTask&)> push) noexcept {
        void* const cell = pool.allocate(sizeof(GuardedTask), alignof(GuardedTask));
        if (!cell) return false;
        GuardedTask& self = *::new (cell) GuardedTask(pool, limiter, token, task);
        if (!token->listen(self)) self.keep_pool(), self.set(stopped);
        QueuedTask proxy{{}, QueuedTask::proxy};
        proxy.task.emplace<AwaitedProxy>(Cells{}, self);
        const bool is_accepted = push(proxy);
        if (!is_accepted) self.claim(), self.release();
        if (is_accepted && (self.set(submitted) & stopped) != 0) self.revoke();
        self.release();
        return is_accepted;
    }

    void run(Runner& runner, ErasedTask& /*proxy*/) override { take(&runner); }
    void drop(ErasedTask& /*proxy*/) noexcept override { take(nullptr); }
    void shed(ErasedTask& /*proxy*/, InsidePool::Reason reason) noexcept override {
        take(nullptr, reason);
    }
    const void* subject() const noexcept override { return this; }
    std::uint64_t watched_id() const noexcept override { return watched_id_; }

private:
    static constexpr std::uint32_t submitted = 1;
    static constexpr std::uint32_t stopped = 2;
    static constexpr std::uint32_t claimed = 4;
    static constexpr std::uint32_t one_reference = 8;

    GuardedTask(Scheduler& pool, Limiter* limiter, std::shared_ptr<StopState> token,
                const ErasedTask& task) noexcept
        : pool_(pool),
          limiter_(limiter),
          token_(std::move(token)),
          task_(task),
          watched_id_(pool.watch_point().id_of(task)) {}
    ~GuardedTask() {
        if (share_ && limiter_) limiter_->release();
    }

    std::uint32_t set(std::uint32_t flag) noexcept {
        return word_.fetch_or(flag, std::memory_order_acq_rel);
    }
    void retain() noexcept { word_.fetch_add(one_reference, std::memory_order_relaxed); }
    void release() noexcept {
        if (word_.fetch_sub(one_reference, std::memory_order_acq_rel) / one_reference != 1) return;
        this->~GuardedTask();
        release_cell(this);
    }

    // Returns the token for the first caller, and null for the rest.
    std::shared_ptr<StopState> claim() noexcept {
        if ((set(claimed) & claimed) != 0) return nullptr;
        token_->unlisten(*this);
        return std::move(token_);
    }

    // It takes over a reference, and drops the task if `runner` is null.
    void take(Runner* runner, InsidePool::Reason reason = nullptr) {
        std::shared_ptr<StopState> token = claim();
        const DestroyOnExit token_on_exit(token);
        if (!token) return release();
        const bool is_stopped = token->is_stopped();
        Scheduler& pool = pool_;
        ErasedTask task = task_;
        release();
        if (runner && !is_stopped && !pool.life().is_finished()) {
            const auto run_task = [&task, &token] { run_obeying(task, *token); };
            return pool.run_nested(runner->counts, task, run_task);
        }
        token = nullptr;
        pool.shutdown().discard([&task] { task.destroy(); }, is_stopped ? cancelled_error : reason);
    }

    // A task that ends with Cancelled after its own token has stopped has not failed.
    static void run_obeying(ErasedTask& task, const StopState& token) {
        THREADPOOL_DETAIL_TRY {
            task.run();
        }
        THREADPOOL_DETAIL_CATCH(...) {
            const std::exception_ptr error = caught_exception();
            if (!token.is_stopped() || !is_cancellation(error)) std::rethrow_exception(error);
        }
    }

    // While the task listens, its pool and its limit are alive.
    void keep_pool() noexcept {
        share_ = pool_.shared_from_this();
        if (limiter_) limiter_->retain();
    }

    bool pin() noexcept override {
        if (pool_.is_forked_child() || InsidePool::find(&pool_, InsidePool::Kind::finishing))
            return false;
        retain();
        keep_pool();
        return true;
    }

    void on_stop() noexcept override {
        if ((set(stopped) & submitted) != 0) revoke();
        release();
    }

    // A proxy stays in the pool's queue, and must not keep the pool. One in a limit is taken out.
    void revoke() noexcept {
        const std::shared_ptr<Scheduler> share = std::move(share_);
        if (!limiter_) return retain(), take(nullptr);
        if (Limiter::Taken* const taken = limiter_->take_to_drop(*this)) limiter_->drop(*taken);
        limiter_->release();
    }

    Scheduler& pool_;
    Limiter* const limiter_;
    std::shared_ptr<StopState> token_;  // It goes to whoever claims the task.
    std::shared_ptr<Scheduler> share_;  // With this, it has a reference to the limiter too.
    const ErasedTask task_;
    const std::uint64_t watched_id_;
    Atomic<std::uint32_t> word_{2 * one_reference};  // The proxy has one, and the submitter one.
};

}  // namespace threadpool::detail

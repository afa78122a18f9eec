// Executors that follow a token, or keep their pool alive.

#include <cstdint>
#include <memory>
#include <new>
#include <utility>

#include "../base/errors.hh"
#include "../executor.hh"
#include "../pool/scheduler.hh"
#include "../stop.hh"
#include "../waiting/awaited_proxy.hh"
#include "pending_set.hh"
#include "stop_conditions.hh"
#include "stop_state.hh"

namespace threadpool::detail {

// A plain task that a stop discards at once. The queue gets a proxy, and whoever claims the task
// has it: the worker that gets the proxy, or the stop.
//
// A task can be discarded only once the pool has counted it. So that is left to the later of two
// threads, its submitter and the one that stops.
class GuardedTask final : public Awaited, private StopListener {
public:
    // As Conditions::pass. `limiter` may be null.
    static bool submit(Scheduler& pool, Limiter* limiter, const std::shared_ptr<StopState>& token,
                       const ErasedTask& task, FunctionRef<bool(QueuedTask&)> push) noexcept {
        void* const cell = pool.allocate(sizeof(GuardedTask), alignof(GuardedTask));
        if (!cell) return false;
        GuardedTask& self = *::new (cell) GuardedTask(pool, limiter, token, task);
        QueuedTask proxy = AwaitedProxy::make(self, &pool, limiter, self.revocation_);
        if (!token->listen(self)) {
            self.keep_pool();
            self.set(stopped);
        }
        const bool is_accepted = push(proxy);
        if (!is_accepted) {
            self.revocation_.revoke();
            self.claim();
            self.release();
        } else if ((self.set(submitted) & stopped) != 0) {
            self.revoke();
        }
        self.release();
        return is_accepted;
    }

    void run(Runner& runner, ErasedTask& /*proxy*/) override { take(&runner); }
    void drop(ErasedTask& /*proxy*/) noexcept override { take(nullptr); }
    void shed(ErasedTask& /*proxy*/, InsidePool::Reason reason) noexcept override {
        take(nullptr, reason);
    }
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
        if (pool_reference_ && limiter_) limiter_->release();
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
        if (!token) {
            release();
            return;
        }
        const bool is_stopped = token->is_stopped();
        Scheduler& pool = pool_;
        ErasedTask task = task_;
        release();
        if (runner && !is_stopped && !pool.life().is_finished()) {
            const auto run_task = [&task, &token] { run_obeying(task, *token); };
            pool.run_nested(runner->counts, task, run_task);
            return;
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
        pool_reference_ = pool_.shared_from_this();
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

    // A proxy in the pool's queue is left dead. One in a limit is taken out.
    void revoke() noexcept {
        const std::shared_ptr<Scheduler> alive = std::move(pool_reference_);
        if (!limiter_) {
            if (revocation_.revoke()) {
                AwaitedProxy::clear_dead(*alive, nullptr);
            } else {
                retain();
            }
            take(nullptr);
            alive->proxies().on_dead_entry();
            return;
        }
        if (Limiter::Taken* const taken = limiter_->take_to_drop(*this)) limiter_->drop(*taken);
        limiter_->release();
    }

    Scheduler& pool_;
    Limiter* const limiter_;
    std::shared_ptr<StopState> token_;           // It goes to whoever claims the task.
    std::shared_ptr<Scheduler> pool_reference_;  // With this, it has one to the limiter too.
    Revocation revocation_;
    const ErasedTask task_;
    const std::uint64_t watched_id_;
    Atomic<std::uint32_t> word_{2 * one_reference};  // The proxy has one, and the submitter one.
};

}  // namespace threadpool::detail

namespace threadpool {
namespace detail {
namespace {

Executor with_conditions(const Executor& where, std::shared_ptr<StopState> token,
                         KeepAlive keeper) {
    auto* const conditions = new StopConditions(std::move(token), std::move(keeper));
    return Executor(SchedulerHandle(scheduler_of(where), *conditions)).with(where.priority());
}

// It may be null.
std::shared_ptr<StopState> token_of(const Executor& where) noexcept {
    const StopConditions* const conditions = StopConditions::of(scheduler_of(where));
    return conditions ? conditions->state : nullptr;
}

}  // namespace

const std::shared_ptr<StopState>& StopConditions::local_state() noexcept {
    if (PerCpu<Child>* const children = children_.load(std::memory_order_acquire)) {
        return children->local().state;
    }
    tasks_.add(1);
    if (tasks_.get() % many_tasks == 0) add_children();
    return state;
}

void StopConditions::listen_during(FunctionRef<void()> wait,
                                   FunctionRef<void()> wake) const noexcept {
    const StopCallback listener(StopState::token_of(state), wake);
    wait();
}

// The state's own lock is in demand by now, so the children join it through one parent.
void StopConditions::add_children() noexcept {
    THREADPOOL_DETAIL_TRY {
        auto children = std::make_unique<PerCpu<Child>>();
        const std::shared_ptr<StopState> parent = StopState::make(state);
        for (Child& child : *children) child.state = StopState::make(parent);
        PerCpu<Child>* none = nullptr;
        if (children_.compare_exchange_strong(none, children.get(), std::memory_order_release,
                                              std::memory_order_relaxed)) {
            static_cast<void>(children.release());
        }
    }
    THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
        // The one state will do.
    }
}

bool StopConditions::pass(Scheduler& pool, Limiter* limiter, QueuedTask& task,
                          FunctionRef<bool(QueuedTask&)> submit) noexcept {
    if (!state) return submit(task);
    return GuardedTask::submit(pool, limiter, local_state(), task.task, submit);
}

}  // namespace detail

Executor Executor::until(const StopToken& token) const {
    if (!state_of(token)) return *this;
    const detail::StopConditions* const conditions = detail::StopConditions::of(scheduler_);
    if (!scheduler_.live()) return *this;
    return detail::with_conditions(
        *this, detail::StopState::either(state_of(token), detail::token_of(*this)),
        conditions ? conditions->keep_alive : detail::KeepAlive());
}

StopToken Executor::stop_token() const {
    using detail::StopState;
    if (detail::Scheduler* const pool = scheduler_.live()) {
        return StopState::token_of(
            StopState::either(detail::token_of(*this), detail::PendingSet::of(*pool).token()));
    }
    const StopSource stopped;
    stopped.request_stop();
    return stopped.token();
}

Executor keep_alive(const Executor& where) {
    const detail::SchedulerHandle& handle = scheduler_of(where);
    if (handle.keeps_alive()) return where;
    detail::KeepAlive keeper = detail::KeepAlive::try_take(
        handle.live(), detail::KeepAlive::Kind::alive, where.accepting());
    return keeper ? detail::with_conditions(where, detail::token_of(where), std::move(keeper))
                  : where;
}

}  // namespace threadpool

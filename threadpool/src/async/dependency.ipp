// How each kind of future says what it waits for.

#include "../../detail/async/future_step.hh"
#include "../../detail/async/task_run.hh"
#include "../sched/scheduler.hh"
#include "../sched/subqueue.hh"
#include "../waiting/shared_word.hh"
#include "dependency.hh"
#include "request_locks.hh"
#include "shared_result.hh"

namespace threadpool::detail {

Dependency::Dependency(FutureState& state) {
    if (state.is_ready()) return;
    state.describe(*this);
    if (kind != Kind::all && kind != Kind::any && kind != Kind::timeout) return;
    for (const StatePointer<FutureState>& input : inputs) {
        if (!input->is_ready()) unready.push_back(input.get());
    }
    if (unready.empty() || (kind == Kind::any && unready.size() != inputs.size()))
        kind = Kind::moving;
}

void FutureState::describe(Dependency& into) {
    into.kind = Dependency::Kind::promise;
    if (Traceable* const node = traceable()) node->inspect(into);
}

void Traceable::inspect(Dependency& into) {
    const auto add = [&into](FutureState& input) {
        into.inputs.emplace_back().reset(&input);
        input.retain();
    };
    const Lock lock(RequestLocks::of(*this));
    const Progress found{progress_->fetch_or(inspected, std::memory_order_seq_cst)};
    into.kind = Dependency::Kind::moving;
    if (found.stage() == concluded) return;
    into.kind = needs_ == Needs::any ? Dependency::Kind::any : Dependency::Kind::all;
    into.may_be_stopped = found.is_stopped();
    shared() ? add(shared()->source()) : visit_inputs(found.stage(), add);
    add_details(found.stage(), into);
}

void Step::add_details(Stage stage, Dependency& into) const {
    into.may_be_stopped = into.may_be_stopped || listener_;
    if (stage != submitted && stage != claimed) return;
    const std::shared_ptr<Scheduler> pool = pool_ ? pool_->weak_from_this().lock() : nullptr;
    if (!pool) return;
    into.task = watched_id_;
    into.needs_threads = !pool->clock().is_manual();
    into.kind = stage == claimed ? Dependency::Kind::running : Dependency::Kind::queued;
    if (stage == claimed) {
        into.work = this;
        into.may_be_stopped = false;
        return;
    }
    into.where = SchedulerHandle(pool);
    if (subqueue_) subqueue_->retain(), into.where = SchedulerHandle(into.where, *subqueue_);
}

void TaskRun::add_details(Stage /*stage*/, Dependency& into) const {
    into.task = suspended_id_.load(std::memory_order_relaxed);
    into.may_be_stopped = into.may_be_stopped || follows_token_.load(std::memory_order_relaxed);
}

}  // namespace threadpool::detail

// Lets other threads ask a future what it is waiting for.

#include <cstdint>

#include "../pool/limiter.hh"
#include "../pool/scheduler.hh"
#include "dependency.hh"
#include "future_step.hh"
#include "shared_result.hh"
#include "tracer.hh"

namespace threadpool::detail {

Traceable::Stage Traceable::Progress::stage() const noexcept {
    const std::uintptr_t stages = bits % cancelled;
    return stages == 0 ? waiting : static_cast<Stage>(1U << highest_bit(stages));
}

Traceable::Progress Traceable::progress() const noexcept {
    return {progress_.load(std::memory_order_seq_cst)};
}

void Traceable::request(Request request, FunctionRef<void(FutureState&)> visit) noexcept {
    const Lock lock(RequestLocks::of(this));
    const Stage found = Progress{progress_.fetch_or(request, std::memory_order_seq_cst)}.stage();
    if (found != concluded) visit_inputs(found, visit);
}

Traceable::Progress Traceable::advance(Stage next) noexcept {
    const Progress before{progress_.fetch_or(next, std::memory_order_seq_cst)};
    if (unlikely(before.bits >= cancelled || is_marked())) announce(before);
    return before;
}

// Other futures share these locks, so a background thread must not be the one to hold them.
THREADPOOL_DETAIL_NOINLINE void Traceable::announce(Progress before) noexcept {
    os::in_foreground([this, before] {
        if (before.bits >= cancelled) const Lock barrier(RequestLocks::of(this));
        Tracer::tell(*this);
    });
}

// How each kind of future says what it waits for.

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
    const Lock lock(RequestLocks::of(this));
    const Progress found{progress_.fetch_or(inspected, std::memory_order_seq_cst)};
    into.kind = Dependency::Kind::moving;
    if (found.stage() == concluded) return;
    into.kind = needs_ == Needs::any ? Dependency::Kind::any : Dependency::Kind::all;
    into.may_be_stopped = found.is_stopped();
    into.needs_threads = needs_threads(found.stage());
    if (shared()) {
        add(shared()->source());
    } else {
        visit_inputs(found.stage(), add);
    }
    add_details(found.stage(), into);
}

void Step::add_details(Stage stage, Dependency& into) const {
    into.may_be_stopped = into.may_be_stopped || listener_;
    into.has_real_deadline = listener_ && listener_->has_real_deadline;
    if (stage != submitted && stage != claimed) return;
    const std::shared_ptr<Scheduler> pool = pool_ ? pool_->weak_from_this().lock() : nullptr;
    if (!pool) return;
    into.task = watched_id_;
    into.kind = stage == claimed ? Dependency::Kind::running : Dependency::Kind::queued;
    if (stage == claimed) {
        into.work = this;
        into.may_be_stopped = false;
        return;
    }
    into.where = SchedulerHandle(pool);
    if (!limiter_) return;
    limiter_->retain();
    into.where = SchedulerHandle(into.where, *limiter_);
}

}  // namespace threadpool::detail

#include <cassert>
#include <cstdint>
#include <utility>

#include "../../detail/stop/pending_work.hh"
#include "../waiting/shared_word.hh"
#include "pending_set.hh"
#include "stop_terms.hh"

namespace threadpool::detail {
namespace {

constexpr std::uintptr_t unbound_flag = 1;
constexpr std::uintptr_t one_use = 2;

}  // namespace

void PendingWork::bind(const SchedulerHandle& where, Lifetime lifetime) {
    assert(uses_->load(std::memory_order_relaxed) < one_use);
    PendingSet* const set = where.live() ? &PendingSet::of(*where.live()) : nullptr;
    StopTerms* const terms = set ? StopTerms::with_token(where) : nullptr;
    retain();
    handle_ = where;
    lifetime_ = lifetime;
    token_ = terms ? terms->local_state().get() : nullptr;
    uses_->store(2 * one_use, std::memory_order_relaxed);
    if (set) set->add(*this);
    if (token_) token_->listen(*this);
}

void PendingWork::unbind(FunctionRef<void()> last_step) noexcept {
    if ((uses_->fetch_or(unbound_flag, std::memory_order_relaxed) & unbound_flag) != 0) return;
    last_step();
    end_use();
}

bool PendingWork::is_unbound() const noexcept {
    return (uses_->load(std::memory_order_relaxed) & unbound_flag) != 0;
}

void PendingWork::begin_use() noexcept {
    uses_->fetch_add(one_use, std::memory_order_relaxed);
}

void PendingWork::end_use() noexcept {
    if (uses_->fetch_sub(one_use, std::memory_order_acq_rel) / one_use != 1) return;
    if (Scheduler* const pool = handle_.live()) {
        if (token_) token_->unlisten(*this);
        PendingSet::of(*pool).remove(*this);
    }
    SchedulerHandle().swap(handle_);
    release();
}

std::optional<PendingWork::Cause> PendingWork::lapse() const noexcept {
    if (handle_.is_stopped()) return Cause::token;
    Scheduler* const pool = handle_.live();
    if (pool && PendingSet::of(*pool).is_in_time(lifetime_ != Lifetime::until_end))
        return std::nullopt;
    return Cause::pool;
}

// What finish() stops by way of the pool's own token is left to whoever drops the pool's work.
bool PendingWork::pin() noexcept {
    if (InsidePool::find(handle_.live(), InsidePool::Kind::finishing)) return false;
    retain();
    return true;
}

void PendingWork::on_stop() noexcept {
    on_lapse(Cause::token);
    release();
}

void PendingWork::on_pool_stop() noexcept {
    on_lapse(Cause::pool);
}

}  // namespace threadpool::detail

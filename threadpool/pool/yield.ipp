// The steps of a yield. yield.hh numbers them.

#include "../blocking.hh"
#include "../sync/parking_lot.hh"
#include "../sync/timing.hh"
#include "scheduler.hh"
#include "yield.hh"

namespace threadpool {
namespace detail {

// It counts as blocked before a worker can see the request, or that might end the yield first.
bool Yields::ask(YieldRecord& record, std::int64_t key, bool owes_workload) noexcept {
    if (asking_.load(std::memory_order_seq_cst) || !pool_.workers().try_begin_blocking())
        return false;
    ++record.count;
    const StandIn yield{&record, record.count};
    record.key.set(key);
    record.owes_workload.set(owes_workload);
    record.open.store(yield.number, std::memory_order_seq_cst);
    YieldRecord* nobody = nullptr;
    if (!asking_.compare_exchange_strong(nobody, &record, std::memory_order_seq_cst,
                                         std::memory_order_relaxed)) {
        end(yield);
        return false;
    }
    pool_.waker().look_again();

    const auto has_ended = [&] { return record.open.load(std::memory_order_seq_cst) == 0; };
    const auto has_started = [&] {
        return record.started.load(std::memory_order_seq_cst) == yield.number;
    };
    if (!await_event(&record.open, waiters_now() + timing::yield_to_spare, has_ended)) {
        await_event(&record.started, waiters_now() + timing::longest_wait_for_spare,
                    [&] { return has_started() || has_ended(); });
    }
    YieldRecord* own = &record;
    asking_.compare_exchange_strong(own, nullptr, std::memory_order_seq_cst,
                                    std::memory_order_relaxed);
    end(yield);
    return has_started();
}

std::optional<StandIn> Yields::answer() noexcept {
    YieldRecord* const record = asking_.exchange(nullptr, std::memory_order_seq_cst);
    if (!record) return std::nullopt;
    const StandIn yield{record, record->open.load(std::memory_order_seq_cst)};
    if (yield.number == 0) return std::nullopt;
    if (record->owes_workload.get() || has_more(yield)) return yield;
    end(yield);
    return std::nullopt;
}

void Yields::on_started(StandIn yield) noexcept {
    if (yield.record->started.load(std::memory_order_relaxed) >= yield.number) return;
    yield.record->started.store(yield.number, std::memory_order_seq_cst);
    notify_event(&yield.record->started);
}

bool Yields::has_more(StandIn yield) const noexcept {
    return yield.record->open.load(std::memory_order_seq_cst) == yield.number &&
           pool_.backlog().has_task_before(yield.record->key.get());
}

// Only the first call counts.
void Yields::end(StandIn yield) noexcept {
    std::uint64_t expected = yield.number;
    if (!yield.record->open.compare_exchange_strong(expected, 0, std::memory_order_seq_cst,
                                                    std::memory_order_relaxed)) {
        return;
    }
    pool_.workers().end_blocking();
    notify_event(&yield.record->open);
    notify_event(&yield.record->started);
}

}  // namespace detail

bool yield() noexcept {
    detail::BlockingListener* const listener = detail::BlockingListener::current();
    return listener && listener->yield();
}

}  // namespace threadpool

// Counts KeepAlives, and drops pending work when its pool stops.

#include <exception>
#include <memory>
#include <utility>

#include "../base/errors.hh"
#include "../base/utility.hh"
#include "pending_set.hh"

namespace threadpool::detail {

PendingSet& PendingSet::of(Scheduler& pool) {
    Dependents* const found = pool.shutdown().dependents();
    return static_cast<PendingSet&>(
        found ? *found : pool.shutdown().add_dependents(std::make_unique<PendingSet>(pool)));
}

std::shared_ptr<StopState> PendingSet::token() const {
    if (!has_stopped()) return token_;
    auto stopped = StopState::make(nullptr);
    stopped->begin_stop();
    return stopped;
}

void PendingSet::add(PendingEntry& entry) noexcept {
    const int cpu = pool_.clock().is_manual() ? 0 : current_cpu();
    const std::size_t index = static_cast<std::size_t>(cpu) % rows_.size();
    Row& row = rows_[index];
    entry.row_ = static_cast<std::uint32_t>(index);
    os::in_foreground([&] {
        const Lock lock(row.mutex);
        row.lists[static_cast<std::size_t>(entry.lifetime_)].push(entry);
        entry.is_listed_ = true;
    });
}

void PendingSet::remove(PendingEntry& entry) noexcept {
    Row& row = rows_[entry.row_];
    os::in_foreground([&] {
        const Lock lock(row.mutex);
        if (entry.is_listed_) row.lists[static_cast<std::size_t>(entry.lifetime_)].remove(entry);
        entry.is_listed_ = false;
    });
}

void PendingSet::take(KeepAlive::Kind kind) noexcept {
    rows_.local().taken[static_cast<std::size_t>(kind)].fetch_add(1, std::memory_order_seq_cst);
}

bool PendingSet::try_take(KeepAlive::Kind kind, bool even_if_ending) noexcept {
    take(kind);
    if (is_in_time(even_if_ending)) return true;
    release(kind);
    return false;
}

void PendingSet::release(KeepAlive::Kind kind) noexcept {
    rows_.local().released[static_cast<std::size_t>(kind)].fetch_add(1, std::memory_order_seq_cst);
    pool_.shutdown().on_maybe_idle();
    if (kind == KeepAlive::Kind::busy) pool_.waker().notify_thread_change();
}

bool PendingSet::is_in_time(bool even_if_ending) const noexcept {
    return pool_.life().is_open() || (even_if_ending && pool_.admission().is_still_ending());
}

bool PendingSet::is_unheld(KeepAlive::Kind first, KeepAlive::Kind last,
                           FunctionRef<bool()> condition) const noexcept {
    const auto sum = [&](Counts Row::*counts) {
        return rows_.sum([&](const Row& row) {
            std::uint64_t total = 0;
            for (auto kind = static_cast<std::size_t>(first);
                 kind <= static_cast<std::size_t>(last); ++kind) {
                total += (row.*counts)[kind].load(std::memory_order_seq_cst);
            }
            return total;
        });
    };
    const std::uint64_t released = sum(&Row::released);
    return condition() && sum(&Row::taken) == released;
}

bool PendingSet::has_reached(Goal goal, FunctionRef<bool()> is_quiescent) const noexcept {
    if (pool_.life().is_over()) return is_quiescent();
    return goal == Goal::idle
               ? is_unheld(KeepAlive::Kind::tracked, KeepAlive::Kind::tracked, is_quiescent)
               : is_unheld(KeepAlive::Kind::alive, KeepAlive::Kind::busy, is_quiescent);
}

// The token's listeners come last, since they may take long.
void PendingSet::on_stop(Phase phase, Dropper dropper) noexcept {
    const bool stops_token = phase == Phase::finished && token_->begin_stop();
    if (dropper == Dropper::another_thread && has_work_from(first_expired())) drop_on_helper();
    if (stops_token) {
        const InsidePool inside(pool_, InsidePool::Kind::finishing);
        StopState::end_stop(token_);
    }
    if (dropper == Dropper::caller) drop_expired();
}

void PendingSet::clear_if_unattended() noexcept {
    if (is_unattended_.load(std::memory_order_seq_cst)) drop_expired();
}

bool PendingSet::clear() noexcept {
    drop_expired();
    if (!is_unheld(KeepAlive::Kind::busy, KeepAlive::Kind::busy, [] { return true; })) return false;
    const std::optional<HelperPool> made = helpers();
    if (made && pool_.life().is_over()) made->join();
    return true;
}

std::optional<HelperPool> PendingSet::helpers() noexcept {
    const Lock lock(helpers_mutex_);
    return helpers_;
}

void PendingSet::finish_clearing() noexcept {
    if (PendingSet* const set = per_thread<PendingSet*>()) set->drop_expired();
}

std::size_t PendingSet::first_expired() const noexcept {
    if (pool_.life().is_over()) return 0;
    return pool_.life().is_open() ? kinds : static_cast<std::size_t>(Lifetime::until_end);
}

bool PendingSet::has_work_from(std::size_t first) noexcept {
    for (Row& row : rows_) {
        const Lock lock(row.mutex);
        for (std::size_t lifetime = first; lifetime < kinds; ++lifetime) {
            if (!row.lists[lifetime].empty()) return true;
        }
    }
    return false;
}

void PendingSet::drop_from(std::size_t first) noexcept {
    PendingSet* const outer = std::exchange(per_thread<PendingSet*>(), this);
    const InsidePool inside(pool_, InsidePool::Kind::dropping);
    bool is_busy = false;
    for (std::size_t lifetime = first; lifetime < kinds; ++lifetime) {
        for (Row& row : rows_) {
            while (PendingEntry* const entry = pop(row, lifetime, is_busy)) {
                entry->on_pool_stop();
                entry->release();
            }
        }
    }
    per_thread<PendingSet*>() = outer;
    if (is_busy && !pool_.is_forked_child()) release(KeepAlive::Kind::busy);
}

// The caller gets one KeepAlive, before its first entry leaves the list. So a joiner sees one or
// the other.
PendingEntry* PendingSet::pop(Row& row, std::size_t lifetime, bool& is_busy) noexcept {
    if (pool_.is_forked_child()) return nullptr;
    const Lock lock(row.mutex);
    PendingEntry* const entry = row.lists[lifetime].pop_oldest();
    if (!entry) return nullptr;
    entry->is_listed_ = false;
    entry->retain();
    if (!is_busy) take(KeepAlive::Kind::busy);
    is_busy = true;
    return entry;
}

// With no thread, the work is left to a worker that leaves, or to a thread that waits for the pool.
void PendingSet::drop_on_helper() noexcept {
    // A destructor may block, so the drops for end() and for finish() each need a thread.
    constexpr std::size_t most_threads = 2;
    if (!pool_.clock().is_manual()) {
        THREADPOOL_DETAIL_TRY {
            {
                const Lock lock(helpers_mutex_);
                if (!helpers_)
                    helpers_.emplace("cleanup", most_threads, 0, pool_.config().stack_size);
            }
            helpers()->post([this, pool = pool_.shared_from_this()] { drop_expired(); });
            return;
        }
        THREADPOOL_DETAIL_CATCH(const std::exception&) {}
    }
    is_unattended_.store(true, std::memory_order_seq_cst);
    pool_.waker().notify_thread_change();
}

KeepAlive KeepAlive::try_take(Scheduler* pool, Kind kind, bool even_if_ending) {
    if (!pool) return {};
    const PendingSet& set = PendingSet::of(*pool);
    KeepAlive keeper(*pool, kind);
    return set.is_in_time(even_if_ending) ? std::move(keeper) : KeepAlive();
}

KeepAlive::KeepAlive(Scheduler& pool, Kind kind) noexcept
    : pool_(pool.shared_from_this()), kind_(kind) {
    PendingSet::of(pool).take(kind);
}

KeepAlive::KeepAlive(const KeepAlive& other) noexcept : pool_(other.pool_), kind_(other.kind_) {
    if (pool_) PendingSet::of(*pool_).take(kind_);
}

KeepAlive::~KeepAlive() {
    if (!pool_) return;
    if (pool_->is_forked_child()) {
        keep_for_ever(std::move(pool_));
    } else {
        PendingSet::of(*pool_).release(kind_);
    }
}

}  // namespace threadpool::detail

// What a pool must wait for, tell or drop when it stops, beside its own tasks.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>

#include "../../thread.hh"
#include "../base/errors.hh"
#include "../pool/counters.hh"
#include "../pool/scheduler.hh"
#include "../sync/mutex.hh"
#include "../sync/per_cpu.hh"
#include "helper_pool.hh"
#include "pending_work.hh"
#include "stop_state.hh"

namespace threadpool::detail {

// Other libraries' state for one pool; see Service.
class Services {
public:
    Services() = default;
    Services(const Services&) = delete;
    Services& operator=(const Services&) = delete;
    ~Services();

    Service& find_or_add(const void* key, Service::Make make);

    void shut_down() noexcept;

private:
    struct Entry {
        const void* key;
        std::unique_ptr<Service> service;
    };

    bool begin_round() noexcept;
    Service* service_at(std::size_t index) noexcept;

    Mutex mutex_;
    std::list<Entry> entries_ THREADPOOL_GUARDED_BY(mutex_);  // It only grows.
    bool is_due_ THREADPOOL_GUARDED_BY(mutex_) = false;
    bool is_under_way_ THREADPOOL_GUARDED_BY(mutex_) = false;
};

// What a pool must wait for, tell or drop when it stops, beside its own tasks.
//
// Work joins the set and then reads the pool's phase. A stop changes the phase and then reads the
// set. So one of the two drops it.
//
// end() and finish() return at once and destroy nothing, and every worker may be busy. So if they
// leave work to drop, a HelperPool does that. shutdown() and the destructor need none.
class PendingSet final : public Dependents {
public:
    explicit PendingSet(Scheduler& pool) : pool_(pool) {}

    // The pool's one set, which is made at first use. That throws std::bad_alloc.
    static PendingSet& of(Scheduler& pool);

    // It stops when the pool finishes, or its destructor begins. Throws std::bad_alloc.
    std::shared_ptr<StopState> token() const;

    void add(PendingEntry& entry) noexcept;
    void remove(PendingEntry& entry) noexcept;

    // See KeepAlive. The caller of release() keeps the scheduler alive.
    void take(KeepAlive::Kind kind) noexcept;
    bool try_take(KeepAlive::Kind kind, bool even_if_ending) noexcept;
    void release(KeepAlive::Kind kind) noexcept;

    // Whether the pool is open, or with `even_if_ending`, has yet to end. If so, it will not end
    // before it has seen the KeepAlives that the caller has taken.
    bool is_in_time(bool even_if_ending) const noexcept;

    // For a thread that is about to wait. If it is dropping a set's work, it drops the rest first,
    // since that may be what it waits for.
    static void finish_clearing() noexcept;

    bool has_reached(Goal goal, FunctionRef<bool()> is_quiescent) const noexcept override;
    void on_stop(Phase phase, Dropper dropper) noexcept override;
    void on_closing() noexcept override { StopState::stop(token_); }
    bool has_any() noexcept override { return has_work_from(0); }
    void drop_all() noexcept override { drop_from(0); }
    void clear_if_unattended() noexcept override;
    bool clear() noexcept override;
    bool excuses(const std::exception_ptr& error) const noexcept override {
        return has_stopped() && is_cancellation(error);
    }
    void on_joined() noexcept override { services.shut_down(); }

    Services services;

private:
    static constexpr std::size_t kinds = 3;

    // The counts only rise, for the reason that task_counts.hh gives.
    using Counts = std::array<Atomic<std::uint64_t>, kinds>;

    struct Row {
        Counts taken{{{0}, {0}, {0}}};
        Counts released{{{0}, {0}, {0}}};
        Mutex mutex;
        std::array<IntrusiveList<PendingEntry>, kinds> lists THREADPOOL_GUARDED_BY(mutex);
    };

    // Whether the pool's token is to be stopped. That may have come before this set did.
    bool has_stopped() const noexcept {
        return pool_.life().is_finished() || pool_.shutdown().is_closing();
    }

    // Whether `condition()` was true at a moment with no KeepAlive of a kind from `first` to
    // `last`.
    bool is_unheld(KeepAlive::Kind first, KeepAlive::Kind last,
                   FunctionRef<bool()> condition) const noexcept;

    // The first Lifetime that has expired, or `kinds`. All the later ones have too.
    std::size_t first_expired() const noexcept;

    bool has_work_from(std::size_t first) noexcept;
    void drop_from(std::size_t first) noexcept;
    void drop_expired() noexcept { drop_from(first_expired()); }
    PendingEntry* pop(Row& row, std::size_t lifetime, bool& is_busy) noexcept;
    void drop_on_helper() noexcept;
    std::optional<HelperPool> helpers() noexcept;

    Scheduler& pool_;
    const std::shared_ptr<StopState> token_ = StopState::make(nullptr);
    PerCpu<Row> rows_;
    Atomic<bool> is_unattended_{false};

    Mutex helpers_mutex_;
    std::optional<HelperPool> helpers_ THREADPOOL_GUARDED_BY(helpers_mutex_);
};

}  // namespace threadpool::detail

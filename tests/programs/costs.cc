// What a program costs, and how promptly it is served. These go by counts and by virtual time, so a
// slow machine fails none.
#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "faults/injector.hh"
#include "ledger.hh"
#include "run.hh"
#include "support/random.hh"
#include "support/sleeps.hh"
#include "threadpool/limit.hh"
#include "threadpool/shared_future.hh"
#include "threadpool/task_group.hh"
#include "threadpool/testing.hh"
#include "threadpool/workload.hh"

namespace programs {
namespace {

using threadpool::Executor;
using threadpool::Future;
using threadpool::ManualPool;
using threadpool::Priority;
using threadpool::Timers;
using threadpool::Workload;

std::chrono::milliseconds up_to_ms(Random& random, std::size_t most) {
    return std::chrono::milliseconds(1 + random.below(most));
}

// The pool itself at some priority, or a limit or a workload of it.
Executor any_way_in(const Executor& pool, Random& random) {
    const Executor ranked = pool.with(Priority{static_cast<std::int64_t>(random.below(3)) - 1});
    const std::size_t kind = random.below(5);
    if (kind == 0) return threadpool::limit(ranked, 1 + random.below(2));
    if (kind == 1) return Workload(ranked, {}).executor();
    return ranked;
}

// Cancels.

// Submits a task that holds 1 kB, and cancels it in one of four ways.
void submit_and_cancel(const Executor& where, Timers& timers, Random& random) {
    const auto task = [bulk = std::array<char, 1024>{}] { expect(bulk[0] != 0, "none runs"); };
    const threadpool::StopSource stop;
    switch (random.below(4)) {
        case 0:
            spawn(where, task).cancel();
            break;
        case 1:
            expect(timers.timeout(spawn(where, task), 0s).ready(), "a timeout of 0 has passed");
            break;
        case 2:
            static_cast<void>(spawn(where.until(stop.token()), task));
            break;
        default:
            where.until(stop.token()).enqueue(task);
    }
    stop.request_stop();
}

void check_cancels(Random& random) {
    ManualPool pool;
    Timers timers(pool);
    const std::size_t bound = 2 + random.below(20);
    pool.set_max_queued(bound);
    const Executor where = any_way_in(pool, random);
    const std::size_t live = random.below(bound);
    for (std::size_t i = 0; i < live; ++i) where.enqueue([] {});

    constexpr std::int64_t cancels = 64;
    submit_and_cancel(where, timers, random);
    const std::int64_t before = allocated_bytes();
    for (std::int64_t i = 0; i < cancels; ++i) submit_and_cancel(where, timers, random);

    // The pool may have made a table, a level of its queue, and a chunk on each CPU that it ran on.
    constexpr std::int64_t set_up = 48'000;
    expect(allocated_bytes() - before < set_up, "a cancelled task keeps only its slot");
    expect(pool.size() == live, "a cancelled task is not counted as queued");
    std::size_t room = 0;
    while (room <= bound && where.try_enqueue([] {})) ++room;
    expect(room == bound - live, "a cancelled task leaves its place under the bound");
    pool.run_until_idle();
}

// Deadlines.

// Makes futures that are ready only after an hour. Their steps note if the waiter runs one.
class SlowFutures {
public:
    SlowFutures(ManualPool& pool, Timers& timers, Random& random)
        : pool_(pool), timers_(timers), random_(random), waiter_(*pool.worker_index()) {}

    Future<void> make(int depth) {
        const Executor where = any_way_in(pool_, random_);
        const auto step = [this] {
            expect(has_returned || pool_.worker_index() != waiter_,
                   "a waiter runs only what its result is sure to need");
        };
        const auto sleep = [this, step] {
            step();
            return timers_.sleep(pool_, 1h);
        };
        switch (depth == 0 ? 0 : random_.below(5)) {
            case 1:
                return make(depth - 1).then(where, step);
            case 2:
                return make(depth - 1).share().future();
            case 3:
                return when_all(pair(depth - 1));
            case 4:
                return when_any(pair(depth - 1)).then(where, [](const auto& /*first*/) {});
            default:
                return spawn(where, sleep);
        }
    }

    bool has_returned = false;

private:
    std::vector<Future<void>> pair(int depth) {
        std::vector<Future<void>> both;
        both.push_back(make(depth));
        both.push_back(make(depth));
        return both;
    }

    ManualPool& pool_;
    Timers& timers_;
    Random& random_;
    const std::size_t waiter_;
};

void check_deadline(Random& random) {
    ManualPool pool;
    Timers timers(pool);
    std::optional<SlowFutures> slow;
    bool is_met = false;
    pool.enqueue([&] {
        const std::chrono::milliseconds timeout = up_to_ms(random, 100);
        const threadpool::StopSource stop = timers.stop_after(timeout);
        const auto start = pool.now();
        Future<void> work = slow.emplace(pool, timers, random).make(3);
        Future<void> guarded = random.one_in(2)
                                   ? timers.timeout(std::move(work), timeout)
                                   : work.then(any_way_in(pool, random).until(stop.token()), [] {});
        if (random.one_in(2)) guarded = guarded.share().future();
        try {
            guarded.get();
        } catch (const threadpool::Cancelled&) {
            is_met = pool.now() - start == timeout;
        }
        slow->has_returned = true;
    });
    pool.run_until_idle();
    pool.advance(2h);
    expect(is_met, "a wait ends at its deadline");
}

// Shares.

// Siblings that each keep a few tasks waiting. It follows how far each gets ahead of each other.
class Tenants {
public:
    Tenants(ManualPool& pool, const Executor& parent, Random& random) : pool_(pool) {
        for (std::size_t count = 2 + random.below(3); count != 0; --count) {
            const auto weight = static_cast<double>(1 + random.below(4));
            all_.push_back({Workload(parent, {weight}), weight, up_to_ms(random, 8),
                            Priority{-static_cast<std::int64_t>(random.below(2))},
                            1 + random.below(3)});
        }
    }

    // One has the pool to itself for long, and must owe nothing for that.
    void run() {
        all_.front().workload.enqueue([this] {
            pool_.advance(10s);
            for (Tenant& tenant : all_) {
                for (std::size_t i = 0; i < tenant.clients; ++i) submit(tenant);
            }
        });
        pool_.run_until_idle();
    }

private:
    struct Tenant {
        Workload workload;
        double weight;
        std::chrono::milliseconds length;
        Priority priority;
        std::size_t clients;
        double served = 0;  // It is in milliseconds, over its weight.

        double one_task() const { return static_cast<double>(length.count()) / weight; }
    };

    // A workload's first task raises the floor, which costs a sibling that is out of the queue then
    // less than that task's length.
    double longest_task() const {
        double longest = 1;
        for (const Tenant& tenant : all_) longest = std::max(longest, tenant.one_task());
        return longest;
    }

    // A task's own priority wins no time.
    void submit(Tenant& tenant) {
        tenant.workload.enqueue(tenant.priority, [this, &tenant] {
            if (left_ == 0) return;
            --left_;
            pool_.advance(tenant.length);
            tenant.served += tenant.one_task();
            for (const Tenant& other : all_) {
                const double allowed = 3 * (tenant.one_task() + other.one_task()) + longest_task();
                expect(tenant.served - other.served <= allowed,
                       "each tenant gets its share over any long stretch");
            }
            submit(tenant);
        });
    }

    ManualPool& pool_;
    std::deque<Tenant> all_;
    int left_ = 100;
};

void check_shares(Random& random) {
    ManualPool pool;
    Executor parent = pool;
    for (std::size_t depth = random.below(3); depth != 0; --depth) {
        parent = random.one_in(2) ? Workload(parent, {}).executor() : threadpool::limit(parent, 2);
    }
    Tenants(pool, parent, random).run();
}

// Wakeups.

// Some handlers wait for a strand that is held up. Meanwhile others make requests of their own.
void check_wakeups(Random& random) {
    constexpr std::size_t handlers = 3;
    const SleepCounter counter;
    ThreadPool<> pool("W{}", threadpool::Options{2});
    const Executor wide = random.one_in(2) ? Workload(pool, {1, handlers + 2}).executor()
                                           : Workload(pool, {}).executor();
    const Executor stuck = threadpool::strand(random.one_in(2) ? wide : pool.executor());
    const Executor busy = threadpool::strand(random.one_in(2) ? wide : pool.executor());

    std::promise<void> release;
    std::promise<void> entered;
    stuck.enqueue([&entered, released = release.get_future()] {
        const threadpool::Blocking blocking;
        entered.set_value();
        released.wait();
    });
    entered.get_future().wait();

    const std::size_t way = random.below(3);
    const auto ask = [way](const Executor& where) {
        if (way == 0) spawn(where, [] {}).get();
        if (way == 1) spawn(where, [] {}).share().get();
        threadpool::TaskGroup group(where);
        if (way == 2) group.run([] {});
        group.wait();
    };
    for (std::size_t i = 0; i < handlers; ++i) {
        wide.enqueue([&] {
            const std::size_t before = SleepCounter::own;
            ask(stuck);
            expect(SleepCounter::own - before <= 2 * handlers,
                   "no waiter wakes for another's news");
        });
    }
    while (SleepCounter::sleeping != handlers) std::this_thread::yield();
    for (int i = 0; i < 20; ++i) wide.async(ask, busy).get();
    release.set_value();
    pool.wait();
}

}  // namespace

void check_costs(std::uint64_t seed) {
    Random random(seed);
    const std::array<void (*)(Random&), 4> checks{check_cancels, check_deadline, check_shares,
                                                  check_wakeups};
    checks[random.below(checks.size())](random);
}

}  // namespace programs

// Workloads: asking for workers, the bound, live changes, shedding, and shares in virtual time.
#include "model/scenario.hh"
#include "threadpool/blocking.hh"
#include "threadpool/future.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"
#include "threadpool/workload.hh"
#include "threadpool/workload/account.hh"

namespace model {
namespace {

using threadpool::Workload;

void take_time(std::chrono::nanoseconds time) {
    pass_time_until(now() + time);
}

// A workload that is outermost, in a limit, or in another workload.
Workload any_workload(Pool& pool, const threadpool::WorkloadOptions& options) {
    const unsigned place = choose(3);
    if (place == 0) return Workload(pool, options);
    return Workload(place == 1 ? threadpool::limit(pool, 2) : Workload(pool).executor(), options);
}

void require_at_rest(const Workload& workload, Place place = {}) {
    const threadpool::Stats stats = workload.stats();
    require(stats.submitted == stats.completed + stats.discarded, place);
}

}  // namespace

TEST_CASE("a workload's task finds a worker, whether it is within its share or listed") {
    CHECK(holds_in_random_schedules([] {
        Latch ran(6);
        Pool pool("W", options(1 + choose(2), choose(2)));
        const auto use = [&] {
            const Workload tenant(pool, {1, std::size_t{1} + choose(2)});
            for (int i = 0; i < 3; ++i) {
                require(tenant.enqueue([&ran] { take_time(choose(2) * 1ms), ran.count_down(); }));
            }
        };
        together(use, use);
        ran.wait();
    }));
}

TEST_CASE("two threads make a pool's first workloads, or a workload's, and meet at their bounds") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1));
        const threadpool::Executor parent =
            choose(2) == 0 ? pool.executor() : Workload(pool, {1, SIZE_MAX, 1}).executor();
        const auto use = [&parent] {
            const Workload tenant(parent.with(any_sign()), {1, SIZE_MAX, 2});
            for (int i = 0; i < 3; ++i) static_cast<void>(tenant.try_enqueue(any_sign(), [] {}));
        };
        together(use, use);
        pool.wait();
        require(parent.try_enqueue([] {}));
    }));
}

TEST_CASE("a listed workload gets every worker") {
    CHECK(holds_in_random_schedules([] {
        Latch all(4);
        Pool pool("W", options(3));
        const Workload tenant = any_workload(pool, {});
        const Workload other(pool);
        if (choose(2) == 0) pool.pause();
        tenant.enqueue([] { take_time(1ms); });
        for (int i = 0; i < 2; ++i) tenant.enqueue([&all] { all.arrive_and_wait(); });
        other.enqueue([&all] { all.arrive_and_wait(); });
        pool.resume();
        all.arrive_and_wait();
    }));
}

TEST_CASE("a workload of one runs its tasks in order, while its weight and its limit change") {
    CHECK(holds_in_random_schedules([] {
        Data next;
        Latch pair(3);
        Pool pool("W", options(2));
        const Workload tenant = any_workload(pool, {1, 1});
        Latch ran(3);
        const auto submit = [&] {
            for (int i = 0; i < 3; ++i) {
                tenant.enqueue([&, i] {
                    require(next.get() == i);
                    next.set(i + 1), take_time(choose(2) * 1ms), ran.count_down();
                });
            }
        };
        together(submit, [&tenant] { tenant.set_weight(5), tenant.set_max_running(1); });
        ran.wait();
        const auto submit_pair = [&] {
            for (int i = 0; i < 2; ++i) tenant.enqueue([&pair] { pair.arrive_and_wait(); });
        };
        together(submit_pair, [&tenant] { tenant.set_max_running(2); });
        pair.arrive_and_wait();
    }));
}

TEST_CASE("a workload's bound is exact, and every producer that waits gets in") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1));
        const Workload tenant = any_workload(pool, {1, SIZE_MAX, 1});
        pool.pause();
        std::array<bool, 2> is_in{};
        together([&] { is_in[0] = tenant.try_enqueue([] {}); },
                 [&] { is_in[1] = tenant.try_enqueue([] {}); });
        require(is_in[0] != is_in[1]);
        const auto waits = [&tenant] { require(tenant.enqueue([] {})); };
        const auto may_give_up = [&tenant] {
            static_cast<void>(tenant.try_enqueue_until(now() + 1ms, [] {}));
        };
        together(waits, may_give_up,
                 [&] { choose(2) == 0 ? pool.resume() : tenant.set_max_queued(3); });
        pool.resume();
        pool.wait();
        tenant.set_max_queued(1);
        pool.pause();
        require(tenant.try_enqueue([] {}) && !tenant.try_enqueue([] {}));
    }));
}

TEST_CASE("a producer that waits for a workload's room is refused or served as the pool stops") {
    CHECK(holds_in_random_schedules([] {
        Latch release;
        std::array<Job, 2> jobs;
        Pool pool("W", options(1));
        const Workload tenant = any_workload(pool, {1, SIZE_MAX, 1});
        pool.enqueue([&release] { release.wait(); });
        const auto submit = [&] {
            for (Job& job : jobs) tenant.enqueue(job.task());
        };
        together(submit, [&pool] { choose(2) == 0 ? pool.end() : pool.finish(); });
        release.count_down();
        require(pool.join(for_ever));
        require(jobs[0].destroyed() && jobs[1].destroyed());
        require_balanced(pool);
        require_at_rest(tenant);
    }));
}

TEST_CASE("a task that is shed, cancelled and cleared at once is discarded once") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        Pool pool("W", options(1));
        const Workload tenant = any_workload(pool, {1, SIZE_MAX, 0, 1ms});
        pool.pause();
        auto future = threadpool::spawn(tenant, job.task());
        take_time(1s);
        together([&pool] { pool.resume(); }, [&future] { future.cancel(); },
                 [&pool] { choose(2) == 0 ? pool.clear() : void(); });
        pool.wait();
        require(future.ready() && job.runs() == 0 && job.destroyed());
        require(pool.stats().discarded == 1 && tenant.stats().discarded == 1);
    }));
}

TEST_CASE("a waiter whose workload is ahead is served by a worker, or serves itself in a pause") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1));
        const Workload tenant(pool);
        const Workload other(pool);
        const auto use = [&] {
            for (int i = 0; i < 2; ++i) other.enqueue([] { take_time(1ms); });
            threadpool::parallel_for(tenant, 0, 3, [](int /*index*/) { take_time(1ms); });
        };
        together(use, [&pool] { choose(2) == 0 ? pool.pause() : void(); });
        require(tenant.stats().busy_time >= 3ms);
    }));
}

TEST_CASE("a waiter outside the pool runs no task of a workload that is ahead of a waiting one") {
    CHECK(holds_in_random_schedules([] {
        Latch entered;
        Latch release;
        Pool pool("W", options(1));
        const Workload ahead(pool);
        const Workload behind(pool);
        const bool has_rival = choose(2) == 0;
        pool.pause();
        ahead.enqueue([] { take_time(4s); });
        behind.enqueue([&] { entered.count_down(), release.wait(); });
        if (has_rival) behind.enqueue([] {});
        pool.resume();
        entered.wait();
        threadpool::detail::Atomic<bool> is_released{false};
        const auto wait = [&] {
            const auto task = [&] {
                require(is_released.load(std::memory_order_seq_cst) == has_rival);
            };
            if (choose(2) == 0) return threadpool::parallel_invoke(ahead, task, task);
            threadpool::TaskGroup group(ahead);
            group.run(task);
            group.wait();
        };
        const auto let_go = [&] {
            is_released.store(true, std::memory_order_seq_cst), release.count_down();
        };
        has_rival ? together(wait, let_go) : (wait(), let_go());
        pool.wait();
    }));
}

TEST_CASE("shares follow the weights in every schedule, and an idle workload saves no credit") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1));
        const threadpool::Executor where =
            choose(2) == 0 ? pool.executor() : Workload(pool).executor();
        const Workload heavy(where, {2});
        const Workload light(where, {1});
        for (unsigned i = choose(4); i != 0; --i) heavy.enqueue([] { take_time(4s); });
        heavy.enqueue([] {});
        pool.wait();
        pool.pause();
        Data lead;
        const auto run_for = [&lead](int seconds, int credit) {
            return [&lead, seconds, credit] {
                take_time(seconds * 1s);
                lead.set(lead.get() + credit);
                require(std::abs(lead.get()) <= 4);
            };
        };
        for (int i = 0; i < 3; ++i) heavy.enqueue(run_for(4, 2));
        for (int i = 0; i < 6; ++i) light.enqueue(run_for(1, -1));
        pool.resume();
        pool.wait();
    }));
}

TEST_CASE("a bystander reads a workload's stats, and finds no task at two stages at once") {
    CHECK(holds_in_random_schedules([] {
        threadpool::Options settings = options(1);
        settings.on_exception = [](const std::exception_ptr& /*error*/) {};
        Pool pool("W", settings);
        const Workload tenant(pool, {1, SIZE_MAX, 0, 1ms});
        const unsigned way = choose(4);
        const auto use = [&] {
            pool.pause();
            tenant.enqueue([way] {
                if (way == 0) throw std::bad_cast();
            });
            if (way == 1) take_time(1s);
            if (way == 2) pool.clear();
            pool.resume();
        };
        const auto watch = [&tenant] {
            threadpool::Stats stats;
            while (stats.completed + stats.discarded == 0) {
                yield();
                stats = tenant.stats();
                require(stats.queued <= 1 && stats.running <= 1);
                require(stats.failed <= stats.running + stats.completed);
                require(stats.shed <= stats.running + stats.discarded);
            }
        };
        together(use, watch);
    }));
}

TEST_CASE("an account's counts are read in an order that shows no task ahead of itself") {
    CHECK(holds_in_random_schedules([] {
        using Account = threadpool::detail::WorkloadAccount;
        Account account({}, nullptr);
        const bool fails = choose(2) == 0;
        const auto pass = [&] {
            account.count(&Account::submitted);
            account.count(&Account::taken);
            account.count(fails ? &Account::failed : &Account::completed);
        };
        const auto read = [&account] {
            const threadpool::Stats stats = account.stats();
            require(stats.queued <= 1 && stats.running <= 1 && stats.failed <= stats.running);
        };
        together(pass, read);
    }));
}

TEST_CASE("a workload's task yields while a sibling submits, and another blocks") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(2));
        const Workload busy(pool);
        const Workload sibling(pool);
        const auto long_task = [] {
            take_time(1ms);
            threadpool::yield();
        };
        const auto submit = [&] {
            for (int i = 0; i < 2; ++i) busy.enqueue(long_task);
            for (int i = 0; i < 2; ++i) busy.enqueue([] { const threadpool::Blocking blocking; });
        };
        together(submit, [&sibling] { sibling.enqueue([] {}); });
        pool.wait();
        require(busy.stats().completed == 4 && sibling.stats().completed == 1);
    }));
}

}  // namespace model

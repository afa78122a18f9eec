// The paths that go round a lock: the combiner, a bound's free places, the queue's plain mode, and
// a limit's lock-free queue. The model shrinks their thresholds, so that a few tasks reach them.
#include "model/number_queue.hh"
#include "threadpool/future.hh"
#include "threadpool/limit.hh"
#include "threadpool/limit/lock_free_queue.hh"
#include "threadpool/sync/combiner.hh"
#include "threadpool/task_group.hh"
#include "threadpool/workload.hh"

namespace model {
namespace {

using threadpool::Executor;
using threadpool::detail::Operation;

// Each request gets the next number. Two servers at once are a race.
struct Numbering {
    void apply(Operation operation, int& request) const noexcept {
        require(request == (operation == Operation::push ? -1 : -2));
        request = next.get();
        next.set(request + 1);
    }
    void end_round() const noexcept { shown.store(static_cast<unsigned>(next.get()), order, {}); }

    static constexpr std::memory_order order = std::memory_order_seq_cst;

    Data& next;
    Word& shown;
};

// It counts the tasks that are running under a limit of two.
class TwoAtOnce {
public:
    void operator()() {
        require(present_.fetch_add(1, std::memory_order_seq_cst, {}) < 2);
        present_.fetch_add(~std::uint64_t{0}, std::memory_order_seq_cst, {});
    }

private:
    Word present_{0};
};

// A limit's first task opens its queue.
Executor busy_limit(Pool& pool) {
    Executor two = threadpool::limit(pool, 2);
    Latch ran;
    require(two.enqueue([&ran] { ran.count_down(); }));
    ran.wait();
    return two;
}

}  // namespace

TEST_CASE("a busy workload runs each task once, while a sibling comes or the pool grows") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(2));
        const threadpool::Workload busy(pool);
        Latch both(2);
        Latch all(3);
        for (int i = 0; i < 2; ++i) busy.enqueue([&both] { both.arrive_and_wait(); });
        both.wait();
        const bool grows = choose(2) == 0;
        const auto submit = [&] {
            for (int i = 0; i < 3; ++i) {
                busy.enqueue([&all, grows] { grows ? all.arrive_and_wait() : all.count_down(); });
            }
        };
        together(submit, [&] {
            if (grows) pool.set_max_threads(3);
            threadpool::Workload(pool).enqueue([] {});
        });
        pool.wait();
        require(busy.stats().completed == 5 && busy.stats().queued == 0);
    }));
}

TEST_CASE("dead entries are cleared while a worker draws, and leave their room to a producer") {
    CHECK(holds_in_random_schedules([] {
        std::array<Job, 2> jobs;
        Latch release;
        Latch entered;
        Pool pool("W", options(1, 2));
        pool.enqueue([&] {
            entered.count_down();
            release.wait();
        });
        entered.wait();
        const Executor where = pool.executor().with(any_sign());
        auto first = threadpool::spawn(where, jobs[0].task());
        auto second = threadpool::spawn(where, jobs[1].task());
        const bool is_released = choose(2) == 0;
        together([&] { second.cancel(); }, [&] { require(where.enqueue([] {})); },
                 [&] { is_released ? release.count_down() : first.cancel(); });
        if (!is_released) release.count_down();
        pool.wait();
        require(jobs[0].destroyed() && jobs[1].destroyed());
        require_balanced(pool);
    }));
}

TEST_CASE("a combiner applies each request once, and ends the round before it answers") {
    const auto scenario = [](auto run_threads) {
        threadpool::detail::Combiner<int> combiner;
        Data next;
        Word shown(0);
        Word numbers_seen(0);
        const auto ask = [&](Operation operation) {
            Numbering server{next, shown};
            int request = operation == Operation::push ? -1 : -2;
            combiner.run(operation, request, server);
            const auto number = static_cast<unsigned>(request);
            require(shown.load(Numbering::order, {}) > number);
            require((numbers_seen.fetch_or(1U << number, Numbering::order, {}) >> number) % 2 == 0);
        };
        const int requests =
            run_threads([&] { ask(Operation::push); }, [&] { ask(Operation::pop); });
        require(next.get() == requests);
    };
    CHECK(holds_with_preemptions(
        3, [&] { scenario([](auto push, auto pop) { return together(push, pop), 2; }); }));
    CHECK(holds_in_random_schedules([&] {
        scenario([](auto push, auto pop) {
            const auto both = [&] { push(), pop(); };
            return together(both, both, both, pop, push, pop), 9;
        });
    }));
}

TEST_CASE("free places let in exactly as many tasks as the bound") {
    CHECK(holds_in_random_schedules([] {
        const std::size_t bound = 3 + choose(2);
        Pool pool("W", options(1, bound));
        pool.pause();
        const auto try_twice = [&pool] {
            for (int i = 0; i < 2; ++i) static_cast<void>(pool.try_enqueue([] {}));
        };
        together(try_twice, try_twice, try_twice);
        require(pool.size() == bound && pool.stats().submitted == bound);
    }));
}

TEST_CASE("free places keep to a bound that is lowered, and strand no producer") {
    CHECK(holds_in_random_schedules([] {
        std::array<Job, 6> jobs;
        Pool pool("W", options(1, 3));
        const auto submit = [&](std::size_t first) {
            for (std::size_t i = first; i < first + 3; ++i) require(pool.enqueue(jobs[i].task()));
            require(pool.size() <= 3);
        };
        together([&] { submit(0); }, [&] { submit(3); },
                 [&] { pool.set_max_queued(1 + choose(3)); });
        pool.wait();
        for (const Job& job : jobs) require(job.done());
    }));
}

TEST_CASE("free places count a worker's submission, which takes none") {
    CHECK(holds_in_random_schedules([] {
        Latch added;
        Latch released;
        Pool pool("W", options(1, 4));
        require(pool.enqueue([&] { pool.enqueue([] {}), added.count_down(), released.wait(); }));
        require(pool.try_enqueue([] {}));
        added.wait();
        for (int i = 0; i < 3; ++i) static_cast<void>(pool.try_enqueue([] {}));
        require(pool.size() == 4);
        released.count_down();
    }));
}

TEST_CASE("a queue that is becoming plain again hides no ranked task, and misses no pause") {
    CHECK(holds_with_preemptions(2, [] {
        NumberQueue queue(choose(2) == 0);
        require(queue.put(1, 1) && queue.take_the_rest() == Ids{1});
        const bool pauses = choose(2) == 0;
        Ids taken;
        together([&] { taken = queue.take(2); },
                 [&] {
                     if (pauses) queue.pause();
                     require(queue.put(pauses ? 0 : -1, 2));
                 });
        require(pauses ? taken.empty() && queue.runnable() == 0 && queue.drop_all() == Ids{2}
                       : taken.size() + queue.take_the_rest().size() == 1);
    }));
    CHECK(holds_in_random_schedules([] {
        NumberQueue queue;
        require(queue.put(1, 1) && queue.take_the_rest() == Ids{1});
        const auto take_nothing = [&queue] { require(queue.take(4).empty()); };
        together(take_nothing, take_nothing, [&queue] { queue.pause(), require(queue.put(0, 2)); });
        require(queue.drop_all() == Ids{2});
    }));
}

TEST_CASE("a lock-free queue runs each task once, and never more than its permits") {
    CHECK(holds_in_random_schedules([] {
        std::array<Job, 5> jobs;
        TwoAtOnce check;
        Latch ran(jobs.size());
        Pool pool("W", options(3, choose(2) == 0 ? 0 : 4));
        const Executor two = busy_limit(pool);
        const auto submit = [&](Job& job, threadpool::Priority priority) {
            require(two.enqueue(priority, job.task([&] { check(), ran.count_down(); })));
        };
        together([&] { submit(jobs[0], {}), submit(jobs[1], {}), submit(jobs[2], {}); },
                 [&] { submit(jobs[3], any_sign()), submit(jobs[4], {}); });
        ran.wait();
        pool.wait();
        for (const Job& job : jobs) require(job.done());
    }));
}

TEST_CASE("a lock-free queue gives blocking tasks a worker each, while a waiter closes it") {
    CHECK(holds_in_random_schedules([] {
        Latch all(3);
        Pool pool("W", options(2));
        const Executor two = busy_limit(pool);
        together(
            [&] {
                for (unsigned i = choose(3); i != 0; --i) two.enqueue([] {});
                for (int i = 0; i < 2; ++i) two.enqueue([&all] { all.arrive_and_wait(); });
                all.arrive_and_wait();
            },
            [&] {
                threadpool::TaskGroup group(two);
                if (choose(2) == 0) group.run([] {});
                group.wait();
            });
    }));
}

TEST_CASE("a lock-free queue against pause, clear, end and finish") {
    CHECK(holds_in_random_schedules([] {
        std::array<Job, 4> jobs;
        Pool pool("W", options(2));
        const unsigned way = choose(4);
        const Executor two = busy_limit(pool);
        together(
            [&] {
                for (Job& job : jobs) two.enqueue(job.task());
            },
            [&] {
                if (way < 2) return way == 0 ? pool.end() : pool.finish();
                way == 2 ? pool.clear() : (pool.pause(), pool.resume());
            });
        way < 2 ? require(pool.join(for_ever)) : pool.wait();
        for (const Job& job : jobs) require(way == 3 ? job.done() : job.destroyed());
        require_balanced(pool);
    }));
}

TEST_CASE("a limit may take the queue of another, which is in use again at that moment") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(2));
        const std::array owners{busy_limit(pool), busy_limit(pool)};
        Latch ran(3);
        together([&] { busy_limit(pool).enqueue([&ran] { ran.count_down(); }); },
                 [&] {
                     for (const Executor& two : owners) two.enqueue([&ran] { ran.count_down(); });
                 });
        ran.wait();
    }));
}

TEST_CASE("a task that is cancelled behind a live one leaves its room to a producer that waits") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1, 2));
        pool.pause();
        require(pool.enqueue([] {}));
        auto second = threadpool::spawn(pool, [] {});
        together([&] { second.cancel(); }, [&] { require(pool.enqueue([] {})); });
        pool.finish();
    }));
}

TEST_CASE("a lock-free queue runs what it accepts, though there is no memory for a proxy") {
    CHECK(holds_in_random_schedules([] {
        std::array<Job, 6> jobs;
        std::array<bool, 6> is_accepted{};
        Latch gone(jobs.size());
        Pool pool("W", 2);
        const Executor two = busy_limit(pool);
        const unsigned first_failure = choose(jobs.size());
        for (std::size_t i = 0; i < jobs.size(); ++i) {
            if (i == first_failure) failing_aligned_allocations = 1 + choose(8);
            if (choose(3) == 0) pool.enqueue(any_sign(), [] {});
            is_accepted[i] = two.enqueue(jobs[i].task([last = on_destruction(gone)] {}));
        }
        gone.wait();
        failing_aligned_allocations = 0;
        pool.wait();
        for (std::size_t i = 0; i < jobs.size(); ++i) require(jobs[i].done() == is_accepted[i]);
    }));
}

TEST_CASE("a limit that gives way, or is opening its queue, still gets a worker for each permit") {
    CHECK(holds_in_random_schedules([] {
        Latch all(3);
        Latch urgent_ran;
        Pool pool("W", 3);
        const Executor two = busy_limit(pool);
        const auto hold_worker = [&] {
            urgent_ran.count_down();
            all.wait();
        };
        const auto call_urgent = [&] { pool.enqueue(threadpool::Priority{-1}, hold_worker); };
        for (unsigned i = choose(4); i != 0; --i) two.enqueue([] {});
        two.enqueue(call_urgent);
        for (int i = 0; i < 2; ++i) two.enqueue([&all] { all.arrive_and_wait(); });
        urgent_ran.wait();
        all.arrive_and_wait();
    }));
}

TEST_CASE("two workloads are busy in turn, and each gets every worker") {
    CHECK(holds_in_random_schedules([] {
        std::array<Latch, 4> pairs{Latch(3), Latch(3), Latch(3), Latch(3)};
        Pool pool("W", 2);
        const std::array tenants{threadpool::Workload(pool), threadpool::Workload(pool)};
        for (Latch& pair : pairs) {
            const threadpool::Workload& tenant = tenants[choose(2)];
            for (unsigned i = choose(3); i != 0; --i) tenant.enqueue([] {});
            for (int i = 0; i < 2; ++i) tenant.enqueue([&pair] { pair.arrive_and_wait(); });
            pair.arrive_and_wait();
        }
    }));
}

TEST_CASE("whoever finds a lock-free queue open, by any of its words, sees how it was opened") {
    CHECK(holds_in_random_schedules([] {
        threadpool::detail::LockFreeQueue queue;
        Data limit;
        const auto open = [&] {
            limit.set(1);
            queue.open({1}, 2, 0, 0);
        };
        const auto look = [&] {
            const unsigned way = choose(3);
            const bool is_open = way == 0   ? queue.is_open()
                                 : way == 1 ? queue.count_task().is_open()
                                            : queue.begin_running().is_open();
            if (is_open) require(limit.get() == 1 && queue.permits() == 2 && queue.priority() == 1);
        };
        together(open, look);
    }));
}

TEST_CASE("a step that finds no memory for its place ends once, though it is cancelled meanwhile") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        threadpool::Promise<void> start;
        Pool pool("W", 1);
        pool.pause();
        auto future = start.future().then(pool.executor().with({-1}), job.task());
        for (unsigned i = choose(5); i != 0; --i) pool.enqueue(threadpool::Priority{-1}, [] {});
        failing_aligned_allocations = 100;
        together([&] { start.set_value(); }, [&] { future.cancel(); });
        failing_aligned_allocations = 0;
        require(future.ready() && job.destroyed());
        pool.resume();
        pool.wait();
        require_balanced(pool);
    }));
}

TEST_CASE("a strand's lock-free queue keeps its order, while a future's task closes it") {
    CHECK(holds_in_random_schedules([] {
        constexpr int tasks = 6;
        Data next;
        Pool pool("W", options(2));
        const Executor serial = threadpool::strand(pool);
        const auto submit_in_order = [&] {
            for (int i = 0; i < tasks; ++i) {
                serial.enqueue([&next, i] {
                    require(next.get() == i);
                    next.set(i + 1);
                });
            }
        };
        together(submit_in_order, [&] {
            dawdle(200);
            threadpool::spawn(serial, [&next] { next.set(next.get()); }).get();
        });
        pool.wait();
        require(next.get() == tasks);
    }));
}

}  // namespace model

// Destructors that finish work, and the waits for room that a bound or a token ends.
#include "model/scenario.hh"
#include "threadpool/blocking.hh"
#include "threadpool/limit.hh"
#include "threadpool/shared_threads.hh"
#include "threadpool/task.hh"
#include "threadpool/task_group.hh"
#include "threadpool/timers.hh"

namespace model {
namespace {

threadpool::Task<> await_event(threadpool::Future<void> event) {
    co_await std::move(event);
}

template <typename Error>
bool fails_with(threadpool::Future<void> future) try {
    future.get();
    return false;
} catch (const Error&) {
    return true;
}

}  // namespace

TEST_CASE("an Options pool's destructor runs what is queued, and what that submits") {
    CHECK(holds_in_random_schedules([] {
        Job parent;
        Job child;
        Job held;
        bool is_accepted = false;
        threadpool::SharedThreads shared(1);
        threadpool::Options chosen = choose(2) == 0 ? options(2) : retiring(2);
        if (choose(3) == 0) chosen.threads_from = &shared;
        std::optional<Pool> pool(std::in_place, "W", chosen);
        const threadpool::Executor where =
            choose(2) == 0 ? pool->executor() : threadpool::strand(*pool);
        const threadpool::Executor hold = threadpool::keep_alive(where);
        if (choose(3) == 0) pool->pause();
        where.enqueue(parent.task([&] {
            const threadpool::Blocking blocking;
            require(where.enqueue(child.task()));
        }));
        together([&] { pool.reset(); }, [&] { is_accepted = hold.enqueue(held.task()); });
        require(parent.done() && child.done());
        require(held.destroyed() && held.runs() == (is_accepted ? 1 : 0));
    }));
}

TEST_CASE("that destructor ends the suspended Task that a running task waits for") {
    CHECK(holds_in_random_schedules([] {
        Job waiter;
        threadpool::Promise<void> never;
        threadpool::Options chosen = options(1 + choose(2));
        chosen.max_spare_threads = choose(2);
        std::optional<Pool> pool(std::in_place, "W", chosen);
        const threadpool::Executor where = *pool;
        where.enqueue(waiter.task([&] {
            require(fails_with<threadpool::Cancelled>(spawn(where, await_event(never.future()))));
        }));
        pool.reset();
        require(waiter.done());
    }));
}

TEST_CASE("a group's destructor runs its tasks, unless a token stops them") {
    CHECK(holds_in_random_schedules([] {
        std::array<Job, 2> jobs;
        Pool pool("W", options(1));
        const threadpool::StopSource source;
        const bool stops = choose(2) == 0;
        const bool waits = choose(2) == 0;
        bool has_thrown = false;
        const auto use_group = [&] {
            threadpool::TaskGroup group(pool.until(source.token()));
            for (Job& job : jobs) group.run(job.task());
            try {
                if (waits) group.wait();
            } catch (const threadpool::Cancelled&) {
                has_thrown = true;
            }
        };
        together(use_group, [&] { static_cast<void>(stops && source.request_stop()); });
        const bool have_all_run = jobs[0].done() && jobs[1].done();
        require(jobs[0].destroyed() && jobs[1].destroyed());
        require(have_all_run || stops);
        require(!waits || has_thrown != have_all_run);
    }));
}

TEST_CASE("a deadline comes whenever its Timers is destroyed, and the thread then goes") {
    CHECK(holds_in_random_schedules([] {
        threadpool::Promise<void> never;
        threadpool::Promise<void> soon;
        std::optional<threadpool::Timers> timers(std::in_place);
        threadpool::Future<void> late = timers->timeout(never.future(), 1ms);
        threadpool::Future<void> racing = timers->timeout(soon.future(), 1h);
        together([&] { timers.reset(); }, [&] { soon.set_value(); });
        require(fails_with<threadpool::TimedOut>(std::move(late)));
        racing.wait();
    }));
}

TEST_CASE("every producer that waits for room in a limit gets in") {
    CHECK(holds_in_random_schedules([] {
        std::array<Job, 4> jobs;
        Pool pool("W", options(2, 1));
        const threadpool::Executor limit = threadpool::limit(pool, 1 + choose(2));
        const auto submit_two = [&](std::size_t first) {
            require(limit.enqueue(jobs[first].task()) && limit.enqueue(jobs[first + 1].task()));
        };
        together([&] { submit_two(0); }, [&] { submit_two(2); });
        pool.wait();
        for (const Job& job : jobs) require(job.done());
    }));
}

TEST_CASE("a stop ends a wait for room, whether or not room comes too") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        Pool pool("W", options(1, 1));
        const threadpool::Executor where =
            choose(2) == 0 ? pool.executor() : threadpool::strand(pool);
        const threadpool::StopSource source;
        const threadpool::Executor request = where.until(source.token());
        const bool resumes = choose(2) == 0;
        pool.pause();
        where.enqueue([] {});
        together([&] { require(request.enqueue(job.task())); }, [&] { source.request_stop(); },
                 [&] {
                     if (resumes) pool.resume();
                 });
        pool.resume();
        pool.wait();
        require(job.destroyed() && (resumes || job.runs() == 0));
        require_balanced(pool);
    }));
}

TEST_CASE("a pool's bound changes, while a limit's first producer makes its own") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1, 2));
        const threadpool::Executor serial = threadpool::strand(pool);
        pool.pause();
        pool.set_max_queued(0);
        require(serial.enqueue([] {}));
        const auto submit = [&] {
            pool.set_max_queued(2);
            static_cast<void>(serial.try_enqueue([] {}));
        };
        together(submit, [&pool] { pool.set_max_queued(3); });
        pool.resume();
    }));
}

}  // namespace model

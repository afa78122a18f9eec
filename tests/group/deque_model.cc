// The deque alone, and then its part in the wake protocol.
#include "model/scenario.hh"
#include "threadpool/group/work_deque.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"

namespace model {
namespace {

using threadpool::TaskGroup;
using threadpool::detail::Fork;
using threadpool::detail::TaskSet;
using threadpool::detail::WorkDeque;

struct BareSet final : TaskSet {
    BareSet() : TaskSet(nullptr, 0, nullptr, nullptr, nullptr) {}
};

// A deque whose tasks belong to two sets in turn. Each must be taken exactly once.
template <std::size_t count>
class Taken {
public:
    void push(std::size_t task) {
        threadpool::detail::ErasedTask erased;
        runs_[task].set(10);
        const auto run = [&runs = runs_[task]] { runs.set(runs.get() + 1); };
        erased.emplace<decltype(run)>(threadpool::detail::Cells{}, run);
        require(deque_.push(sets_[task % 2], erased, 0, false));
    }

    void pop() {
        if (Fork fork; deque_.pop(nullptr, fork)) fork.task.run();
    }

    // From one set, or from either if it is 2.
    bool steal(std::size_t set) {
        Fork fork;
        WorkDeque::Index cursor = 0;
        const auto wanted = [&](const TaskSet& found) { return set == 2 || &found == &sets_[set]; };
        if (!deque_.steal(wanted, set == 2 ? nullptr : &sets_[set].span, cursor, fork))
            return false;
        fork.task.run();
        return true;
    }

    void require_all_once() {
        while (deque_.size() != 0) require(steal(2));
        for (const Data& runs : runs_) require(runs.get() == 11);
    }

private:
    std::array<BareSet, 2> sets_;
    std::array<Data, count> runs_;
    WorkDeque deque_;
};

}  // namespace

TEST_CASE("the owner and a thief race for the last task") {
    CHECK(holds_in_every_schedule([] {
        Taken<1> tasks;
        tasks.push(0);
        together([&] { tasks.pop(); }, [&] { tasks.steal(2); });
        tasks.require_all_once();
    }));
}

TEST_CASE("a deque wraps, closes its holes and grows, under thieves that pick and choose") {
    CHECK(holds_with_preemptions(2, [] {
        Taken<5> tasks;
        const unsigned pops = choose(16);
        const unsigned wanted = choose(3);
        tasks.push(0);
        together(
            [&] {
                for (unsigned task = 1; task < 5; ++task) {
                    tasks.push(task);
                    if ((pops >> (task - 1) & 1U) != 0) tasks.pop();
                }
            },
            [&] { tasks.steal(wanted), tasks.steal(2); });
        tasks.require_all_once();
    }));
}

TEST_CASE("a task on the deque of a blocked worker wakes another") {
    const auto scenario = [] {
        Latch done;
        Pool pool("W", choose(2) == 0 ? options(2) : retiring(2));
        pool.enqueue([&] {
            Latch stolen;
            Job job;
            TaskGroup group(pool);
            group.run(job.task([&stolen] { stolen.count_down(); }));
            stolen.wait();
            group.wait();
            require(job.done());
            done.count_down();
        });
        done.wait();
    };
    CHECK(holds_with_preemptions(1, scenario));
}

TEST_CASE("a guest's offer and an outsider's task each wake a worker that is going to sleep") {
    CHECK(holds_with_preemptions(2, [] {
        Pool pool("W", options(1));
        submit_and_await(pool);
        Latch ran;
        const auto wait = [&ran] { ran.wait(); };
        const auto run = [&ran] { ran.count_down(); };
        if (choose(2) == 0) return threadpool::parallel_invoke(pool, wait, run);
        TaskGroup group(pool);
        group.run(run);
        wait();
    }));
}

TEST_CASE("a worker that was kept for a guest's task retires after it") {
    CHECK(holds_in_random_schedules([] {
        Latch stopped;
        threadpool::Options retires = retiring(1);
        retires.on_worker_stop = [&stopped, first = true](std::size_t /*index*/) mutable {
            if (std::exchange(first, false)) stopped.count_down();
        };
        Pool pool("W", retires);
        TaskGroup group(pool);
        group.run([] {});
        group.wait();
        if (pool.stats().threads_started != 0) stopped.wait();
    }));
}

TEST_CASE("wakeups spread until every blocking fork has a thread") {
    CHECK(holds_in_random_schedules([] {
        Latch all(4);
        const auto meet = [&all] { all.arrive_and_wait(); };
        Pool pool("W", options(3));
        TaskGroup group(pool);
        pool.enqueue(meet);
        group.run([&] { group.run(meet), group.run(meet), meet(); });
        group.wait();
    }));
}

TEST_CASE("a worker that spins for forks does not keep a queued task waiting") {
    CHECK(holds_in_random_schedules([] {
        Latch all(3);
        const auto meet = [&all] { all.arrive_and_wait(); };
        Pool pool("W", 2);
        TaskGroup group(pool);
        group.run([] {});
        pool.enqueue(meet);
        group.run(meet);
        meet();
    }));
}

TEST_CASE("tasks in a deque against end, finish, clear and cancel") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(2, choose(2)));
        std::array<Job, 4> jobs;
        TaskGroup group(pool);
        const unsigned way = choose(4);
        bool threw = false;
        group.run([&] {
            for (Job& job : jobs) group.run(job.task());
        });
        together(
            [&] {
                if (way == 0) pool.end();
                if (way == 1) pool.finish();
                if (way == 2) pool.clear();
                if (way == 3) group.cancel();
            },
            [&] {
                try {
                    choose(2) == 0 ? group.wait() : require(group.wait_for(for_ever));
                } catch (const std::runtime_error&) {
                    threw = true;
                }
                for (const Job& job : jobs) require(job.done() || threw || way == 3);
            });
        require(!threw || way == 1 || way == 2);
        way < 2 ? require(pool.join(for_ever)) : pool.wait();
        require_balanced(pool);
    }));
}

TEST_CASE("a stop against a group's spawn, wait and destruction") {
    CHECK(holds_with_preemptions(2, [] {
        Pool pool("W", 0);
        const threadpool::StopSource root;
        Job job;
        const bool waits = choose(2) == 0;
        bool has_thrown = false;
        together([&] { root.request_stop(); },
                 [&] {
                     TaskGroup group(pool, threadpool::StopSource(root.token()).token());
                     group.run(job.task());
                     try {
                         if (waits) static_cast<void>(group.wait_for(for_ever));
                     } catch (const threadpool::Cancelled&) {
                         has_thrown = true;
                     }
                 });
        require(job.destroyed() && has_thrown == waits && (job.runs() == 0 || !waits));
    }));
}

TEST_CASE("two waiters that each run a task both learn of an exception") {
    CHECK(holds_with_preemptions(1, [] {
        Pool pool("W", 0);
        TaskGroup group(pool);
        Latch both(2);
        group.run([&both] { both.arrive_and_wait(); });
        group.run([&both] { both.arrive_and_wait(), throw 1; });
        const auto wait = [&group] {
            try {
                group.wait();
                require(false);
            } catch (int) {
            }
        };
        together(wait, wait);
    }));
}

}  // namespace model

#include <algorithm>
#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "ledger.hh"
#include "run.hh"
#include "support/eager.hh"
#include "threadpool/limit.hh"
#include "threadpool/task.hh"
#include "threadpool/task_group.hh"
#include "threadpool/timers.hh"
#include "threadpool/workload.hh"

namespace programs {
namespace {

using threadpool::Executor;
using threadpool::Priority;

// A level is gained each microsecond. So ranks are hours apart, and a handicap is soon made up.
constexpr std::int64_t levels_per_rank = 10'000'000'000;
constexpr std::int64_t handicap = 50;
constexpr Priority most_urgent{-2 * levels_per_rank};

Eager<> hop(Executor where, std::function<void()> task) {
    co_await threadpool::schedule(where);
    task();
}

// A pool whose only worker is kept in a task, which submits what it is asked to.
class HeldPool {
public:
    explicit HeldPool(bool ages) : pool_("probe", options(ages)) {
        pool_.enqueue([this] {
            for (std::function<void()> request; requests_.wait_dequeue(request), request;) {
                request();
                replies_.enqueue(0);
            }
        });
        on_worker([] {});
    }

    void submit(const Probe& probe, const std::function<void()>& task) {
        const Priority priority{probe.rank * levels_per_rank + (probe.is_old ? handicap : 0)};
        const Executor where = pool_.executor().with(priority);
        enter(probe.entry, where, task);
    }

    void run_all() {
        requests_.enqueue(nullptr);
        pool_.wait();
    }

private:
    static threadpool::Options options(bool ages) {
        threadpool::Options result{1};
        result.max_spare_threads = 0;
        if (ages) result.ageing = 1us;
        return result;
    }

    void on_worker(std::function<void()> request) {
        requests_.enqueue(std::move(request));
        int reply = 0;
        replies_.wait_dequeue(reply);
    }

    void enter(Probe::Entry entry, const Executor& where, const std::function<void()>& task) {
        switch (entry) {
            case Probe::Entry::enqueue:
                return static_cast<void>(where.enqueue(task));
            case Probe::Entry::try_enqueue:
                return static_cast<void>(where.try_enqueue(task));
            case Probe::Entry::bulk:
                return static_cast<void>(pool_.enqueue_bulk(where.priority(), &task, 1));
            case Probe::Entry::async:
                return static_cast<void>(where.async(task));
            case Probe::Entry::spawn:
                return static_cast<void>(spawn(where, task));
            case Probe::Entry::then:
                return static_cast<void>(
                    threadpool::when_all().then(where, [task](auto) { task(); }));
            case Probe::Entry::timer:
                timers_.after(where, 0s, task);
                return timers_.sleep({}, 0s).wait();  // The timer has been submitted by then.
            case Probe::Entry::schedule:
                return static_cast<void>(hop(where, task));
            case Probe::Entry::outside_group:
                return groups_.emplace_back(where).run(task);
            case Probe::Entry::inside_group:
                return on_worker([&] { groups_.emplace_back(where).run(task); });
            case Probe::Entry::strand:
                return static_cast<void>(strand(where).enqueue(task));
            case Probe::Entry::behind_in_strand: {
                const Executor serial = strand(where);
                serial.enqueue(most_urgent, [] {});
                return static_cast<void>(serial.enqueue(task));
            }
            case Probe::Entry::nested_limit:
                return static_cast<void>(strand(limit(where, 2)).enqueue(task));
            case Probe::Entry::group_on_limit:
                return groups_.emplace_back(limit(where, 2)).run(task);
            case Probe::Entry::spawn_on_limit:
                return on_worker([&] { spawn(strand(where), task); });
            case Probe::Entry::until:
                return static_cast<void>(
                    where.until(threadpool::StopSource().token()).enqueue(task));
            case Probe::Entry::keep_alive:
                return static_cast<void>(keep_alive(where).enqueue(task));
            case Probe::Entry::task:
                return static_cast<void>(
                    spawn(where, [task]() -> threadpool::Task<> { co_return task(); }));
            case Probe::Entry::shared_then:
                return static_cast<void>(
                    threadpool::when_all().share().then(where, [task](auto) { task(); }));
            case Probe::Entry::workload:
                return static_cast<void>(threadpool::Workload(where).enqueue(task));
            case Probe::Entry::behind_in_workload: {
                const threadpool::Workload tenant(where);
                tenant.enqueue(most_urgent, [] {});
                return static_cast<void>(tenant.enqueue(task));
            }
            case Probe::Entry::nested_workload:
                return static_cast<void>(
                    threadpool::Workload(threadpool::Workload(where), {}).enqueue(task));
        }
    }

    BlockingConcurrentQueue<std::function<void()>> requests_;
    BlockingConcurrentQueue<int> replies_;
    ThreadPool<> pool_;
    threadpool::Timers timers_;
    std::deque<threadpool::TaskGroup> groups_;
};

}  // namespace

void run_probes(const Program& program) {
    if (program.probes.empty()) return;
    std::vector<std::pair<std::int64_t, bool>> started;
    HeldPool pool(program.probes_age);
    for (const bool is_old : {true, false}) {
        for (const Probe& probe : program.probes) {
            if (probe.is_old != is_old) continue;
            pool.submit(probe, [&] {
                started.emplace_back(probe.rank, probe.is_old != program.probes_age);
            });
        }
        const auto aged =
            std::chrono::steady_clock::now() + std::chrono::microseconds(2 * handicap);
        if (is_old && program.probes_age) std::this_thread::sleep_until(aged);
    }
    pool.run_all();
    expect(started.size() == program.probes.size(), "every probe runs");
    expect(std::is_sorted(started.begin(), started.end()),
           "priority and ageing survive each way in");
}

}  // namespace programs

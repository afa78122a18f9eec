#include "run.hh"

#include <thread>

#include "calls.hh"
#include "faults/injector.hh"

namespace programs {
namespace {

// A pool that could not make a thread tries again only when it is next used. Doing that in other
// programs could hide a lost wakeup.
void retry_threads(Stage& stage) {
    for (std::optional<ThreadPool<>>& pool : stage.pools) {
        if (pool) static_cast<void>(pool->wait_for(0s));
    }
}

// Every program here finishes.
void check_reports(const Stage& stage) {
    for (const std::optional<threadpool::Inspector>& inspector : stage.inspectors) {
        const std::string report = inspector ? inspector->report() : "";
        const bool has_cycle = report.find("deadlock") != std::string::npos ||
                               report.find("each other") != std::string::npos;
        if (has_cycle) std::fputs(report.c_str(), stderr);
        expect(!has_cycle, "an inspector finds no cycle in a pool that goes on");
    }
}

// It lets a few tasks start meanwhile, but does not depend on that.
void linger(const Stage& stage, std::size_t tasks) {
    const std::size_t goal = stage.ledger.started() + tasks;
    for (int i = 0; i < 50 && stage.ledger.started() < goal; ++i) std::this_thread::yield();
}

// A limit is never raised above the one that the ledger checks, nor left below it.
void change_workloads(const Stage& stage, std::size_t amount) {
    for (std::size_t at = 0; at < stage.workloads.size(); ++at) {
        const std::optional<threadpool::Workload>& workload = stage.workloads[at];
        const Place& place = stage.program.places[at];
        if (!workload) continue;
        workload->set_weight(static_cast<double>(amount) / 2);
        if (place.max_queued != 0) workload->set_max_queued(amount - 1);
        workload->set_max_running(1);
        linger(stage, amount);
        workload->set_max_running(place.width);
    }
}

void apply(Stage& stage, const Event& event, const std::atomic<std::size_t>& threads_left) {
    ThreadPool<>& pool = *stage.pools[event.pool];
    const auto run_short_of = [&](Resource& resource) {
        resource.fail_after(static_cast<std::int64_t>(event.amount) - 1,
                            event.after % 2 == 0 ? 1 : 20);
        linger(stage, threads_left != 0 ? 4 : 0);
        resource.restore();
    };
    switch (event.kind) {
        case Event::Kind::pause:
            pool.pause();
            linger(stage, event.amount);
            return pool.resume();
        case Event::Kind::set_max_threads:
            return pool.set_max_threads(event.amount);
        case Event::Kind::set_max_queued:
            // A wait for room needs the pool's workers, which rule.hh allows for no fixed pool.
            if (stage.program.places[event.pool].kind == Place::Kind::fixed) return;
            return pool.set_max_queued(event.amount - 1);
        case Event::Kind::set_budget:
            return stage.shared.set_max_threads(event.amount);
        case Event::Kind::set_workloads:
            return change_workloads(stage, event.amount);
        case Event::Kind::wait:
            return static_cast<void>(pool.wait_for(std::chrono::microseconds(100 * event.amount)));
        case Event::Kind::clear:
            return pool.clear();
        case Event::Kind::stop:
            return static_cast<void>(stage.stop.request_stop());
        case Event::Kind::end:
            return pool.end();
        case Event::Kind::finish:
            return pool.finish();
        case Event::Kind::shutdown:
            return static_cast<void>(pool.shutdown(std::chrono::microseconds(20 * event.amount)));
        case Event::Kind::no_memory:
            return run_short_of(memory);
        case Event::Kind::no_threads:
            return run_short_of(thread_starts);
    }
}

// The tasks that the pool must have run, if each of the program's is one of them and no other is.
std::optional<std::size_t> exact_count(Stage& stage, std::size_t pool) {
    bool is_exact = stage.is_calm;
    std::size_t count = stage.ledger.ran_on(pool);
    for (const Task& thread : stage.program.threads) {
        for_each_task(thread, [&](const Task& task) {
            for (const Call& call : task.calls) {
                if (stage.program.pool_of(call.place) != pool) continue;
                is_exact = is_exact && info(call.way).wait != Wait::shares &&
                           call.way != Way::task &&
                           (call.way != Way::sleep || call.patience < Patience::short_timeout);
                if (stage.ledger[task].starts != 0) count += call.fillers;
                if (call.way == Way::sleep && stage.ledger[task].starts != 0) ++count;
            }
        });
    }
    return is_exact ? std::optional(count) : std::nullopt;
}

void check_workload(const threadpool::Stats& stats, const threadpool::Stats& of_pool) {
    expect(stats.submitted == stats.completed + stats.discarded && stats.queued == 0 &&
               stats.running == 0,
           "a workload counts each accepted task once");
    expect(stats.shed <= stats.discarded && stats.shed <= of_pool.shed &&
               stats.completed <= of_pool.completed && stats.discarded <= of_pool.discarded,
           "a workload's tasks are among its pool's");
}

void check_counters(Stage& stage, std::size_t place) {
    const threadpool::Stats stats = stage.pools[place]->stats();
    expect(stats.submitted == stats.completed + stats.discarded,
           "each accepted task is counted once");
    expect(stats.queued == 0 && stats.running == 0, "a pool at rest has no task");
    const std::optional<std::size_t> count = exact_count(stage, place);
    expect(!count || stats.completed == *count,
           "the tasks that ran are those counted as completed");
    if (stage.program.places[place].kind == Place::Kind::fixed && stage.program.events.empty()) {
        expect(stats.threads_started == stage.program.places[place].width,
               "a fixed pool makes no thread");
    }
    if (!stage.inspectors[place] || !stage.is_calm) return;
    threadpool::Stats seen;
    for (const auto& [label, counts] : stage.inspectors[place]->by_label()) {
        seen.completed += counts.completed;
        seen.discarded += counts.discarded;
    }
    expect(seen.completed == stats.completed && seen.discarded == stats.discarded,
           "an inspector counts what its pool does");
}

}  // namespace

void run_threads(const Program& program) {
    Stage stage(program);
    std::atomic<std::size_t> threads_left{program.threads.size()};
    std::vector<std::thread> threads;
    threads.reserve(program.threads.size());
    for (const Task& task : program.threads) {
        threads.emplace_back([&] {
            try {
                run_task(stage, task);
            } catch (const Planned&) {
            }
            --threads_left;
        });
    }
    bool was_short = false;
    const auto wait_until = [&](auto condition) {
        for (; !condition(); std::this_thread::yield()) {
            if (was_short) retry_threads(stage);
            check_reports(stage);
        }
    };
    for (const Event& event : program.events) {
        wait_until([&] { return stage.ledger.started() >= event.after || threads_left == 0; });
        if (event.kind == Event::Kind::shutdown && was_short) continue;  // Nobody would retry.
        apply(stage, event, threads_left);
        was_short = was_short || event.is_shortage();
    }
    const auto is_watched = [](const Place& place) { return place.is_watched; };
    if (was_short || std::any_of(program.places.begin(), program.places.end(), is_watched))
        wait_until([&] { return threads_left == 0; });
    for (std::thread& thread : threads) thread.join();
    wait_until([&] { return stage.closures == 0; });

    expect(!stage.is_calm || stage.ledger.all_owed_have_run(), "every accepted task runs");
    wait_until([&] { return stage.ledger.all_errors_are_known(); });
    for (std::optional<ThreadPool<>>& pool : stage.pools) {
        if (pool) pool->shutdown(1h);
    }
    for (std::size_t place = 0; place < program.places.size(); ++place) {
        if (stage.pools[place]) check_counters(stage, place);
        if (!stage.workloads[place]) continue;
        check_workload(stage.workloads[place]->stats(),
                       stage.pools[program.pool_of(place)]->stats());
    }
}

}  // namespace programs

// This library, in the ways that servers set it up.
#pragma once

#include <deque>
#include <string>

#include "../workloads.hh"
#include "threadpool.hh"
#include "threadpool/limit.hh"
#include "threadpool/shared_threads.hh"
#include "threadpool/task.hh"
#include "threadpool/timers.hh"
#include "threadpool/workload.hh"

namespace manycore {

struct Way {
    enum class Door : std::uint8_t {
        pool,
        resumed_pool,
        limit,
        strands,
        small_pools,
        futures,
        until,
        tasks,
        timeouts,
        workloads,
        one_workload
    };

    const char* name;
    Door door = Door::pool;
    bool is_bounded = false;
    bool borrows = false;
    bool ages = false;
    int priorities = 1;
};

inline constexpr std::array<Way, 17> ways{{
    {"on_demand"},
    {"resumed", Way::Door::resumed_pool},
    {"bounded", Way::Door::pool, true},
    {"borrowing", Way::Door::pool, false, true},
    {"clickhouse", Way::Door::pool, true, true},
    {"clickhouse_priorities", Way::Door::pool, true, true, false, 3},
    {"ageing", Way::Door::pool, false, false, true},
    {"ranks", Way::Door::pool, false, false, false, 100},
    {"limit", Way::Door::limit},
    {"strands", Way::Door::strands},
    {"queries", Way::Door::small_pools, false, true},
    {"futures", Way::Door::futures},
    {"until", Way::Door::until},
    {"tasks", Way::Door::tasks},
    {"timeouts", Way::Door::timeouts},
    {"workloads", Way::Door::workloads},
    {"one_workload", Way::Door::one_workload},
}};

class Server {
public:
    explicit Server(const Way& way) : way_(way), shared_(width()) {
        const bool is_split = way.door == Way::Door::small_pools;
        threadpool::Options options{is_split ? 4 : width()};
        options.min_threads = way.borrows ? 0 : width();
        options.threads_from = way.borrows ? &shared_ : nullptr;
        options.max_queued = way.is_bounded ? 10'000 : 0;
        options.ageing = std::chrono::milliseconds(way.ages ? 1 : 0);
        while (pools_.size() < (is_split ? width() : 1)) {
            doors_.push_back(pools_.emplace_back("W{}", options));
        }
        ThreadPool<>& pool = pools_.front();
        if (way.door == Way::Door::resumed_pool) pool.pause(), pool.resume();
        if (way.door == Way::Door::limit) doors_ = {threadpool::limit(pool, width())};
        if (way.door == Way::Door::strands) {
            doors_.resize(4000);
            for (threadpool::Executor& door : doors_) door = threadpool::strand(pool);
        }
        if (way.door == Way::Door::until)
            doors_ = {threadpool::keep_alive(pool).until(threadpool::StopSource().token())};
        if (way.door >= Way::Door::workloads) {
            doors_.resize(way.door == Way::Door::workloads ? 16 : 1);
            for (threadpool::Executor& door : doors_) door = threadpool::Workload(pool);
        }
        rest(5000);
    }

    // Each producer goes round the doors and the priorities, from a start of its own.
    template <typename Task>
    void post(Task task) {
        thread_local std::size_t turn = 251 * next_producer();
        const threadpool::Executor& door = doors_[++turn % doors_.size()];
        if (way_.door == Way::Door::futures) {
            threadpool::spawn(door, [] {}).then(door, task);
        } else if (way_.door == Way::Door::tasks) {
            spawn(door, [](Task work) -> threadpool::Task<> { co_return work(); }(task));
        } else if (way_.door == Way::Door::timeouts) {
            static_cast<void>(timers_.timeout(threadpool::spawn(door, task), 1h));
        } else {
            door.enqueue({static_cast<std::int64_t>(turn * 37) % way_.priorities}, task);
        }
    }

private:
    static std::size_t width() { return static_cast<std::size_t>(workers); }

    UNSEEN static std::size_t next_producer() {
        static std::size_t count = 0;
        return count++;
    }

    const Way way_;
    threadpool::SharedThreads shared_;
    std::deque<ThreadPool<>> pools_;
    std::vector<threadpool::Executor> doors_;
    threadpool::Timers timers_;
};

// 10,000 tasks come at once, and then requests at 70% load. How long until one of those waits under
// 50 µs again? It is given over the time that a perfect pool would take.
inline void recover_from_burst(const std::string& name, Server& server) {
    constexpr int burst = 10'000;
    constexpr double mean = 1e4;
    const double ideal = burst * mean / (0.3 * workers);
    const double gap = mean * producers() / (0.7 * workers);
    const int at_once = burst / producers();
    const int each = at_once + static_cast<int>(3 * ideal / gap);
    static double last_late_arrival;
    const auto note_if_late = [](double due) UNSEEN {
        if (machine_now() - due > 50e3 && due > last_late_arrival) last_late_arrival = due;
    };
    const double start = on_producers([&](int producer, double due) {
        for (int i = 0; i < each; ++i) {
            if (i >= at_once) due += gap;
            machine_work(std::max(0.0, due - machine_now()));
            server.post([note_if_late, due, time = length(mean, i, producer)] {
                note_if_late(due);
                machine_work(time);
                done();
            });
        }
    });
    await(each * producers());
    report(name + "_over_ideal", (last_late_arrival - start) / ideal);
}

// The program's own pool stays idle in these.
template <typename Pool>
Workloads<Pool> way_workloads() {
    Workloads<Pool> all;
    for (const Way& way : ways) {
        const auto add = [&all, &way](const char* load, auto run) {
            const std::string name = std::string("way_") + way.name + load;
            all[name] = [&way, name, run](Pool& /*pool*/) { run(name, *new Server(way)); };
        };
        add("_flood", [](const std::string& name, Server& server) {
            flood_over_ideal(name, 1e4, 2000, plain(server));
        });
        add("_serve", [](const std::string& name, Server& server) {
            serve_for_p99(name, 1e4, plain(server));
        });
        if (way.is_bounded && way.borrows) add("_burst", recover_from_burst);
    }
    return all;
}

}  // namespace manycore

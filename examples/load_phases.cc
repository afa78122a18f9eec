// An elastic pool with a bounded queue, under a load that changes. It prints what the counters say
// of each phase; docs/counters.md explains how to read them.
//
//     load_phases [--prometheus]
#include <cinttypes>
#include <cstdio>
#include <string_view>

#include "threadpool.hh"
#include "threadpool/prometheus.hh"

namespace {

using Clock = std::chrono::steady_clock;

struct Phase {
    const char* name;
    int clients;
    std::chrono::microseconds between_jobs;  // For each client.
    std::chrono::microseconds job_time;      // Spent waiting, as on a disk or a database.
};

constexpr auto phase_time = 500ms;
constexpr std::array<Phase, 5> phases{{
    {"quiet", 1, 10ms, 1ms},
    {"busy", 4, 2ms, 2ms},
    {"saturated", 4, 500us, 8ms},
    {"contended", 8, 0us, 0us},
    {"quiet", 1, 10ms, 1ms},
}};

// Sheds load: a job that finds the queue full is turned away.
void send_jobs(ThreadPool<>& pool, const Phase& phase, Clock::time_point end) {
    while (Clock::now() < end) {
        static_cast<void>(
            pool.try_enqueue([time = phase.job_time] { std::this_thread::sleep_for(time); }));
        std::this_thread::sleep_for(phase.between_jobs);
    }
}

threadpool::Stats run_phase(ThreadPool<>& pool, const Phase& phase) {
    const threadpool::Stats before = pool.stats();
    const Clock::time_point end = Clock::now() + phase_time;
    std::vector<std::thread> clients(static_cast<std::size_t>(phase.clients));
    for (auto& client : clients) client = std::thread(send_jobs, std::ref(pool), phase, end);
    std::this_thread::sleep_until(end);
    const threadpool::Stats during = pool.stats().since(before);
    for (auto& client : clients) client.join();
    pool.wait();
    return during;
}

void print(const char* phase, const threadpool::Stats& stats) {
    using Milliseconds = std::chrono::duration<double, std::milli>;
    std::printf("%-10s %9" PRIu64 " %9" PRIu64 " %7" PRIu64 " %8" PRIu64 " %8" PRIu64
                " %12.3f %13.3f\n",
                phase, stats.completed, stats.rejected, stats.queued, stats.running, stats.workers,
                Milliseconds(stats.queue_wait.quantile(0.5)).count(),
                Milliseconds(stats.lock_wait).count());
}

}  // namespace

int main(int argc, char** argv) {
    const bool prometheus = argc == 2 && std::string_view(argv[1]) == "--prometheus";
    if (argc > 1 && !prometheus) {
        std::fputs("usage: load_phases [--prometheus]\n", stderr);
        return 2;
    }

    threadpool::Options options;
    options.max_threads = 16;
    options.max_free_threads = 2;
    options.idle_timeout = 100ms;
    options.max_queued = 500;
    ThreadPool<> pool("job{:02}", options);

    if (!prometheus) {
        std::puts(
            "phase      completed  rejected  queued  running  workers  wait_p50_ms  lock_wait_ms");
    }
    for (const Phase& phase : phases) {
        const threadpool::Stats stats = run_phase(pool, phase);
        if (!prometheus) print(phase.name, stats);
    }
    if (prometheus)
        std::fputs(threadpool::prometheus_text({{"jobs", pool.stats()}}).c_str(), stdout);
}

// Times every public call against the code that one would write by hand, and prints the worst
// first.
//
//     calls [PATTERN [all]]
//
// PATTERN chooses the calls, and matches "NAME; SETTING". Without `all`, it prints only the worst
// size and setting of each call.
//
// A figure is over its limit at 1. A loop's limit is the plain time plus a tenth, or plus 1 µs. Any
// other call's is three times the plain time, plus 1 µs. *Growth* is the time over that at a tenth
// of the size, divided by ten or by the plain code's growth, whichever is more. Caches alone can
// make that 2 or 3, so its limit is 4.
#include <sched.h>

#include <algorithm>
#include <cstdio>
#include <regex>
#include <set>

#include "calls.hh"
#include "threadpool/limit.hh"
#include "threadpool/stop.hh"
#include "threadpool/workload.hh"

namespace bench {
namespace {

enum class Way : std::uint8_t { pool, strand, workload, until };
enum class Machine : std::uint8_t { plain, crowded, one_cpu };

struct Setting {
    const char* name;
    Way way = Way::pool;
    bool is_in_task = false;
    Machine machine = Machine::plain;
};

constexpr std::array settings{
    Setting{"pool"},
    Setting{"pool, in a task", Way::pool, true},
    Setting{"strand", Way::strand},
    Setting{"strand, in a task", Way::strand, true},
    Setting{"workload", Way::workload},
    Setting{"workload, in a task", Way::workload, true},
    Setting{"until", Way::until},
    Setting{"until, in a task", Way::until, true},
    Setting{"four workers a core", Way::pool, false, Machine::crowded},
    Setting{"one CPU", Way::pool, false, Machine::one_cpu},
};

constexpr std::array<std::size_t, 7> sizes{1, 9, 90, 900, 9'000, 90'000, 900'000};

constexpr double fixed_cost = 1000;  // Any call may take this many nanoseconds.

struct Result {
    double worst() const { return std::max(over_limit, growth / 4); }

    const Call* call;
    const Setting* setting;
    std::size_t size;
    double ours;
    double plain;
    double over_limit = 0;
    double growth = 0;
};

// Repeats it for a millisecond, and reads the clock seldom enough not to count.
double nanoseconds_of(const std::function<void()>& action) {
    const Clock::time_point start = Clock::now();
    std::size_t count = 0;
    do {
        const std::size_t more = count / 4 + 1;
        for (std::size_t i = 0; i < more; ++i) action();
        count += more;
    } while (Clock::now() - start < 1ms);
    return Nanoseconds(Clock::now() - start).count() / static_cast<double>(count);
}

Result measure(const Call& call, const Setting& setting, const Site& site, std::size_t size) {
    const Contest contest = call.prepare(site, size);
    std::vector<double> ours;
    std::vector<double> plain;
    const Clock::time_point start = Clock::now();
    while (ours.size() < 3 || (ours.size() < 7 && Clock::now() - start < 30ms)) {
        ours.push_back(nanoseconds_of(contest.ours));
        plain.push_back(nanoseconds_of(contest.plain));
    }
    Result result{&call, &setting, size, quantile(ours, 0.5), quantile(plain, 0.5)};
    const double limit = call.kind == Call::Kind::loop
                             ? result.plain + std::max(result.plain / 10, fixed_cost)
                             : 3 * result.plain + fixed_cost;
    result.over_limit = result.ours / limit;
    return result;
}

// It leaves out the sizes at which one call would take long. The first setting goes furthest.
void measure_sizes(const Call& call, const Setting& setting, const Site& site,
                   std::vector<Result>& results) {
    const double longest = &setting == settings.data() ? 30e6 : 3e6;
    for (const std::size_t size : sizes) {
        if (size > call.largest) return;
        Result result = measure(call, setting, site, size);
        if (size != sizes[0]) {
            const Result& last = results.back();
            const double before = std::max(last.ours, fixed_cost);
            result.growth = result.ours / before / std::max(result.plain / last.plain, 10.0);
        }
        results.push_back(result);
        if (std::max(result.ours, result.plain) > longest) return;
    }
}

void keep_to_one_cpu() {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
    require(sched_setaffinity(0, sizeof one, &one) == 0, "cannot keep to one CPU");
}

// Call it on a thread of its own, since it may change that thread's CPUs.
void measure_setting(const Call& call, const Setting& setting, std::vector<Result>& results) {
    const std::size_t cores = threadpool::available_cpus();
    const std::size_t workers = setting.machine == Machine::crowded ? 4 * cores : cores;
    if (setting.machine == Machine::one_cpu) keep_to_one_cpu();
    HandPool hand(workers);
    ThreadPool<> pool("W{}", threadpool::Options{workers});
    const threadpool::StopSource source;
    Site site{pool, pool.executor(), hand};
    if (setting.way == Way::strand) site.where = threadpool::strand(pool);
    if (setting.way == Way::workload) site.where = threadpool::Workload(pool);
    if (setting.way == Way::until) site.where = site.where.until(source.token());

    const auto run = [&] { measure_sizes(call, setting, site, results); };
    setting.is_in_task ? pool.async(run).get() : run();
}

void print(std::vector<Result> results, bool prints_all) {
    const auto is_over = [](const Result& result) { return result.worst() > 1; };
    std::printf("%td of %zu are over their limits. Times are in ns.\n\n",
                std::count_if(results.begin(), results.end(), is_over), results.size());
    std::puts("| Call | Setting | Size | Ours | Plain | Over limit | Growth |");
    std::puts("|---|---|--:|--:|--:|--:|--:|");
    std::sort(results.begin(), results.end(),
              [](const Result& one, const Result& other) { return one.worst() > other.worst(); });
    std::set<const Call*> printed;
    for (const Result& result : results) {
        if (!printed.insert(result.call).second && !prints_all) continue;
        std::printf("| %s | %s | %zu | %.0f | %.0f | %.2f | %.1f |\n", result.call->name.c_str(),
                    result.setting->name, result.size, result.ours, result.plain, result.over_limit,
                    result.growth);
    }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
    using namespace bench;
    const std::regex pattern(argc > 1 ? argv[1] : "");
    Calls calls;
    add_loops(calls);
    add_tasks(calls);
    add_objects(calls);
    std::vector<Result> results;
    for (const Call& call : calls) {
        for (const Setting& setting : settings) {
            const bool is_way_in = setting.way != Way::pool || setting.is_in_task;
            if (call.kind == Call::Kind::standalone && is_way_in) continue;
            if (!std::regex_search(call.name + "; " + setting.name, pattern)) continue;
            std::thread([&] { measure_setting(call, setting, results); }).join();
        }
    }
    require(!results.empty(), "no call matches");
    print(std::move(results), argc > 2);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
}

//     soak mix SEED TASKS LIFETIMES    Random pools under random calls, until both counts are met.
//     soak backlog TASKS PRIORITIES    The time and memory to queue and drain that many tasks.
#ifdef __linux__
#include <malloc.h>
#include <sys/resource.h>
#endif

#include <iostream>

#include "lifetime.hh"
#include "support/watchdog.hh"

namespace {

// 0 off Linux, where the unit or the call differs.
long peak_kilobytes() {
#ifdef __linux__
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
#else
    return 0;
#endif
}

// Unlike the peak, it leaves out the free pages that malloc keeps. 0 without glibc.
std::size_t allocated_kilobytes() {
#ifdef __GLIBC__
    const struct mallinfo2 heap = mallinfo2();
    return (heap.uordblks + heap.hblkhd) / 1024;
#else
    return 0;
#endif
}

struct PrintCount {
    void operator()(const char* name, std::uint64_t count) const {
        std::cerr << name << ' ' << count << '\n';
    }
    template <typename Other>
    void operator()(const char* /*name*/, const Other& /*time*/) const {}
};

int mix(std::uint64_t first_seed, std::uint64_t tasks, std::uint64_t lifetimes) {
    std::atomic<std::uint64_t> seed{first_seed};
    std::mutex mutex;
    threadpool::Stats ended;  // Of all pools but the current one. Guarded by mutex.
    const auto report = [&](const char* what) {
        const std::lock_guard lock(mutex);
        std::cerr << "Seed " << seed << ": " << what << ". The pool's state:\n";
        threadpool::global_stats().since(ended).for_each(PrintCount{});
    };
    Watchdog watchdog(60s, [&report] { report("stalled"); });

    const std::uint64_t mean_tasks = std::max<std::uint64_t>(tasks / lifetimes, 1);
    std::uint64_t tenths = 0;
    for (std::uint64_t lived = 1; tenths < 10; ++lived, ++seed) {
        try {
            const std::size_t offered = 1 + Random(~seed).below(2 * mean_tasks);
            const threadpool::Stats stats = soak::Lifetime(seed, offered).run();
            const std::lock_guard lock(mutex);
            ended += stats;
        } catch (const std::exception& error) {
            report(error.what());
            return 1;
        }
        watchdog.pet();
        const std::uint64_t reached =
            std::min(10 * ended.completed / tasks, 10 * lived / lifetimes);
        if (std::exchange(tenths, reached) == reached) continue;
        std::cout << lived << " lifetimes, " << ended.completed << " run, " << ended.discarded
                  << " discarded, " << ended.rejected << " rejected, peak " << peak_kilobytes()
                  << " kB, allocated " << allocated_kilobytes() << " kB" << std::endl;
    }
    return 0;
}

int backlog(std::uint64_t tasks, std::uint64_t priorities) {
    const Watchdog watchdog(300s, [] { threadpool::global_stats().for_each(PrintCount{}); });
    ThreadPool<> pool("backlog{}", 2);
    Random random(1);
    const long before = peak_kilobytes();
    const auto start = std::chrono::steady_clock::now();
    pool.pause();
    for (std::uint64_t i = 0; i < tasks; ++i) {
        pool.enqueue({static_cast<std::int64_t>(random.below(priorities))}, [] {});
    }
    pool.resume();
    pool.wait();
    std::cout << tasks << " tasks, " << priorities
              << " priorities: " << (std::chrono::steady_clock::now() - start) / 1ms << " ms, "
              << peak_kilobytes() - before << " kB\n";
    return pool.stats().completed == tasks ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
    std::vector<std::uint64_t> numbers;
    for (int i = 2; i < argc; ++i) numbers.push_back(std::strtoull(argv[i], nullptr, 10));
    if (argc > 2 && std::count(numbers.begin(), numbers.end(), 0) == 0) {
        const std::string mode = argv[1];
        if (mode == "mix" && argc == 5) return mix(numbers[0], numbers[1], numbers[2]);
        if (mode == "backlog" && argc == 4) return backlog(numbers[0], numbers[1]);
    }
    std::cerr << "usage: soak mix SEED TASKS LIFETIMES | soak backlog TASKS PRIORITIES\n"
                 "Each is a number above 0.\n";
    return 2;
}

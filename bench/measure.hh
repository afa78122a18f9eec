// Clocks, the completion tally, and the one way that a result leaves a benchmark process.
#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

namespace bench {

using Clock = std::chrono::steady_clock;
using Nanoseconds = std::chrono::duration<double, std::nano>;

inline void report(const char* name, double value) {
    std::printf("%s %.4f\n", name, value);
}

inline void require(bool condition, const char* complaint) {
    if (condition) return;
    std::fprintf(stderr, "%s\n", complaint);
    std::abort();
}

template <typename Action>
double nanoseconds_each(std::uint64_t count, Action action) {
    const auto start = Clock::now();
    action();
    return Nanoseconds(Clock::now() - start).count() / static_cast<double>(count);
}

inline double quantile(std::vector<double> values, double q) {
    std::sort(values.begin(), values.end());
    return values[static_cast<std::size_t>(q * static_cast<double>(values.size() - 1))];
}

inline double nanoseconds_on(clockid_t clock) {
    timespec time{};
    clock_gettime(clock, &time);
    return static_cast<double>(time.tv_sec) * 1e9 + static_cast<double>(time.tv_nsec);
}

inline double process_cpu_nanoseconds() {
    return nanoseconds_on(CLOCK_PROCESS_CPUTIME_ID);
}

inline double thread_cpu_nanoseconds() {
    return nanoseconds_on(CLOCK_THREAD_CPUTIME_ID);
}

inline double context_switches(int who) {
    rusage usage{};
    getrusage(who, &usage);
    return static_cast<double>(usage.ru_nvcsw + usage.ru_nivcsw);
}

inline double resident_bytes() {
    double pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

inline double peak_resident_bytes() {
    std::ifstream status("/proc/self/status");
    for (std::string word; status >> word && word != "VmHWM:";) {
    }
    double kilobytes = 0;
    status >> kilobytes;
    return 1024 * kilobytes;
}

// A chain of multiplications that the compiler cannot shorten. 600 steps take about 1 µs.
inline void work(std::uint64_t steps) {
    std::uint64_t value = steps;
    for (std::uint64_t i = 0; i < steps; ++i) {
        value = value * 6364136223846793005U + 1;
        asm volatile("" : "+r"(value));
    }
}

template <typename Body>
void on_threads(std::size_t count, Body body) {
    std::vector<std::thread> others;
    for (std::size_t i = 1; i < count; ++i) others.emplace_back(body);
    body();
    for (std::thread& thread : others) thread.join();
}

// Completions, counted in a row for each thread so that the tally is not what is measured.
class Tally {
public:
    static void add(std::uint64_t amount = 1) {
        thread_local Row* row = nullptr;
        if (!row) row = &rows_.at(threads_++);
        row->count.store(row->count.load(std::memory_order_relaxed) + amount,
                         std::memory_order_release);
    }

    // A lost task hangs here, and the driver's time limit reports it.
    static void await(std::uint64_t more) {
        expected_ += more;
        while (total() < expected_) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }

    static void check() { require(total() == expected_, "a task ran more than once"); }
    static std::size_t threads() { return threads_; }

private:
    struct alignas(128) Row {
        std::atomic<std::uint64_t> count;
    };

    static std::uint64_t total() {
        std::uint64_t sum = 0;
        for (std::size_t i = 0; i < threads_; ++i) sum += rows_[i].count.load();
        return sum;
    }

    static inline std::array<Row, 8192> rows_{};
    static inline std::atomic<std::size_t> threads_{0};
    static inline std::uint64_t expected_ = 0;
};

}  // namespace bench

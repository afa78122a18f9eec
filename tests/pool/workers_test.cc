// What workers get from the thread that made the pool, and the options that change it.
#include <cfenv>
#include <csignal>

#include "support/support.hh"
#include "threadpool/parallel.hh"
#include "threadpool/shared_threads.hh"
#include "threadpool/task_group.hh"

#ifdef __linux__
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace {

using threadpool::Options;
using threadpool::Priority;

#ifndef _WIN32
bool is_blocked(int signal) {
    sigset_t mask;
    pthread_sigmask(SIG_SETMASK, nullptr, &mask);
    return sigismember(&mask, signal) == 1;
}

void set_blocked(int signal, bool blocked) {
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, signal);
    pthread_sigmask(blocked ? SIG_BLOCK : SIG_UNBLOCK, &mask, nullptr);
}
#endif

template <typename Change>
std::string refusal_of(Change change) {
    Options options = elastic(2);
    change(options);
    return message_of<std::invalid_argument>([&options] { ThreadPool<>("T{}", options); });
}

}  // namespace

TEST_CASE("an impossible option for workers is named") {
    threadpool::SharedThreads shared(1);
    CHECK(contains(refusal_of([](Options& o) { o.min_threads = 3; }), "min_threads"));
    CHECK(contains(refusal_of([](Options& o) { o.cpus = {8191}; }), "cpus"));
    CHECK(contains(refusal_of([](Options& o) { o.cpus = {-1}; }), "cpus"));
    CHECK(contains(refusal_of([](Options& o) { o.cpus = {INT32_MAX}; }), "cpus"));
    CHECK(contains(refusal_of([](Options& o) { o.nice = 20; }), "nice"));
    CHECK(contains(refusal_of([](Options& o) { o.ageing = -1ns; }), "ageing"));
    const auto borrowing = [&shared](auto field, auto value) {
        return refusal_of([&](Options& o) { o.threads_from = &shared, o.*field = value; });
    };
    CHECK(contains(borrowing(&Options::min_threads, 1U), "min_threads"));
    CHECK(contains(borrowing(&Options::nice, 5), "nice"));
    CHECK(contains(borrowing(&Options::stack_size, std::size_t{1} << 30U), "stack_size"));
    CHECK(borrowing(&Options::stack_size, std::size_t{1} << 17U).empty());
}

TEST_CASE("min_threads start at once, and never retire") {
    Options options = elastic(4);
    options.min_threads = 2;
    options.max_free_threads = 0;
    options.idle_timeout = 0ms;
    ThreadPool<> pool("T{}", options);
    CHECK(pool.threadpool_workers() == 2);
    Gate(pool, 4).open();
    pool.wait();
    until([&pool] { return pool.stats().threads_retired == 2; });
    pool.async(nothing).get();
    pool.wait();
    CHECK(pool.threadpool_workers() >= 2);
    CHECK(contains(message_of<std::invalid_argument>([&] { pool.set_max_threads(1); }),
                   "min_threads"));
}

#ifndef _WIN32
TEST_CASE("workers have the maker's signal mask and rounding, and not the submitter's") {
    threadpool::SharedThreads shared(1);
    for (threadpool::SharedThreads* source : {static_cast<decltype(&shared)>(nullptr), &shared}) {
        Options options = elastic(1);
        options.threads_from = source;
        std::optional<ThreadPool<>> pool;
        std::thread([&] {
            set_blocked(SIGUSR1, true);
            std::fesetround(FE_UPWARD);
            pool.emplace("T{}", options);
        }).join();
        std::thread([&] {
            set_blocked(SIGUSR2, true);
            std::fesetround(FE_DOWNWARD);
            CHECK(pool->async(is_blocked, SIGUSR1).get());
            CHECK(!pool->async(is_blocked, SIGUSR2).get());
            CHECK(pool->async([] { return std::fegetround(); }).get() == FE_UPWARD);
            CHECK(!is_blocked(SIGUSR1));
        }).join();
    }
}

TEST_CASE("block_signals leaves only the faults") {
    Options options = elastic(1);
    options.block_signals = true;
    ThreadPool<> pool("T{}", options);
    for (const int signal : {SIGINT, SIGTERM, SIGCHLD}) CHECK(pool.async(is_blocked, signal).get());
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE}) CHECK(!pool.async(is_blocked, fault).get());
}
#else
TEST_CASE("workers get the CPUs, the priority and the stack that the options ask for") {
    const auto own_mask = [] {
        GROUP_AFFINITY affinity{};
        GetThreadGroupAffinity(GetCurrentThread(), &affinity);
        return affinity.Mask;
    };
    const int last = static_cast<int>(GetActiveProcessorCount(0)) - 1;
    Options options = elastic(1);
    options.cpus = {last, 0};
    CHECK(ThreadPool<>("T{}", options).async(own_mask).get() == (KAFFINITY{1} << last | 1U));

    options.pin_workers = true;
    options.nice = 19;
    options.stack_size = std::size_t{48} << 20U;
    ThreadPool<> pool("T{}", options);
    CHECK(pool.async(own_mask).get() == KAFFINITY{1} << last);
    CHECK(pool.async(sched_getcpu).get() == last);
    CHECK(pool.async([] { return GetThreadPriority(GetCurrentThread()); }).get() ==
          THREAD_PRIORITY_LOWEST);
    CHECK(pool.async([] {
                  ULONG_PTR low = 0;
                  ULONG_PTR high = 0;
                  GetCurrentThreadStackLimits(&low, &high);
                  return high - low;
              })
              .get() >= options.stack_size);
}
#endif

#ifdef __linux__
namespace {

std::vector<int> own_cpus() {
    cpu_set_t mask;
    sched_getaffinity(0, sizeof(mask), &mask);
    std::vector<int> cpus;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &mask)) cpus.push_back(static_cast<int>(cpu));
    }
    return cpus;
}

void pin_to(int cpu) {
    cpu_set_t mask;
    CPU_ZERO(&mask);
    CPU_SET(static_cast<unsigned>(cpu), &mask);
    REQUIRE(sched_setaffinity(0, sizeof(mask), &mask) == 0);
}

}  // namespace

TEST_CASE("workers have the maker's CPUs and scheduling, and not the submitter's") {
    const auto settings = [] {
        return std::tuple(own_cpus(), syscall(SYS_sched_getscheduler, 0), prctl(PR_GET_TIMERSLACK));
    };
    const auto makers = settings();
    ThreadPool<> pool("T{}", elastic(1));
    std::thread([&] {
        pin_to(own_cpus().back());
        const sched_param none{};
        pthread_setschedparam(pthread_self(), SCHED_BATCH, &none);
        prctl(PR_SET_TIMERSLACK, 123'456UL);
        REQUIRE(settings() != makers);
        CHECK(pool.async(settings).get() == makers);
    }).join();
}

TEST_CASE("workers have the maker's I/O priority, and not the submitter's") {
    constexpr int of_thread = 1;
    constexpr long best_effort = 2 << 13;
    if (syscall(SYS_ioprio_get, of_thread, 0) < 0) return;  // An emulator may lack the call.
    std::optional<ThreadPool<>> pool;
    const auto at_level = [](long level, auto action) {
        std::thread([&] {
            REQUIRE(syscall(SYS_ioprio_set, of_thread, 0, best_effort + level) == 0);
            action();
        }).join();
    };
    at_level(6, [&pool] { pool.emplace("T{}", elastic(1)); });
    at_level(2, [&] {
        CHECK(pool->async([] { return syscall(SYS_ioprio_get, of_thread, 0); }).get() ==
              best_effort + 6);
    });
}

TEST_CASE("workers have the maker's nice value, or the option's") {
    const auto own_nice = [] { return getpriority(PRIO_PROCESS, 0); };
    std::optional<ThreadPool<>> pool;
    std::thread([&] {
        setpriority(PRIO_PROCESS, 0, 18);
        pool.emplace("T{}", elastic(1));
    }).join();
    CHECK(pool->async(own_nice).get() == 18);
    Options options = elastic(1);
    options.nice = 19;
    CHECK(ThreadPool<>("T{}", options).async(own_nice).get() == 19);

    options.nice = -20;
    const std::string refusal = message_of<std::invalid_argument>(
        [&] { CHECK(ThreadPool<>("T{}", options).async(own_nice).get() == -20); });
    CHECK((refusal.empty() || contains(refusal, "nice")));
}

TEST_CASE("cpus may go beyond the maker's own, and pinning deals them out in turn") {
    const std::vector<int> all = own_cpus();
    Options options = elastic(3);
    options.cpus = all;
    std::thread([&] {
        pin_to(all.front());
        CHECK(ThreadPool<>("T{}", options).async(own_cpus).get() == all);
    }).join();

    options.pin_workers = true;
    for (const auto& given : {std::vector{all.back(), all.front()}, std::vector<int>()}) {
        options.cpus = given;
        const std::vector<int>& turns = given.empty() ? all : given;
        Latch all_running(3);
        ThreadPool<> pool("T{}", options);
        for (int i = 0; i < 3; ++i) {
            pool.enqueue([&] {
                CHECK(own_cpus() == std::vector{turns[*pool.worker_index() % turns.size()]});
                all_running.arrive_and_wait();
            });
        }
        pool.wait();
    }
}

TEST_CASE("a lent thread has each borrower's CPUs in turn") {
    threadpool::SharedThreads shared(1);
    const std::vector<int> all = own_cpus();
    Options options = elastic(1);
    options.threads_from = &shared;
    ThreadPool<> anywhere("A{}", options);
    options.cpus = {all.back()};
    ThreadPool<> confined("C{}", options);
    CHECK(confined.async(own_cpus).get() == options.cpus);
    CHECK(anywhere.async(own_cpus).get() == all);
}
#endif

TEST_CASE("a pool's worker_index is only for its own workers") {
    ThreadPool<> first("A{}", 1);
    ThreadPool<> second("B{}", 1);
    CHECK(!first.worker_index());
    CHECK(!threadpool::Executor().worker_index());
    Latch both(2);
    std::array<std::atomic<int>, 2> users{};
    const auto use_scratch = [&] {
        ++users.at(second.executor().worker_index().value_or(1));
        CHECK(threadpool::worker_index() == 0);
        both.arrive_and_wait();
    };
    first.async([&] { threadpool::parallel_invoke(second, use_scratch, use_scratch); }).get();
    CHECK((users[0] == 1 && users[1] == 1));
}

TEST_CASE("on_exception gets an enqueued task's exception on its worker, and may throw") {
    std::vector<int> codes;
    Options options = elastic(1);
    options.on_exception = [&codes](const std::exception_ptr& error) {
        CHECK(threadpool::worker_index());
        try {
            std::rethrow_exception(error);
        } catch (const Boom& boom) {
            codes.push_back(boom.code);
            throw;
        }
    };
    ThreadPool<> pool("T{}", options);
    pool.enqueue([] { throw Boom{1}; });
    pool.async([] { throw Boom{2}; });
    pool.enqueue([] { throw Boom{3}; });
    pool.wait();
    CHECK(codes == std::vector{1, 3});
}

TEST_CASE("a pool's destructor destroys its callbacks, though an executor outlives it") {
    const auto capture = std::make_shared<int>();
    threadpool::Executor executor;
    {
        Options options = elastic(1);
        options.on_worker_stop = [capture](std::size_t /*index*/) {};
        ThreadPool<> pool("T{}", std::move(options));
        executor = pool;
        pool.async(nothing).get();
    }
    CHECK(capture.use_count() == 1);
}

TEST_CASE("shutdown drains in time, or drops the rest and waits for what is running") {
    std::atomic<int> runs{0};
    ThreadPool<> quick("T{}", elastic(2));
    for (int i = 0; i < 100; ++i) quick.enqueue([&runs] { ++runs; });
    CHECK_THROWS_AS(quick.async([&quick] { quick.shutdown(1s); }).get(), std::logic_error);
    CHECK(quick.shutdown(std::chrono::hours::max()) == 0);
    CHECK((runs == 100 && quick.join(0s) && !quick.accepting()));

    ThreadPool<> stuck("T{}", 1);
    auto running = stuck.async([&stuck] { until([&stuck] { return stuck.finished(); }); });
    until([&stuck] { return stuck.running_size() == 1; });
    for (int i = 0; i < 5; ++i) stuck.enqueue([&runs] { ++runs; });
    CHECK(stuck.shutdown(1ms) == 5);
    CHECK((runs == 100 && is_ready(running) && stuck.shutdown(0s) == 0));

    ThreadPool<> none("T{}", 0);
    none.enqueue(nothing);
    CHECK(none.shutdown(0s) == 1);
}

TEST_CASE("ageing keeps the order of priorities until a task has waited") {
    Options options = elastic(1);
    options.ageing = 10'000h;
    ThreadPool<> pool("T{}", options);
    std::vector<int> order;
    pool.pause();
    for (const int i : {4, 1, 5, 2, 3}) {
        pool.enqueue(Priority{i < 4 ? -1 : 0}, [&order, i] { order.push_back(i); });
    }
    pool.enqueue(Priority{INT64_MAX}, [&order] { order.push_back(6); });
    pool.enqueue(Priority{INT64_MIN}, [&order] { order.push_back(0); });
    pool.resume();
    pool.wait();
    CHECK(order == numbers_below(7));
}

TEST_CASE("with ageing, a steady supply of urgent tasks starves nothing") {
    Options options = elastic(1);
    options.ageing = 1ms;
    ThreadPool<> pool("T{}", options);
    threadpool::TaskGroup group(pool, Priority{5});
    int lazy_runs = 0;
    const auto start = std::chrono::steady_clock::now();
    const auto lazy = [&] {
        CHECK(std::chrono::steady_clock::now() - start >= 9ms);
        ++lazy_runs;
    };
    std::function<void()> urgent = [&] {
        if (lazy_runs < 2) pool.enqueue(Priority{-5}, urgent);
    };
    pool.pause();
    pool.enqueue(Priority{5}, lazy);
    group.run(lazy);
    pool.enqueue(Priority{-5}, urgent);
    pool.resume();
    pool.wait();
    CHECK(lazy_runs == 2);
}

TEST_CASE("wait_until follows a clock that stands still, or jumps") {
    ThreadPool<> pool("T{}", 1);
    const Gate gate(pool);
    for (const std::chrono::milliseconds ahead : {1ms, std::chrono::milliseconds(24h)}) {
        const ManualClock::time_point time = ManualClock::now() + ahead;
        ManualClock::readings = 0;
        std::thread waiter([&] {
            CHECK(!pool.wait_until(time));
            CHECK(ManualClock::now() >= time);
        });
        until([] { return ManualClock::readings >= 2; });
        ManualClock::ticks += ahead.count();
        waiter.join();
    }
}

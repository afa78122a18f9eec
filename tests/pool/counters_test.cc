// Stats, their totals, the wait histogram and the Prometheus text.
#ifndef _WIN32
#include <sys/mman.h>
#endif

#include <algorithm>
#include <climits>
#include <random>
#include <set>

#include "support/support.hh"
#include "threadpool/pool/counters.hh"
#include "threadpool/pool/wait_sampler.hh"
#include "threadpool/prometheus.hh"
#include "threadpool/sync/mutex.hh"
#include "threadpool/sync/per_cpu.hh"

using threadpool::Counters;
using threadpool::Histogram;
using threadpool::Stats;

constexpr std::chrono::duration<double, std::micro> microsecond{1};

TEST_CASE("totals are exact under contention") {
    const Stats before = threadpool::global_stats();
    ThreadPool<> pool("T{}", 4);
    std::atomic<std::uint64_t> ran{0};
    std::atomic<std::uint64_t> threw{0};
    on_threads(4, [&](std::size_t thread) {
        for (int i = 0; i < 10'000; ++i) {
            pool.enqueue([&, i] {
                ++ran;
                if (i % 100 == 0) throw ++threw;
            });
            if (thread == 0 && i % 1000 == 0) pool.clear();
        }
    });
    pool.end();
    on_threads(4, [&](std::size_t) {
        for (int i = 0; i < 1000; ++i) pool.enqueue(nothing);
    });
    pool.join();
    for (const Stats& stats : {pool.stats(), threadpool::global_stats().since(before)}) {
        CHECK(stats.submitted == 40'000);
        CHECK(stats.completed == ran);
        CHECK(stats.discarded == 40'000 - ran);
        CHECK(stats.failed == threw);
        CHECK(stats.rejected == 4000);
        CHECK(stats.threads_started == 4);
        CHECK(stats.threads_retired == 4);
        CHECK(stats.thread_creation > 0ns);
    }
}

TEST_CASE("the first threads to ask keep a row each, and the rest get none") {
    struct Row {};
    using Rows = threadpool::detail::ThreadRows<Row>;
    Rows first;
    Rows second;
    REQUIRE(second.local());  // So that a thread's two rows are in different places.
    std::vector<const Row*> found(Rows::size + 3);
    Latch all_asked(found.size());
    on_threads(found.size(), [&](std::size_t thread) {
        found[thread] = first.local();
        const Row* const other = second.local();
        all_asked.arrive_and_wait();
        CHECK((first.local() == found[thread] && second.local() == other));
    });
    CHECK(std::count(found.begin(), found.end(), nullptr) == 3);
    CHECK(std::set(found.begin(), found.end()).size() == Rows::size + 1);
}

TEST_CASE("counts are exact as producers come and go, and outnumber the rows") {
    constexpr std::size_t producers = 20;
    ThreadPool<> pool("T{}", 2);
    for (std::uint64_t round = 1; round <= 3; ++round) {
        Latch all_began(producers);
        on_threads(producers, [&](std::size_t /*thread*/) {
            pool.enqueue(nothing);
            all_began.arrive_and_wait();
            for (int i = 1; i < 1000; ++i) pool.enqueue(nothing);
        });
        pool.wait();
        const Stats stats = pool.stats();
        CHECK((stats.submitted == round * producers * 1000 && stats.completed == stats.submitted));
    }
}

TEST_CASE("any CPU id counts in a valid row") {
    threadpool::detail::PerCpuCounters tally(3);
    const std::array cpus{-1, 0, 2, 3, 100'000, INT_MAX, INT_MIN};
    on_threads(cpus.size(), [&](std::size_t thread) {
        for (int i = 0; i < 10'000; ++i) tally.add(threadpool::Event::parks, 2, cpus[thread]);
    });
    CHECK(tally.total(threadpool::Event::parks) == cpus.size() * 20'000);
}

TEST_CASE("the gauges show what the pool is doing") {
    ThreadPool<> pool("T{}", 3);
    const Gate gate(pool, 2);
    pool.pause();
    pool.enqueue(nothing);
    const Stats stats = pool.stats();
    CHECK(std::vector{stats.queued, stats.running, stats.workers, stats.idle_workers} ==
          std::vector<std::uint64_t>{1, 2, 3, 1});
}

TEST_CASE("parents total their children, live and dead") {
    Counters root;
    auto tenant = std::make_unique<Counters>(&root);
    threadpool::Options options = elastic(1);
    options.parent = tenant.get();
    ThreadPool<>("dead{}", options).async(nothing).get();
    ThreadPool<>("unrelated{}", 1).async(nothing).get();
    ThreadPool<> live("live{}", options);
    live.async(nothing);
    live.wait();
    CHECK(tenant->stats().completed == 2);
    CHECK(tenant->stats().workers == 1);
    tenant.reset();
    live.async(nothing);
    live.wait();
    CHECK(root.stats().completed == 3);
    CHECK(root.stats().queue_wait.count() == 3);
}

TEST_CASE("a histogram's buckets hold their durations, and its quantiles follow") {
    Histogram histogram;
    CHECK(histogram.mean() + histogram.quantile(0.5) == 0ns);
    for (std::chrono::nanoseconds time{0}; time < 30min; time += time / 7 + 1ns) {
        const std::size_t bucket = Histogram::bucket_of(time);
        REQUIRE(Histogram::bucket_start(bucket) <= time);
        REQUIRE(time < Histogram::bucket_start(bucket + 1));
    }
    CHECK(Histogram::bucket_of(1000h) == Histogram::bucket_count - 1);
    for (int i = 1; i <= 1000; ++i) {
        ++histogram.buckets[Histogram::bucket_of(i * 1us)];
        histogram.sum += i * 1us;
    }
    CHECK(histogram.mean() == 500'500ns);
    CHECK(histogram.quantile(0.3) / microsecond == doctest::Approx(300).epsilon(0.01));
    CHECK_THROWS_AS(histogram.quantile(1.1), std::invalid_argument);
}

TEST_CASE("the sampled queue_wait agrees with timing every task, on a periodic load") {
    using Clock = std::chrono::steady_clock;
    constexpr std::size_t count = 1 << 17;
    ThreadPool<> pool("T{}", 1);
    std::vector<Clock::duration> waits;
    waits.reserve(count);
    // Every fourth task waits until all the others are done, which would fool a fixed stride.
    pool.pause();
    for (std::size_t i = 0; i < count; ++i) {
        pool.enqueue(threadpool::Priority{i % 4 == 0 ? 1 : 0},
                     [&waits, since = Clock::now()] { waits.push_back(Clock::now() - since); });
    }
    pool.resume();
    pool.wait();
    const Histogram sampled = pool.stats().queue_wait;
    const auto total = std::accumulate(waits.begin(), waits.end(), Clock::duration());
    std::sort(waits.begin(), waits.end());
    CHECK(static_cast<double>(sampled.count()) == doctest::Approx(count).epsilon(0.01));
    CHECK(sampled.mean() / microsecond ==
          doctest::Approx(total / microsecond / count).epsilon(0.1));
    // A bucket is up to 25% wide, and the sample's median is some task near the true one.
    CHECK(sampled.quantile(0.5) * 1.25 >= waits[count * 4 / 10]);
    CHECK(sampled.quantile(0.5) <= waits[count * 6 / 10] * 1.25);
}

TEST_CASE("the sampler gives each place in a period an equal share") {
    using threadpool::detail::WaitSampler;
    WaitSampler sampler;
    std::array<double, 4> shares{};
    std::size_t samples = 0;
    for (std::size_t task = 0; task < std::size_t{500} * 4096; ++task) {
        const std::uint64_t stamp = sampler.stamp();
        if (stamp == 0) continue;
        ++samples;
        shares[task % 4] += static_cast<double>(WaitSampler::read(stamp).weight);
    }
    CHECK(samples < 500 * 4096 / 2);
    for (const double share : shares) CHECK(share == doctest::Approx(500 * 1024).epsilon(0.1));
}

TEST_CASE("for_each visits every field, under its event's name") {
    std::vector<std::string> names;
    Stats().for_each([&names](const char* name, const auto&) { names.emplace_back(name); });
    REQUIRE(names.size() == threadpool::event_count + 4);
    for (std::size_t i = 0; i < threadpool::event_count; ++i) {
        CHECK(names[i] == threadpool::name(static_cast<threadpool::Event>(i)));
    }
}

TEST_CASE("the Prometheus text has each value, with names escaped") {
    Stats stats;
    stats.submitted = UINT64_MAX;
    stats.lock_wait = 1500ms;
    stats.queue_wait.buckets[Histogram::bucket_of(300ns)] = 5;
    const std::string text = threadpool::prometheus_text({{"a", stats}, {"\"\\\né\xFF", {}}});
    CHECK(contains(text, "\nthreadpool_submitted_total{pool=\"a\"} 18446744073709551615\n"));
    CHECK(contains(text, "\nthreadpool_lock_wait_seconds_total{pool=\"a\"} 1.5\n"));
    CHECK(contains(text, "_seconds_bucket{pool=\"a\",le=\"2.56e-07\"} 0\n"));
    CHECK(contains(text, "_seconds_bucket{pool=\"a\",le=\"1.024e-06\"} 5\n"));
    CHECK(contains(text, "\nthreadpool_queued{pool=\"\\\"\\\\\\né\xEF\xBF\xBD\"} 0\n"));
    CHECK_THROWS_AS(threadpool::prometheus_text({{"a", {}}, {"a", {}}}), std::invalid_argument);
}

#ifndef _WIN32
TEST_CASE("reading or destroying a Counters touches no unrelated one") {
    Counters others;
    void* const page =
        mmap(nullptr, sizeof(Counters), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(page != MAP_FAILED);  // NOLINT(performance-no-int-to-ptr)
    auto* const unrelated = new (page) Counters(&others);
    threadpool::Options options = elastic(1);
    options.parent = unrelated;
    {
        const ThreadPool<> unrelated_pool("U{}", options);
        REQUIRE(mprotect(page, sizeof(Counters), PROT_NONE) == 0);
        {
            Counters tenant;
            options.parent = &tenant;
            ThreadPool<>("T{}", options).async(nothing).get();
            CHECK(tenant.stats().completed == 1);
        }
        REQUIRE(mprotect(page, sizeof(Counters), PROT_READ | PROT_WRITE) == 0);
    }
    unrelated->~Counters();
    munmap(page, sizeof(Counters));
}
#endif

TEST_CASE("totals pass up a chain of any depth, destroyed in any order") {
    Counters root;
    std::vector<std::unique_ptr<Counters>> chain(20'000);
    threadpool::Options options = elastic(1);
    options.parent = &root;
    for (auto& link : chain) {
        link = std::make_unique<Counters>(options.parent);
        options.parent = link.get();
    }
    ThreadPool<>("T{}", options).async(nothing).get();
    CHECK(root.stats().completed == 1);
    std::shuffle(chain.begin(), chain.end(), std::mt19937(1));
    chain.clear();
    CHECK(root.stats().completed == 1);
}

TEST_CASE("a histogram's mean rounds an exact half to even") {
    threadpool::Histogram histogram;
    histogram.buckets[0] = 2;
    histogram.sum = std::chrono::duration<double>(1.0 / 512);  // The mean is 976,562.5 ns.
    CHECK(histogram.mean() == 976'562ns);
}

#if !(defined(_WIN32) && defined(TEST_SHARED_LIBRARY))  // A DLL has its own copy of the
                                                        // thread_local that this lock writes.
TEST_CASE("a wait for a lock is counted at the thread's next submission") {
    ThreadPool<> pool("W", 0);
    threadpool::detail::Mutex mutex;
    std::atomic<bool> has_waited{false};
    std::thread holder([&] {
        while (!has_waited) {
            const threadpool::detail::Lock lock(mutex);
            std::this_thread::yield();
        }
    });
    until([&] {
        static_cast<void>(threadpool::detail::TimedLock(mutex));
        pool.enqueue(nothing);
        pool.clear();
        return pool.stats().lock_wait != 0ns;
    });
    has_waited = true;
    holder.join();
    CHECK(pool.stats().lock_wait > 0ns);
}
#endif

TEST_CASE("a histogram less an earlier reading has what happened since") {
    Histogram earlier;
    earlier.buckets[3] = 2;
    Histogram later = earlier;
    later.buckets[3] = 7;
    later -= earlier;
    CHECK(later.count() == 5);
}

TEST_CASE("a histogram's sum keeps the nanoseconds of a short wait") {
    threadpool::detail::WaitHistogram waits;
    waits.add_concurrently({500ns, 2});
    threadpool::Histogram total;
    waits.add_to(total);
    CHECK(total.sum.count() == doctest::Approx(1e-6).scale(0));
}

TEST_CASE("a compiler with no builtin finds the same highest bit") {
    for (unsigned bit = 0; bit < 64; ++bit) {
        CHECK(threadpool::detail::highest_bit_by_halving(std::uint64_t{1} << bit) == bit);
        CHECK(threadpool::detail::highest_bit_by_halving(UINT64_MAX >> (63 - bit)) == bit);
    }
}

// A loop's caller starts alone, on growing batches. No result may depend on that.
#include <algorithm>
#include <cmath>

#include "support/support.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"
#include "threadpool/workload.hh"

namespace {

// Holds whichever thread reaches one position, until another thread has reached another.
class Meeting {
public:
    Meeting(int held, int awaited) : held_(held), awaited_(awaited) {}

    void operator()(int position) {
        if (position == awaited_) reached_.count_down();
        if (position == held_) reached_.wait();
    }

private:
    const int held_;
    const int awaited_;
    Latch reached_;
};

}  // namespace

TEST_CASE("a worker joins a loop whose caller is held up, even after a stream of short ones") {
    ThreadPool<> pool("P{}", elastic(2));
    for (const int size : {2, 50, 5000}) {
        for (const int held : {0, size / 3}) {
            for (int i = 0; i < 300; ++i) threadpool::parallel_for(pool, 0, size, [](int) {});
            Meeting meeting(held, size - 1);
            std::atomic<int> count{0};
            threadpool::parallel_for(pool, 0, size, [&](int position) {
                meeting(position);
                ++count;
            });
            CHECK(count == size);
        }
    }
}

TEST_CASE("with a grain, a chunk that is held up keeps no other from the workers") {
    ThreadPool<> pool("P{}", elastic(2));
    Meeting meeting(3000, 3001);
    CHECK_NOTHROW(threadpool::parallel_for(pool, 0, 5000, std::ref(meeting), 1));
}

TEST_CASE("a stream of short loops keeps neither tasks nor older forks from the workers") {
    ThreadPool<> pool("P{}", elastic(2));
    const auto loop_until = [&pool](const std::atomic<bool>& has_run) {
        while (!has_run) threadpool::parallel_for(pool, 0, 100, [](int) {});
    };
    std::atomic<bool> task_has_run{false};
    std::thread caller([&] { loop_until(task_has_run); });
    until([&pool] { return pool.stats().submitted > 1000; });
    pool.enqueue([&task_has_run] { task_has_run = true; });
    caller.join();

    std::atomic<bool> fork_has_run{false};
    threadpool::parallel_invoke(
        pool, [&] { loop_until(fork_has_run); }, [&fork_has_run] { fork_has_run = true; });
    CHECK(fork_has_run);
}

TEST_CASE("a sum and a scan of doubles are the same to the bit, wherever a helper joins") {
    constexpr int size = 20'000;
    ThreadPool<> pool("P{}", elastic(2));
    const threadpool::Executor alone;
    const auto term = [](int position) { return 1 / std::sqrt(position + 1.0); };
    const double sum = threadpool::parallel_reduce(alone, 0, size, 0.0, term, std::plus<>());
    std::vector<double> terms;
    for (const int position : numbers_below(size)) terms.push_back(term(position));
    std::vector<double> totals(terms.size());
    threadpool::parallel_scan(alone, terms, totals.begin(), 0.0, std::plus<>());

    for (const int held : {0, 777, size / 3}) {
        Meeting in_sum(held, size - 1);
        const auto meet_and_map = [&](int position) {
            in_sum(position);
            return term(position);
        };
        CHECK(threadpool::parallel_reduce(pool, 0, size, 0.0, meet_and_map, std::plus<>()) == sum);

        std::atomic<bool> has_seen_last{false};
        const auto meet_and_add = [&](double total, double value) {
            if (value == terms.back()) has_seen_last = true;
            if (value == term(held + 1)) until([&] { return has_seen_last.load(); });
            return total + value;
        };
        std::vector<double> shared(terms.size());
        threadpool::parallel_scan(pool, terms, shared.begin(), 0.0, meet_and_add);
        CHECK(shared == totals);
    }
}

TEST_CASE("a scan of integers that nobody joins combines each element once") {
    const std::vector<int> ones(10'000, 1);
    std::vector<int> totals(ones.size());
    std::size_t calls = 0;
    threadpool::parallel_scan(threadpool::Executor(), ones, totals.begin(), 0,
                              [&calls](int total, int value) {
                                  ++calls;
                                  return total + value;
                              });
    CHECK(totals.back() == 10'000);
    CHECK(calls == ones.size());
}

TEST_CASE("a stable sort keeps the order of equals in a range that falls, or nearly rises") {
    ThreadPool<> pool("P{}", 2);
    const auto by_tens = [](int one, int other) { return one / 10 < other / 10; };
    std::vector<int> falling = numbers_below(20'000);
    std::reverse(falling.begin(), falling.end());
    std::vector<int> nearly_rising = numbers_below(20'000);
    for (std::size_t i = 0; i < 200; ++i) std::swap(nearly_rising[i * 97], nearly_rising[i * 31]);
    for (std::vector<int> values : {falling, nearly_rising}) {
        std::vector<int> expected = values;
        std::stable_sort(expected.begin(), expected.end(), by_tens);
        threadpool::parallel_stable_sort(pool, values, by_tens);
        CHECK(values == expected);
    }
    threadpool::parallel_stable_sort(pool, falling);
    CHECK(falling == numbers_below(20'000));
}

TEST_CASE("on a limit too, a worker joins a caller that is held up, and takes a permit for it") {
    ThreadPool<> pool("P{}", elastic(3));
    const threadpool::Workload tenant(pool, {1, 2});
    const auto meet_in_each_way = [&tenant] {
        for (const int size : {2, 5000}) {
            Meeting meeting(0, size - 1);
            threadpool::parallel_for(tenant, 0, size, std::ref(meeting));
        }
        Latch both(2);
        threadpool::parallel_invoke(
            tenant, [&both] { both.arrive_and_wait(); },
            [&] {
                until([&tenant] { return tenant.stats().running == 2; });
                both.arrive_and_wait();
            });
    };
    SUBCASE("from outside") {
        meet_in_each_way();
    }
    SUBCASE("in its task") {
        tenant.async(meet_in_each_way).get();
    }
    SUBCASE("beside a fork of another priority") {
        threadpool::parallel_invoke(pool.executor().with(threadpool::Priority{1}), meet_in_each_way,
                                    nothing);
    }
    pool.wait();
    CHECK(tenant.stats().submitted == tenant.stats().completed);
}

TEST_CASE("a loop on a workload that nobody joins is one of its tasks") {
    ThreadPool<> pool("P{}", elastic(2));
    const threadpool::Workload tenant(pool);
    const Gate gate(pool, 2);
    threadpool::parallel_for(tenant, 0, 100, [](int) {});
    threadpool::parallel_invoke(tenant, nothing, nothing, nothing);
    CHECK(tenant.stats().submitted == 2);
    CHECK(pool.size() == 0);
}

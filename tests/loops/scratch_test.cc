// Chunks, slots and PerThread.
#include <set>

#include "support/places.hh"
#include "threadpool/future.hh"
#include "threadpool/parallel.hh"
#include "threadpool/per_thread.hh"

using threadpool::LoopOptions;
using threadpool::parallel_for_chunks;
using threadpool::PerThread;

namespace {

// It fails if a slot is out of range, or is in use.
void count_in_slots(const threadpool::Executor& where, std::size_t slots, bool is_given,
                    const std::function<void()>& meanwhile = nothing) {
    std::vector<Overlap> users(slots);
    std::vector<int> counts(slots);
    const auto body = [&](int begin, int end, std::size_t slot) {
        users.at(slot).enter();
        meanwhile();
        counts[slot] += end - begin;
        users[slot].leave();
    };
    CHECK(parallel_for_chunks(where, 0, 200, body, LoopOptions{1, {}, is_given ? slots : 0}));
    CHECK(std::accumulate(counts.begin(), counts.end(), 0) == 200);
    for (const Overlap& slot : users) CHECK(slot.most() <= 1);
}

}  // namespace

TEST_CASE("chunks cover their range once, and keep to the grain") {
    in_every_place([](const threadpool::Executor& where) {
        std::vector<int> visits(1003);
        parallel_for_chunks(where, 0, visits.size(), [&](std::size_t begin, std::size_t end) {
            while (begin != end) ++visits[begin++];
        });
        const auto add = [&visits](auto begin, auto end) {
            CHECK((end - begin == 10 || end == visits.end()));
            while (begin != end) ++*begin++;
        };
        parallel_for_chunks(where, visits, add, 10);
        parallel_for_chunks(where, 5, -5, [](int, int) { FAIL("a reversed range is empty"); });
        CHECK(visits == std::vector(1003, 2));
        count_in_slots(where, where.max_threads() + 1, false, std::this_thread::yield);
    });
}

TEST_CASE("slots stay apart while spares come, the pool is resized, and bodies wait") {
    ThreadPool<> pool("W{}", elastic(4));
    std::array<threadpool::Promise<void>, 2> promises;
    for (auto& promise : promises)
        pool.enqueue([future = promise.future()]() mutable { future.get(); });
    std::atomic<std::size_t> turn{0};
    const auto disturb = [&] {
        pool.set_max_threads(1 + turn++ % 8);
        pool.enqueue(threadpool::Priority{-1}, nothing);
        threadpool::spawn(pool, nothing).get();
    };
    count_in_slots(pool, 5, false, disturb);
    count_in_slots(pool, 2, true, disturb);
    count_in_slots(threadpool::limit(pool, 2), 3, false, disturb);
    pool.async([&] { count_in_slots(pool, 3, true, [&] { count_in_slots(pool, 1, true); }); })
        .get();
    for (auto& promise : promises) promise.set_value();
    pool.wait();
}

TEST_CASE("a loop of chunks is stopped as any loop is") {
    ThreadPool<> pool("W{}", 2);
    const threadpool::StopSource source;
    const auto stop = [&source](int, int) { return source.request_stop(), 1; };
    CHECK(!parallel_for_chunks(pool, 0, 100, stop, LoopOptions{1, source.token(), 1}));
    const threadpool::Executor stopped = pool.until(source.token());
    CHECK_THROWS_AS(parallel_for_chunks(stopped, 0, 100, stop), threadpool::Cancelled);
    CHECK_THROWS_AS(static_cast<void>(
                        threadpool::parallel_reduce_chunks(stopped, 0, 9, 0, stop, std::plus<>())),
                    threadpool::Cancelled);
    CHECK_THROWS_AS(parallel_for_chunks(pool, 0, UINT64_MAX, [](auto, auto) {}), std::out_of_range);
}

TEST_CASE("the chunks' sum is parallel_reduce's to the bit, and is taken in order") {
    std::vector<double> terms(10'007);
    for (std::size_t i = 0; i < terms.size(); ++i) terms[i] = 1 / (1 + static_cast<double>(i));
    const double expected = threadpool::parallel_reduce(
        threadpool::Executor(), terms, 0.0, [](double term) { return term; }, std::plus<>());
    const std::string text(1000, 'x');
    in_every_place([&](const threadpool::Executor& where) {
        const auto sum = [](auto begin, auto end) { return std::accumulate(begin, end, 0.0); };
        CHECK(threadpool::parallel_reduce_chunks(where, terms, 0.0, sum, std::plus<>()) ==
              expected);
        const auto spell = [](char begin, char end) {
            return std::string{begin, '-', char(end - 1)};
        };
        CHECK(threadpool::parallel_reduce_chunks(where, 'a', 'j', std::string(), spell,
                                                 std::plus<>(), 3) == "a-cd-fg-i");
    });
}

TEST_CASE("each thread has a value of its own, which outlives it") {
    PerThread<int> counts;
    CHECK(counts.empty());
    Latch all_alive(300);
    on_threads(300, [&](std::size_t) {
        CHECK(++counts.local() == 1);
        all_alive.arrive_and_wait();
    });
    ThreadPool<> pool("W{}", 3);
    threadpool::parallel_for(pool, 0, 10'000, [&counts](int) { ++counts.local(); });
    CHECK(std::accumulate(counts.begin(), counts.end(), 0) == 10'300);
    CHECK((counts.size() >= 300 && counts.size() <= 304));
    std::set<std::uintptr_t> lines;
    for (const int& count : std::as_const(counts))
        lines.insert(reinterpret_cast<std::uintptr_t>(&count) / 128);
    CHECK(lines.size() == counts.size());
    counts.clear();
    CHECK((counts.empty() && counts.local() == 0 && counts.size() == 1));
}

TEST_CASE("a PerThread's values need not move, and its maker may throw or call it") {
    int calls = 0;
    PerThread<std::atomic<int>>* self = nullptr;
    PerThread values([&, owned = std::make_unique<int>(7)] {
        if (++calls == 1) throw Boom{};
        if (calls == 2) ++self->local();
        return std::atomic<int>(*owned);
    });
    self = &values;
    CHECK_THROWS_AS(values.local(), Boom);
    CHECK(values.empty());
    CHECK(values.local() == 8);
    CHECK((values.size() == 1 && calls == 3));
    CHECK_THROWS_AS(PerThread<int>{std::function<int()>()}, std::bad_function_call);
}

TEST_CASE("a new thread takes over the value of one that has ended") {
    threadpool::PerThread<int> counts;
    ++counts.local();
    for (int round = 0; round < 100; ++round) {
        Latch all_alive(2);
        on_threads(2, [&](std::size_t) {
            ++counts.local();
            all_alive.arrive_and_wait();
        });
    }
    CHECK(counts.size() == 3);
    CHECK(counts.local() == 1);
    CHECK(std::accumulate(counts.begin(), counts.end(), 0) == 201);
}

TEST_CASE("a thread_local's destructor may still use a PerThread") {
    threadpool::PerThread<int> counts;
    on_threads(4, [&counts](std::size_t) {
        thread_local const auto last = on_destruction([&counts] { ++counts.local(); });
        ++counts.local();
    });
    CHECK(std::accumulate(counts.begin(), counts.end(), 0) == 8);
}

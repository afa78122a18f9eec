#include <list>
#include <set>

#include "support/blocked_thread.hh"
#include "support/support.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/shared_threads.hh"
#include "threadpool/task_group.hh"

namespace {

using threadpool::SharedThreads;

threadpool::Options borrowing(SharedThreads& shared, std::size_t max_threads = 4,
                              std::size_t max_queued = 0) {
    threadpool::Options options = elastic(max_threads, max_queued);
    options.threads_from = &shared;
    return options;
}

void until_all_parked(const SharedThreads& shared) {
    until([&shared] {
        const threadpool::Stats stats = shared.stats();
        return stats.parks - stats.wakeups == stats.workers;
    });
}

}  // namespace

TEST_CASE("a budget's limits are checked, and the global one has ClickHouse's") {
    CHECK(contains(message_of<std::invalid_argument>([] { SharedThreads(0); }), "max_threads"));
    CHECK(
        contains(message_of<std::invalid_argument>([] { SharedThreads(1, 1, 1); }), "stack_size"));
    CHECK_THROWS_AS(SharedThreads(1).set_max_threads(0), std::invalid_argument);
    CHECK(SharedThreads::global().max_threads() == 10'000);
    CHECK(SharedThreads::global().max_free_threads() == 1'000);
    CHECK(SharedThreads::global().stats().workers == 0);
}

TEST_CASE("a pool borrows a thread, names it, fires its hooks and gives it back") {
    SharedThreads shared(1);
    std::atomic<int> starts{0};
    std::atomic<int> stops{0};
    threadpool::Options options = borrowing(shared, 1);
    options.on_worker_start = [&starts](std::size_t /*index*/) { ++starts; };
    options.on_worker_stop = [&stops](std::size_t /*index*/) { ++stops; };
    ThreadPool<> first("first{}", options);
    ThreadPool<> second("second{}", borrowing(shared));
    CHECK(shared.stats().workers == 0);

    static thread_local int visits = 0;
    const auto visit = [] { return get_thread_name() + " " + std::to_string(++visits); };
    CHECK(first.async(visit).get() == "first0 1");
    until([&first] { return first.threadpool_workers() == 0; });
    CHECK((starts == 1 && stops == 1));
    CHECK(second.async(visit).get() == "second0 2");
    CHECK(!second.async([&first] { return first.worker_index(); }).get());
    first.end();
    CHECK(first.join());
    CHECK((first.stats().completed == 1 && first.stats().threads_retired == 1));
}

#ifdef __linux__
TEST_CASE("a thread that was given back no longer shows its borrower's name") {
    SharedThreads shared(1);
    ThreadPool<> pool("tenant{}", borrowing(shared));
    const pthread_t thread = pool.async(pthread_self).get();
    until([thread] {
        std::array<char, 16> name{};
        REQUIRE(pthread_getname_np(thread, name.data(), name.size()) == 0);
        return contains(name.data(), "idle");
    });
}
#endif

TEST_CASE("short-lived pools make no thread once warm, and reuse the newest") {
    SharedThreads shared(100);
    {
        ThreadPool<> warm("W{}", borrowing(shared));
        const Gate gate(warm, 4);
    }
    const std::uint64_t made = shared.stats().threads_started;
    for (int round = 0; round < 200; ++round) {
        ThreadPool<> pool("Q{}", borrowing(shared));
        for (int i = 0; i < 4; ++i) pool.enqueue(nothing);
        pool.wait();
    }
    CHECK(shared.stats().threads_started == made);

    std::set<std::thread::id> used;
    for (int round = 0; round < 10; ++round) {
        until_all_parked(shared);
        used.insert(ThreadPool<>("Q{}", borrowing(shared)).async(std::this_thread::get_id).get());
    }
    CHECK(used.size() == 1);
}

TEST_CASE("a thousand pools stay within a budget of eight, each in its own order") {
    SharedThreads shared(8);
    std::vector<std::vector<int>> orders(1000);
    std::list<ThreadPool<>> pools;
    for (std::size_t i = 0; i < orders.size(); ++i) pools.emplace_back("T{}", borrowing(shared, 1));
    for (int task = 0; task < 5; ++task) {
        auto order = orders.begin();
        for (ThreadPool<>& pool : pools) {
            pool.enqueue([&order = *order++, task] { order.push_back(task); });
        }
    }
    for (ThreadPool<>& pool : pools) pool.wait();
    CHECK(std::count(orders.begin(), orders.end(), numbers_below(5)) == 1000);
    CHECK(shared.stats().threads_started <= 8);
    pools.clear();
    const threadpool::Stats stats = shared.stats();
    CHECK((stats.submitted == stats.completed + stats.discarded && stats.running == 0));
}

TEST_CASE("at the budget, pools take turns between tasks, a strand's too") {
    SharedThreads shared(1);
    ThreadPool<> holder("H{}", borrowing(shared));
    ThreadPool<> a("A{}", borrowing(shared));
    ThreadPool<> b("B{}", borrowing(shared, 1));
    ThreadPool<> c("C{}", borrowing(shared));
    const threadpool::Executor strand = threadpool::strand(c);
    std::string order;
    Gate gate(holder);
    for (int i = 0; i < 3; ++i) {
        CHECK(a.enqueue([&order] { order += 'a'; }));
        CHECK(b.enqueue([&order] { order += 'b'; }));
        CHECK(strand.enqueue([&order] { order += 'c'; }));
    }
    CHECK((a.size() == 3 && a.threadpool_workers() == 0));
    gate.open();
    for (ThreadPool<>* pool : {&a, &b, &c}) pool->wait();
    CHECK(order == "abcabcabc");
}

TEST_CASE("a flood gives up threads until a pool of blocking tasks has its share") {
    SharedThreads shared(4);
    std::atomic<bool> done{false};
    ThreadPool<> flood("F{}", borrowing(shared));
    const std::function<void()> again = [&] {
        if (!done) flood.enqueue(again);
    };
    for (int i = 0; i < 100; ++i) flood.enqueue(again);
    ThreadPool<> other("O{}", borrowing(shared));
    Gate(other, 2).open();
    done = true;
    flood.wait();
    CHECK(shared.stats().threads_started <= 4);
}

TEST_CASE("a lent thread that waits for another pool does not count against the budget") {
    using Wait = void (*)(std::optional<ThreadPool<>>&);
    static const std::array<Wait, 7> waits{
        [](auto& pool) { pool->enqueue(nothing), pool->wait(); },
        [](auto& pool) { pool->enqueue(nothing), pool->end(), pool->join(); },
        [](auto& pool) { pool->enqueue(nothing), pool->shutdown(1h); },
        [](auto& pool) { pool->enqueue(nothing), pool->enqueue(nothing); },
        [](auto& pool) {
            threadpool::TaskGroup group(*pool);
            group.run(nothing);
            static_cast<void>(group.wait_for(1h));
        },
        [](auto& pool) {
            const threadpool::Executor strand = threadpool::strand(*pool);
            strand.enqueue(nothing);
            threadpool::parallel_invoke(strand, nothing);
        },
        [](auto& pool) {
            const threadpool::Blocking blocking;
            pool->async(nothing).get();
        }};
    SharedThreads shared(1);
    ThreadPool<> outer("O{}", borrowing(shared));
    for (const Wait wait : waits) {
        const auto nest = [&] {
            std::optional<ThreadPool<>> inner(std::in_place, "I{}", borrowing(shared, 1, 1));
            wait(inner);
            until([&inner] { return inner->stats().completed != 0; });
        };
        CHECK_NOTHROW(outer.async(nest).get());
    }
    until([&shared] { return shared.stats().workers == 1; });
}

TEST_CASE("a pool that waits at the budget can be stopped and destroyed") {
    SharedThreads shared(1);
    ThreadPool<> holder("H{}", borrowing(shared));
    const Gate gate(holder);
    std::optional<ThreadPool<>> finished(std::in_place, "W{}", borrowing(shared));
    auto dropped = finished->async(nothing);
    finished->finish();
    finished.reset();
    CHECK(is_broken(dropped));

    ThreadPool<> cleared("C{}", borrowing(shared));
    cleared.enqueue(nothing);
    cleared.clear();
    cleared.end();
    CHECK(cleared.join());
    CHECK(shared.stats().queued == 0);
}

TEST_CASE("a paused pool holds no thread") {
    SharedThreads shared(1);
    ThreadPool<> paused("P{}", borrowing(shared));
    Gate gate(paused);
    paused.pause();
    auto held = paused.async(nothing);
    gate.open();
    until_all_parked(shared);
    CHECK(!is_ready(held));
    paused.resume();
    held.get();
}

TEST_CASE("a budget can be raised and lowered, and keeps only max_free_threads") {
    SharedThreads shared(1, 2);
    ThreadPool<> pool("T{}", borrowing(shared));
    Latch all_running(4);
    for (int i = 0; i < 4; ++i) pool.enqueue([&all_running] { all_running.arrive_and_wait(); });
    shared.set_max_threads(4);
    pool.wait();
    until([&shared] { return shared.stats().workers == 2; });
    shared.set_max_threads(1);
    until([&shared] { return shared.stats().workers == 1; });
    shared.set_max_free_threads(0);
    until([&shared] { return shared.stats().workers == 0; });
    CHECK(pool.async([] { return 1; }).get() == 1);
}

TEST_CASE("a budget may be destroyed before its borrowers, even by a lent thread") {
    for (const bool by_task : {false, true}) {
        auto shared = std::make_unique<SharedThreads>(2);
        ThreadPool<> pool("T{}", borrowing(*shared));
        const Gate gate(pool);
        by_task ? pool.async([&shared] { shared.reset(); }).get() : shared.reset();
        CHECK(pool.async([] { return 1; }).get() == 1);
    }
}

TEST_CASE("a task may destroy its borrowing pool") {
    SharedThreads shared(1);
    Latch destroyed;
    auto pool = std::make_unique<ThreadPool<>>("T{}", borrowing(shared));
    pool->enqueue([&] { pool.reset(), destroyed.count_down(); });
    destroyed.wait();
    CHECK(ThreadPool<>("U{}", borrowing(shared)).async([] { return 1; }).get() == 1);
}

TEST_CASE("pthread_exit on a lent thread costs the budget nothing" *
          doctest::skip(!threads_can_exit)) {
    SharedThreads shared(1);
    ThreadPool<> pool("T{}", borrowing(shared, 1));
    pool.enqueue([] { exit_thread(); });
    CHECK(pool.async([] { return 1; }).get() == 1);
    pool.wait();
    CHECK(pool.stats().completed == 2);
    CHECK(shared.stats().threads_started == 2);
}

TEST_CASE("finish() breaks a borrowing pool's futures with no join, once a thread is free") {
    SharedThreads shared(1);
    ThreadPool<> holder("H", borrowing(shared));
    ThreadPool<> pool("W", borrowing(shared));
    Gate gate(holder);
    SUBCASE("while it waits at the budget") {}
    SUBCASE("while it is paused") {
        pool.pause();
    }
    std::future<void> dropped = pool.async(nothing);
    pool.finish();
    CHECK(!is_ready(dropped));
    gate.open();
    dropped.wait();
    CHECK(is_broken(dropped));
}

TEST_CASE("a budget's destructor waits for its idle threads to end") {
    const auto capture = std::make_shared<int>();
    {
        SharedThreads shared(1);
        threadpool::Options options = elastic(1);
        options.threads_from = &shared;
        ThreadPool<> pool("W", options);
        pool.async([&capture] { thread_local const std::shared_ptr<int> kept = capture; }).get();
    }
    CHECK(capture.use_count() == 1);
}

#ifdef __linux__
TEST_CASE("a budget's destructor sleeps while a thread's own locals are being destroyed") {
    auto shared = std::make_unique<SharedThreads>(1);
    Latch may_end;
    ThreadPool<>("W", borrowing(*shared))
        .async([&may_end] {
            thread_local const auto last = on_destruction([&may_end] { may_end.wait(); });
        })
        .get();
    std::atomic<bool> destroyed{false};
    std::thread destroyer = blocked_thread([&] { shared.reset(), destroyed = true; });
    CHECK(!destroyed);
    may_end.count_down();
    destroyer.join();
}
#endif

// What is allocated, and when.
#include "faults/injector.hh"
#include "support/support.hh"
#include "threadpool/future.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/queue/segment_queue.hh"
#include "threadpool/task_group.hh"
#include "threadpool/testing.hh"
#include "threadpool/timers.hh"

namespace {

template <typename Action>
std::int64_t allocations_in(Action action) {
    const std::int64_t before = memory.requests();
    action();
    return memory.requests() - before;
}

// Has every worker started, named and asleep.
void warm_up(ThreadPool<>& pool) {
    Gate(pool, pool.max_threads()).open();
    until_all_asleep(pool);
}

}  // namespace

TEST_CASE("a lambda with 40 bytes of captures, and going idle after it, allocate nothing") {
    ThreadPool<> pool("W", 2);
    warm_up(pool);
    std::atomic<std::uint64_t> sum{0};
    const auto task = [&sum, words = std::array<std::uint64_t, 4>{0, 0, 0, 1}] { sum += words[3]; };
    static_assert(sizeof(task) == 40);
    const auto one_at_a_time = [&] {
        for (int i = 0; i < 1000; ++i) {
            pool.enqueue(task);
            until_all_asleep(pool);
        }
    };
    pool.pause();  // The queue makes the blocks that it then goes round.
    for (int i = 0; i < 100; ++i) pool.enqueue(task);
    pool.resume();
    until_all_asleep(pool);
    CHECK(allocations_in(one_at_a_time) == 0);
    CHECK(sum == 1100);
}

TEST_CASE("a backlog allocates by the block, whatever its tasks capture") {
    ThreadPool<> pool("W", 0);
    const auto shared = std::make_shared<int>();
    const std::int64_t allocations = allocations_in([&] {
        for (int i = 0; i < 10'000; ++i)
            pool.enqueue([shared, words = std::array<int, 6>{}] { *shared = words[0]; });
    });
    CHECK(allocations > 0);
    CHECK(allocations < 10'000 / 20);
}

TEST_CASE("after a million tasks drain, under 2 MB stays allocated") {
    for (const int priorities : {1, 1000}) {
        const std::int64_t before = allocated_bytes();
        ThreadPool<> pool("W", 2);
        pool.pause();
        for (int i = 0; i < large(1'000'000); ++i) {
            pool.enqueue(threadpool::Priority{i % priorities}, [] {});
        }
        CHECK(allocated_bytes() - before > 10'000'000);
        pool.resume();
        pool.wait();
        until_all_asleep(pool);
        CHECK(allocated_bytes() - before < 2'000'000);
    }
}

TEST_CASE("so too for a public queue") {
    const std::int64_t before = allocated_bytes();
    ConcurrentQueue<std::string> queue;
    for (int i = 0; i < 1'000'000; ++i) queue.enqueue("short");
    CHECK(allocated_bytes() - before > 10'000'000);
    for (std::string item; queue.try_dequeue(item);) {
    }
    CHECK(allocated_bytes() - before < 2'000'000);
}

TEST_CASE("an unused TaskQueue is made, swapped and destroyed with no allocation") {
    CHECK(allocations_in([]() noexcept {
              TaskQueue<std::packaged_task<void()>> one;
              TaskQueue<std::packaged_task<void()>> other;
              std::swap(one, other);
              one.swap(other);
              one.call();
          }) == 0);
}

TEST_CASE("clear, end, finish, join and the destructor need no memory") {
    for (int way = 0; way < 4; ++way) {
        std::optional<ThreadPool<>> pool(std::in_place, "W", 3);
        warm_up(*pool);
        pool->pause();
        const auto token = std::make_shared<int>();
        for (int i = 0; i < 3000; ++i) pool->enqueue(threadpool::Priority{i % 2}, [token] {});
        const auto future = pool->async([token] {});
        bool joined = true;
        memory.fail_after(0, Resource::never);
        if (way == 0) pool->clear();
        if (way == 1) pool->end();
        if (way == 2) pool->finish();
        if (way == 1 || way == 2) joined = pool->join();
        pool.reset();
        memory.restore();
        CHECK(joined);
        CHECK(is_ready(future));
        CHECK(token.use_count() == 1);
    }
}

TEST_CASE(
    "a thread's first large task may come from any round of key destructors, and leaks nothing") {
    static pthread_key_t key;
    static ThreadPool<>* pool;
    static ConcurrentQueue<std::string>* queue;
    REQUIRE(pthread_key_create(&key, [](void* value) {
                int& rounds_left = *static_cast<int*>(value);
                if (--rounds_left != 0) return static_cast<void>(pthread_setspecific(key, value));
                pool->enqueue([words = std::array<int, 30>{}] { static_cast<void>(words); });
                queue->enqueue("item");
            }) == 0);
    const auto leak_after = [](int rounds) {
        const std::int64_t before = allocated_bytes();
        {
            ThreadPool<> own_pool("W", 0);
            ConcurrentQueue<std::string> own_queue;
            pool = &own_pool;
            queue = &own_queue;
            std::thread([&rounds] { pthread_setspecific(key, &rounds); }).join();
            CHECK(own_pool.size() + own_queue.size() == 2);
        }
        return allocated_bytes() - before;
    };
    // ThreadSanitizer's own key ends its view of the thread in the fourth round.
    for (int rounds = 1; rounds < 4; ++rounds) CHECK(leak_after(rounds) == 0);
    pthread_key_delete(key);
}

TEST_CASE("a queued task takes at most 72 bytes, whether it waits for a worker or its turn") {
    constexpr int count = 100'000;
    for (const std::int64_t priority : {0, 1}) {
        ThreadPool<> pool("W", 0);
        const std::int64_t before = allocated_bytes();
        for (int i = 0; i < count; ++i) {
            pool.enqueue({priority}, [words = std::array<int, 12>{}] { static_cast<void>(words); });
        }
        CHECK(allocated_bytes() - before <= std::int64_t{72} * count);
    }
}

TEST_CASE("forks, loops and a group inside a task allocate nothing") {
    ThreadPool<> pool("W", 2);
    warm_up(pool);
    std::atomic<int> calls{0};
    const auto call = [&calls] { ++calls; };
    const auto in_group = [&] {
        threadpool::TaskGroup group(pool);
        group.run(call);
        group.wait();
    };
    pool.pause();  // Idle workers would turn the queue's segments over.
    CHECK(allocations_in([&] {
              threadpool::parallel_invoke(pool, call, call, in_group, in_group);
              threadpool::parallel_for(pool, 0, 1000, [&](int) {
                  threadpool::parallel_for(pool, 0, 10, [&](int) { call(); });
              });
          }) == 0);
    CHECK(calls == 10'004);
}

TEST_CASE("groups and loops leave nothing behind, though no worker ever comes") {
    ThreadPool<> pool("W", 2);
    const Gate gate(pool, 2);
    const auto rounds = [&pool] {
        threadpool::TaskGroup untouched(pool);
        untouched.run(nothing);
        const std::int64_t before = allocated_bytes();
        for (int i = 0; i < large(50'000); ++i) {
            threadpool::TaskGroup first(pool);
            threadpool::TaskGroup second(pool);
            first.run(nothing);
            second.run(nothing);
            first.wait();
            if (i % 2 == 0) second.wait();
            threadpool::parallel_for(pool, 0, 2, [](int) {});
        }
        CHECK(allocated_bytes() - before < 50'000);
        CHECK(pool.size() == 1);
    };
    rounds();
    threadpool::parallel_invoke(pool, nothing, rounds);  // On a deque.
}

TEST_CASE("nor does work on a limit that the only worker runs itself, or cancels") {
    for (const std::size_t max_queued : {0U, 8U}) {
        ThreadPool<> pool("W", 1);
        pool.set_max_queued(max_queued);
        pool.enqueue([&pool] {
            const std::int64_t before = allocated_bytes();
            for (int i = 0; i < large(20'000); ++i) {
                threadpool::parallel_for(threadpool::limit(pool, 2), 0, 4, [](int) {});
                threadpool::spawn(threadpool::strand(threadpool::limit(pool, 2)), nothing).get();
                threadpool::TaskGroup(threadpool::strand(pool)).run(nothing);
            }
            CHECK(allocated_bytes() - before < 50'000);
            CHECK(pool.size() == 0);
            for (int i = 0; i < 8; ++i) CHECK(pool.try_enqueue(nothing));
        });
        pool.wait();
    }
}

TEST_CASE(
    "a recursion in one group keeps little, though the oldest fork gets a turn now and then") {
    ThreadPool<> pool("W", 1);
    warm_up(pool);
    threadpool::TaskGroup group(pool);
    const std::int64_t before = allocated_bytes();
    std::int64_t most = 0;
    const std::function<void(int)> split = [&](int depth) {
        most = std::max(most, allocated_bytes() - before);
        for (int i = 0; i < 2 && depth != 0; ++i) group.run([&split, depth] { split(depth - 1); });
    };
    pool.enqueue([&split] { split(19); });
    pool.wait();
    CHECK(most < 300'000);  // Breadth first, it would be over 30 MB.
}

TEST_CASE("a deque that has grown is freed when it is empty") {
    ThreadPool<> pool("W", 1);
    warm_up(pool);
    const std::int64_t before = allocated_bytes();
    pool.enqueue([&] {
        threadpool::TaskGroup group(pool);
        for (int i = 0; i < 100'000; ++i) group.run(nothing);
        CHECK(allocated_bytes() - before > 5'000'000);
        group.wait();
    });
    pool.wait();
    until_all_asleep(pool);
    CHECK(allocated_bytes() - before < 100'000);
}

TEST_CASE("an idle strand costs a mutex and under 200 bytes, its handle included") {
    constexpr std::int64_t count = 100'000;
    ThreadPool<> pool("W", 1);
    warm_up(pool);
    const std::int64_t before = allocated_bytes();
    {
        std::vector<threadpool::Executor> strands(count);
        for (threadpool::Executor& strand : strands) {
            strand = threadpool::strand(pool);
            strand.enqueue(nothing);
        }
        until_all_asleep(pool);
        CHECK((allocated_bytes() - before) / count < 200 + std::int64_t{sizeof(std::mutex)});
    }
    CHECK(allocated_bytes() - before < 2'000'000);
}

TEST_CASE("an idle strand of a bounded pool costs two mutexes and under 280 bytes") {
    constexpr std::int64_t count = 100'000;
    threadpool::Options options;
    options.max_threads = 1;
    options.max_queued = count;
    ThreadPool<> pool("W", options);
    warm_up(pool);
    const std::int64_t before = allocated_bytes();
    std::vector<threadpool::Executor> strands(count);
    for (threadpool::Executor& strand : strands) {
        strand = threadpool::strand(pool);
        strand.enqueue(nothing);
    }
    until_all_asleep(pool);
    CHECK((allocated_bytes() - before) / count < 280 + 2 * std::int64_t{sizeof(std::mutex)});
}

TEST_CASE("a queue that is cleared again and again allocates nothing once it is warm") {
    ThreadPool<> pool("W", 0);
    const auto fill_and_clear = [&pool] {
        for (int i = 1; i <= 10'000; ++i) {
            pool.enqueue(nothing);
            if (i % 100 == 0) pool.clear();
        }
    };
    fill_and_clear();
    CHECK(allocations_in(fill_and_clear) == 0);
}

TEST_CASE("a short queue of small items allocates nothing, once it is warm") {
    ConcurrentQueue<std::shared_ptr<int>> queue;
    std::shared_ptr<int> item = std::make_shared<int>();
    const auto go_round = [&] {
        for (int i = 0; i < 10'000; ++i) queue.enqueue(std::move(item)), queue.try_dequeue(item);
    };
    go_round();
    CHECK(allocations_in(go_round) == 0);
    CHECK(item.use_count() == 1);
}

TEST_CASE("a lone consumer needs no memory, though its assignment throws") {
    struct Target {
        Target& operator=(int item) {
            if (std::exchange(refuses, false)) throw Boom();
            return value = item, *this;
        }
        bool refuses = false;
        int value = 0;
    };
    ConcurrentQueue<int> queue;
    queue.enqueue(1), queue.enqueue(2);
    Target target{true};
    CHECK_THROWS_AS(queue.try_dequeue(target), Boom);
    CHECK(allocations_in([&] { queue.try_dequeue(target), queue.try_dequeue(target); }) == 0);
    CHECK(target.value == 2);

    ConcurrentQueue<int> fresh;
    fresh.enqueue(3);
    CHECK(allocations_in([&] { fresh.try_dequeue(target); }) == 0);
    CHECK(target.value == 3);
}

TEST_CASE("the names that no thread has any more take bounded memory") {
    std::thread([] {
        const auto use_names = [](int first, int last) {
            for (int i = first; i < last; ++i) set_thread_name("query " + std::to_string(i));
        };
        use_names(0, 20'000);
        const std::int64_t before = allocated_bytes();
        use_names(20'000, 100'000);
        CHECK(allocated_bytes() - before < 10'000);
    }).join();
}

TEST_CASE("a step that has timed out on a busy pool keeps only its slot") {
    constexpr std::int64_t count = 20'000;
    ThreadPool<> pool("W", 1);
    threadpool::Timers timers;
    const Gate gate(pool);
    pool.enqueue(nothing);  // The dead entries stay behind it.
    const std::int64_t before = allocated_bytes();
    for (std::int64_t i = 0; i < count; ++i) {
        auto step = threadpool::spawn(pool, [bulk = std::array<char, 1024>{}] { return bulk[0]; });
        REQUIRE(timers.timeout(std::move(step), 0s).ready());
    }
    CHECK((allocated_bytes() - before) / count < 70);
}

TEST_CASE("a task gets a retry loop in constant memory, at any priority") {
    for (const std::int64_t priority : {0, 1, INT32_MAX}) {
        threadpool::Options options = elastic(1);
        options.ageing = priority == INT32_MAX ? 1ms : 0ms;
        ThreadPool<> pool("W", options);
        const threadpool::Executor where = pool.executor().with(threadpool::Priority{priority});
        std::int64_t early = 0;
        std::function<threadpool::Future<std::int64_t>(int)> retry = [&](int left) {
            if (left == 99'000) early = allocated_bytes();
            if (left == 0) return spawn(where, [&early] { return allocated_bytes() - early; });
            return spawn(where, [&retry, left] { return retry(left - 1); });
        };
        CHECK(pool.async([&retry] { return retry(100'000).get(); }).get() < 100'000);
    }
}

TEST_CASE("a batch that is taken from a queue in parts leaves nothing behind") {
    const std::vector<int> batch(1000);
    std::array<int, 10> part{};
    const std::int64_t before = allocated_bytes();
    {
        ConcurrentQueue<int> queue;
        REQUIRE(queue.enqueue_bulk(batch.begin(), batch.size()));
        while (queue.try_dequeue_bulk(part.begin(), part.size()) != 0) {
        }
    }
    CHECK(allocated_bytes() == before);
}

TEST_CASE("pools that have gone keep nothing, whatever they have run") {
    const auto use_pools = [] {
        threadpool::ManualPool manual;
        manual.enqueue(nothing);
        manual.wait();

        ThreadPool<> pool("W{}", elastic(2, 1000));
        const std::vector<void (*)()> batch(500, nothing);
        pool.pause();
        REQUIRE(pool.enqueue_bulk(batch.begin(), batch.size()));
        pool.resume();
        const threadpool::Executor two = threadpool::limit(pool, 2);
        pool.set_max_queued(0);
        for (int i = 0; i < 2000; ++i) two.enqueue(nothing);
        pool.wait();
    };
    for (int i = 0; i < 5; ++i) use_pools();
    const std::int64_t before = allocated_bytes();
    for (int i = 0; i < 20; ++i) use_pools();
    CHECK(allocated_bytes() - before < 50'000);
}

TEST_CASE("a busy limit keeps no memory for the tasks that it has run") {
    ThreadPool<> pool("W", 2);
    const threadpool::Executor two = threadpool::limit(pool, 2);
    const auto use = [&] {
        for (int i = 0; i < 100; ++i) {
            for (int task = 0; task < 256; ++task) two.enqueue(nothing);
            pool.wait();
        }
    };
    use();
    const std::int64_t before = allocated_bytes();
    use();
    CHECK(allocated_bytes() - before < 500'000);
}

TEST_CASE("tickets that producers give up leave no segment behind") {
    threadpool::detail::SegmentQueue queue(1);
    threadpool::detail::SegmentQueue::Consumer consumer;
    threadpool::detail::QueuedTask task;
    const std::int64_t before = allocated_bytes();
    for (int i = 0; i < 10'000; ++i) {
        queue.try_push(task, [] { return false; });
        REQUIRE(queue.pop(consumer, task) == threadpool::detail::PopResult::nothing);
    }
    queue.leave(consumer);
    CHECK(allocated_bytes() - before < 100'000);
}

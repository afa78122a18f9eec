// The k-th allocation or thread creation fails, for every k: once, and from then on.
#include <system_error>

#include "faults/every_failure.hh"
#include "support/support.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"

namespace {

struct Slot {
    bool accepted = false;
    std::atomic<int> runs{0};
};

struct Task {
    void operator()() const { ++slot->runs; }

    Slot* slot;
    std::shared_ptr<int> token;
};

using Submit = bool (*)(ThreadPool<>& pool, threadpool::Priority priority, Task&& task);

const std::array<Submit, 5> ways_to_submit{
    [](auto& pool, auto priority, auto&& task) { return pool.enqueue(priority, task); },
    [](auto& pool, auto priority, auto&& task) { return pool.enqueue_bulk(priority, &task, 1); },
    [](auto& pool, auto priority, auto&& task) { return pool.try_enqueue(priority, task); },
    [](auto& pool, auto priority, auto&& task) { return pool.try_enqueue_for(1h, priority, task); },
    [](auto& pool, auto priority, auto&& task) { return pool.async(priority, task).valid(); },
};

void check_still_works(ThreadPool<>& pool) {
    const Gate all_workers(pool, pool.max_threads());
    CHECK(pool.running_size() == pool.max_threads());
}

void check_submissions(Resource& resource, Submit submit, std::int64_t priority,
                       std::size_t count) {
    for_every_failure(resource, [&](auto arm) {
        ThreadPool<> pool("W{}", elastic(3));
        std::vector<Slot> slots(count);
        const auto token = std::make_shared<int>();
        pool.pause();
        arm();
        for (Slot& slot : slots) {
            slot.accepted = succeeds([&] { return submit(pool, {priority}, {&slot, token}); });
        }
        pool.resume();
        pool.wait();
        const bool failed = resource.restore();

        std::uint64_t accepted = 0;
        std::uint64_t wrong = 0;
        for (const Slot& slot : slots) {
            if (slot.accepted) ++accepted;
            if (slot.runs != (slot.accepted ? 1 : 0)) ++wrong;
        }
        const threadpool::Stats stats = pool.stats();
        CHECK(wrong == 0);
        CHECK(token.use_count() == 1);
        CHECK(stats.submitted == accepted);
        CHECK(stats.completed == accepted);
        CHECK(stats.rejected <= count - accepted);  // async can throw before it reaches the pool.
        CHECK((failed || accepted == count));
        check_still_works(pool);
        return failed;
    });
}

}  // namespace

TEST_CASE("a constructor that fails throws, leaves no worker, and can be retried") {
    for (Resource* resource : {&memory, &thread_starts}) {
        for_every_failure(*resource, [resource](auto arm) {
            std::optional<ThreadPool<>> pool;
            arm();
            const bool made = succeeds([&] { return pool.emplace("a long name {}", 4), true; });
            const bool failed = resource->restore();
            CHECK((made || failed));
            CHECK(threadpool::global_stats().workers == (made ? 4 : 0));
            if (!made) pool.emplace("W", 4);
            check_still_works(*pool);
            return failed;
        });
    }
}

TEST_CASE("accepted tasks run and refused ones do not, in every way of submitting") {
    for (const Submit submit : ways_to_submit) {
        for (const std::int64_t priority : {0, 1}) {
            check_submissions(memory, submit, priority, 140);  // More than a block.
            check_submissions(thread_starts, submit, priority, 5);
        }
    }
    check_submissions(memory, ways_to_submit[0], 1, 1100);  // More than two of the heap's runs.
}

TEST_CASE("a bulk call takes all or none, and consumes its tasks either way") {
    for (const std::int64_t priority : {0, 1}) {
        for_every_failure(memory, [priority](auto arm) {
            ThreadPool<> pool("W", elastic(2));
            Slot slot;
            const auto token = std::make_shared<int>();
            std::vector<Task> tasks(500, {&slot, token});
            arm();
            const bool accepted = pool.enqueue_bulk({priority}, tasks.begin(), tasks.size());
            pool.wait();
            const bool failed = memory.restore();
            CHECK(slot.runs == (accepted ? 500 : 0));
            CHECK(pool.stats().rejected == (accepted ? 0 : 500));
            CHECK(token.use_count() == 1);
            return failed;
        });
    }
}

TEST_CASE("with no worker a task is refused; with one it is accepted, and the pool grows later") {
    ThreadPool<> pool("W", elastic(2));
    thread_starts.fail_after(0, Resource::never);
    CHECK_FALSE(pool.enqueue(nothing));
    CHECK(contains(message_of<std::runtime_error>([&] { pool.async(nothing); }), "threads"));
    thread_starts.fail_after(1, Resource::never);
    const Gate gate(pool);
    auto waiting = pool.async(nothing);
    CHECK(pool.threadpool_workers() == 1);
    thread_starts.restore();
    pool.async(nothing).get();
    CHECK(is_ready(waiting));
}

TEST_CASE("a Thread that cannot start throws at once, and can be retried") {
    struct Runner : Thread<Runner> {
        static const char* name() { return "runner"; }
        void operator()() { ++runs; }
        int runs = 0;
    } runner;
    thread_starts.fail_after(0, Resource::never);
    CHECK_THROWS_AS(runner.run(), std::system_error);
    CHECK_THROWS_AS(run_thread([](void* same) { return same; }, nullptr, {}), std::system_error);
    CHECK(runner.join(0ms));
    thread_starts.restore();
    runner.run();
    CHECK(runner.join());
    CHECK(runner.runs == 1);
}

TEST_CASE("a queue that refuses an item keeps the others, in order") {
    for_every_failure(memory, [](auto arm) {
        ConcurrentQueue<std::shared_ptr<int>> queue;
        std::vector<std::shared_ptr<int>> items(600);
        std::vector<std::shared_ptr<int>> accepted;
        for (auto& item : items) item = std::make_shared<int>();
        accepted.reserve(items.size());
        arm();
        for (const auto& item : items) {
            if (queue.enqueue(item)) accepted.push_back(item);
        }
        const bool failed = memory.restore();
        std::vector<std::shared_ptr<int>> taken;
        queue.try_dequeue_bulk(std::back_inserter(taken), items.size());
        CHECK((taken == accepted));
        CHECK(queue.enqueue(nullptr));
        return failed;
    });
}

TEST_CASE("a group or a loop either does all its work, or throws") {
    for (Resource* resource : {&memory, &thread_starts}) {
        for_every_failure(*resource, [resource](auto arm) {
            ThreadPool<> pool("W", elastic(2));
            std::atomic<int> in_group{0};
            std::atomic<int> in_loop{0};
            arm();
            const bool grouped = succeeds([&] {
                threadpool::TaskGroup group(pool);
                for (int i = 0; i < 10; ++i) group.run([&in_group] { ++in_group; });
                return group.wait(), true;
            });
            const bool looped = succeeds([&] {
                return threadpool::parallel_for(pool, 0, 100, [&in_loop](int) { ++in_loop; }), true;
            });
            const bool failed = resource->restore();
            CHECK((grouped ? in_group == 10 : failed));
            CHECK((looped ? in_loop == 100 : failed));
            pool.wait();
            check_still_works(pool);
            return failed;
        });
    }
}

TEST_CASE("so too when a deque must grow, or a second guest needs a runner") {
    for_every_failure(memory, [](auto arm) {
        ThreadPool<> pool("W", 0);
        const auto token = std::make_shared<int>();
        int ran = 0;
        bool grouped = false;
        bool failed = false;
        const auto second_guest = [&] {
            arm();
            grouped = succeeds([&] {
                threadpool::TaskGroup group(pool);
                group.run([&, stop = group.stop_token()] {
                    for (int i = 0; i < 200; ++i) group.run([&ran, token] { ++ran; });
                });
                return group.wait(), true;
            });
            failed = memory.restore();
        };
        threadpool::parallel_invoke(
            pool, [&] { std::thread(second_guest).join(); }, nothing);
        CHECK((grouped ? ran == 200 : failed));
        CHECK(token.use_count() == 1);
        pool.wait();
        CHECK(pool.stats().submitted == pool.stats().completed + pool.stats().discarded);
        return failed;
    });
}

TEST_CASE("a pool that could not grow tries again wherever a caller would wait for it") {
    ThreadPool<> pool("W", elastic(4, 1));
    Gate gate(pool);
    thread_starts.fail_after(0, 1);
    auto stuck = pool.async(nothing);
    REQUIRE(thread_starts.restore());
    SUBCASE("enqueue") {
        CHECK(pool.enqueue(nothing));
    }
    SUBCASE("try_enqueue") {
        static_cast<void>(pool.try_enqueue(nothing));
    }
    SUBCASE("try_enqueue_for") {
        CHECK(pool.try_enqueue_for(1h, nothing));
    }
    SUBCASE("join") {
        CHECK(!pool.join(0ms));
    }
    stuck.get();
}

TEST_CASE("a backlog that outgrows memory keeps what it accepted, in order") {
    for (const std::size_t at_once : {1U, 400U}) {
        for_every_failure(memory, [at_once](auto arm) {
            ThreadPool<> pool("W", 1);
            std::vector<int> ran;
            std::vector<int> accepted;
            const auto task = [&ran](int id) { return [&ran, id] { ran.push_back(id); }; };
            std::vector<decltype(task(0))> tasks;
            for (const int id : numbers_below(1200)) tasks.push_back(task(id));
            ran.reserve(tasks.size());
            accepted.reserve(tasks.size());
            Gate gate(pool);
            arm();
            for (std::size_t first = 0; first < tasks.size(); first += at_once) {
                const bool taken = at_once == 1 ? pool.enqueue(tasks[first])
                                                : pool.enqueue_bulk(&tasks[first], at_once);
                for (std::size_t i = 0; taken && i < at_once; ++i) {
                    accepted.push_back(static_cast<int>(first + i));
                }
            }
            const std::size_t queued = pool.size();
            gate.open();
            pool.wait();
            const bool failed = memory.restore();
            CHECK(queued == accepted.size());
            CHECK(ran == accepted);
            check_still_works(pool);
            return failed;
        });
    }
}

TEST_CASE("an item whose assignment runs out of memory stays in its queue") {
    struct Copier {
        Copier& operator=(const std::string& item) {
            text = item;
            return *this;
        }
        std::string text;
    } target;
    const std::string item(100, 'x');
    ConcurrentQueue<std::string> queue;
    queue.enqueue(item);
    memory.fail_after(0, Resource::never);
    const bool taken = succeeds([&] { return queue.try_dequeue(target); });
    memory.restore();
    CHECK(!taken);
    CHECK(queue.try_dequeue(target));
    CHECK(target.text == item);
}

TEST_CASE("with no memory to visit a pool, a loop runs alone, unless it would pass a limit") {
    ThreadPool<> pool("W{}", 2);
    const threadpool::Executor serial = threadpool::strand(pool);
    const Gate gate(pool, 2);
    int calls = 0;
    const auto loops_on = [&calls](const threadpool::Executor& where) {
        return succeeds([&] {
            threadpool::parallel_for(where, 0, 10, [&calls](int) { ++calls; });
            return true;
        });
    };
    std::array<bool, 2> results{};
    const auto as_second_guest = [&](std::size_t /*thread*/) {
        memory.fail_after(0, Resource::never);
        results = {loops_on(pool), loops_on(serial)};
        memory.restore();
    };
    threadpool::parallel_invoke(
        pool, [&] { on_threads(1, as_second_guest); }, nothing);
    CHECK(results == std::array{true, false});
    CHECK(calls == 10);
}

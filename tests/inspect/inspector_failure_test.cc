// An inspector's memory, and running short of it.
#include "faults/every_failure.hh"
#include "threadpool/inspector.hh"

TEST_CASE("an inspector's memory is bounded, however many tasks, labels and ancestors there are") {
    ThreadPool<> pool("W", 1);
    const threadpool::Inspector inspector(pool, {true, 1000});
    int labels = 0;
    int left = 0;
    const std::function<void()> link = [&] {
        const threadpool::Label label("a label too long for a small string " +
                                      std::to_string(++labels));
        if (--left != 0) pool.enqueue(link);
    };
    const auto bytes_after = [&](int tasks) {
        left = tasks;
        pool.enqueue(link);
        pool.wait();
        return allocated_bytes();
    };
    const std::int64_t early = bytes_after(5000);
    const auto slack = std::int64_t{100'000} * (std::thread::hardware_concurrency() + 1);
    CHECK(bytes_after(50'000) - early < slack);
}

TEST_CASE("out of memory, a task that cannot be watched still runs, and nothing is kept") {
    for_every_failure(memory, [](auto arm) {
        ThreadPool<> pool("W", 1);
        std::uint64_t accepted = 0;
        std::atomic<std::uint64_t> runs{0};
        std::optional<threadpool::Inspector> inspector;
        arm();
        succeeds([&] {
            inspector.emplace(pool, threadpool::InspectorOptions{true});
            const threadpool::Label label("job");
            for (int i = 0; i < 70; ++i) accepted += pool.enqueue([&runs] { ++runs; }) ? 1U : 0U;
            return inspector->tasks().size() + inspector->by_label().size() != 0;
        });
        pool.wait();
        const bool failed = memory.restore();
        CHECK(runs == accepted);
        if (inspector) CHECK(inspector->tasks().empty());
        return failed;
    });
}

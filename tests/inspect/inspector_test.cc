// Labels, and what an Inspector sees. Its formats are read by real parsers in build/.
#include "threadpool/inspector.hh"

#include <set>
#include <sstream>

#include "support/support.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/prometheus.hh"
#include "threadpool/task_group.hh"
#include "threadpool/timers.hh"

namespace {

using threadpool::current_task;
using threadpool::Inspector;
using threadpool::Label;
using threadpool::TaskInfo;

std::string own_label() {
    const std::optional<TaskInfo> task = current_task();
    return task ? task->label : "unwatched";
}

std::vector<std::string> labels_of(const Inspector& inspector) {
    std::vector<std::string> labels;
    for (const TaskInfo& task : inspector.tasks()) labels.push_back(task.label);
    return labels;
}

std::size_t occurrences(const std::string& text, const std::string& part) {
    std::size_t count = 0;
    for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
    return count;
}

std::string json_of(const Inspector& inspector) {
    std::ostringstream out;
    inspector.write_timeline(out);
    return out.str();
}

template <typename Action>
auto labelled(std::string_view name, Action action) {
    const Label label(name);
    return action();
}

}  // namespace

TEST_CASE("a label's queue_wait ends where its run_time begins") {
    using Clock = std::chrono::steady_clock;
    ThreadPool<> pool("W", 1);
    const Inspector inspector(pool);
    const auto let_pass = [](Clock::duration length) {
        until([end = Clock::now() + length] { return Clock::now() >= end; });
    };
    Clock::time_point started;
    pool.pause();
    const Clock::time_point before = Clock::now();
    labelled("timed", [&] { pool.enqueue([&] { started = Clock::now(), let_pass(5ms); }); });
    let_pass(2ms);
    const Clock::time_point resumed = Clock::now();
    pool.resume();
    pool.wait();
    const threadpool::LabelStats stats = inspector.by_label().at("timed");
    CHECK((stats.queue_wait.sum >= 2ms && stats.queue_wait.sum <= started - before));
    CHECK((stats.run_time.sum >= 5ms && stats.run_time.sum <= Clock::now() - resumed));
}

TEST_CASE("a task that get() runs is seen as itself, under its own label") {
    ThreadPool<> pool("W", 1);
    const Inspector inspector(pool);
    const auto outer = [&pool] {
        return labelled("inner", [&pool] { return threadpool::spawn(pool, own_label); }).get();
    };
    CHECK(labelled("outer", [&] { return pool.async(outer); }).get() == "inner");
    pool.shutdown(1h);
    const threadpool::LabelStats inner = inspector.by_label().at("inner");
    CHECK((inner.completed == 1 && inner.discarded == 0));
}

TEST_CASE("while every worker is stuck, an inspector says what runs and what waits") {
    ThreadPool<> pool("W", 2);
    const Inspector inspector(pool);
    const int line = __LINE__ + 1;
    const Label outer("stuck");
    Gate gate(pool, 2);
    labelled("rare", [&] { pool.enqueue(threadpool::Priority{7}, nothing); });
    labelled("flush", [&] { return pool.enqueue(nothing) && pool.enqueue(nothing); });

    const std::vector<TaskInfo> tasks = inspector.tasks();
    REQUIRE(labels_of(inspector) ==
            std::vector<std::string>{"stuck", "stuck", "rare", "flush", "flush"});
    CHECK(std::set{tasks[0].worker.value(), tasks[1].worker.value()} ==
          std::set<std::size_t>{0, 1});
    CHECK((tasks[0].running && tasks[0].line == line && tasks[0].file == __FILE__));
    CHECK((!tasks[2].running && !tasks[2].worker && tasks[2].running_for == 0s));
    CHECK((tasks[2].priority.value == 7 && tasks[2].parent == 0 && tasks[2].id != tasks[3].id));
    until([&] { return inspector.tasks()[0].running_for > tasks[0].running_for; });
    CHECK(inspector.tasks()[0].queued_for == tasks[0].queued_for);
    CHECK(inspector.tasks()[2].queued_for > tasks[2].queued_for);

    const std::string report = inspector.report();
    CHECK(contains(report, "Pool: workers 2, running 2, queued 3\n"));
    CHECK(report.find("worker 0 for ") < report.find("worker 1 for "));
    CHECK(report.find("  2 \"flush\"") < report.find("  1 \"rare\""));
    CHECK(occurrences(json_of(inspector), R"("outcome":"running")") == 2);
    gate.open();
    pool.wait();
    CHECK(inspector.tasks().empty());
}

TEST_CASE("an inspector sees tasks from every door, with the label of the call") {
    ThreadPool<> pool("W", 2);
    threadpool::Timers timers;
    const Inspector inspector(pool);
    std::vector<std::function<void()>> three(3, nothing);
    threadpool::Promise<void> promise;
    Latch both(2);
    const auto meet = [&both](auto...) { both.arrive_and_wait(); };

    labelled("enqueue", [&] { pool.enqueue(nothing); });
    labelled("try", [&] { static_cast<void>(pool.try_enqueue(nothing)); });
    labelled("bulk", [&] { pool.enqueue_bulk(three.begin(), three.size()); });
    labelled("strand", [&] { threadpool::strand(pool).enqueue(nothing); });
    CHECK(labelled("async", [&] { return pool.async(own_label); }).get() == "async");
    CHECK(labelled("spawn", [&] { return threadpool::spawn(pool, own_label); }).get() == "spawn");
    auto next = labelled("then", [&] { return promise.future().then(pool, own_label); });
    labelled("setter", [&] { promise.set_value(); });
    CHECK(next.get() == "then");
    labelled("timer", [&] { return timers.sleep(pool, 1ms); }).get();
    labelled("group", [&] {
        threadpool::TaskGroup group(pool);
        group.run(nothing);
        group.wait();
    });
    labelled("loop", [&] { threadpool::parallel_for(pool, 0, 2, meet); });
    labelled("invoke", [&] {
        pool.async([&] { threadpool::parallel_invoke(pool, nothing, nothing); }).get();
    });
    pool.wait();

    std::map<std::string, std::uint64_t> counts;
    std::uint64_t total = 0;
    for (const auto& [label, stats] : inspector.by_label()) {
        total += counts[label] = stats.completed;
        CHECK((stats.queue_wait.count() == stats.completed &&
               stats.run_time.count() == stats.completed));
    }
    CHECK(counts == std::map<std::string, std::uint64_t>{{"enqueue", 1},
                                                         {"try", 1},
                                                         {"bulk", 3},
                                                         {"strand", 1},
                                                         {"async", 1},
                                                         {"spawn", 1},
                                                         {"then", 1},
                                                         {"timer", 1},
                                                         {"group", 1},
                                                         {"loop", 1},
                                                         {"invoke", 2}});
    CHECK(total == pool.stats().completed);
}

TEST_CASE("a task passes its label and its id on, unless it has a label of its own in scope") {
    ThreadPool<> pool("W", 1);
    ThreadPool<> other("other", 1);
    const Inspector inspector(pool);
    const Inspector of_other(other);
    CHECK(!current_task());
    labelled("outer", [&] {
        return pool.async([&] {
            const TaskInfo child = other.async(current_task).get().value();
            CHECK((child.label == "outer" && child.parent == current_task()->id &&
                   child.worker == 0U));
            threadpool::TaskGroup group(pool);
            group.run([&] { CHECK(other.async(own_label).get() == "outer"); });
            const Label inner("inner");
            group.wait();  // It runs that task here, which must not see this label.
            CHECK(other.async(own_label).get() == "inner");
            CHECK(own_label() == "outer");
        });
    }).get();
    CHECK(pool.async(own_label).get().empty());
}

TEST_CASE("a label may end out of turn, and on another thread") {
    ThreadPool<> pool("W", 1);
    const Inspector inspector(pool);
    auto first = std::make_unique<Label>("first");
    auto second = std::make_unique<Label>("second");
    first.reset();
    CHECK(pool.async(own_label).get() == "second");
    std::thread([&second] { second.reset(); }).join();
    CHECK(pool.async(own_label).get().empty());

    pool.async([&first] { first = std::make_unique<Label>("outlives its task"); }).get();
    CHECK(pool.async([&pool] { return pool.async(own_label); }).get().get().empty());
}

TEST_CASE("a timer that was set before the inspector came has its label") {
    ThreadPool<> pool("W", 1);
    threadpool::Timers timers;
    labelled("beat", [&] { timers.every(pool, 1ms, nothing); });
    const Inspector inspector(pool);
    until([&inspector] { return inspector.by_label()["beat"].completed >= 2; });
    CHECK(inspector.by_label().size() == 1);
}

TEST_CASE("tasks that fail or are dropped are counted so, and refused ones are not seen") {
    threadpool::Options options = elastic(1, 2);
    std::optional<TaskInfo> failing;
    options.on_exception = [&failing](const std::exception_ptr&) { failing = current_task(); };
    ThreadPool<> pool("W", options);
    const Inspector inspector(pool);
    const Label label("job");
    pool.enqueue([] { throw Boom(); });
    pool.wait();
    CHECK(failing.value().label == "job");

    pool.pause();
    std::future<void> dropped = pool.async(nothing);
    threadpool::TaskGroup group(pool);
    group.run(nothing);
    CHECK(!pool.try_enqueue(nothing));
    group.cancel();
    pool.clear();
    CHECK(is_broken(dropped));
    pool.finish();
    const auto capture = std::make_shared<int>();
    std::vector<std::function<void()>> two(2, task_holding(capture));
    CHECK(!pool.enqueue(task_holding(capture)));
    CHECK(!pool.enqueue_bulk(two.begin(), two.size()));
    CHECK_THROWS_AS(threadpool::spawn(pool, task_holding(capture)).get(), std::runtime_error);
    threadpool::TaskGroup(pool).run(task_holding(capture));
    threadpool::parallel_invoke(pool, nothing, nothing);
    CHECK(capture.use_count() == 1);

    const threadpool::LabelStats stats = inspector.by_label().at("job");
    CHECK((stats.completed == 1 && stats.failed == 1 && stats.discarded == 2));
    CHECK(inspector.tasks().empty());
}

TEST_CASE("each of a pool's inspectors sees what is submitted while it lives") {
    ThreadPool<> pool("W", 1);
    pool.pause();
    auto before = pool.async(own_label);
    std::optional<Inspector> first(std::in_place, pool);
    auto early = labelled("early", [&] { return pool.async(own_label); });
    const Inspector second(threadpool::strand(pool));
    labelled("late", [&] { pool.enqueue(nothing); });
    CHECK(labels_of(*first) == std::vector<std::string>{"early", "late"});
    CHECK(labels_of(second) == std::vector<std::string>{"late"});
    first.reset();
    pool.resume();
    pool.wait();
    CHECK((before.get() == "unwatched" && early.get() == "early"));
    CHECK(second.by_label().size() == 1);
    CHECK(occurrences(json_of(second), R"("ph":"X")") == 1);
}

TEST_CASE("an inspector and its pool may be destroyed in either order, or by a task") {
    auto pool = std::make_unique<ThreadPool<>>("W", 1);
    auto inspector = std::make_unique<Inspector>(*pool);
    pool->async([&inspector] { inspector.reset(); }).get();
    CHECK(pool->async(own_label).get() == "unwatched");

    inspector = std::make_unique<Inspector>(*pool);
    pool->async(nothing).get();
    pool->pause();
    pool->enqueue(nothing);
    pool.reset();
    CHECK((inspector->by_label().at("").completed == 1 &&
           inspector->by_label().at("").discarded == 1));
    CHECK(contains(inspector->report(), "finished"));

    const Inspector of_nothing{threadpool::Executor()};
    CHECK((of_nothing.tasks().empty() && of_nothing.by_label().empty()));
    CHECK(occurrences(json_of(of_nothing), R"("ph":"X")") == 0);
}

TEST_CASE("inspectors come and go on a busy pool, and one that stays counts every task") {
    ThreadPool<> pool("W", 3);
    std::optional<Inspector> staying;
    SUBCASE("with one that stays") {
        staying.emplace(pool);
    }
    SUBCASE("with none") {}
    std::atomic<bool> done{false};
    std::atomic<std::uint64_t> runs{0};
    on_threads(3, [&](std::size_t thread) {
        for (int i = 0; thread == 0 && i < 100; ++i) {
            const Inspector passing(pool, {i % 4 == 0, 10});
            until([&passing] { return !passing.by_label().empty(); });
            for (const TaskInfo& task : passing.tasks()) CHECK(contains(task.label, "client"));
            CHECK(contains(json_of(passing), "client"));
        }
        if (thread == 0) done = true;
        while (!done) {
            const Label label("client " + std::to_string(thread));
            for (int i = 0; i < 20; ++i) pool.enqueue([&runs] { ++runs; });
            pool.async([&runs] { ++runs; }).get();
        }
    });
    pool.wait();
    CHECK(runs == pool.stats().submitted);
    if (!staying) return;
    auto by_label = staying->by_label();
    CHECK(by_label["client 1"].completed + by_label["client 2"].completed == runs);
}

TEST_CASE("with stacks, a task has those of the last 16 submissions that led to it") {
    ThreadPool<> pool("W", 1);
    const Inspector plain(pool);
    CHECK(pool.async(current_task).get()->submitted_from.empty());

    const Inspector inspector(pool, {true});
    std::vector<TaskInfo> chain;
    const std::function<void()> link = [&] {
        chain.push_back(current_task().value());
        if (chain.size() < 20) pool.enqueue(link);
    };
    pool.enqueue(link);
    pool.wait();
    for (std::size_t i = 0; i < chain.size(); ++i) {
        REQUIRE(chain[i].submitted_from.size() == std::min<std::size_t>(i + 1, 16));
        CHECK((chain[i].submitted_from.back() == chain[0].submitted_from[0]) == (i < 16));
    }
    CHECK(occurrences(to_string(chain[2]), "submitted from:\n") == 3);
}

TEST_CASE("the timeline has the last tasks, and no more") {
    ThreadPool<> pool("W", 1);
    const Inspector none(pool, {false, 0});
    const Inspector last(pool, {false, 100});
    const Inspector all(pool, {false, SIZE_MAX});
    for (int i = 0; i < 5000; ++i)
        labelled(i < 4900 ? "old" : "new", [&] { pool.enqueue(nothing); });
    pool.wait();
    CHECK(occurrences(json_of(none), R"("ph":"X")") == 0);
    CHECK(occurrences(json_of(last), R"("ph":"X")") == 100);
    CHECK(occurrences(json_of(last), R"("name":"new")") == 100);
    CHECK(occurrences(json_of(all), R"("ph":"X")") == 5000);
}

TEST_CASE("labels after the first thousand are counted together, and still name their tasks") {
    ThreadPool<> pool("W", 1);
    const Inspector inspector(pool);
    for (int i = 0; i < 1500; ++i) labelled(std::to_string(i), [&] { pool.enqueue(nothing); });
    CHECK(labelled("last", [&] { return pool.async(own_label); }).get() == "last");
    pool.wait();
    CHECK(inspector.by_label().size() == 1001);
    CHECK(inspector.by_label().at("(other)").completed == 501);
}

TEST_CASE("a label cannot add a line to a report, or a series to Prometheus's text") {
    ThreadPool<> pool("W", 0);
    const Inspector inspector(pool);
    labelled("a\n\x1b[2J\xC2\x9B\"", [&] { pool.enqueue(nothing); });
    CHECK(contains(inspector.report(), R"("a\n\u001b[2J\u009b\"")"));

    std::map<std::string, threadpool::LabelStats> by_label;
    by_label["bad \xfe"].completed = 1;
    by_label["bad \xff"].completed = 2;
    CHECK(contains(threadpool::prometheus_text(by_label),
                   "threadpool_task_completed_total{label=\"bad \xEF\xBF\xBD\"} 3\n"));
    CHECK(threadpool::prometheus_text({}).empty());
}

TEST_CASE("an outer label is in force again once the inner one has ended") {
    ThreadPool<> pool("W", 1);
    const Inspector inspector(pool);
    const Label outer("outer");
    CHECK(labelled("inner", [&] { return pool.async(own_label); }).get() == "inner");
    CHECK(pool.async(own_label).get() == "outer");
}

TEST_CASE("no stack is recorded once the inspector that wanted them has gone") {
    ThreadPool<> pool("W", 1);
    const Inspector plain(pool);
    static_cast<void>(Inspector(pool, {true}));
    CHECK(pool.async([] { return current_task().value().submitted_from; }).get().empty());
}

TEST_CASE("a timeline has the queue's depth, and a track for each thread that ran a task") {
    ThreadPool<> pool("W", 0);
    const threadpool::detail::InspectorHandle inspector(pool, false, 10);
    threadpool::TaskGroup group(pool);
    group.run(nothing);
    pool.enqueue(nothing);
    pool.enqueue(nothing);
    group.wait();

    const threadpool::detail::Timeline timeline = inspector.timeline();
    REQUIRE(timeline.slices.size() == 1);
    CHECK(timeline.slices[0].track >= threadpool::detail::first_outside_track);
    CHECK(timeline.workers == 0);
    CHECK(timeline.queue_depth.back() == std::pair(timeline.slices[0].started, std::size_t{2}));
}

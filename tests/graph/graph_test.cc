#include "threadpool/graph.hh"

#include <sstream>

#include "support/places.hh"
#include "support/random.hh"
#include "threadpool/inspector.hh"

using threadpool::Graph;
using threadpool::Node;
using threadpool::NodeStatus;

TEST_CASE("each node runs once after those that it depends on, in every run") {
    constexpr std::size_t count = 300;
    Random random(1);
    Graph graph;
    std::vector<Node> nodes;
    std::vector<int> runs(count);
    std::vector<std::vector<std::size_t>> before(count);
    for (std::size_t i = 0; i < count; ++i) {
        nodes.push_back(graph.add([&, i] {
            ++runs[i];
            for (const std::size_t other : before[i]) CHECK(runs[other] == runs[i]);
        }));
    }

    // Edges lead both ways through the nodes' order, and some are there twice.
    const auto rank = [](std::size_t node) { return node * 7 % count; };
    for (int edge = 0; edge < 900; ++edge) {
        const std::size_t from = random.below(count);
        const std::size_t to = random.below(count);
        if (rank(from) < rank(to))
            graph.precede(nodes[from], nodes[to]), before[to].push_back(from);
    }
    int round = 0;
    in_every_place([&](const threadpool::Executor& where) {
        graph.run(where);
        CHECK(runs == std::vector(count, ++round));
    });
}

TEST_CASE("a node that throws skips only its dependents, and the next run starts afresh") {
    in_every_place([](const threadpool::Executor& where) {
        Graph graph;
        bool throws = true;
        const Node first = graph.add(nothing);
        const Node failing = graph.add([&throws] { throws ? throw Boom{7} : void(); }, {first});
        const Node beside = graph.add(nothing, {first});
        const Node joined = graph.add(nothing, {failing, beside});
        const Node below = graph.add(nothing, std::vector{joined});
        const Node apart = graph.add(nothing, {beside});
        CHECK(graph.status(first) == NodeStatus::pending);
        CHECK_THROWS_AS(graph.run(where), Boom);
        for (const Node node : {first, beside, apart})
            CHECK((graph.status(node) == NodeStatus::done && !graph.error(node)));
        for (const Node node : {joined, below}) CHECK(graph.status(node) == NodeStatus::skipped);
        CHECK(graph.status(failing) == NodeStatus::failed);
        CHECK_THROWS_AS(std::rethrow_exception(graph.error(failing)), Boom);

        throws = false;
        const Node added = graph.add(nothing, {below});
        CHECK(graph.status(added) == NodeStatus::pending);
        graph.run(where);
        CHECK((graph.status(added) == NodeStatus::done && !graph.error(failing)));
    });
}

TEST_CASE("a cycle is refused by its nodes' names, and nothing runs") {
    ThreadPool<> pool("W{}", 1);
    Graph graph;
    const auto never = [] { FAIL("a node ran"); };
    const Node outside = graph.add(never);
    const Node link = graph.add(never, {outside});
    const Node test = graph.add(never, {link});
    graph.add(never, {test});
    graph.set_name(link, "link\n");
    graph.precede(test, link);
    for (int i = 0; i < 2; ++i) {
        CHECK(message_of<std::invalid_argument>([&] { graph.run(pool); }) ==
              "threadpool: the graph has a cycle: \"link\\n\" -> node 2 -> \"link\\n\"");
    }
    Graph other;
    const Node only = other.add(nothing);
    other.run(pool);
    other.precede(only, only);
    CHECK_THROWS_AS(other.run(pool), std::invalid_argument);
}

TEST_CASE("a graph refuses foreign nodes and changes during a run, and stays as it was") {
    ThreadPool<> pool("W{}", 1);
    Graph graph;
    Graph().run(pool);
    CHECK_THROWS_AS(graph.status(Node()), std::invalid_argument);
    const Node own = graph.add([&] {
        CHECK_THROWS_AS(graph.add(nothing), std::logic_error);
        CHECK_THROWS_AS(graph.run(pool), std::logic_error);
    });
    auto owner = [owned = std::make_shared<int>()] { return owned != nullptr; };
    for (const Node foreign : {Node(), Graph().add(nothing)}) {
        // NOLINTNEXTLINE(bugprone-use-after-move): a refused function is left alone
        CHECK_THROWS_AS(graph.add(std::move(owner), {own, foreign}), std::invalid_argument);
        CHECK_THROWS_AS(graph.precede(own, foreign), std::invalid_argument);
    }
    CHECK_THROWS_AS(graph.add(std::function<void()>()), std::bad_function_call);
    CHECK((owner() && graph.size() == 1));  // NOLINT(bugprone-use-after-move)
    graph.run(pool);
    CHECK(Graph(std::move(graph)).status(own) == NodeStatus::done);
}

TEST_CASE("a graph keeps its functions, of any size, until it is destroyed") {
    const auto capture = std::make_shared<int>(0);
    {
        Graph graph;
        for (int i = 0; i < 100; ++i) graph.add(task_holding(capture));
        graph.add([owned = std::make_unique<int>(0), capture]() mutable { *capture = ++*owned; });
        graph.run({});
        graph.run({});
        CHECK((capture.use_count() == 102 && *capture == 2));
    }
    CHECK(capture.use_count() == 1);
}

TEST_CASE("a million nodes take constant stack, as a chain, a fan or a cycle") {
    on_small_stack([](ThreadPool<>& pool) {
        Graph graph;
        int count = 0;
        const Node first = graph.add(nothing);
        Node last = first;
        for (int i = 0; i < 5 * long_chain; ++i) {
            last = graph.add([&count] { ++count; }, {last});
            graph.add(nothing, {first});
        }
        graph.run(pool);
        CHECK(count == 5 * long_chain);
        graph.precede(last, first);
        CHECK_THROWS_AS(graph.run(pool), std::invalid_argument);
    });
}

TEST_CASE("no ready node waits behind one that blocks") {
    ThreadPool<> pool("W{}", elastic(1));
    Latch all(6);
    Graph graph;
    const Node first = graph.add(nothing);
    const auto meet = [&all] {
        const threadpool::Blocking blocking;
        all.arrive_and_wait();
    };
    for (int i = 0; i < 3; ++i) graph.add(meet), graph.add(meet, {first});
    CHECK_NOTHROW(graph.run(pool));
}

TEST_CASE("a graph keeps within its limit, nests there, and outlasts clear()") {
    ThreadPool<> pool("W{}", 4);
    const threadpool::Executor two = threadpool::limit(pool, 2);
    Overlap running;
    std::atomic<int> count{0};
    Graph outer;
    for (int i = 0; i < 20; ++i) {
        outer.add([&] {
            Graph inner;
            for (int j = 0; j < 10; ++j) inner.add([&] { running.visit(), ++count; });
            inner.add([&pool] { pool.clear(); });
            inner.run(two);
        });
    }
    two.async([&] { outer.run(two); }).get();
    CHECK((running.most() <= 2 && count == 200));
    pool.finish();
    CHECK_THROWS_AS(outer.run(two), std::runtime_error);
}

TEST_CASE("a stop skips the nodes that have not begun") {
    ThreadPool<> pool("W{}", 2);
    const threadpool::StopSource source;
    Graph graph;
    const Node first = graph.add([&source] { source.request_stop(); });
    const Node second = graph.add(nothing, {first});
    CHECK_THROWS_AS(graph.run(pool.until(source.token())), threadpool::Cancelled);
    CHECK((graph.status(first) == NodeStatus::done && graph.status(second) == NodeStatus::skipped));
}

TEST_CASE("a worker leaves a chain of nodes for a more urgent task") {
    ThreadPool<> pool("W{}", 1);
    Latch is_urgent_queued;
    Latch has_ended;
    std::string order;
    Graph graph;
    const Node first = graph.add([&] {
        pool.enqueue(threadpool::Priority{-1}, [&order] { order += "urgent "; });
        is_urgent_queued.count_down();
    });
    graph.add([&] { order += "second", has_ended.count_down(); }, {first});
    graph.add([&] { has_ended.wait(); });  // The caller keeps the last of the roots.
    graph.run(pool);
    CHECK(order == "urgent second");
}

TEST_CASE("an inspector sees each node under its name, or else under the caller's label") {
    ThreadPool<> pool("W{}", 2);
    const threadpool::Inspector inspector(pool);
    Graph graph;
    const Node named = graph.add(nothing);
    graph.set_name(named, "compile");
    graph.add(nothing, {graph.add(nothing, {named})});
    const threadpool::Label label("build");
    graph.run(pool);
    pool.wait();
    CHECK(inspector.by_label().at("compile").completed == 1);
    CHECK(inspector.by_label().at("build").completed == 2);
}

TEST_CASE("write_dot has the nodes, their fates and the edges") {
    Graph graph;
    const Node first = graph.add([] { throw Boom{}; });
    graph.add(nothing, {first});
    graph.set_name(first, "a \"b\" \\N &lt;");
    CHECK_THROWS_AS(graph.run({}), Boom);
    std::ostringstream out;
    graph.write_dot(out);
    CHECK(out.str() ==
          "digraph {\n  0 [label=\"a \\\"b\\\" \\\\N &amp;lt;\"] [color=red];\n  1 "
          "[style=dashed];\n  0 -> 1;\n}\n");
}

TEST_CASE("a graph lets go of a node's error when it runs again") {
    ThreadPool<> pool("W{}", 0);
    Graph graph;
    auto error = std::make_shared<int>();
    const std::weak_ptr<int> seen = error;
    graph.add([&error] {
        if (error) throw std::exchange(error, nullptr);
    });
    CHECK_THROWS_AS(graph.run(pool), std::shared_ptr<int>);
    CHECK(!seen.expired());
    graph.run(pool);
    CHECK(seen.expired());
}

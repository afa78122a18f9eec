// odd_names pools|labels|json|nested|svg|stack|dot prints that, for pools, labels and nodes with
// awkward names.
#include <iostream>

#include "threadpool/graph.hh"
#include "threadpool/inspector.hh"
#include "threadpool/prometheus.hh"
#include "threadpool/task_group.hh"

namespace {

const std::array<std::string, 9> names{"say \"hi\"",
                                       "C:\\pools\\",
                                       "two\nlines",
                                       "café",
                                       "not UTF-8 \xff",
                                       "</svg><script>&amp;]]>",
                                       std::string("nul \0 escape \x1b", 14),
                                       "no character \xEF\xBF\xBF",
                                       ""};

struct DecimalComma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    std::string do_grouping() const override { return "\1"; }
};

void print_current_task() {
    std::cout << to_string(threadpool::current_task().value());
}

// Each task submits others after it has run one inside itself.
void nest(ThreadPool<>& pool, int depth) {
    for (int child = 0; depth != 0 && child < 3; ++child) {
        threadpool::TaskGroup group(pool);
        group.run([&pool, depth] { nest(pool, depth - 1); });
        group.wait();
        pool.enqueue([] {});
    }
}

}  // namespace

void exported_submitter(ThreadPool<>& pool) {
    if (!pool.enqueue(print_current_task)) std::abort();
}

int main(int argc, char** argv) {
    const std::string what = argc == 2 ? argv[1] : "";
    std::locale::global({std::locale(), new DecimalComma});
    std::cout.imbue(std::locale());
    ThreadPool<> pool("W", 1);
    const threadpool::Inspector inspector(pool, {true});
    std::vector<std::pair<std::string, threadpool::Stats>> pools;
    for (const std::string& name : names) {
        const threadpool::Label label(name);
        pool.enqueue([&pool] { pool.enqueue([] { std::this_thread::sleep_for(1ms); }); });
        pools.emplace_back(name, pool.stats());
    }
    pool.wait();
    const std::map<std::string, decltype(inspector.by_label())> by_pool{
        {names[0], inspector.by_label()}};
    if (what == "pools") std::cout << threadpool::prometheus_text(pools);
    if (what == "labels") std::cout << threadpool::prometheus_text(by_pool);
    if (what == "json") inspector.write_timeline(std::cout);
    if (what == "nested") {
        const threadpool::Inspector later(pool);
        pool.enqueue([&pool] { nest(pool, 2); });
        pool.wait();
        later.write_timeline(std::cout);
    }
    if (what == "svg") inspector.write_timeline_svg(std::cout);
    threadpool::Graph graph;
    for (const std::string& name : names) graph.set_name(graph.add([] {}), name);
    graph.set_name(graph.add([] {}), "\\N \\l" + std::string(20'000, '\n'));
    if (what == "dot") graph.write_dot(std::cout);
    if (what == "stack") pool.enqueue([&pool, submit = &exported_submitter] { submit(pool); });
    pool.wait();
}

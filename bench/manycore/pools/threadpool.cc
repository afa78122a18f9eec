// This library.
#include "threadpool.hh"

#include "../../../tests/support/history.hh"
#include "../workloads.hh"
#include "threadpool/graph.hh"
#include "threadpool/inspector.hh"
#include "threadpool/parallel.hh"
#include "threadpool/pipeline.hh"
#include "threadpool/task_group.hh"
#include "ways.hh"

namespace {

struct Pool {
    explicit Pool(std::size_t workers) : pool("W{}", workers) {}

    template <typename Task>
    void post(Task task) {
        pool.enqueue(std::move(task));
    }
    template <typename Task>
    void post(int priority, Task task) {
        pool.enqueue(threadpool::Priority{priority}, std::move(task));
    }
    template <typename Task>
    void both(Task first, Task second) {
        threadpool::TaskGroup group(pool);
        group.run(std::move(first));
        second();
        group.wait();
    }
    template <typename Body>
    void each(int count, Body body) {
        threadpool::parallel_for(pool, 0, count, body);
    }
    template <typename Task>
    static auto wavefront(std::size_t side, Task task) {
        auto graph = std::make_unique<threadpool::Graph>();
        std::vector<threadpool::Node> nodes(side * side);
        for (std::size_t node = 0; node < nodes.size(); ++node) {
            nodes[node] = graph->add(task);
            if (node % side != 0) graph->precede(nodes[node - 1], nodes[node]);
            if (node >= side) graph->precede(nodes[node - side], nodes[node]);
        }
        return graph;
    }
    // These two start in a task. A caller from outside would take part, as one more core.
    void run_graph(threadpool::Graph& graph) {
        pool.async([&] { graph.run(pool); }).get();
    }
    template <typename Change, typename Sink>
    void pipeline(std::size_t in_flight, int count, Change change, Sink sink) {
        auto read = [count, next = 0]() mutable {
            return next < count ? std::optional(next++) : std::nullopt;
        };
        const auto pass = [&change](int item) { return change(item), item; };
        const auto write = threadpool::in_order([&sink](int /*item*/) { sink(); });
        pool.async([&] { threadpool::parallel_pipeline(pool, in_flight, read, pass, write); })
            .get();
    }

    ThreadPool<> pool;
};

UNSEEN void note_time(double& field) {
    field = machine_now();
}
UNSEEN void note_start(TaskHistory& task, double& idle_since) {
    task.pop_began = idle_since;
    task.pop_ended = machine_now();
}

// Bursts of short tasks with several priorities, so that the queue fills and empties again.
void order(Pool& pool) {
    const int each = 12'000 / manycore::producers();
    std::vector<TaskHistory> tasks(static_cast<std::size_t>(each) *
                                   static_cast<std::size_t>(manycore::producers()));
    std::vector<double> idle_since(pool.pool.max_threads());
    manycore::on_producers([&](int producer, double /*start*/) {
        std::minstd_rand random(static_cast<unsigned>(machine_now()));
        for (int i = 0; i < each; ++i) {
            const int index = producer * each + i;
            TaskHistory& task = tasks[static_cast<std::size_t>(index)];
            if (i % 100 == 0) machine_work(static_cast<double>(random() % 100'000));
            task.priority = static_cast<std::int64_t>(random() % (i < each / 2 ? 3 : 12)) - 1;
            note_time(task.push_began);
            pool.pool.enqueue({task.priority}, [&task, &idle_since] {
                double& own = idle_since[*threadpool::worker_index()];
                note_start(task, own);
                machine_work(2000);
                note_time(own);
                manycore::done();
            });
            note_time(task.push_ended);
        }
    });
    manycore::await(static_cast<int>(tasks.size()));
    manycore::report("order_violations", static_cast<double>(count_overtakers(tasks)));
}

}  // namespace

int main(int argc, char** argv) {
    manycore::Workloads<Pool> own{{"order", order}};
    own.merge(manycore::way_workloads<Pool>());
    own["watched_serve_10us"] = [](Pool& pool) {
        const threadpool::Inspector inspector(pool.pool);
        manycore::serve("watched_serve_10us", 1e4, manycore::plain(pool));
    };
    own.merge(manycore::data_workloads<Pool>());
    return manycore::run<Pool>(argc, argv, own, manycore::priority_workloads<Pool>(),
                               manycore::fork_workloads<Pool>());
}

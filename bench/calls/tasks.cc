// The calls that run tasks, against a pool that is a mutex and a deque.
#include <future>
#include <memory>
#include <optional>

#include "calls.hh"
#include "threadpool/blocking.hh"
#include "threadpool/graph.hh"
#include "threadpool/parallel.hh"
#include "threadpool/pipeline.hh"
#include "threadpool/shared_future.hh"
#include "threadpool/task.hh"
#include "threadpool/task_group.hh"
#include "threadpool/timers.hh"

namespace bench {
namespace {

using threadpool::Future;

// Submits `size` tasks that each have a payload, and waits until they have run.
template <typename Payload, typename Submit>
void submit_and_wait(std::size_t size, const Submit& submit) {
    HandLatch done(size);
    for (std::size_t i = 0; i < size; ++i) {
        submit([&done, payload = Payload()] {
            keep(payload);
            done.count_down();
        });
    }
    const threadpool::Blocking blocking;
    done.wait();
}

template <typename Payload>
std::function<void()> posted_by_hand(const Site& site, std::size_t size) {
    return [=] { submit_and_wait<Payload>(size, [&site](auto task) { site.hand.post(task); }); };
}

// Each task posts the next.
template <typename Payload>
std::function<void()> chained_by_hand(const Site& site, std::size_t size) {
    struct Link {
        void operator()() const {
            left == 1 ? done->count_down() : pool->post(Link{pool, done, left - 1, payload});
        }

        HandPool* pool;
        HandLatch* done;
        std::size_t left;
        Payload payload;
    };
    return [=] {
        HandLatch done(1);
        site.hand.post(Link{&site.hand, &done, size, {}});
        done.wait();
    };
}

// `start()` returns a future.
template <typename Start>
void start_all_then_get(std::size_t size, const Start& start) {
    std::vector<decltype(start())> futures;
    futures.reserve(size);
    for (std::size_t i = 0; i < size; ++i) futures.push_back(start());
    const threadpool::Blocking blocking;
    for (auto& future : futures) keep(future.get());
}

template <typename Payload>
Payload make() {
    return {};
}

template <typename Payload>
Payload pass_on(const Payload& payload) {
    return payload;
}

template <typename Payload>
std::future<Payload> async_by_hand(HandPool& pool) {
    const auto task = std::make_shared<std::packaged_task<Payload()>>(make<Payload>);
    pool.post([task] { (*task)(); });
    return task->get_future();
}

template <typename Payload>
threadpool::Task<Payload> child() {
    co_return Payload();
}

template <typename Payload>
threadpool::Task<> hop_and_await(threadpool::Executor where, std::size_t size) {
    for (std::size_t i = 0; i < size; ++i) {
        co_await threadpool::schedule(where);
        const Payload payload = co_await child<Payload>();
        keep(payload);
    }
}

// Adds calls that differ only in what the library does.
template <typename Payload>
class Adder {
public:
    using ByHand = std::function<void()> (*)(const Site&, std::size_t);

    Adder(Calls& calls, ByHand by_hand) : calls_(calls), by_hand_(by_hand) {}

    template <typename Ours>
    void operator()(const std::string& name, Ours ours) const {
        const auto prepare = [ours, by_hand = by_hand_](const Site& site, std::size_t size) {
            return Contest{[=] { ours(site.where, size); }, by_hand(site, size)};
        };
        const std::size_t largest = 100'000'000 / sizeof(Payload);
        calls_.push_back({name + Payload::name, Call::Kind::submission, prepare, largest});
    }

private:
    Calls& calls_;
    ByHand by_hand_;
};

threadpool::Timers& timers() {
    static threadpool::Timers only;
    return only;
}

// Each side's thread is made here, and so has the setting's CPUs.
template <typename Payload>
Contest timers_due_at_once(const Site& site, std::size_t size) {
    const auto ours = [=, service = std::make_shared<threadpool::Timers>()] {
        submit_and_wait<Payload>(size, [&](auto task) { service->after(site.where, 0s, task); });
    };
    const auto plain = [=, service = std::make_shared<HandTimers>(site.hand)] {
        submit_and_wait<Payload>(size, [&](auto task) { service->after(0s, task); });
    };
    return {ours, plain};
}

template <typename Payload>
void add_submissions(Calls& calls) {
    const Adder<Payload> add(calls, posted_by_hand<Payload>);
    add("enqueue", [](const threadpool::Executor& where, std::size_t size) {
        submit_and_wait<Payload>(size, [&where](auto task) { where.enqueue(task); });
    });
    add("enqueue with priorities", [](const threadpool::Executor& where, std::size_t size) {
        std::int64_t count = 0;
        submit_and_wait<Payload>(
            size, [&](auto task) { where.enqueue(threadpool::Priority{++count % 20}, task); });
    });
    add("try_enqueue", [](const threadpool::Executor& where, std::size_t size) {
        submit_and_wait<Payload>(size, [&where](auto task) { keep(where.try_enqueue(task)); });
    });
    add("TaskGroup", [](const threadpool::Executor& where, std::size_t size) {
        threadpool::TaskGroup group(where);
        for (std::size_t i = 0; i < size; ++i) group.run([payload = Payload()] { keep(payload); });
        group.wait();
    });
    add("parallel_invoke", [](const threadpool::Executor& where, std::size_t size) {
        for (std::size_t i = 0; i < size; i += 2) {
            threadpool::parallel_invoke(where, make<Payload>, make<Payload>);
        }
    });
    add("parallel_pipeline", [](const threadpool::Executor& where, std::size_t size) {
        const auto source = [&size]() -> std::optional<Payload> {
            if (size == 0) return std::nullopt;
            --size;
            return Payload();
        };
        threadpool::parallel_pipeline(where, 8, source, pass_on<Payload>,
                                      threadpool::in_order(keep<Payload>));
    });
    add("Graph", [](const threadpool::Executor& where, std::size_t size) {
        threadpool::Graph graph;
        std::vector<threadpool::Node> nodes;
        for (std::size_t i = 0; i < size; ++i) {
            nodes.push_back(graph.add([payload = Payload()] { keep(payload); }));
            if (i != 0) graph.precede(nodes[i / 2], nodes[i]);
        }
        graph.run(where);
    });
}

template <typename Payload>
void add_futures(Calls& calls) {
    const Adder<Payload> add(calls, [](const Site& site, std::size_t size) {
        return std::function<void()>([=] {
            start_all_then_get(size, [&site] { return async_by_hand<Payload>(site.hand); });
        });
    });
    add("async", [](const threadpool::Executor& where, std::size_t size) {
        start_all_then_get(size, [&where] { return where.async(make<Payload>); });
    });
    add("spawn", [](const threadpool::Executor& where, std::size_t size) {
        start_all_then_get(size, [&where] { return threadpool::spawn(where, make<Payload>); });
    });
    add("spawn of a Task", [](const threadpool::Executor& where, std::size_t size) {
        start_all_then_get(size, [&where] { return threadpool::spawn(where, child<Payload>()); });
    });
    add("timeout", [](const threadpool::Executor& where, std::size_t size) {
        start_all_then_get(size, [&where] {
            return timers().timeout(threadpool::spawn(where, make<Payload>), 1h);
        });
    });
    add("SharedFuture::then", [](const threadpool::Executor& where, std::size_t size) {
        const auto shared = threadpool::spawn(where, make<Payload>).share();
        start_all_then_get(size, [&] { return shared.then(where, pass_on<Payload>); });
    });

    const auto spawn_all = [](const threadpool::Executor& where, std::size_t size) {
        std::vector<Future<Payload>> futures;
        for (std::size_t i = 0; i < size; ++i) {
            futures.push_back(threadpool::spawn(where, make<Payload>));
        }
        return futures;
    };
    add("when_all", [spawn_all](const threadpool::Executor& where, std::size_t size) {
        keep(when_all(spawn_all(where, size)).get());
    });
    add("when_any", [spawn_all](const threadpool::Executor& where, std::size_t size) {
        keep(when_any(spawn_all(where, size)).get());
    });
}

template <typename Payload>
void add_chains(Calls& calls) {
    const Adder<Payload> add(calls, chained_by_hand<Payload>);
    add("then", [](const threadpool::Executor& where, std::size_t size) {
        Future<Payload> future = threadpool::spawn(where, make<Payload>);
        for (std::size_t i = 1; i < size; ++i) future = future.then(where, pass_on<Payload>);
        keep(future.get());
    });
    add("co_await", [](const threadpool::Executor& where, std::size_t size) {
        threadpool::spawn(where, hop_and_await<Payload>(where, size)).get();
    });
}

Contest bulk(const Site& site, std::size_t size) {
    const auto ours = [=] {
        HandLatch done(size);
        const std::vector tasks(size, [&done] { done.count_down(); });
        site.pool.enqueue_bulk(tasks.begin(), size);
        done.wait();
    };
    return {ours, posted_by_hand<Small>(site, size)};
}

}  // namespace

void add_tasks(Calls& calls) {
    add_submissions<Small>(calls);
    add_submissions<Large>(calls);
    add_futures<Small>(calls);
    add_futures<Large>(calls);
    add_chains<Small>(calls);
    add_chains<Large>(calls);
    calls.push_back(
        {"Timers::after, due at once", Call::Kind::submission, timers_due_at_once<Small>});
    calls.push_back({"Timers::after, due at once, 1 kB", Call::Kind::submission,
                     timers_due_at_once<Large>, 100'000});
    calls.push_back({"enqueue_bulk", Call::Kind::standalone, bulk});
}

}  // namespace bench

// Queues, and making and destroying each object in great numbers.
#include <deque>
#include <future>
#include <map>
#include <memory>
#include <stop_token>

#include "calls.hh"
#include "threadpool/limit.hh"
#include "threadpool/per_thread.hh"
#include "threadpool/task_group.hh"
#include "threadpool/timers.hh"
#include "threadpool/workload.hh"

namespace bench {
namespace {

// All that `make` returns are alive at once. They are destroyed oldest first.
template <typename Make>
void make_many(std::size_t size, const Make& make) {
    std::vector<decltype(make())> objects;
    objects.reserve(size);
    for (std::size_t i = 0; i < size; ++i) objects.push_back(make());
    keep(objects);
}

template <typename T>
struct HandQueue {
    void push(const T& item) {
        const std::lock_guard lock(mutex);
        items.push_back(item);
        changed.notify_one();
    }
    T pop() {
        std::unique_lock lock(mutex);
        changed.wait(lock, [this] { return !items.empty(); });
        const T item = items.front();
        items.pop_front();
        return item;
    }

    std::mutex mutex;
    std::condition_variable changed;
    std::deque<T> items;
};

// A strand, a limit or a tenant would each be one of these.
auto make_task_queue(const Site& /*site*/) {
    return std::make_shared<HandQueue<std::function<void()>>>();
}

template <typename Payload>
Contest queue_items(const Site& /*site*/, std::size_t size) {
    const auto ours = [size] {
        BlockingConcurrentQueue<Payload> queue;
        for (std::size_t i = 0; i < size; ++i) queue.enqueue(Payload());
        for (Payload item; queue.try_dequeue(item);) keep(item);
    };
    const auto plain = [size] {
        HandQueue<Payload> queue;
        for (std::size_t i = 0; i < size; ++i) queue.push(Payload());
        for (std::size_t i = 0; i < size; ++i) keep(queue.pop());
    };
    return {ours, plain};
}

// Sets the timers, moves each, and cancels them.
Contest set_and_cancel(const Site& site, std::size_t size) {
    const auto ours = [=, service = std::make_shared<threadpool::Timers>()] {
        std::vector<threadpool::Timer> all;
        for (std::size_t i = 0; i < size; ++i) all.push_back(service->after(site.where, 1h, [] {}));
        for (const threadpool::Timer& timer : all) timer.reset(2h);
        for (const threadpool::Timer& timer : all) timer.cancel();
    };
    const auto plain = [size] {
        std::mutex mutex;
        std::multimap<Clock::time_point, std::function<void()>> due;
        std::vector<decltype(due)::iterator> all;
        for (std::size_t i = 0; i < size; ++i) {
            const std::lock_guard lock(mutex);
            all.push_back(due.emplace(Clock::now() + 1h, [] {}));
        }
        for (auto& timer : all) {
            const std::lock_guard lock(mutex);
            auto node = due.extract(timer);
            node.key() = Clock::now() + 2h;
            timer = due.insert(std::move(node));
        }
        for (const auto& timer : all) {
            const std::lock_guard lock(mutex);
            due.erase(timer);
        }
    };
    return {ours, plain};
}

// Registers the callbacks, and has them called.
template <typename Source, typename Callback>
void stop_many(std::size_t size) {
    Source source;
    std::deque<Callback> callbacks;
    for (std::size_t i = 0; i < size; ++i) {
        if constexpr (std::is_same_v<Source, std::stop_source>) {
            callbacks.emplace_back(source.get_token(), [] {});
        } else {
            callbacks.emplace_back(source.token(), [] {});
        }
    }
    source.request_stop();
}

Contest stop_callbacks(const Site& /*site*/, std::size_t size) {
    return {
        [size] { stop_many<threadpool::StopSource, threadpool::StopCallback<void (*)()>>(size); },
        [size] { stop_many<std::stop_source, std::stop_callback<void (*)()>>(size); }};
}

struct Idler : Thread<Idler> {
    static std::string name() { return "idler"; }
    void operator()() const {}
};

template <typename Ours, typename Plain>
Call making(const std::string& what, Call::Kind kind, Ours ours, Plain plain,
            std::size_t largest = SIZE_MAX) {
    const auto prepare = [ours, plain](const Site& site, std::size_t size) {
        return Contest{[=] { make_many(size, [&] { return ours(site); }); },
                       [=] { make_many(size, [&] { return plain(site); }); }};
    };
    return {"making " + what, kind, prepare, largest};
}

void add_on_executors(Calls& calls) {
    constexpr Call::Kind kind = Call::Kind::submission;
    calls.push_back({"Timer, set, reset and cancel", kind, set_and_cancel});
    calls.push_back(making(
        "strands", kind, [](const Site& site) { return threadpool::strand(site.where); },
        make_task_queue));
    calls.push_back(making(
        "workloads", kind, [](const Site& site) { return threadpool::Workload(site.where, {}); },
        make_task_queue, 100'000));
    calls.push_back(making(
        "groups", kind,
        [](const Site& site) { return std::make_unique<threadpool::TaskGroup>(site.where); },
        make_task_queue));
    calls.push_back(making(
        "handles with a token", kind,
        [](const Site& site) { return site.where.until(threadpool::StopSource().token()); },
        [](const Site& site) {
            return std::make_shared<std::pair<HandPool*, std::stop_source>>(&site.hand,
                                                                            std::stop_source());
        }));
}

void add_standalone(Calls& calls) {
    constexpr Call::Kind kind = Call::Kind::standalone;
    calls.push_back({"a queue's items", kind, queue_items<Small>});
    calls.push_back({"a queue's items, 1 kB", kind, queue_items<Large>, 100'000});
    calls.push_back({"StopCallback", kind, stop_callbacks});
    calls.push_back(making(
        "queues", kind,
        [](const Site&) { return std::make_unique<BlockingConcurrentQueue<int>>(); },
        make_task_queue, 100'000));
    calls.push_back(making(
        "stop sources", kind, [](const Site&) { return threadpool::StopSource(); },
        [](const Site&) { return std::stop_source(); }));
    calls.push_back(making(
        "promises", kind, [](const Site&) { return threadpool::Promise<int>(); },
        [](const Site&) { return std::promise<int>(); }));
    calls.push_back(making(
        "PerThread values", kind,
        [](const Site&) {
            auto values = std::make_unique<threadpool::PerThread<int>>();
            ++values->local();
            return values;
        },
        [](const Site&) {
            auto values = std::make_unique<std::pair<std::mutex, std::map<std::thread::id, int>>>();
            const std::lock_guard lock(values->first);
            ++values->second[std::this_thread::get_id()];
            return values;
        },
        100'000));
    calls.push_back(making(
        "pools of one thread", kind,
        [](const Site&) { return std::make_unique<ThreadPool<>>("P{}", 1); },
        [](const Site&) { return std::make_unique<HandPool>(1); }, 100));
    calls.push_back(making(
        "threads", kind,
        [](const Site&) {
            auto thread = std::make_unique<Idler>();
            thread->run();
            return thread;
        },
        [](const Site&) { return std::jthread([] {}); }, 100));
}

}  // namespace

void add_objects(Calls& calls) {
    add_on_executors(calls);
    add_standalone(calls);
}

}  // namespace bench

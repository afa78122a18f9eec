// Each way of submitting and waiting, as a user would write it.
#include "calls.hh"
#include "support/eager.hh"

#include <new>
#include <numeric>
#include <stdexcept>
#include <thread>
#include <utility>

#include "threadpool/graph.hh"
#include "threadpool/parallel.hh"
#include "threadpool/per_thread.hh"
#include "threadpool/pipeline.hh"
#include "threadpool/task.hh"
#include "threadpool/task_group.hh"

namespace programs {
namespace {

using threadpool::Executor;
using threadpool::Future;
using threadpool::TaskGroup;

// One task, as a pool holds it.
class Closure {
public:
    Closure(Stage& stage, const Task& task) : stage_(&stage), task_(&task) { ++stage.closures; }
    Closure(const Closure& other) noexcept : Closure(*other.stage_, *other.task_) {}
    Closure& operator=(const Closure&) = delete;
    ~Closure() { --stage_->closures; }

    void operator()() const { run_task(*stage_, *task_); }

private:
    Stage* stage_;
    const Task* task_;
};

// Closes a queue when its task is destroyed, whether or not that has run.
struct Close {
    void operator()(BlockingConcurrentQueue<int>* queue) const { queue->close(); }
};

struct GiveHandle : std::suspend_always {
    void await_suspend(std::coroutine_handle<> coroutine) const noexcept { *handle = coroutine; }

    std::coroutine_handle<>* handle;
};

Eager<> hop_when_resumed(std::coroutine_handle<>& handle, Executor where, Closure closure) {
    co_await GiveHandle{{}, &handle};
    co_await threadpool::schedule(where);
    closure();
}

// g++ 16 may leak the frame of a coroutine that ends on one thread while its call returns on
// another. So this one's call returns first.
Future<void> hop(const Executor& where, const Closure& closure) {
    std::coroutine_handle<> handle;
    Future<void> future = hop_when_resumed(handle, where, closure);
    handle.resume();
    return future;
}

threadpool::Task<> as_child(Closure closure) {
    co_return closure();
}

// It runs each task in another way. Its frame keeps the stage, as a closure does.
threadpool::Task<> run_in_turn(Stage& stage, const Call& call, Closure /*keeps_stage*/) {
    const Executor own = co_await threadpool::current_executor();
    for (std::size_t index = 0; index < call.tasks.size(); ++index) {
        const Closure closure(stage, call.tasks[index]);
        const std::size_t way = (index + call.tasks.size()) % 4;
        if (way == 0) co_await threadpool::schedule(own);
        if (way == 1) co_await stage.timers.sleep(own, 20us);
        if (way == 2) co_await threadpool::spawn(own, closure);
        if (way == 3) co_await threadpool::shield(as_child(closure));
        if (way < 2) co_await as_child(closure);
    }
}

Executor executor_for(const Stage& stage, const Call& call) {
    Executor where = stage.executors[call.place].with(threadpool::Priority{call.priority});
    if (call.keeps_alive) where = keep_alive(where);
    return call.follows_token ? where.until(stage.stop.token()) : where;
}

bool any_throws(const Call& call) {
    return std::any_of(call.tasks.begin(), call.tasks.end(),
                       [](const Task& task) { return task.throws; });
}

// Makes one call. Each method returns whether all the call's tasks must have ended.
class Caller {
public:
    Caller(Stage& stage, const Call& call)
        : stage_(stage), call_(call), where_(executor_for(stage, call)) {}

    bool make() {
        switch (call_.way) {
            case Way::group:
            case Way::stopped_group:
            case Way::abandoned_group:
            case Way::scoped_group:
            case Way::endless_group:
            case Way::polled_group: {
                const threadpool::StopSource source;
                TaskGroup group(where_, call_.way == Way::stopped_group ? source.token()
                                                                        : threadpool::StopToken());
                return use(group, source);
            }
            case Way::heap_group:
                return use(*std::make_unique<TaskGroup>(where_), {});
            case Way::loop:
                threadpool::parallel_for(where_, call_.tasks.begin(), call_.tasks.end(),
                                         [this](const Task& task) { run_task(stage_, task); });
                return true;
            case Way::invoke:
                return invoke(0), true;
            case Way::chunks:
                return run_in_slots(), true;
            case Way::find:
                static_cast<void>(threadpool::parallel_find_if(
                    where_, call_.tasks,
                    [this](const Task& task) { return run_task(stage_, task), false; }));
                return true;
            case Way::graph:
                return run_graph(), true;
            case Way::pipeline:
                return run_pipeline(), true;
            case Way::get:
            case Way::when_all:
            case Way::when_any:
            case Way::polled_future:
                return spawn_each();
            case Way::then:
                return chain(threadpool::spawn(where_, closure(0)), 1);
            case Way::sleep:
                return chain(stage_.timers.sleep(where_, 20us), 0);
            case Way::unwrap:
                return finish(unwrap(stage_, where_, call_, 0));
            case Way::shared:
                return share();
            case Way::task:
                return finish(spawn(where_, run_in_turn(stage_, call_, closure(0))));
            case Way::blocking_async:
            case Way::promise:
            case Way::queue:
            case Way::coroutine:
                for (const Task& task : call_.tasks) wait_untraced({stage_, task});
                return true;
            case Way::own_pool:
                return use_own_pool();
            case Way::enqueue:
            case Way::try_enqueue:
            case Way::timer:
                for (std::size_t i = 0; i < call_.fillers; ++i) where_.enqueue([] {});
                for (const Task& task : call_.tasks) detach(task);
                return false;
        }
        return false;
    }

private:
    Closure closure(std::size_t index) const { return {stage_, call_.tasks[index]}; }

    bool may_give_up() const { return call_.patience >= Patience::short_timeout; }

    // Returns false if it has given up. `check` gets the value.
    template <typename T, typename Check = int>
    bool finish(Future<T> future, [[maybe_unused]] Check check = {}) {
        if (call_.patience == Patience::long_timeout)
            future = stage_.timers.timeout(std::move(future), 1h);
        if (call_.patience == Patience::short_timeout)
            future = stage_.timers.timeout(std::move(future), 30us);
        if (call_.patience == Patience::cancels) {
            if (call_.tasks[0].dawdles) std::this_thread::yield();
            future.cancel();
        }
        try {
            if constexpr (std::is_void_v<T>)
                future.get();
            else
                check(future.get());
        } catch (const threadpool::Cancelled&) {
            if (!may_give_up()) throw;
            return false;
        }
        return true;
    }

    // The first task's result is shared by the rest, and by the caller.
    bool share() {
        const auto first = threadpool::spawn(where_, closure(0)).share();
        std::vector<Future<void>> readers;
        readers.push_back(first.future());
        for (std::size_t i = 1; i < call_.tasks.size(); ++i)
            readers.push_back(first.then(where_, closure(i)));
        return finish(when_all(std::move(readers)));
    }

    bool use(TaskGroup& group, const threadpool::StopSource& source) {
        for (const Task& task : call_.tasks) group.run(Closure(stage_, task));
        if (call_.tasks[0].dawdles) std::this_thread::yield();
        if (call_.way == Way::abandoned_group) {
            group.cancel();
            return false;
        }
        if (call_.way == Way::scoped_group) return stage_.is_calm && !any_throws(call_);
        if (call_.way == Way::stopped_group) source.request_stop();
        if (call_.way == Way::endless_group)
            return group.wait_for(std::chrono::hours::max()) && !group.cancelled();
        while (call_.way == Way::polled_group && !group.wait_for(200us)) {
        }
        return group.wait_status() == threadpool::GroupStatus::complete;
    }

    void invoke(std::size_t first) {
        if (first + 1 == call_.tasks.size())
            return threadpool::parallel_invoke(where_, closure(first));
        threadpool::parallel_invoke(where_, closure(first), [this, first] { invoke(first + 1); });
    }

    void run_in_slots() {
        std::array<std::atomic<bool>, 2> is_used{};
        threadpool::PerThread<std::size_t> counts;
        const auto body = [&](auto begin, auto end, std::size_t slot) {
            expect(!is_used.at(slot).exchange(true), "no two calls share a slot");
            for (; begin != end; ++begin) ++counts.local(), run_task(stage_, *begin);
            is_used[slot] = false;
        };
        if (!threadpool::parallel_for_chunks(where_, call_.tasks, body, {1, {}, is_used.size()}))
            throw threadpool::Cancelled();
        expect(std::accumulate(counts.begin(), counts.end(), std::size_t{0}) == call_.tasks.size(),
               "the threads' counts add up");
    }

    // Each task waits for the one that is two before it.
    void run_graph() {
        threadpool::Graph graph;
        std::vector<threadpool::Node> nodes;
        for (std::size_t i = 0; i < call_.tasks.size(); ++i) {
            nodes.push_back(graph.add([this, i] {
                expect(i < 2 || stage_.ledger[call_.tasks[i - 2]].has_ended,
                       "a node runs after its predecessor");
                closure(i)();
            }));
            if (i >= 2) graph.precede(nodes[i - 2], nodes[i]);
            if (call_.has_label) graph.set_name(nodes[i], "node");
        }
        graph.run(where_);
    }

    // The tasks run by turns in a plain stage and in an ordered one.
    void run_pipeline() {
        std::size_t read = 0;
        std::size_t written = 0;
        threadpool::parallel_pipeline(
            where_, 1 + call_.place % 3,
            [&] { return read < call_.tasks.size() ? std::optional(read++) : std::nullopt; },
            [this](std::size_t i) { return i % 2 == 0 ? closure(i)() : void(), i; },
            threadpool::in_order([&](std::size_t i) {
                expect(i == written++, "an ordered stage keeps the source's order");
                if (i % 2 == 1) closure(i)();
            }));
    }

    bool spawn_each() {
        std::vector<Future<void>> futures;
        futures.reserve(call_.tasks.size());
        for (const Task& task : call_.tasks) {
            futures.push_back(threadpool::spawn(where_, Closure(stage_, task)));
            stage_.ledger[task].is_owed = !may_give_up();
        }
        if (call_.way == Way::when_any) {
            finish(when_any(std::move(futures)), [this](threadpool::Indexed<void> first) {
                expect(stage_.ledger[call_.tasks[first.index]].has_ended,
                       "when_any gives a task that has ended");
            });
            return false;
        }
        if (call_.way == Way::when_all) return finish(when_all(std::move(futures)));
        bool have_all_ended = true;
        for (; !futures.empty(); futures.pop_back()) {
            while (call_.way == Way::polled_future && !futures.back().wait_for(200us)) {
            }
            have_all_ended = finish(std::move(futures.back())) && have_all_ended;
        }
        return have_all_ended;
    }

    bool chain(Future<void> future, std::size_t next) {
        for (; next < call_.tasks.size(); ++next) future = future.then(where_, closure(next));
        return finish(std::move(future));
    }

    static Future<void> unwrap(Stage& stage, const Executor& where, const Call& call,
                               std::size_t index) {
        const Closure closure(stage, call.tasks[index]);
        if (index + 1 == call.tasks.size()) return threadpool::spawn(where, closure);
        return threadpool::spawn(where, [&stage, where, &call, index, closure] {
            closure();
            return unwrap(stage, where, call, index + 1);
        });
    }

    void wait_untraced(const Closure& closure) {
        if (call_.way == Way::coroutine) return hop(where_, closure).get();
        if (call_.way == Way::blocking_async) {
            std::future<void> future = where_.async(closure);
            const threadpool::Blocking blocking;
            return future.get();
        }
        if (call_.way == Way::promise) {
            threadpool::Promise<void> promise;
            Future<void> future = promise.future();
            where_.enqueue([closure, promise = std::move(promise)]() mutable {
                try {
                    closure();
                } catch (const Planned&) {
                    return promise.set_exception(std::current_exception());
                }
                promise.set_value();
            });
            return future.get();
        }
        BlockingConcurrentQueue<int> replies;
        replies.set_max_queued(1);
        std::unique_ptr<BlockingConcurrentQueue<int>, Close> sender(&replies);
        where_.enqueue([closure, sender = std::move(sender)] {
            sender->enqueue(1);
            closure();
        });
        int count = 0;
        for (int reply = 0; replies.wait_dequeue(reply);) ++count;
        expect(count == 1 || !stage_.is_calm, "a closed queue hands out what it has accepted");
        if (!stage_.is_calm) throw std::runtime_error("the task may have been dropped");
    }

    bool use_own_pool() {
        Place place = stage_.program.places[stage_.program.pool_of(call_.place)];
        place.kind = Place::Kind::borrowing;

        // While a producer waits for room, nobody would try again for a thread that was not made.
        if (stage_.has_shortage) place.max_queued = 0;
        ThreadPool<> pool("Q{}", stage_.options_of(place));
        bool accepted = true;
        for (const Task& task : call_.tasks)
            accepted = pool.enqueue(Closure(stage_, task)) && accepted;

        if (stage_.is_calm && call_.tasks.size() % 2 == 1)
            return accepted;  // The destructor runs them.
                              // A pool that could not make a thread tries again at each wait.
        while (!stage_.is_calm && !pool.wait_for(200us)) {
        }
        expect(pool.shutdown(1h) == 0, "a pool that drains discards nothing");
        return accepted;
    }

    void detach(const Task& task) {
        const Closure closure(stage_, task);
        bool accepted = true;
        if (call_.way == Way::timer) {
            const threadpool::Timer timer = stage_.timers.after(where_, 20us, closure);
            if (task.dawdles) timer.reset(10us);
        }
        if (call_.way == Way::try_enqueue) accepted = where_.try_enqueue(closure);
        if (call_.way == Way::enqueue) accepted = where_.enqueue(closure);
        expect(accepted || call_.way == Way::try_enqueue || !stage_.is_calm,
               "an open pool accepts a task");
        stage_.ledger[task].is_owed = accepted;
        expect(accepted || stage_.ledger[task].starts == 0, "a refused task does not run");
    }

    Stage& stage_;
    const Call& call_;
    const Executor where_;
};

void make_call(Stage& stage, const Call& call) {
    try {
        std::optional<threadpool::Label> label;
        if (call.has_label) label.emplace("label");
        if (!Caller(stage, call).make()) return;
        for (const Task& task : call.tasks) {
            expect(stage.ledger[task].has_ended, "a wait returns only when its tasks have ended");
        }
        expect(!any_throws(call) || call.way == Way::queue || call.way == Way::own_pool,
               "a task's exception reaches its waiter");
    } catch (const Planned& planned) {
        planned.record->is_read = true;
        expect(any_throws(call), "a waiter gets only its own tasks' exceptions");
    } catch (const std::exception&) {
        expect(!stage.is_calm, "a wait fails only if a task was refused or dropped");
    }
}

}  // namespace

void run_task(Stage& stage, const Task& task) {
    stage.ledger.on_start(task);
    if (task.dawdles) std::this_thread::yield();
    for (const Call& call : task.calls) {
        if (task.yields) threadpool::yield();
        const bool waits = info(call.way).wait != Wait::none;
        if (waits) stage.ledger.activate(task, false);
        make_call(stage, call);
        if (waits) stage.ledger.activate(task, true);
    }
    if (task.yields) threadpool::yield();
    stage.ledger.on_end(task);
    if (task.throws) throw Planned{&stage.ledger[task], stage.has_shortage};
}

void note_unhandled_error() {
    try {
        throw;
    } catch (const Planned& planned) {
        expect(!planned.record->is_reported.exchange(true) || planned.may_lack_memory,
               "an exception is reported at most once");
    } catch (const std::exception&) {
        // Where tasks are refused or dropped, the waits for them fail too.
    }
}

}  // namespace programs

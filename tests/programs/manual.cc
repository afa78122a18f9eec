// The programs, on ManualPools.
#include <atomic>
#include <list>
#include <stdexcept>
#include <string_view>

#include "calls.hh"
#include "rule.hh"
#include "run.hh"

// A real worker's slices end by the clock, and a ManualPool's does not move. So that of the real
// worker here moves only when it is read.
#ifdef __GLIBCXX__
constexpr bool can_slow_clock = true;
#else
constexpr bool can_slow_clock = false;
#endif
static thread_local std::optional<std::chrono::steady_clock::time_point> slow_time;
static std::atomic<bool> is_clock_slow{true};

#ifdef __GLIBCXX__
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
std::chrono::steady_clock::time_point real_now() asm("__real__ZNSt6chrono3_V212steady_clock3nowEv");
std::chrono::steady_clock::time_point wrapped_now() asm(
    "__wrap__ZNSt6chrono3_V212steady_clock3nowEv");
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
std::chrono::steady_clock::time_point wrapped_now() {
    return slow_time && is_clock_slow ? *slow_time += 1ns : real_now();
}
#endif

namespace programs {
namespace {

using Order = std::vector<std::size_t>;

template <typename Visit>
void for_each_call(Program& program, const Visit& visit) {
    for (Task& thread : program.threads) {
        for_each_task(thread, [&visit](Task& task) {
            for (Call& call : task.calls) visit(call);
        });
    }
}

// A ManualPool cannot see a std::future's wait, or another pool's threads. A loop of timed waits
// would never be told of a deadlock, and a queue on the stack would not outlast one.
Program for_one_thread(Program program) {
    program.events.clear();
    for_each_call(program, [&program](Call& call) {
        if (call.way == Way::blocking_async || call.way == Way::queue) call.way = Way::promise;
        if (call.way == Way::own_pool) {
            // Its tasks held no permit. With one, they could take two limits in the wrong order.
            call.way = Way::enqueue;
            call.place = program.pool_of(call.place);
        }
        if (call.way == Way::polled_group) call.way = Way::endless_group;
        if (call.way == Way::polled_future) call.way = Way::get;
    });
    return program;
}

// It has one pool, and nothing that depends on time.
Program for_one_worker(const Program& whole) {
    Program program = for_one_thread(whole);
    std::size_t count = 1;
    while (can_slow_clock && count < program.places.size() && is_limit(program, count)) ++count;
    program.places.resize(count);
    for (Place& place : program.places) place.weight = 0;
    for (Task& thread : program.threads) {
        for_each_task(thread, [](Task& task) { task.yields = false; });
    }
    for_each_call(program, [count](Call& call) {
        call.place %= count;
        if (call.patience != Patience::cancels) call.patience = Patience::endless;
        if (call.way == Way::sleep || call.way == Way::task) call.way = Way::then;
        if (call.way == Way::timer) call.way = Way::enqueue;
        if (!can_slow_clock && call.way == Way::pipeline) call.way = Way::graph;
    });
    return program;
}

void run_threads_in_turn(Stage& stage) {
    for (const Task& thread : stage.program.threads) {
        try {
            run_task(stage, thread);
        } catch (const Planned&) {
        }
    }
}

// A ManualPool rethrows the first exception that nobody has read, once it has done the rest. That
// is a planned one, or a Deadlock from a group's destructor. Or a coroutine was shed after a
// Deadlock had ended the wait for it.
template <typename Drive>
void ignoring_planned(const Drive& drive) {
    try {
        drive();
    } catch (const Planned&) {
    } catch (const threadpool::Deadlock&) {
    } catch (const std::runtime_error& error) {
        if (std::string_view(error.what()).find("a coroutine was") == std::string_view::npos) throw;
    }
}

Order order_of(Stage& stage, bool* needs_spare = nullptr) {
    Order order;
    for (const Task& thread : stage.program.threads) {
        for_each_task(thread, [&](const Task& task) {
            order.push_back(stage.ledger[task].position);
            if (needs_spare && stage.ledger[task].is_on_spare) *needs_spare = true;
        });
    }
    return order;
}

// Waits share one stack here, so one may throw Deadlock where a thread for each would go on.
Order run_once(const Program& program, std::uint64_t seed) {
    std::list<threadpool::ManualPool> pools;
    for (const Place& place : program.places) {
        if (place.kind != Place::Kind::limit) pools.emplace_back(place.width, seed);
    }
    Stage stage(program, {pools.begin(), pools.end()}, &pools.front());
    stage.is_calm = false;
    run_threads_in_turn(stage);
    while (stage.closures != 0) {
        for (threadpool::ManualPool& pool : pools) ignoring_planned([&pool] { pool.advance(1ms); });
    }
    for (threadpool::ManualPool& pool : pools) {
        pool.shutdown(1h);
        const threadpool::Stats stats = pool.stats();
        expect(stats.submitted == stats.completed + stats.discarded && stats.threads_started == 0,
               "a manual pool counts each task once, and makes no thread");
    }
    return order_of(stage);
}

}  // namespace

void run_manually(const Program& program, std::uint64_t seed) {
    const Program suited = for_one_thread(program);
    expect(run_once(suited, seed) == run_once(suited, seed), "a seed gives one order");
}

bool compare_with_real_pool(const Program& program) {
    Program suited = for_one_worker(program);
    if (!must_finish(suited)) return false;
    const auto run_on = [&suited](ThreadPool<>& pool, bool& needs_spare) {
        Stage stage(suited, {pool});
        stage.is_calm = false;
        pool.enqueue([&stage] { run_threads_in_turn(stage); });
        ignoring_planned([&pool] { pool.wait(); });
        pool.shutdown(1h);
        return order_of(stage, &needs_spare);
    };
    bool needs_spare = false;
    Order manual_order;
    {
        threadpool::ManualPool manual;
        manual_order = run_on(manual, needs_spare);
    }
    if (needs_spare) return false;
    // A loop, a graph or a pipeline yields to a spare, which a ManualPool cannot do. The orders are
    // then not compared, and the yield needs a clock that moves, or it would never time out.
    bool may_yield = false;
    for_each_call(suited, [&may_yield](const Call& call) {
        may_yield = may_yield || info(call.way).wait == Wait::shares;
    });
    threadpool::Options options{1};
    options.waiting = threadpool::Waiting::sleep;
    options.on_worker_start = [may_yield](std::size_t index) {
        if (may_yield && index != 0) is_clock_slow = false;
        slow_time = std::chrono::steady_clock::now();
    };
    is_clock_slow = true;
    ThreadPool<> real("R{}", options);
    const Order real_order = run_on(real, needs_spare);
    if (may_yield && real.stats().threads_started > 1) return false;
    expect(real_order == manual_order, "a manual pool keeps a real one's order");
    return true;
}

}  // namespace programs

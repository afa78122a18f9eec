// The flags and counts on which two threads meet, each on its own. In a whole pool some other lock
// or fence usually orders the same two threads, and would hide an order that is too weak.
#include "model/number_queue.hh"
#include "threadpool/future.hh"
#include "threadpool/group/task_set.hh"
#include "threadpool/limit.hh"
#include "threadpool/limit/limit_source.hh"
#include "threadpool/pool/scheduler.hh"
#include "threadpool/waiting/wait.hh"

namespace model {
namespace {

namespace detail = threadpool::detail;

// One thread makes a change, and then looks for a sleeper. The other says that it is a sleeper, and
// then looks for the change. If both missed, it would sleep for ever.
template <typename Change, typename HasChanged>
void require_one_sees_the_other(Change change, HasChanged has_changed) {
    Word has_sleeper{0};
    bool has_seen_sleeper = false;
    bool has_seen_change = false;
    const auto wake = [&] {
        change();
        has_seen_sleeper = has_sleeper.load(std::memory_order_seq_cst, {}) != 0;
    };
    const auto sleep = [&] {
        dawdle(100);
        has_sleeper.store(1, std::memory_order_seq_cst, {});
        has_seen_change = has_changed();
    };
    together(wake, sleep);
    require(has_seen_sleeper || has_seen_change);
}

// Whoever sees the change sees what was written before it.
template <typename Change, typename HasChanged>
void require_publishes(Change change, HasChanged has_changed) {
    Data earlier;
    const auto write = [&] {
        earlier.set(1);
        change();
    };
    const auto read = [&] {
        dawdle(100);
        if (has_changed()) require(earlier.get() == 1);
    };
    together(write, read);
}

std::shared_ptr<detail::Scheduler> core_of(const Pool& pool) {
    return scheduler_of(pool.executor()).live()->shared_from_this();
}

}  // namespace

TEST_CASE("a pool that stalls sees a waiter, or the waiter sees that") {
    CHECK(holds_in_random_schedules([] {
        Latch has_started;
        Latch may_block;
        Latch is_blocked;
        Latch may_end;
        Pool pool("W", 1);
        const auto core = core_of(pool);
        pool.enqueue([&] {
            has_started.count_down();
            may_block.wait();
            const threadpool::Blocking blocking;
            is_blocked.count_down();
            may_end.wait();
        });
        has_started.wait();
        const auto stall = [&] {
            may_block.count_down();
            is_blocked.wait();
        };
        require_one_sees_the_other(stall, [&core] { return core->needs_help(); });
        may_end.count_down();
        pool.wait();
    }));
}

TEST_CASE("a pool that gets room to grow sees a producer, or the producer sees that") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1));
        const auto core = core_of(pool);
        submit_and_await(pool);
        require_one_sees_the_other([&pool] { pool.set_max_threads(2); },
                                   [&core] { return core->workers().may_grow(); });
    }));
}

TEST_CASE("a pool that finishes or closes sees a waiter, or the waiter sees that") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 0);
        pool.enqueue([] {});
        require_one_sees_the_other([&pool] { pool.finish(); }, detail::UnclearedPools::any);
        pool.clear();
        require(!detail::UnclearedPools::any());
    }));
    CHECK(holds_in_random_schedules([] {
        auto pool = std::make_unique<Pool>("W", options(1));
        const auto core = core_of(*pool);
        require_one_sees_the_other([&pool] { pool.reset(); },
                                   [&core] { return core->shutdown().is_closing(); });
    }));
}

TEST_CASE("whoever finds a pool joined sees what its owner did before") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1));
        const auto core = core_of(pool);
        pool.end();
        require_publishes([&pool] { require(pool.join(for_ever)); },
                          [&core] { return core->shutdown().is_joined(); });
    }));
}

TEST_CASE("whoever finds a pool quiescent sees what a submitter did before it withdrew") {
    CHECK(holds_in_random_schedules([] {
        const detail::Atomic<std::uint64_t> tickets{0};
        detail::TaskCounts tasks(tickets);
        const detail::PushGuard guard = tasks.enter(1);
        require_publishes([&guard] { guard.withdraw(); },
                          [&tasks] { return tasks.is_quiescent(); });
    }));
}

TEST_CASE("a guest sees what the last one did with its runner") {
    CHECK(holds_in_random_schedules([] {
        const detail::Atomic<std::uint64_t> tickets{0};
        detail::TaskCounts tasks(tickets);
        const detail::TaskSources sources(nullptr);
        detail::Runners runners(tasks, sources);
        detail::Runners::Guest* const first = runners.borrow();
        require_publishes([first] { first->release(); }, [&] { return runners.borrow() == first; });
    }));
}

TEST_CASE("two threads that make a pool's first limits give it one source") {
    CHECK(holds_in_random_schedules([] {
        const Pool pool("W", 0);
        const auto core = core_of(pool);
        const auto source = [&core] {
            return &core->sources().find_or_add<detail::LimitSource>(*core);
        };
        const detail::LimitSource* one = nullptr;
        const detail::LimitSource* other = nullptr;
        together([&] { one = source(); }, [&] { other = source(); });
        require(one == other);
    }));
}

TEST_CASE("a thread that forks on a new deque sees the waiter, or the waiter looks there") {
    struct Forks final : detail::TaskSet {
        Forks() : TaskSet(nullptr, 0, nullptr, nullptr, nullptr) {}
    };
    CHECK(holds_in_random_schedules([] {
        Forks forks;
        require_one_sees_the_other([&forks] { forks.add_deque(1); },
                                   [&forks] { return forks.deques() != 0; });
    }));
}

TEST_CASE("a producer with a priority sees a worker that parks, or the worker sees its push") {
    CHECK(holds_in_random_schedules([] {
        detail::Levels levels(true);
        require_one_sees_the_other([&levels] { require(levels.find_or_add(1) != nullptr); },
                                   [&levels] { return levels.count() != 0; });
    }));
    CHECK(holds_in_random_schedules([] {
        NumberQueue queue(false);
        require_one_sees_the_other([&queue] { require(queue.put(1, 0)); },
                                   [&queue] { return queue.traffic().pushes != 0; });
        queue.drop_all();
    }));
}

TEST_CASE("whoever counts a bound's places sees what their takers did before") {
    CHECK(holds_in_random_schedules([] {
        detail::FreePlaces places;
        places.offer([](std::size_t /*takers*/) { return std::size_t{1}; });
        require_publishes([&places] { require(places.use_one()); },
                          [&places] { return !places.has_any(); });
        places.begin_packing();
        require_publishes([&places] { places.end_packing(); },
                          [&places] { return places.packing() == 0; });
    }));
}

// A producer reads the epoch again after these, and must then find that its own is over.
TEST_CASE("whoever sees a lock-free queue's next owner or priority sees what came before") {
    CHECK(holds_in_random_schedules([] {
        const Pool pool("W", 0);
        const threadpool::Executor two = threadpool::limit(pool, 2);
        auto* const owner = static_cast<detail::OutermostLimit*>(scheduler_of(two).limiter());
        detail::LockFreeQueue queue;
        require_publishes([&] { queue.set_owner(owner); }, [&] { return queue.owner() == owner; });
        require_publishes([&queue] { queue.open({1}, 2, 0, 0); },
                          [&queue] { return queue.priority() == 1; });
    }));
}

TEST_CASE("a sleeper that finds its future ready sees what its producer did") {
    CHECK(holds_in_random_schedules([] {
        threadpool::Promise<void> promise;
        threadpool::Future<void> future = promise.future();
        detail::FutureState& state = *detail::FutureAccess::state(future);
        require_publishes([&promise] { promise.set_value(); },
                          [&state] { return state.is_ready_for_sleeper(); });
    }));
}

TEST_CASE("whoever counts a task as discarded or shed sees what its thread did before") {
    CHECK(holds_in_random_schedules([] {
        const detail::Atomic<std::uint64_t> tickets{0};
        detail::TaskCounts tasks(tickets);
        require_publishes([&tasks] { tasks.add_discarded(); },
                          [&tasks] { return tasks.discarded() != 0; });
        detail::WorkloadAccount account({}, nullptr);
        require_publishes([&account] { account.count(&detail::WorkloadAccount::shed); },
                          [&account] { return account.stats().shed != 0; });
    }));
}

TEST_CASE("a limit that gives news sees the waiter asleep, or the waiter takes the news") {
    CHECK(holds_in_random_schedules([] {
        detail::Wait wait(detail::ParkingLot::key_of(&wait), nullptr, false);
        require_one_sees_the_other([&wait] { wait.give_news(); },
                                   [&wait] { return wait.take_news(); });
    }));
}

TEST_CASE("a ticket is never paired with the segment that has replaced its own") {
    CHECK(holds_in_random_schedules([] {
        std::array<detail::Segment, 3> segments;
        for (std::size_t i = 0; i < segments.size(); ++i)
            segments[i].first = i * detail::Segment::length;
        detail::SegmentWindow window;
        window.advance_to(segments[0]);
        window.advance_to(segments[1]);
        const auto look = [&] {
            const detail::Segment* const found = window.find(0).segment;
            require(!found || found == segments.data());
        };
        together([&] { window.advance_to(segments[2]); }, look);
    }));
}

}  // namespace model

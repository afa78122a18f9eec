// The order that tasks start in.
#include <algorithm>
#include <map>
#include <random>

#include "support/history.hh"
#include "support/support.hh"

using threadpool::Priority;

namespace {

// Drives a one-worker pool and a stable sort with the same operations.
class OrderTrial {
public:
    // A bounded queue keeps the end of a long bulk call as one block.
    explicit OrderTrial(unsigned seed) : random_(seed) {
        pool_.set_max_queued(seed % 2 == 0 ? 0 : 1'000'000);
        pool_.pause();
    }

    void step() {
        const std::size_t choice = below(100);
        const Priority priority = random_priority();
        if (choice < 55) {
            pool_.enqueue(priority, next_task(priority));
        } else if (choice < 65) {
            static_cast<void>(pool_.try_enqueue(priority, next_task(priority)));
        } else if (choice < 70) {
            for (std::size_t n = below(700); n != 0; --n)
                pool_.enqueue(priority, next_task(priority));
        } else if (choice < 85) {
            std::vector<std::function<void()>> tasks(below(200));
            for (auto& task : tasks) task = next_task(priority);
            pool_.enqueue_bulk(priority, tasks.begin(), tasks.size());
        } else if (choice < 99) {
            run(below(queued_.size() + 1));
        } else {
            pool_.clear();
            queued_.clear();
        }
        REQUIRE(pool_.size() == queued_.size());
    }

    void run_the_rest() { run(queued_.size()); }

private:
    struct Entry {
        std::int64_t priority;
        int id;
    };

    std::size_t below(std::size_t bound) { return random_() % bound; }

    Priority random_priority() {
        constexpr std::array<std::int64_t, 8> common{0, 0, 0, 0, -1, 1, INT64_MIN, INT64_MAX};
        return {below(4) == 0 ? static_cast<std::int64_t>(below(200)) - 100 : common[below(8)]};
    }

    std::function<void()> next_task(Priority priority) {
        queued_.push_back({priority.value, next_id_});
        return [this, id = next_id_++] {
            ran_.push_back(id);
            if (ran_.size() != quota_) return;
            pool_.pause();
            quota_met_->count_down();
        };
    }

    void run(std::size_t count) {
        if (count == 0) return;
        std::stable_sort(queued_.begin(), queued_.end(),
                         [](Entry one, Entry other) { return one.priority < other.priority; });
        std::vector<int> expected;
        for (; expected.size() < count; queued_.pop_front()) expected.push_back(queued_.front().id);
        Latch quota_met;
        ran_.clear();
        quota_ = count;
        quota_met_ = &quota_met;
        pool_.resume();
        quota_met.wait();
        REQUIRE(ran_ == expected);
    }

    std::mt19937 random_;
    std::deque<Entry> queued_;
    int next_id_ = 0;
    std::vector<int> ran_;
    std::size_t quota_ = 0;
    Latch* quota_met_ = nullptr;
    ThreadPool<> pool_{"T{}", 1};
};

}  // namespace

TEST_CASE("random enqueue, bulk, priority and clear come out as a stable sort says") {
    for (unsigned seed = 0; seed < 20; ++seed) {
        CAPTURE(seed);
        OrderTrial trial(seed);
        for (int i = 0; i < 200; ++i) trial.step();
        trial.run_the_rest();
    }
}

TEST_CASE("a running pool keeps one order across producers") {
    ThreadPool<> pool("T{}", 1);
    std::vector<int> ran;
    std::mutex turn;
    int next = 0;
    on_threads(4, [&](std::size_t) {
        for (int i = 0; i < 5000; ++i) {
            const std::lock_guard lock(turn);
            pool.enqueue([&ran, id = next++] { ran.push_back(id); });
        }
    });
    pool.wait();
    CHECK(ran == numbers_below(20'000));
}

TEST_CASE("an urgent task overtakes a backlog that is already buffered") {
    ThreadPool<> pool("T{}", 1);
    std::vector<int> ran;
    Gate gate(pool);
    pool.enqueue(
        [&] { static_cast<void>(pool.async(Priority{-1}, [&ran] { ran.push_back(0); })); });
    for (int id = 1; id < 1000; ++id) pool.enqueue([&ran, id] { ran.push_back(id); });
    gate.open();
    pool.wait();
    CHECK(ran == numbers_below(1000));
}

TEST_CASE("on a running pool, no task overtakes an earlier one that is as urgent") {
    constexpr std::size_t count = 50'000;
    for (const unsigned distinct : {3U, 40U}) {
        ThreadPool<> pool("T{}", 1);
        std::mt19937 random(distinct);
        std::vector<std::int64_t> priorities(count);
        std::vector<std::size_t> ran;
        for (std::size_t id = 0; id < count; ++id) {
            priorities[id] = static_cast<std::int64_t>(random() % distinct) - distinct / 2;
            pool.enqueue(Priority{priorities[id]}, [&ran, id] { ran.push_back(id); });
            if (random() % 8 == 0) until([&pool] { return pool.size() == 0; });
        }
        pool.wait();
        REQUIRE(ran.size() == count);
        std::map<std::int64_t, std::size_t> newest_run;  // By priority.
        std::size_t overtaken = 0;
        for (const std::size_t id : ran) {
            for (auto other = newest_run.lower_bound(priorities[id]); other != newest_run.end();
                 ++other) {
                if (other->second > id) ++overtaken;
            }
            newest_run[priorities[id]] = id;
        }
        CHECK(overtaken == 0);
    }
}

TEST_CASE("with many producers and workers, no task overtakes one that goes before it") {
    constexpr std::size_t producers = 3;
    constexpr std::size_t each = 5000;
    for (const unsigned levels : {1U, 3U, 40U}) {
        ThreadPool<> pool("T{}", elastic(4, levels == 3 ? 500 : 0));
        std::vector<TaskHistory> tasks(producers * each);
        std::array<double, 4> idle_since{};
        std::atomic<std::uint32_t> clock{0};
        on_threads(producers, [&](std::size_t producer) {
            std::mt19937 random(static_cast<unsigned>(producer));
            for (std::size_t i = 0; i < each; ++i) {
                TaskHistory& task = tasks[producer * each + i];
                if (producer == 0 && i % 200 == 0) i % 400 == 0 ? pool.resume() : pool.pause();
                if (producer == 0 && pool.max_queued() != 0) pool.resume();
                task.priority = static_cast<std::int64_t>(random() % levels) - levels / 2;
                task.push_began = ++clock;
                pool.enqueue({task.priority}, [&] {
                    task.pop_ended = ++clock;
                    task.pop_began =
                        std::exchange(idle_since.at(*pool.worker_index()), task.pop_ended);
                });
                task.push_ended = ++clock;
            }
        });
        pool.wait();
        CHECK(count_overtakers(tasks) == 0);
    }
}

TEST_CASE("a history that no sequential queue could give is found") {
    const auto overtakers = [](std::int64_t priority) {
        return count_overtakers({{0, 1, 2, 7, 8}, {priority, 3, 4, 5, 6}});
    };
    CHECK((overtakers(-1) == 0 && overtakers(0) == 1 && overtakers(1) == 1));
}

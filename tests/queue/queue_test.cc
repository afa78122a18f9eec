// ConcurrentQueue, BlockingConcurrentQueue and TaskQueue.
#include <algorithm>
#include <iterator>
#include <list>

#include "support/support.hh"

static_assert(ConcurrentQueueDefaultTraits::BLOCK_SIZE == 32);
static_assert(std::is_base_of_v<ConcurrentQueue<int>, BlockingConcurrentQueue<int>>);

namespace {

template <typename T>
std::vector<T> drain(ConcurrentQueue<T>& queue) {
    std::vector<T> items;
    queue.try_dequeue_bulk(std::back_inserter(items), SIZE_MAX);
    return items;
}

}  // namespace

TEST_CASE("a queue keeps one order across producers") {
    ConcurrentQueue<int> queue(1000);
    std::mutex turn;
    int next = 0;
    on_threads(4, [&](std::size_t) {
        for (int i = 0; i < 2000; ++i) {
            const std::lock_guard lock(turn);
            queue.enqueue(next++);
        }
    });
    CHECK(queue.size() == 8000);
    CHECK(drain(queue) == numbers_below(8000));
    CHECK(queue.empty());
}

TEST_CASE("a queue is never empty to a thread that has put more in than it took") {
    ConcurrentQueue<std::string> queue;
    std::atomic<int> misses{0};
    on_threads(4, [&](std::size_t) {
        for (int i = 0; i < 20'000; ++i) {
            std::string item = "x";
            queue.enqueue(item);
            if (queue.empty() || !queue.try_dequeue(item)) ++misses;
        }
    });
    CHECK(misses == 0);
    CHECK(queue.empty());
}

TEST_CASE_TEMPLATE("items of every size arrive whole", T, std::array<int, 1>, std::array<int, 6>,
                   std::array<int, 10>, std::array<int, 12>, std::array<int, 2000>) {
    ConcurrentQueue<T> queue;
    std::vector<T> items(500);
    for (std::size_t i = 0; i < items.size(); ++i) {
        std::iota(items[i].begin(), items[i].end(), static_cast<int>(i));
        queue.enqueue(items[i]);
    }
    CHECK(drain(queue) == items);
}

TEST_CASE("an over-aligned item is aligned") {
    struct alignas(256) Wide {
        Wide() = default;
        Wide(const Wide& /*other*/) { CHECK(reinterpret_cast<std::uintptr_t>(this) % 256 == 0); }
    };
    ConcurrentQueue<Wide> queue;
    for (int i = 0; i < 3; ++i) queue.enqueue(Wide());
}

TEST_CASE("a queue's bulk enqueue moves, or copies from a const iterator") {
    ConcurrentQueue<std::shared_ptr<int>> queue;
    std::list<std::shared_ptr<int>> items{std::make_shared<int>(1), std::make_shared<int>(2)};
    CHECK(queue.enqueue_bulk(items.cbegin(), 2));
    CHECK(items.front().use_count() == 2);
    CHECK(queue.enqueue_bulk(items.begin(), 2));
    CHECK(!items.front());
    CHECK(queue.enqueue_bulk(items.end(), 0));
    std::array<std::shared_ptr<int>, 3> out;
    CHECK(queue.try_dequeue_bulk(out.begin(), 3) == 3);
    CHECK(std::vector{*out[0], *out[1], *out[2]} == std::vector{1, 2, 1});
    CHECK(queue.size() == 1);
}

TEST_CASE("a moved-from queue is empty and usable, and swap exchanges") {
    BlockingConcurrentQueue<int> one;
    one.enqueue(1);
    BlockingConcurrentQueue<int> other(std::move(one));
    CHECK(one.empty());  // NOLINT(bugprone-use-after-move)
    one.enqueue(2);      // NOLINT(bugprone-use-after-move)
    std::swap(one, other);
    CHECK(drain(one) == std::vector{1});
    one = std::move(other);
    CHECK(drain(one) == std::vector{2});
}

TEST_CASE("a queue destroys what is left in it") {
    const auto item = std::make_shared<int>();
    {
        ConcurrentQueue<std::shared_ptr<int>> queue;
        const std::vector items(300, item);
        queue.enqueue_bulk(items.begin(), items.size());
        for (const auto& copy : items) queue.enqueue(copy);
    }
    CHECK(item.use_count() == 1);
}

TEST_CASE("an item's move and destructor may use the queue") {
    struct Item {
        explicit Item(ConcurrentQueue<Item>* owner = nullptr) : queue(owner) {}
        Item(Item&& other) noexcept : queue(std::exchange(other.queue, nullptr)) { poke(); }
        Item& operator=(Item&& other) noexcept {
            queue = other.queue;
            return *this;
        }
        ~Item() { poke(); }
        void poke() const {
            if (queue) queue->enqueue(Item());
        }
        ConcurrentQueue<Item>* queue;
    };
    ConcurrentQueue<Item> queue;
    queue.enqueue(Item(&queue));
    Item out;
    CHECK(queue.try_dequeue_bulk(&out, 1) + queue.try_dequeue_bulk(&out, 1) == 2);
    CHECK(queue.size() == 1);
}

TEST_CASE("an item that cannot be handed over stays at the front") {
    struct Refuses {
        Refuses& operator=(int /*item*/) { throw Boom{}; }
    } target;
    ConcurrentQueue<int> queue;
    queue.enqueue(1);
    queue.enqueue(2);
    CHECK_THROWS_AS(queue.try_dequeue(target), Boom);
    CHECK(queue.size() == 2);
    CHECK(drain(queue) == std::vector{1, 2});
}

TEST_CASE("a blocking queue looks once, times out, or waits for ever") {
    BlockingConcurrentQueue<int> queue;
    int item = 0;
    CHECK(!queue.wait_dequeue_timed(item, 0));
    const auto start = std::chrono::steady_clock::now();
    CHECK(!queue.wait_dequeue_timed(item, 5000));
    CHECK(std::chrono::steady_clock::now() - start >= 5ms);
    for (const std::int64_t timeout : {std::int64_t{-1}, INT64_MIN, INT64_MAX}) {
        std::thread producer([&queue] { static_cast<ConcurrentQueue<int>&>(queue).enqueue(7); });
        CHECK(queue.wait_dequeue_timed(item, timeout));
        CHECK(std::exchange(item, 0) == 7);
        producer.join();
    }
}

TEST_CASE("every item reaches one sleeping consumer, with timeouts firing meanwhile") {
    BlockingConcurrentQueue<int> queue;
    std::atomic<int> sum{0};
    on_threads(6, [&](std::size_t thread) {
        const std::array<int, 2> pair{1, 2};
        for (int i = 0, item = 0; i < 4000; ++i, sum += item) {
            if (thread == 0) queue.enqueue_bulk(pair.begin(), 2);
            if (thread == 1 || thread == 2) queue.enqueue(3);
            if (thread == 2 || thread == 3 || thread == 4) queue.wait_dequeue(item);
            if (thread == 5) until([&] { return queue.wait_dequeue_timed(item, 1); });
        }
    });
    CHECK(sum == 4000 * 9);
}

TEST_CASE("a consumer may destroy the queue as soon as it has its item") {
    for (int i = 0; i < 500; ++i) {
        auto queue = std::make_unique<BlockingConcurrentQueue<int>>();
        std::thread producer([&queue = *queue, i] { queue.enqueue(i); });
        int item = -1;
        queue->wait_dequeue(item);
        queue.reset();
        producer.join();
        REQUIRE(item == i);
    }
}

TEST_CASE("a TaskQueue calls the oldest, with lvalues too, and may be re-entered") {
    using Task = std::packaged_task<int(int)>;
    TaskQueue<Task> queue;
    std::future<int> inner;
    std::future<int> outer = queue.enqueue(Task([&](int n) {
        inner = queue.enqueue(Task([](int m) { return m + 1; }));
        return queue.call(n * 10) ? n : -1;
    }));
    const int lvalue = 4;
    CHECK(queue.call(lvalue));
    CHECK(outer.get() == 4);
    CHECK(inner.get() == 41);
    CHECK(!queue.call(0));
}

TEST_CASE("a TaskQueue swaps, and clear breaks its futures") {
    using Task = std::packaged_task<void()>;
    TaskQueue<Task> queue;
    TaskQueue<Task> other;
    std::future<void> future = queue.enqueue(Task(nothing));
    std::swap(queue, other);
    CHECK(queue.clear() == 0);
    CHECK(other.clear() == 1);
    CHECK(is_broken(future));
}

TEST_CASE("items that several consumers could not take go back in order") {
    struct Refuses {
        Refuses& operator=(int /*item*/) {
            holding.count_down();
            released.wait();
            throw Boom{};
        }
        Latch holding;
        Latch released;
    };
    std::array<std::size_t, 3> order{0, 1, 2};
    do {
        ConcurrentQueue<int> queue;
        const std::vector<int> items = numbers_below(5);
        queue.enqueue(0);
        queue.enqueue_bulk(items.begin() + 1, 4);
        std::array<Refuses, 3> targets;
        std::vector<std::thread> consumers;
        for (Refuses& target : targets) {
            consumers.emplace_back([&] { CHECK_THROWS_AS(queue.try_dequeue(target), Boom); });
            target.holding.wait();
        }
        for (const std::size_t next : order) {
            targets[next].released.count_down();
            consumers[next].join();
        }
        CHECK(drain(queue) == items);
    } while (std::next_permutation(order.begin(), order.end()));
}

TEST_CASE_TEMPLATE("a long backlog keeps its order, through bulk calls and items that go back", T,
                   int, std::shared_ptr<int>, std::string) {
    struct Target {
        Target& operator=(T&& item) {
            if (std::exchange(refuses, false)) throw Boom();
            value = std::move(item);
            return *this;
        }
        bool refuses = false;
        T value{};
    };
    std::vector<T> items;
    for (int i = 0; i < 10'000; ++i) {
        if constexpr (std::is_same_v<T, int>) items.push_back(i);
        if constexpr (std::is_same_v<T, std::string>) items.push_back(std::to_string(i));
        if constexpr (std::is_same_v<T, std::shared_ptr<int>>)
            items.push_back(std::make_shared<int>());
    }
    ConcurrentQueue<T> queue;
    std::vector<T> taken;
    const auto take = [&] {
        Target target{taken.size() % 7 == 0};
        if (target.refuses) CHECK_THROWS_AS(queue.try_dequeue(target), Boom);
        return queue.try_dequeue(target) && (taken.push_back(target.value), true);
    };
    for (std::size_t i = 0; i < items.size(); i += 5) {
        const auto next = items.cbegin() + static_cast<std::ptrdiff_t>(i);
        if (i > 5000 && i % 100 == 0) {
            queue.enqueue_bulk(next, 5);
        } else {
            std::for_each(next, next + 5, [&queue](const T& item) { queue.enqueue(item); });
        }
        REQUIRE(take());
        REQUIRE(queue.size() == i + 5 - taken.size());
    }
    while (take()) {
        if (queue.empty()) break;
    }
    CHECK((taken == items));
}

TEST_CASE("a batch whose third copy throws adds nothing, and keeps nothing") {
    struct Fragile {
        explicit Fragile(std::shared_ptr<int> shared) : left(std::move(shared)) {}
        Fragile(const Fragile& other) : left(other.left) {
            if (--*left == 0) throw Boom();
        }
        Fragile& operator=(const Fragile&) = delete;
        std::shared_ptr<int> left;
    };
    const auto left = std::make_shared<int>(100);
    const std::vector<Fragile> batch(4, Fragile(left));
    ConcurrentQueue<Fragile> queue;
    *left = 3;
    CHECK_THROWS_AS(queue.enqueue_bulk(batch.begin(), batch.size()), Boom);
    CHECK((queue.empty() && left.use_count() == 5));
}

TEST_CASE("a run that has gone back is next, for single and bulk calls alike") {
    struct Refuses {
        // NOLINTNEXTLINE(misc-unconventional-assign-operator,bugprone-exception-escape)
        void operator=(int /*item*/) { throw Boom(); }
    };
    for (const bool takes_singly : {false, true}) {
        ConcurrentQueue<int> queue;
        for (int i = 0; i < 20; ++i) queue.enqueue(i);
        std::array<Refuses, 10> refusing;
        CHECK_THROWS_AS(queue.try_dequeue_bulk(refusing.begin(), refusing.size()), Boom);
        CHECK(queue.size() == 20);

        std::vector<int> taken(20);
        if (takes_singly) {
            for (int& item : taken) CHECK(queue.try_dequeue(item));
        } else {
            CHECK(queue.try_dequeue_bulk(taken.begin(), taken.size()) == 20);
        }
        CHECK(taken == numbers_below(20));
        CHECK(queue.empty());
    }
}

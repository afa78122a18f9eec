// What BlockingConcurrentQueue adds for a log: a close, a bound, and waits for many items.
#include <iterator>

#include "support/blocked_thread.hh"
#include "support/support.hh"

namespace {

template <typename T>
std::vector<T> until_drained(BlockingConcurrentQueue<T>& queue, std::size_t at_a_time) {
    std::vector<T> items;
    while (queue.wait_dequeue_bulk(std::back_inserter(items), at_a_time) != 0) {
    }
    return items;
}

}  // namespace

TEST_CASE("a closed queue leaves a new item with its caller, and hands out those that it has") {
    BlockingConcurrentQueue<std::unique_ptr<int>> queue;
    REQUIRE(queue.enqueue(std::make_unique<int>(1)));
    CHECK(!queue.closed());
    queue.close();
    queue.close();
    CHECK(queue.closed());

    auto late = std::make_unique<int>(2);
    // NOLINTBEGIN(bugprone-use-after-move): a refusal must not move
    CHECK(!queue.enqueue(std::move(late)));
    CHECK(!queue.try_enqueue(std::move(late)));
    CHECK(!queue.enqueue_bulk(&late, 1));
    CHECK(late != nullptr);
    // NOLINTEND(bugprone-use-after-move)

    std::unique_ptr<int> item;
    CHECK((queue.wait_dequeue(item) && *item == 1));
    CHECK(!queue.wait_dequeue(item));
    CHECK(!queue.wait_dequeue_timed(item));
    CHECK(!queue.wait_dequeue_timed(item, 1h));
    CHECK(queue.wait_dequeue_bulk(&item, 1) == 0);
    CHECK(queue.wait_dequeue_bulk_timed(&item, 1, 1h) == 0);
    CHECK(*item == 1);
}

TEST_CASE("a queue's bound refuses a try, and leaves the item untouched") {
    BlockingConcurrentQueue<std::string> queue;
    queue.set_max_queued(2);
    const std::string text(100, 'x');
    CHECK((queue.try_enqueue(text) && queue.try_enqueue(text)));
    std::string kept = text;
    CHECK(!queue.try_enqueue(std::move(kept)));
    CHECK(kept == text);  // NOLINT(bugprone-use-after-move): a refusal must not move

    queue.set_max_queued(1);
    CHECK(queue.size() == 2);
    CHECK((queue.try_dequeue(kept) && !queue.try_enqueue(text)));
    queue.set_max_queued(0);
    CHECK(queue.try_enqueue(text));
}

TEST_CASE("a batch that is above a queue's bound enters when the queue is empty") {
    BlockingConcurrentQueue<int> queue;
    queue.set_max_queued(2);
    std::vector<int> numbers = numbers_below(10);
    REQUIRE(queue.enqueue(0));
    std::thread producer([&] {
        CHECK(queue.enqueue_bulk(numbers.begin() + 1, 9));
        queue.close();
    });
    CHECK(until_drained(queue, 4) == numbers);
    producer.join();
}

#ifdef __linux__
TEST_CASE("a close ends the waits of consumers and of producers") {
    BlockingConcurrentQueue<int> empty;
    BlockingConcurrentQueue<int> full;
    full.set_max_queued(1);
    REQUIRE(full.enqueue(0));
    std::vector<std::thread> threads;
    for (int i = 0; i < 2; ++i) {
        threads.push_back(blocked_thread([&empty] {
            int item = 0;
            CHECK(!empty.wait_dequeue(item));
        }));
        threads.push_back(blocked_thread([&full] { CHECK(!full.enqueue(1)); }));
    }
    empty.close();
    full.close();
    for (std::thread& thread : threads) thread.join();
    CHECK(until_drained(full, 9) == std::vector{0});
}

TEST_CASE("a queue's producers get room in the order that they came, also from a higher bound") {
    BlockingConcurrentQueue<int> queue;
    queue.set_max_queued(1);
    REQUIRE(queue.enqueue(0));
    std::vector<std::thread> threads;
    for (int i = 1; i < 5; ++i) {
        threads.push_back(blocked_thread([&queue, i] { CHECK(queue.enqueue(i)); }));
    }
    for (int expected = 0; expected < 3; ++expected) {
        int item = -1;
        CHECK((queue.wait_dequeue(item) && item == expected));
    }
    queue.set_max_queued(0);
    for (std::thread& thread : threads) thread.join();
    CHECK(queue.size() == 2);
}
#endif

TEST_CASE("every item that a queue accepts is handed out once and in order, though it closes") {
    constexpr int producers = 3;
    for (const std::size_t bound : {0U, 1U, 50U}) {
        BlockingConcurrentQueue<long> queue;
        queue.set_max_queued(bound);
        std::array<long, producers> accepted{};
        std::array<long, producers> taken{};
        const auto produce = [&](std::size_t producer) {
            for (std::size_t count = 1;; count = count % 40 + 1) {
                std::vector<long> batch(count);
                long next = accepted[producer];
                for (long& item : batch) item = next++ * producers + static_cast<long>(producer);
                const bool is_in =
                    count == 1 ? queue.enqueue(batch[0]) : queue.enqueue_bulk(batch.begin(), count);
                if (!is_in) return;
                accepted[producer] = next;
            }
        };
        std::thread all_producers([&] { on_threads(producers, produce); });

        std::array<long, 64> items{};
        long out_of_order = 0;
        for (std::size_t round = 0;; ++round) {
            if (round == large(std::size_t{5000})) queue.close();
            const std::size_t count = queue.wait_dequeue_bulk(items.data(), round % 64 + 1);
            if (count == 0) break;
            for (std::size_t i = 0; i < count; ++i) {
                long& next = taken[static_cast<std::size_t>(items[i] % producers)];
                if (items[i] / producers != next) ++out_of_order;
                ++next;
            }
        }
        all_producers.join();
        CHECK(out_of_order == 0);
        CHECK(taken == accepted);
    }
}

TEST_CASE("a wait for many items takes no more than it is asked for, and may time out") {
    BlockingConcurrentQueue<int> queue;
    std::array<int, 8> items{};
    CHECK(queue.wait_dequeue_bulk(items.begin(), 0) == 0);
    CHECK(queue.wait_dequeue_bulk_timed(items.begin(), 8, 100) == 0);
    CHECK(queue.wait_dequeue_bulk_timed(items.begin(), 8, 100us) == 0);
    CHECK(queue.wait_dequeue_bulk_timed(items.begin(), 8, -1s) == 0);
    CHECK(!queue.wait_dequeue_timed(items[0], -1s));
    for (int i = 0; i < 7; ++i) queue.enqueue(i);
    CHECK(queue.wait_dequeue_bulk(items.begin(), 5) == 5);
    CHECK(queue.wait_dequeue_bulk_timed(items.begin() + 5, 3, std::chrono::hours::max()) == 2);
    CHECK(items == std::array{0, 1, 2, 3, 4, 5, 6, 0});
}

TEST_CASE("a task that waits for room in a queue allows its pool a spare") {
    BlockingConcurrentQueue<int> queue;
    queue.set_max_queued(1);
    ThreadPool<> pool("Q{}", elastic(1));
    pool.enqueue([&queue] {
        for (int i = 0; i < 10; ++i) queue.enqueue(i);
        queue.close();
    });
    CHECK(pool.async([&queue] { return until_drained(queue, 3); }).get() == numbers_below(10));
}

TEST_CASE("an item whose move throws keeps no room, and a close still drains the queue") {
    struct Immovable {
        Immovable() = default;
        // NOLINTNEXTLINE(performance-noexcept-move-constructor,bugprone-exception-escape)
        Immovable(Immovable&& /*other*/) { throw Boom(); }
        Immovable(const Immovable&) = default;
        Immovable& operator=(const Immovable&) = default;
    };
    BlockingConcurrentQueue<Immovable> queue;
    queue.set_max_queued(1);
    CHECK_THROWS_AS(queue.enqueue(Immovable()), Boom);

    Immovable item;
    CHECK(queue.try_enqueue(item));
    queue.close();
    CHECK(queue.wait_dequeue(item));
    CHECK(!queue.wait_dequeue(item));
}

// A public queue's close, against its producers, its consumers and its bound.
#include <algorithm>
#include <iterator>
#include <memory>
#include <vector>

#include "model/scenario.hh"

namespace model {
namespace {

// A move changes its source, so such a producer reserves its place first.
using Box = std::unique_ptr<int>;

// Offers that number and the next, in some way. Returns those that were accepted.
std::vector<int> offer_two(BlockingConcurrentQueue<Box>& queue, int first) {
    std::array boxes{std::make_unique<int>(first), std::make_unique<int>(first + 1)};
    const unsigned way = choose(3);
    std::vector<int> accepted;
    if (way == 0 && queue.enqueue_bulk(boxes.begin(), 2)) return {first, first + 1};
    for (Box& box : boxes) {
        const int number = *box;
        const bool is_in =
            way == 1 ? queue.try_enqueue(std::move(box)) : queue.enqueue(std::move(box));
        require(is_in == (box == nullptr));  // NOLINT(bugprone-use-after-move): that is the check
        if (is_in) accepted.push_back(number);
    }
    return accepted;
}

std::vector<int> take_until_drained(BlockingConcurrentQueue<Box>& queue) {
    std::vector<Box> boxes;
    const std::size_t most = 1 + choose(3);
    while (queue.wait_dequeue_bulk(std::back_inserter(boxes), most) != 0) {
    }
    require(queue.closed() && queue.empty());
    std::vector<int> numbers;
    numbers.reserve(boxes.size());
    for (const Box& box : boxes) numbers.push_back(*box);
    return numbers;
}

std::vector<int> merged(std::vector<int> one, const std::vector<int>& other) {
    one.insert(one.end(), other.begin(), other.end());
    std::sort(one.begin(), one.end());
    return one;
}

}  // namespace

TEST_CASE("consumers of a closed queue leave only when each accepted item has been taken") {
    CHECK(holds_in_random_schedules([] {
        BlockingConcurrentQueue<Box> queue;
        queue.set_max_queued(choose(3));
        std::array<std::vector<int>, 2> accepted;
        std::array<std::vector<int>, 2> taken;
        together([&] { accepted[0] = offer_two(queue, 0); },
                 [&] {
                     accepted[1] = offer_two(queue, 2);
                     queue.close();
                 },
                 [&] { taken[0] = take_until_drained(queue); },
                 [&] { taken[1] = take_until_drained(queue); });
        require(merged(accepted[0], accepted[1]) == merged(taken[0], taken[1]));
    }));
}

TEST_CASE("a close that comes anywhere in an enqueue loses no item, and leaves nobody waiting") {
    CHECK(holds_with_preemptions(1, [] {
        BlockingConcurrentQueue<Box> queue;
        queue.set_max_queued(choose(2));
        std::vector<int> accepted;
        std::vector<int> taken;
        together([&] { accepted = offer_two(queue, 0); }, [&] { queue.close(); },
                 [&] { taken = take_until_drained(queue); });
        require(accepted == taken);
    }));
}

TEST_CASE("a queue keeps its bound, and a pop always reaches a producer that waits for room") {
    CHECK(holds_in_random_schedules([] {
        BlockingConcurrentQueue<int> queue;
        const std::size_t bound = 1 + choose(2);
        queue.set_max_queued(bound);
        const auto produce = [&] {
            for (int i = 0; i < 2; ++i) {
                require(queue.enqueue(i));
                require(queue.size() <= bound);
            }
        };
        const auto consume = [&queue] {
            int item = 0;
            for (int i = 0; i < 2; ++i) require(queue.wait_dequeue(item));
        };
        together(produce, produce, consume, consume);
    }));
}

TEST_CASE("a bound that is set while a queue is in use leaves no producer waiting beside room") {
    CHECK(holds_in_random_schedules([] {
        BlockingConcurrentQueue<int> queue;
        require(queue.enqueue(0));
        together(
            [&] {
                queue.set_max_queued(1);
                require(queue.enqueue(1));
            },
            [&] {
                int item = 0;
                require(queue.wait_dequeue(item));
            });
    }));
}

TEST_CASE("whoever finds a queue closed sees what was written before the close") {
    CHECK(holds_in_random_schedules([] {
        BlockingConcurrentQueue<int> queue;
        Data reason;
        const auto close = [&] {
            reason.set(1);
            queue.close();
        };
        together(close, [&] { require(!queue.closed() || reason.get() == 1); });
    }));
}

TEST_CASE("a run of items that a consumer takes makes room for a batch that waits") {
    CHECK(holds_in_random_schedules([] {
        BlockingConcurrentQueue<int> queue;
        queue.set_max_queued(2);
        const std::array batch{0, 1};
        require(queue.enqueue_bulk(batch.begin(), 2));
        std::array<int, 2> taken{};
        together([&] { require(queue.enqueue_bulk(batch.begin(), 2)); },
                 [&] { require(queue.try_dequeue_bulk(taken.begin(), 2) == 2); });
    }));
}

}  // namespace model

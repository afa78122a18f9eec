// The pool's queue alone, with no workers. A segment has two slots here, so a few tasks fill
// several.
#include <algorithm>
#include <optional>
#include <vector>

#include "model/number_queue.hh"
#include "threadpool/queue/admission.hh"

namespace model {
namespace {

using threadpool::detail::Admission;

bool has(const Ids& ids, std::uint64_t id) {
    return std::count(ids.begin(), ids.end(), id) != 0;
}

Ids joined(Ids one, const Ids& other) {
    one.insert(one.end(), other.begin(), other.end());
    return one;
}

Ids sorted(Ids ids) {
    std::sort(ids.begin(), ids.end());
    return ids;
}

std::int64_t any_priority() {
    return static_cast<std::int64_t>(choose(5)) - 2;
}

// As try_enqueue does it.
void try_to_put(threadpool::detail::Admission& admission, NumberQueue& queue) {
    const auto put = [&queue] { return queue.put(0, 0); };
    if (admission.try_take_place()) {
        admission.begin_packing();
        admission.end_packing();
        require(put());
        admission.leave_place();
        return;
    }
    admission.admit({1, 0, threadpool::detail::Phase::open, false, put},
                    threadpool::detail::no_waiting, [] {});
}

}  // namespace

TEST_CASE("the queue gives each task to one consumer, or to the thread that drops it") {
    CHECK(holds_in_random_schedules([] {
        NumberQueue queue;
        const bool ranked = choose(2) == 0;
        const auto produce = [&](std::uint64_t first) {
            for (std::uint64_t id = first; id < first + 3; ++id) {
                require(queue.put(ranked ? any_priority() : 0, id));
            }
        };
        Ids one;
        Ids other;
        together([&] { produce(0); }, [&] { produce(3); }, [&] { one = queue.take(4); },
                 [&] { other = choose(3) == 0 ? queue.drop_all() : queue.take(3); });
        require(sorted(joined(joined(one, other), queue.take_the_rest())) == Ids{0, 1, 2, 3, 4, 5});
        require(queue.size() == 0);
    }));
}

TEST_CASE(
    "a consumer that stalls with a ticket finds its segment, however far the queue has gone") {
    CHECK(holds_with_preemptions(2, [] {
        NumberQueue queue;
        Ids slow;
        Ids quick;
        require(queue.put(0, 0));
        together([&] { slow = queue.take(1); },
                 [&] {
                     for (std::uint64_t id = 1; id < 7; ++id) {
                         require(queue.put(0, id));
                         quick = joined(quick, queue.take(1));
                     }
                 });
        require(sorted(joined(joined(slow, quick), queue.take_the_rest())) ==
                Ids{0, 1, 2, 3, 4, 5, 6});
    }));
}

TEST_CASE("a push that finds no memory loses no other task, and the queue recovers") {
    CHECK(holds_in_random_schedules([] {
        NumberQueue queue;
        std::array<Ids, 2> accepted;
        const auto produce = [&](std::size_t producer) {
            for (std::uint64_t id = 4 * producer; id < 4 * producer + 4; ++id) {
                if (queue.put(0, id)) accepted[producer].push_back(id);
            }
        };
        Ids taken;
        failing_aligned_allocations = 1 + choose(4);
        together([&] { produce(0); }, [&] { produce(1); }, [&] { taken = queue.take(3); });
        failing_aligned_allocations = 0;
        require(queue.put(0, 8));
        require(sorted(joined(taken, queue.take_the_rest())) ==
                joined(joined(accepted[0], accepted[1]), {8}));
    }));
}

// Consumers run beside the producer, so a task may be taken before a better one is submitted. But
// whatever is left in the queue must not outrank a task that was submitted after it and was taken.
TEST_CASE("no consumer passes over a task that came earlier and is as good") {
    CHECK(holds_in_random_schedules([] {
        NumberQueue queue;
        std::array<std::int64_t, 5> priorities{};
        for (std::int64_t& priority : priorities) priority = any_priority();
        const std::uint64_t early = choose(3);
        const auto produce = [&](std::uint64_t first, std::uint64_t end) {
            for (std::uint64_t id = first; id < end; ++id) require(queue.put(priorities[id], id));
        };
        produce(0, early);
        Ids one;
        Ids other;
        together([&] { produce(early, priorities.size()); },
                 [&] { one = queue.take(1 + static_cast<int>(choose(2))); },
                 [&] { other = queue.take(1); });
        for (const std::uint64_t left : queue.take_the_rest()) {
            for (const std::uint64_t taken : joined(one, other)) {
                require(taken < left || priorities[taken] < priorities[left]);
                require(left >= early || priorities[taken] <= priorities[left]);
            }
        }
    }));
}

TEST_CASE("nor does one that is preempted anywhere, while tasks come and go and levels are made") {
    CHECK(holds_with_preemptions(1, [] {
        NumberQueue queue;
        std::array<std::int64_t, 3> priorities{};
        for (std::int64_t& priority : priorities) priority = std::int64_t{choose(3)} - 1;
        queue.pause();  // So that priority 0 gets a level too.
        require(queue.put(priorities[0], 0));
        queue.resume();
        if (choose(2) == 0) queue.take(1);
        Ids taken;
        together([&] { taken = queue.take(1); },
                 [&] {
                     if (choose(2) == 0) queue.take(1);
                     require(queue.put(priorities[1], 1) && queue.put(priorities[2], 2));
                 });
        if (has(queue.take_the_rest(), 1) && has(taken, 2)) require(priorities[2] < priorities[1]);
    }));
}

TEST_CASE("producers that race for one waiting consumer leave no other priority in the FIFO") {
    CHECK(holds_in_random_schedules([] {
        NumberQueue queue;
        together([&] { queue.take(1); }, [&] { require(queue.put(1, 0)); },
                 [&] { require(queue.put(1, 1)); });
        require(queue.put(0, 2) && queue.take_the_rest().front() == 2);
    }));
}

TEST_CASE("a consumer that has not seen a pause gets nothing that was submitted after it") {
    CHECK(holds_with_preemptions(2, [] {
        NumberQueue queue;
        Ids taken;
        if (choose(2) == 0) require(queue.put(1, 0));
        together([&] { taken = queue.take(2); },
                 [&] {
                     queue.pause();
                     require(queue.put(static_cast<std::int64_t>(choose(3)) - 1, 1));
                 });
        require(!has(taken, 1) && has(queue.drop_all(), 1));
    }));
}

TEST_CASE("producers that wait for room enter first come, first served") {
    CHECK(holds_in_random_schedules([] {
        NumberQueue queue;
        Admission admission(queue, queue, 2);
        const auto submit = [&](std::uint64_t id, std::size_t count, Latch& in_line) {
            const auto push = [&] {
                for (std::size_t i = 0; i < count; ++i) require(queue.put(0, id));
                return true;
            };
            require(admission.admit({count, 0, threadpool::detail::Phase::open, false, push},
                                    threadpool::detail::no_deadline,
                                    [&in_line] { in_line.count_down(); }));
        };
        Latch first_waits;
        Latch second_waits;
        Ids taken;
        require(queue.put(0, 0) && queue.put(0, 0));
        together([&] { submit(1, 2, first_waits); },
                 [&] {
                     first_waits.wait();
                     submit(2, 1, second_waits);
                 },
                 [&] {
                     first_waits.wait();
                     while (taken.size() < 5) {
                         taken = joined(taken, queue.take(1));
                         admission.on_room();
                         require(queue.size() <= 2);
                         yield();
                     }
                 });
        require(taken == Ids{0, 0, 1, 1, 2});
    }));
}

TEST_CASE("a producer that times out lets in one behind it that needs less room") {
    CHECK(holds_in_random_schedules([] {
        NumberQueue queue;
        Admission admission(queue, queue, 2);
        Latch first_waits;
        const auto admit = [&](std::size_t count, threadpool::detail::Deadline deadline) {
            return admission.admit(
                {count, 0, threadpool::detail::Phase::open, false, [] { return true; }}, deadline,
                [&] { count == 2 ? first_waits.count_down() : void(); });
        };
        require(queue.put(0, 0));
        together([&] { require(!admit(2, now() + 1s)); },
                 [&] {
                     first_waits.wait();
                     require(admit(1, threadpool::detail::no_deadline));
                 });
        queue.drop_all();
    }));
}

TEST_CASE("a block joins the heap while a consumer takes from it") {
    CHECK(holds_in_random_schedules([] {
        NumberQueue queue;
        const auto put_block = [&queue](std::uint64_t first) {
            threadpool::detail::TaskBlock* const block = threadpool::detail::TaskBlock::make(3);
            for (std::uint64_t id = first; id < first + 3; ++id, block->push()) {
                block->next_place();
                block->end()->stamp = id;
            }
            require(queue.push({1, 1, true}, *block, 1) == PushResult::queued);
        };
        put_block(0);
        Ids taken;
        together([&] { put_block(3); }, [&] { taken = queue.take(3); });
        require(joined(taken, queue.take_the_rest()) == Ids{0, 1, 2, 3, 4, 5});
    }));
}

TEST_CASE("a consumer that has seen a backlog gets nothing that came after a pause") {
    CHECK(holds_with_preemptions(1, [] {
        NumberQueue queue;
        Ids taken;
        require(queue.put(1, 0));
        const std::int64_t late = choose(2);
        together([&] { taken = queue.take(1); },
                 [&] {
                     queue.take(1);
                     queue.pause();
                     require(queue.put(late, 1));
                 });
        require(!has(taken, 1) && has(queue.drop_all(), 1));
    }));
}

TEST_CASE("a producer that waits for room sees a pop from the FIFO, a level or the heap") {
    CHECK(holds_in_random_schedules([] {
        NumberQueue queue;
        Admission admission(queue, queue, 1);
        require(queue.put(std::array<std::int64_t, 3>{0, 1, INT64_MAX}[choose(3)], 0));
        together(
            [&] {
                queue.take(1);
                admission.on_room();
            },
            [&] {
                require(admission.admit(
                    {1, 0, threadpool::detail::Phase::open, false, [] { return true; }},
                    threadpool::detail::no_deadline, [] {}));
            });
    }));
}

TEST_CASE("producers that try for the last free places all get an answer, and fill the bound") {
    CHECK(holds_in_random_schedules([] {
        NumberQueue queue;
        Admission admission(queue, queue, 0);
        const std::size_t bound = 2 + choose(2);
        const auto offer = [&] { admission.set_max_queued(bound); };
        const auto try_one = [&] { try_to_put(admission, queue); };
        const auto try_two = [&] {
            try_one();
            try_one();
        };
        offer();
        together(try_two, try_two, [&] { choose(2) == 0 ? try_one() : offer(); });
        require(queue.size() == bound);
    }));
}

TEST_CASE("a try does not wait for a producer that is running its task's constructor") {
    CHECK(holds_in_random_schedules([] {
        NumberQueue queue;
        Admission admission(queue, queue, 0);
        admission.set_max_queued(2);
        Latch answered;
        require(admission.try_take_place());
        const auto pack = [&] {
            admission.begin_packing();
            answered.wait();
            admission.end_packing();
            admission.leave_place();
        };
        const auto try_batch = [&] {
            require(!admission.admit(
                {2, 0, threadpool::detail::Phase::open, false, [] { return true; }},
                threadpool::detail::no_waiting, [] {}));
            answered.count_down();
        };
        together(pack, try_batch);
    }));
}

TEST_CASE("a task that asks for no room uses up a free place, whenever those are offered") {
    CHECK(holds_in_random_schedules([] {
        NumberQueue queue;
        Admission admission(queue, queue, 0);
        const auto overfill = [&] {
            require(queue.put(0, 0));
            admission.on_overfill(1);
        };
        const auto offer = [&] { admission.set_max_queued(4); };
        if (choose(2) == 0) offer();
        together(overfill, offer, overfill);
        for (int i = 0; i < 4; ++i) try_to_put(admission, queue);
        require(queue.size() == 4);
    }));
}

TEST_CASE("a hand-off that finds its consumers gone leaves its task to the caller") {
    CHECK(holds_in_random_schedules([] {
        SegmentQueue queue(1);
        std::array<SegmentQueue::Consumer, 2> consumers;
        QueuedTask task;
        for (auto& consumer : consumers) require(queue.pop(consumer, task) == PopResult::claimed);
        std::array<unsigned, 2> handed{};
        const auto hand_two = [&queue](unsigned& count) {
            for (int i = 0; i < 2; ++i)
                count += queue.try_hand_off({}, [] { return true; }) ? 1U : 0U;
        };
        together([&] { hand_two(handed[0]); }, [&] { hand_two(handed[1]); });
        require(handed[0] + handed[1] == consumers.size());
        for (auto& consumer : consumers) {
            require(queue.give_up(consumer, task) == PopResult::task);
            queue.leave(consumer);
        }
        require(!queue.try_hand_off({}, [] { return true; }));
    }));
}

TEST_CASE("a hand-off that is told not to go leaves its consumer waiting") {
    CHECK(holds_in_random_schedules([] {
        SegmentQueue queue(1);
        SegmentQueue::Consumer consumer;
        QueuedTask task;
        require(queue.pop(consumer, task) == PopResult::claimed);
        require(!queue.try_hand_off({}, [] { return false; }));
        require(queue.give_up(consumer, task) == PopResult::nothing);
        queue.leave(consumer);
    }));
}

}  // namespace model

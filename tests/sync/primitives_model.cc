// The small parts, alone, where the search can be exhaustive.
#include "model/scenario.hh"
#include "threadpool/queue/arena.hh"
#include "threadpool/sync/parker.hh"
#include "threadpool/sync/parking_lot.hh"

namespace model {

using threadpool::detail::no_deadline;

TEST_CASE("a Parker keeps an unpark that comes early") {
    CHECK(holds_in_every_schedule([] {
        threadpool::detail::Parker parker;
        together([&] { require(parker.park_until(no_deadline)); }, [&] { parker.unpark(); });
    }));
}

TEST_CASE("a wait for an event misses no change") {
    const auto scenario = [] {
        Mutex mutex;
        bool changed = false;
        const auto look = [&] {
            const std::lock_guard lock(mutex);
            return changed;
        };
        together([&] { threadpool::detail::await_event(&changed, no_deadline, look); },
                 [&] {
                     mutex.lock();
                     changed = true;
                     mutex.unlock();
                     threadpool::detail::notify_event(&changed);
                 });
    };
    CHECK(holds_in_every_schedule(scenario));
}

TEST_CASE("a blocking queue's consumers get every item, with timeouts firing") {
    CHECK(holds_in_random_schedules([] {
        BlockingConcurrentQueue<Data*> queue;
        Data first;
        Data second;
        const auto produce = [&queue](Data& data) {
            data.set(1);
            require(queue.enqueue(&data));
        };
        const auto consume = [&queue] {
            Data* data = nullptr;
            if (choose(2) == 0 || !queue.wait_dequeue_timed(data, 1000)) queue.wait_dequeue(data);
            data->set(data->get() + 1);
        };
        together([&] { produce(first); }, [&] { produce(second); }, consume, consume);
        require(first.get() == 2 && second.get() == 2 && queue.empty());
    }));
}

TEST_CASE("a consumer may destroy the queue as soon as it has its item") {
    CHECK(holds_with_preemptions(4, [] {
        auto queue = std::make_unique<BlockingConcurrentQueue<int>>();
        together([raw = queue.get()] { raw->enqueue(1); },
                 [&queue] {
                     int item = 0;
                     queue->wait_dequeue(item);
                     queue.reset();
                 });
    }));
}

TEST_CASE("an item that is put back wakes a consumer, and keeps its place") {
    struct Refuses {
        Refuses& operator=(int /*item*/) { throw 0; }
    };
    CHECK(holds_in_random_schedules([] {
        BlockingConcurrentQueue<int> queue;
        int sum = 0;
        require(queue.enqueue(1) && queue.enqueue(2));
        together([&] { require(queue.enqueue(4)); },
                 [&] {
                     try {
                         Refuses target;
                         queue.try_dequeue(target);
                     } catch (int) {
                     }
                 },
                 [&] {
                     for (int i = 0, item = 0; i < 3; ++i, sum += item) queue.wait_dequeue(item);
                 });
        require(sum == 7 && queue.empty());
    }));
    CHECK(holds_in_random_schedules([] {
        BlockingConcurrentQueue<int> queue;
        require(queue.enqueue(1));
        const auto refuse = [&queue] {
            try {
                Refuses target;
                queue.try_dequeue(target);
            } catch (int) {
            }
        };
        int item = 0;
        together(refuse, refuse, [&] { queue.wait_dequeue(item); });
        require(item == 1 && queue.empty());
    }));
}

TEST_CASE("a queue that always has an item is never found empty") {
    CHECK(holds_in_random_schedules([] {
        BlockingConcurrentQueue<int> queue;
        require(queue.enqueue(0));
        together(
            [&queue] {
                for (int i = 0, item = 0; i < 2; ++i) {
                    require(queue.enqueue(i) && queue.try_dequeue(item));
                }
            },
            [&queue] { require(!queue.empty() && queue.size() <= 2); });
    }));
}

TEST_CASE("items keep their order from the ring to the overflow and back") {
    CHECK(holds_in_random_schedules([] {
        BlockingConcurrentQueue<int> queue;
        Word seen(0);
        const auto take_three = [&] {
            for (int i = 0, last = 0, item = 0; i < 3; ++i, last = item) {
                queue.wait_dequeue(item);
                require(item > last);
                seen.fetch_or(1U << static_cast<unsigned>(item), std::memory_order_relaxed, {});
            }
        };
        together(
            [&queue] {
                const std::array middle{4, 5};
                require(queue.enqueue(1) && queue.enqueue(2) && queue.enqueue(3) &&
                        queue.enqueue_bulk(middle.begin(), 2) && queue.enqueue(6));
            },
            take_three, take_three);
        require(seen.load(std::memory_order_relaxed, {}) == 0b111'1110 && queue.empty());
    }));
}

TEST_CASE("consumers that meet all get an item, while there are enough") {
    CHECK(holds_in_random_schedules([] {
        ConcurrentQueue<int> queue;
        for (int i = 0; i < 4; ++i) require(queue.enqueue(i));
        const auto take = [&queue] {
            int item = 0;
            require(!queue.empty() && queue.try_dequeue(item));
        };
        together(take, take, [&] { take(), take(); });
        require(queue.empty());
    }));
}

TEST_CASE("an arena's chunk is freed by whoever has its last cell") {
    CHECK(holds_in_random_schedules([] {
        auto arena = std::make_unique<threadpool::detail::Arena>();
        const auto cell = [&arena] {
            return [number = static_cast<int*>(arena->allocate(sizeof(int), alignof(int)))] {
                *number = 1;
                threadpool::detail::release_cell(number);
            };
        };
        together(cell(), cell(), [&arena] { arena.reset(); });
    }));
}

TEST_CASE("a ParkingLot wakes the sleepers of a key or a topic, though others share its bucket") {
    CHECK(holds_in_random_schedules([] {
        threadpool::detail::ParkingLot lot;
        std::array<Word, 2> ready{Word(0), Word(0)};
        const auto sleep = [&](std::size_t i) {
            const auto is_ready = [&] { return ready[i].load(std::memory_order_seq_cst, {}) != 0; };
            require(lot.wait_until(2 + i, 1U << i, no_deadline, is_ready));
        };
        const auto wake = [&](std::size_t i) {
            ready[i].store(1, std::memory_order_seq_cst, {});
            choose(2) == 0 ? lot.unpark(2 + i) : lot.broadcast(1U << i);
        };
        together([&] { sleep(0), wake(1); }, [&] { sleep(1); }, [&] { wake(0); });
    }));
}

TEST_CASE("a sleeper hears a topic that its own look has just added") {
    CHECK(holds_with_preemptions(2, [] {
        threadpool::detail::ParkingLot lot;
        Word ready(0);
        threadpool::detail::Topics topics = 0;
        const auto is_ready = [&] {
            topics = 1;
            return ready.load(std::memory_order_seq_cst, {}) != 0;
        };
        const auto wake = [&] {
            ready.store(1, std::memory_order_seq_cst, {});
            lot.broadcast(1);
        };
        together([&] { require(lot.wait_until(2, topics, no_deadline, is_ready)); }, wake);
    }));
}

TEST_CASE("whoever counts a broadcast sees the change that it was for") {
    CHECK(holds_in_random_schedules([] {
        threadpool::detail::ParkingLot lot;
        Data change;
        const auto announce = [&] {
            change.set(1);
            lot.broadcast(1);
        };
        together(announce, [&] { require(lot.broadcasts() == 0 || change.get() == 1); });
    }));
}

TEST_CASE("a wait for an event misses no change that is only relaxed") {
    CHECK(holds_with_preemptions(2, [] {
        Word changed(0);
        const auto look = [&changed] { return changed.load(std::memory_order_relaxed, {}) != 0; };
        const auto change = [&changed] {
            changed.store(1, std::memory_order_relaxed, {});
            threadpool::detail::notify_event(&changed);
        };
        together([&] { threadpool::detail::await_event(&changed, no_deadline, look); }, change);
    }));
}

}  // namespace model

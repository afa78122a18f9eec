// Workloads for blocking queues. A Queue<T> has `enqueue(item)` and `wait_dequeue(item)`.
#pragma once

#include <memory>

#include "workloads.hh"

namespace bench {

struct Numbers {
    using Item = long;
    static Item make() { return 1; }
    static long value(Item item) { return item; }
};

// Each producer has an object of its own, whose count its consumers share.
struct Pointers {
    using Item = std::shared_ptr<long>;
    static Item make() { return std::make_shared<long>(1); }
    static long value(const Item& item) { return item ? 1 : 0; }
};

template <typename Items, typename Queue>
void put_items(Queue& queue, long count) {
    const typename Items::Item item = Items::make();
    for (long i = 0; i < count; ++i) queue.enqueue(item);
}

template <typename Items, typename Queue>
void take_items(Queue& queue, long count) {
    long sum = 0;
    for (long i = 0; i < count; ++i) {
        typename Items::Item item{};
        queue.wait_dequeue(item);
        sum += Items::value(item);
    }
    require(sum == count, "an item was wrong");
}

template <template <typename> class Queue, typename Items, typename Pool>
void queue_alone(Pool& /*pool*/, Shape /*shape*/) {
    constexpr long count = 4'000'000;
    constexpr long burst = 100;
    Queue<typename Items::Item> queue;
    report("cost", nanoseconds_each(count, [&queue] {
               for (long i = 0; i < count / burst; ++i) {
                   put_items<Items>(queue, burst);
                   take_items<Items>(queue, burst);
               }
           }));
}

// There are as many consumers as producers.
template <template <typename> class Queue, typename Items, typename Pool>
void queue_stream(Pool& /*pool*/, Shape shape) {
    constexpr long count = 2'000'000;
    const long each = count / static_cast<long>(shape.producers);
    Queue<typename Items::Item> queue;
    report("cost", nanoseconds_each(count, [&] {
               std::thread consumers(
                   [&] { on_threads(shape.producers, [&] { take_items<Items>(queue, each); }); });
               on_threads(shape.producers, [&] { put_items<Items>(queue, each); });
               consumers.join();
           }));
}

template <template <typename> class Queue, typename Items, typename Pool>
void queue_round_trip(Pool& /*pool*/, Shape /*shape*/) {
    constexpr long count = 20'000;
    Queue<typename Items::Item> requests;
    Queue<typename Items::Item> replies;
    std::thread server([&] {
        for (long i = 0; i < count; ++i)
            take_items<Items>(requests, 1), put_items<Items>(replies, 1);
    });
    report("cost", nanoseconds_each(count, [&] {
               for (long i = 0; i < count; ++i) {
                   put_items<Items>(requests, 1);
                   take_items<Items>(replies, 1);
               }
           }));
    server.join();
}

template <template <typename> class Queue, typename Pool>
Workloads<Pool> queue_workloads() {
    return {{"long_alone", queue_alone<Queue, Numbers, Pool>},
            {"long_stream", queue_stream<Queue, Numbers, Pool>},
            {"long_round_trip", queue_round_trip<Queue, Numbers, Pool>},
            {"shared_ptr_alone", queue_alone<Queue, Pointers, Pool>},
            {"shared_ptr_stream", queue_stream<Queue, Pointers, Pool>},
            {"shared_ptr_round_trip", queue_round_trip<Queue, Pointers, Pool>}};
}

}  // namespace bench

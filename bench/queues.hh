// Workloads for blocking queues. A Queue<T> has `enqueue(item)` and `wait_dequeue(item)`.
#pragma once

#include <array>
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

// These need `enqueue_bulk(first, count)` and `wait_dequeue_bulk(out, most)`.

using Batch = std::array<long, 256>;

template <typename Queue>
void put_batches(Queue& queue, long count) {
    Batch batch{};
    batch.fill(1);
    for (long i = 0; i < count; ++i) queue.enqueue_bulk(batch.data(), batch.size());
}

template <typename Queue>
void take_batches(Queue& queue, long count) {
    Batch batch;
    for (std::size_t left = static_cast<std::size_t>(count) * batch.size(); left != 0;) {
        const std::size_t taken = queue.wait_dequeue_bulk(batch.data(), batch.size());
        require(taken <= left && batch[0] + batch[taken - 1] == 2, "an item was wrong");
        left -= taken;
    }
}

template <template <typename> class Queue, typename Pool>
void bulk_alone(Pool& /*pool*/, Shape /*shape*/) {
    constexpr long count = 100'000;
    Queue<long> queue;
    report("cost", nanoseconds_each(count, [&queue] {
               for (long i = 0; i < count; ++i) {
                   put_batches(queue, 1);
                   take_batches(queue, 1);
               }
           }));
}

template <template <typename> class Queue, typename Pool>
void bulk_stream(Pool& /*pool*/, Shape shape) {
    constexpr long each = 10'000;
    const long count = each * static_cast<long>(shape.producers);
    Queue<long> queue;
    report("cost", nanoseconds_each(static_cast<std::uint64_t>(count), [&] {
               std::thread consumer([&] { take_batches(queue, count); });
               on_threads(shape.producers, [&] { put_batches(queue, each); });
               consumer.join();
           }));
}

template <template <typename> class Queue, typename Pool>
Workloads<Pool> bulk_queue_workloads() {
    return {{"bulk_alone", bulk_alone<Queue, Pool>}, {"bulk_stream", bulk_stream<Queue, Pool>}};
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

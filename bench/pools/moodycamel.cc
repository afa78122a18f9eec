#include "moodycamel.hh"

#include "../queues.hh"

template <typename T>
using BareQueue = moodycamel::BlockingConcurrentQueue<T>;

int main(int argc, char** argv) {
    using Pool = PlainPool<MoodycamelQueue>;
    return bench::run<Pool>(argc, argv, bench::queue_workloads<BareQueue, Pool>(),
                            bench::bulk_queue_workloads<BareQueue, Pool>());
}

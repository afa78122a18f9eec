// Built with -fno-exceptions, thread.cc too. With an argument, it makes a call that would throw.
#include <algorithm>
#include <cstdio>
#include <numeric>

#include "support/watchdog.hh"
#include "threadpool/inspector.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/prometheus.hh"
#include "threadpool/task_group.hh"
#include "threadpool/timers.hh"

namespace {

void require(bool condition, const char* claim) {
    if (condition) return;
    std::printf("It is false that %s.\n", claim);
    std::exit(1);
}

}  // namespace

int main(int argc, char** /*argv*/) {
    const Watchdog watchdog(120s, [] { std::puts("HANG"); });
    ThreadPool<> pool("W{}", threadpool::Options{argc == 1 ? 2U : 0U});
    const threadpool::Inspector inspector(pool);

    BlockingConcurrentQueue<int> queue;
    int item = 0;
    threadpool::strand(pool).enqueue([&queue] { queue.enqueue(7); });
    queue.wait_dequeue(item);
    require(item == 7, "a task runs, and a queue carries its item");
    require(pool.async([] { return get_thread_name()[0]; }).get() == 'W', "async works");

    threadpool::TaskGroup group(pool);
    group.run([&item] { ++item; });
    group.wait();
    require(item == 8, "a group works");

    std::vector<int> numbers(5000);
    threadpool::parallel_for(pool, 0U, 5000U,
                             [&numbers](unsigned i) { numbers[i] = -static_cast<int>(i); });
    threadpool::parallel_sort(pool, numbers.begin(), numbers.end());
    require(numbers[0] == -4999 && std::is_sorted(numbers.begin(), numbers.end()), "loops work");

    threadpool::Timers timers;
    require(timers.sleep(pool, 1ms).then(pool, [] { return 9; }).get() == 9, "futures work");
    require(timers.timeout(threadpool::spawn(threadpool::keep_alive(pool), [] { return 9; }), 1h)
                    .share()
                    .get() == 9,
            "timeouts work");

    pool.wait();
    pool.pause();
    pool.enqueue([] {});
    pool.finish();
    require(pool.join() && !pool.enqueue([] {}), "a finished pool refuses");
    require(inspector.by_label().at("").discarded == 1, "a dropped task is counted");
}

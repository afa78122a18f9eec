// What a program written for Xapiand's pool uses, on a thread.cc that has no feature in it.
#include <cstdio>

#include "support/watchdog.hh"
#include "threadpool.hh"
#include "threadpool/blocking.hh"

int main() {
    const Watchdog watchdog(60s, [] { std::puts("It has hung."); });
    BlockingConcurrentQueue<int> results;
    ThreadPool<> fixed("F{}", 2);
    ThreadPool<> on_demand("D{}", threadpool::Options{1});
    fixed.enqueue(threadpool::Priority{-1}, [&results] { results.enqueue(6); });
    const auto product = [&] {
        int first = 0;
        results.wait_dequeue(first);
        const threadpool::Blocking blocking;
        return first * on_demand.async([] { return 7; }).get();
    };
    const int answer = on_demand.async(product).get();
    fixed.end();
    return answer == 42 && fixed.join() && fixed.stats().completed == 1 ? 0 : 1;
}

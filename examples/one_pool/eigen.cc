// Runs Eigen on a pool: from outside it, from more of its tasks than it has workers, while the pool
// drops its tasks, and after it has ended.
#include "eigen.hh"

#include <cstdio>
#include <future>
#include <vector>

int main() {
    const threadpool::Options options{2};
    ThreadPool<> pool("W{}", options);
    EigenOnPool adapter(pool, options);
    const Eigen::ThreadPoolDevice device(&adapter, static_cast<int>(options.max_threads));
    const MatrixProduct wide(32, 700, 40'000);
    const MatrixProduct square(150, 150, 150);

    bool is_right =
        square.run(device) && pool.stats().submitted != 0 && device.currentThreadId() == -1;
    is_right = pool.async([&] { return wide.run(device); }).get() && is_right;

    const auto multiply = [&] {
        const int id = device.currentThreadId();
        return square.run(device) && id >= 0 && id < device.numThreadsInPool();
    };
    std::vector<std::future<bool>> nested(8);
    for (std::future<bool>& result : nested) result = pool.async(multiply);
    for (std::future<bool>& result : nested) is_right = result.get() && is_right;

    // A paused pool runs no piece, so the product is done only if those that it drops still run.
    pool.pause();
    std::future<bool> cleared = std::async(std::launch::async, [&] { return square.run(device); });
    while (cleared.wait_for(1ms) != std::future_status::ready) pool.clear();
    is_right = cleared.get() && is_right;

    pool.end();
    is_right = square.run(device) && is_right;
    std::puts(is_right ? "Eigen ran on the pool" : "Eigen went wrong");
    return is_right ? 0 : 1;
}

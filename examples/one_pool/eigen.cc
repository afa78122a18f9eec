// Runs Eigen on a pool: from outside it, and then from more of its tasks than it has workers.
#include "eigen.hh"

#include <cstdio>
#include <vector>

#include "threadpool/blocking.hh"

int main() {
    threadpool::Options options{2};
    options.max_spare_threads = 2;
    ThreadPool<> pool("W{}", options);
    EigenOnPool adapter(pool, options);
    const Eigen::ThreadPoolDevice device(&adapter, static_cast<int>(options.max_threads));

    bool is_right =
        square_ones(device, 200) && pool.stats().submitted != 0 && device.currentThreadId() == -1;
    const auto multiply = [&device] {
        const threadpool::Blocking brings_a_spare;
        const int id = device.currentThreadId();
        return square_ones(device, 100) && id >= 0 && id < device.numThreadsInPool();
    };
    std::vector<std::future<bool>> nested(8);
    for (std::future<bool>& result : nested) result = pool.async(multiply);
    for (std::future<bool>& result : nested) is_right = result.get() && is_right;
    std::puts(is_right ? "Eigen ran on the pool" : "Eigen went wrong");
    return is_right ? 0 : 1;
}

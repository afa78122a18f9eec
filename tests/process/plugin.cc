// A shared library with its own copy of the library, and a pool that lives until it is unloaded.
#include "threadpool.hh"

namespace {

ThreadPool<> pool("plugin{}", 2);

}  // namespace

extern "C" int sum_below(int count) {
    std::atomic<int> sum{0};
    for (int i = 0; i < count; ++i) pool.enqueue([&sum, i] { sum += i; });
    pool.async([] {}).get();
    pool.wait();
    return sum;
}

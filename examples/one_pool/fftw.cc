// Runs FFTW on a pool: from outside it, and then from more of its tasks than it has workers.
#include "fftw.hh"

#include <cstdio>
#include <deque>

int main() {
    ThreadPool<> pool("W{}", 2);
    fftw_init_threads();
    run_fftw_on(pool);
    std::deque<WaveTransform> transforms;
    while (transforms.size() < 8) transforms.emplace_back(256, 4);

    bool is_right = transforms[0].run() && pool.stats().submitted != 0;
    std::vector<std::future<bool>> nested;
    nested.reserve(transforms.size());
    for (WaveTransform& each : transforms)
        nested.push_back(pool.async([&each] { return each.run(); }));
    for (std::future<bool>& result : nested) is_right = result.get() && is_right;
    std::puts(is_right ? "FFTW ran on the pool" : "FFTW went wrong");
    return is_right ? 0 : 1;
}

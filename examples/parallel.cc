// Fills a vector in parallel, then sums it.
#include "threadpool/parallel.hh"

#include <cstdio>

int main() {
    ThreadPool<> pool("P{}", threadpool::Options{});
    std::vector<double> terms(1'000'000);
    threadpool::parallel_for(pool, 0, terms.size(), [&terms](std::size_t i) {
        terms[i] = (i % 2 == 0 ? 4.0 : -4.0) / static_cast<double>(2 * i + 1);
    });
    const double pi = threadpool::parallel_reduce(
        pool, terms.begin(), terms.end(), 0.0, [](double term) { return term; }, std::plus<>());
    std::printf("pi is near %.5f\n", pi);
}

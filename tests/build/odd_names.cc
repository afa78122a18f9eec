// Prints the Prometheus text of pools with awkward names.
#include <iostream>

#include "threadpool.hh"
#include "threadpool/prometheus.hh"

int main() {
    ThreadPool<> pool("W", 1);
    pool.async([] {}).get();
    const threadpool::Stats stats = pool.stats();
    std::cout << threadpool::prometheus_text({{"say \"hi\"", stats},
                                              {"C:\\pools\\", stats},
                                              {"two\nlines", stats},
                                              {"café", stats},
                                              {"not UTF-8 \xff", stats},
                                              {"", {}}});
}

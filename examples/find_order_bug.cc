// A bug that shows only in one order of two tasks. A ManualPool's seeds find it, and replay it.
#include <cstdio>
#include <map>
#include <string>

#include "threadpool/limit.hh"
#include "threadpool/testing.hh"

// It saves in the background. A mutex round `disk` would end the data race, and leave the bug: the
// pool starts two saves in order, but the older may still get the mutex last.
class Store {
public:
    explicit Store(const threadpool::Executor& where) : where_(where) {}

    void save(const std::string& key, const std::string& value) {
        where_.enqueue([this, key, value] { disk[key] = value; });
    }

    std::map<std::string, std::string> disk;

private:
    threadpool::Executor where_;
};

static bool keeps_last_save(std::uint64_t seed, bool is_fixed) {
    threadpool::ManualPool pool(2, seed);
    Store store(is_fixed ? threadpool::strand(pool) : pool.executor());
    store.save("name", "draft");
    store.save("name", "final");
    pool.run_until_idle();
    return store.disk["name"] == "final";
}

static unsigned first_failing_seed(bool is_fixed) {
    unsigned seed = 0;
    while (seed < 100 && keeps_last_save(seed, is_fixed)) ++seed;
    return seed;
}

int main() {
    const unsigned seed = first_failing_seed(false);
    if (seed == 100 || keeps_last_save(seed, false)) return 1;
    std::printf("Seed %u loses the last save, and does so again.\n", seed);
    if (first_failing_seed(true) != 100) return 1;
    std::puts("On a strand, none of 100 seeds does.");
}

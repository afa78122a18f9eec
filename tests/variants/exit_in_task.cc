// exit() inside a task, or with an argument inside a loop's body, ends the process. Nothing of the
// pool's runs after the statics have been destroyed.
#include <cstdlib>

#include "support/watchdog.hh"
#include "threadpool/parallel.hh"

int main(int argc, char** /*argv*/) {
    const Watchdog watchdog(60s, [] {});
    threadpool::Options options{2};
    options.on_worker_stop = [](std::size_t /*index*/) { std::_Exit(1); };
    ThreadPool<> pool("W{}", options);
    std::promise<void> never;
    pool.enqueue([&pool, &never, argc] {
        if (argc == 1) std::exit(0);
        const auto waited = never.get_future().share();
        std::atomic<int> arrived{0};
        const std::thread::id caller = std::this_thread::get_id();
        threadpool::parallel_for(pool, 0, 2, [&](int /*index*/) {
            for (++arrived; arrived != 2;) std::this_thread::yield();
            std::this_thread::get_id() == caller ? std::exit(0) : waited.wait();
        });
    });
    pool.wait();
    return 1;
}

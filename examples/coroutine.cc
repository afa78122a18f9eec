// A coroutine moves onto a worker, and is told when the pool will not have it.
#include "threadpool/coroutine.hh"

#include <cstdio>

struct Detached {
    struct promise_type {
        Detached get_return_object() { return {}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() { std::terminate(); }
    };
};

static Detached greet(ThreadPool<>& pool) {
    try {
        co_await threadpool::schedule(pool);
        std::printf("resumed on %s\n", get_thread_name().c_str());
    } catch (const std::runtime_error& error) {
        std::puts(error.what());
    }
}

int main() {
    ThreadPool<> pool("C{}", 1);
    greet(pool);
    pool.wait();
    pool.finish();
    greet(pool);
}
